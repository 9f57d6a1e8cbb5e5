"""A cell that fails keeps the state, or says that it is lost."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cells import Context, python_spec
from workloads import BRIEF_SECONDS

from harness import eventually
from harness.waiting import SLOWDOWN
from sandgate import CellError, Exit, SandboxError

SOON = 0.5 * SLOWDOWN
SLEEP = "import time; print('begun'); time.sleep(600)"


def begun(py, code, **options):
    """A cell that has printed its first output."""
    cell = py.spawn(code, **options)
    next(cell)
    return cell


def ending(cell):
    *_, error, ended = cell
    assert isinstance(error, CellError) and isinstance(ended, Exit)
    return error, ended


def test_a_traceback_has_only_the_users_lines(py):
    py.value("import json\ndef parse(text):\n    return json.loads(text)")
    result = py(
        "kept = 1\ntry:\n    parse('{')\nexcept ValueError as e:\n    raise KeyError('k') from e"
    )
    assert (result.error.name, result.error.message, result.exit_code) == ("KeyError", "'k'", 1)
    frames = [line.strip() for line in result.error.traceback.splitlines() if "File " in line]
    assert frames == [
        'File "<cell 2>", line 3, in <module>',
        'File "<cell 1>", line 3, in parse',
        'File "<cell 2>", line 5, in <module>',
    ]
    assert "    return json.loads(text)\n" in result.error.traceback
    assert (result.stderr, py.value("kept")) == ("", "1")


@pytest.mark.parametrize(
    ("code", "name", "shown"),
    [
        ("x = 2\nreturn 1", "SyntaxError", "'return' outside function"),
        ("x = 2\n(yield)", "SyntaxError", "'yield' outside function"),
        ("!pip install a", "SyntaxError", "without IPython's"),
        ("import IPython.display", "ModuleNotFoundError", "needs no import"),
        ("input('name?')", "EOFError", "Put the value in the code"),
        ("import sys; sys.exit(3)", "SystemExit", "SystemExit: 3"),
        ("def f(): f()\nf()", "RecursionError", "Previous line repeated"),
        (r"raise OSError('\udc80')", "OSError", r"OSError: \udc80"),
        ("class A:\n  def __repr__(self): 1 / 0\nA()", "ZeroDivisionError", "in __repr__"),
        ("import asyncio; await asyncio.sleep(0); {}[1]", "KeyError", "line 1, in <module>"),
        ("import socket; socket.create_connection(('a.invalid', 1))", "gaierror", "no network"),
    ],
)
def test_an_error_is_explained_and_keeps_the_state(py, code, name, shown):
    py.value("x = 1")
    assert py(code).error.name == name
    text = py.annotated(code)
    assert shown in text and "sandgate" not in text and "/lib/" not in text
    assert py.value("x") == "1"


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "time.sleep(600)",
        "await asyncio.sleep(600)",
        "subprocess.run(['sleep', '600'])",
        "os.system('sleep 600'); x = 2",
        "while True: display(1); print('x' * 999)",
        "try: time.sleep(600)\nexcept BaseException: time.sleep(600)",
    ],
)
def test_a_timeout_interrupts_the_cell_and_keeps_the_state(py, code):
    py.value(
        "import asyncio, os, signal, subprocess, time\nx = 1; signal.signal(2, signal.SIG_IGN);"
    )
    result = py(code, timeout=SOON, max_output_bytes=100)
    assert (result.timed_out, result.state_lost) == (True, False)
    assert (result.error.name, result.error.message) == ("KeyboardInterrupt", "the cell timed out")
    assert "earlier cells are kept" in result.note and "<cell 2>" in result.error.traceback
    assert py.value("await asyncio.sleep(0); x, len(asyncio.all_tasks())") == "(1, 1)"


def test_an_interrupt_spares_what_earlier_cells_started(py):
    py.value("import subprocess, time; server = subprocess.Popen(['sleep', '600'])")
    assert py("time.sleep(600)", timeout=SOON).timed_out
    assert py.value("server.poll() is None") == "True"


def test_a_timeout_during_the_interpreters_start_loses_nothing(py):
    py.sandbox.write_file("slow/sitecustomize.py", "import time; time.sleep(1)")
    result = py("while True: pass", timeout=0.5, env={"PYTHONPATH": "slow"})
    assert (result.error.name, result.timed_out) == ("KeyboardInterrupt", True)
    assert py("pass").cell_number == 2


def test_neither_an_alarm_nor_a_malformed_exception_ends_the_interpreter(py):
    py.value("import signal; signal.signal(14, lambda *_: 1 / 0); signal.alarm(1)")
    py.sandbox.exec("sleep 1.2")
    assert py("raise SyntaxError('a', ('f', 1, 'x', 3))").error.name == "SyntaxError"
    assert py("pass").cell_number == 3


def test_a_cancel_interrupts_the_cell_and_so_does_leaving(py):
    cell = begun(py, f"x = 1; {SLEEP}")
    cell.cancel()
    error, ended = ending(cell)
    assert (error.name, ended.cancelled, ended.state_lost) == ("KeyboardInterrupt", True, False)
    begun(py, f"x += 1; {SLEEP}").close()
    assert py.value("x") == "2"


def test_a_cell_that_times_out_while_it_waits_never_runs(py):
    with begun(py, f"x = 1; {SLEEP}"):
        result = py("x = 2", timeout=0.1)
    assert (result.error.name, result.timed_out, result.cell_number) == ("NotRun", True, 0)
    assert "did not run" in result.note and py.value("x") == "1"


def test_a_cell_that_ignores_its_interrupt_loses_the_state(py):
    py.value("import signal, time; x = 1")
    result = py("signal.signal(2, signal.SIG_IGN); print('a'); time.sleep(600)", timeout=4 * SOON)
    assert (result.stdout, result.error.name) == ("a\n", "StateLost")
    assert result.timed_out and result.state_lost and "are lost" in result.note
    after = py("x")
    assert (after.error.name, after.cell_number, after.restarted) == ("NameError", 1, False)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("os._exit(0)", "exited with code 0"),
        ("import ctypes; ctypes.string_at(0)", "ended by signal 11"),
        ("os.fork() and os._exit(7); time.sleep(600)", "exited with code 7"),
        ("os.write(3, b'no frame'); time.sleep(600)", "ended by signal 9"),
    ],
)
def test_a_dead_interpreter_is_reported_and_the_next_cell_starts_afresh(py, code, message):
    py.value("import os, time")
    dying, queued = py.spawn(f"print('last words'); {code}"), py.spawn("os")
    words, *_ = events = list(dying)
    error, ended = ending(events)
    assert words.data.startswith(b"last words") and ended.state_lost and ended.exit_code
    assert error.name == "StateLost" and message in error.message
    assert ending(queued)[0].name == "NameError"


def test_a_forked_child_that_runs_to_the_cells_end_is_not_taken_for_it(py):
    result = py("import os\nchild = os.fork()\nif child: os.waitpid(child, 0)\nbool(child)")
    assert (result.stdout, result.value, py.value("2")) == ("False\n", "True", "2")


def test_a_death_between_cells_is_reported_with_the_next(py):
    py.sandbox.exec(["sh", "-c", f"kill -9 {py.value('import os; os.getpid()')}"])
    eventually(lambda: not next(c.pid for c in py.sandbox.contexts() if c.name == py.name))
    result = py("os")
    assert (result.error.name, result.restarted, result.state_lost) == ("NameError", True, False)
    assert "had ended since the last cell" in result.note


def test_a_reset_ends_the_running_cell_and_those_that_wait(py):
    running, waiting = begun(py, SLEEP), py.spawn("open('ran', 'w')")
    py.sandbox.reset_context(py.name)
    (error, ended), (waiting_error, _) = ending(running), ending(waiting)
    assert (error.name, ended.cancelled, waiting_error.name) == ("StateLost", True, "NotRun")
    assert py.value("import os; os.path.exists('ran')") == "False"


@pytest.mark.not_on("gvisor", reason="its kernel is killed with the whole sandbox")
@pytest.mark.not_on("kubernetes", reason="a kubelet may have the whole pod killed")
def test_running_out_of_memory_is_named(create):
    py = Context(create(mem_limit="128m", **python_spec()), "default")
    result = py("hog = [b'x' * 10_000_000 for _ in range(100)]")
    assert (result.out_of_memory, result.state_lost) == (True, True)
    assert "memory limit of 128 MiB" in result.note and py.value("1") == "1"


@pytest.mark.parametrize("lost", ["requests", "answers"])
def test_a_cell_that_is_sent_again_runs_once(py, link_proxy, through_proxy, lost):
    py.value("runs = 0")
    far = through_proxy(py.sandbox)
    link_proxy.lose(lost)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(far.run_code, f"runs += 1; print('a'); runs #{'x' * 5000}", py.name)
        if lost == "requests":
            eventually(lambda: link_proxy.lost_bytes > 5000)
        else:
            eventually(lambda: py.value("runs") == "1" and link_proxy.lost_bytes)
        link_proxy.cut()
        assert (result.result().stdout, result.result().value) == ("a\n", "1")
    assert py.value("runs") == "1"


def test_results_arrive_once_through_a_cut_in_their_middle(py, link_proxy, through_proxy):
    far = through_proxy(py.sandbox)
    link_proxy.hold("answers", after=1 << 20)
    with ThreadPoolExecutor() as pool:
        code = "for n in range(60): print(n); display(str(n) * 50_000)"
        result = pool.submit(far.run_code, code, py.name)
        eventually(link_proxy.holding.is_set)
        link_proxy.cut()
        link_proxy.resume()
        shown = [each["text/plain"] for each in result.result().results]
    assert shown == [repr(str(n) * 50_000) for n in range(60)]
    assert result.result().stdout.split() == list(map(str, range(60)))


def test_an_image_with_no_python_is_refused(create, images):
    box = create(image=images.busybox)
    with pytest.raises(SandboxError, match="has no `python3`. Use an image that has") as refusal:
        box.run_code("1")
    assert (refusal.value.code, box.contexts()) == ("UNSUPPORTED", [])


def test_a_program_that_is_not_python_runs_nothing_and_can_be_replaced(py):
    result = py("1", interpreter="sh")
    assert result.error.name == "NotRun" and "Syntax error" in result.stderr
    assert py.value("1", interpreter="python3") == "1"


def test_only_a_running_cell_keeps_the_sandbox_from_going_idle(create):
    box = create(idle_timeout_seconds=BRIEF_SECONDS, **python_spec())
    assert box.run_code(f"import time; time.sleep({BRIEF_SECONDS + 1}); 1").value == "1"
    eventually(lambda: box.refresh().stop_reason == "idle")
