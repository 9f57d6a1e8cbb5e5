"""Cells of Python: their state, output, results and contexts."""

import ast
import json
import os
import random
import subprocess

import pytest
from cells import Context, python_spec

from harness import eventually
from sandgate import AsyncSandbox, CellResult, Exit, SandboxError, Stdout

MIB = 1 << 20


def test_the_interpreter_is_the_one_under_test(py):
    ours = py.value("import sys; print(sys.version); sys.executable")
    if prefix := os.environ.get("SANDGATE_TEST_PYTHON"):
        version = subprocess.check_output([f"{prefix}/bin/python3", "-V"], text=True).split()[1]
        assert py("print(sys.version)").stdout.startswith(version)
    assert ours == repr(py.sandbox.exec("command -v python3").text.strip())


def test_variables_are_kept_and_the_last_expression_is_the_value(py):
    first = py("import math\nx = 6\ndef times(y): return x * y")
    assert (first.stdout, first.stderr, first.results, first.value) == ("", "", [], None)
    second = py("print('a')\ntimes(7)")
    assert (second.stdout, second.results, second.value) == ("a\n", [{"text/plain": "42"}], "42")
    assert (first.cell_number, second.cell_number) == (1, 2)
    assert py.value("_ + math.floor(len('é') / 2) # note;") == "42"
    assert [py.value(code) for code in ("", "# note", "None", "x; # note", "if x:\n  x")] == [
        None
    ] * 5
    assert (
        py.value("sorted(name for name in globals() if name[0] != '_')") == "['math', 'times', 'x']"
    )


def test_code_as_editors_save_it_runs_alike(py):
    assert py.value("\ufeffx = 'é'\r\n\r\nx * 2\r\n\r\n") == "'éé'"
    assert py.value(f"len({'x' * (5 * MIB)!r})") == str(5 * MIB)


def test_a_cell_is_a_main_module_with_no_flags_of_the_drivers(py):
    py.value("def double(x: int): return 2 * x")
    assert py.value("__name__, double.__annotations__") == "('__main__', {'x': <class 'int'>})"
    assert py.value("import inspect; inspect.getsource(double)").startswith("'def double")
    py.value("import multiprocessing; pool = multiprocessing.Pool(2)")
    assert py.value("pool.map(double, [1, 2])", timeout=60) == "[2, 4]"
    assert "SANDGATE" not in py("import os; os.system('env')").stdout


def test_output_includes_that_of_children_and_of_c(py):
    result = py(
        "import ctypes, os, subprocess, sys\n"
        "print('python é'); print('warning', file=sys.stderr)\n"
        "subprocess.run('echo child; echo oops >/dev/stderr', shell=True)\n"
        "ctypes.CDLL(None).printf(b'C, with no newline');"
    )
    assert result.stdout == "python é\nchild\nC, with no newline"
    assert (result.stderr, py("pass").stdout) == ("warning\noops\n", "")


def test_nothing_printed_passes_for_a_result(py):
    child = "os.system('echo >&3 || echo closed');"
    result = py(r"import os; os.write(1, b'D\0\0\0\0R\0\0\0\0'); " + child)
    assert (result.stdout, result.results) == ("D\0\0\0\0R\0\0\0\0" + "closed\n", [])


def test_output_and_results_are_streamed_in_order(py):
    code = "import os, time\nfor n in range(50): print(n); display(n)\n"
    with py.spawn(code + "while not os.path.exists('go'): time.sleep(0.01)\n'end'") as cell:
        seen = ""
        for event in cell:
            if isinstance(event, Stdout):
                seen += event.data.decode()
            elif isinstance(event, CellResult):
                seen += f"<{event.text}>"
            if seen.endswith("<49>"):
                py.sandbox.write_file("go", "")
    assert seen == "".join(f"{n}\n<{n}>" for n in range(50)) + "<'end'>"
    assert isinstance(event, Exit) and event.exit_code == 0


def test_capped_output_keeps_its_ends_and_the_value(py):
    code = "print('head' + 'x' * 5_000_000 + 'tail'); 42"
    result = py(code, max_output_bytes=20)
    assert (result.stdout, result.value, result.truncated) == ("headxxxxxxxxxxxtail\n", "42", True)
    cut = "headxxxxxx\n... [4999989 bytes truncated] ...\nxxxxxtail\n42\n"
    assert py.annotated(code, max_output_bytes=20) == cut


def test_top_level_await_works_beside_asyncio_run(py):
    py.value("import asyncio\nasync def two(): await asyncio.sleep(0); return 2")
    py.value("task = asyncio.ensure_future(two()); x = await two()")
    assert py.value("x + await task") == "4"
    assert py.value("asyncio.run(two())") == "2"
    assert py.value("await two()") == "2"
    assert py.value("c = two(); c").startswith("<coroutine")


RICH = r"""
class Rich:
    def __repr__(self): return 'rich'
    def _repr_html_(self): return '<b>é</b>'
    def _repr_png_(self): return b'\x89PNG\xff', {'width': 1}
    def _repr_json_(self): return {'a': [1]}
    def _repr_latex_(self): return None
    def _repr_svg_(self): raise ValueError('broken')
    def _repr_mimebundle_(self, include, exclude): return {'image/jpeg': '/9j/', 'text/x-own': 'o'}
"""


def test_results_come_in_each_format_that_an_object_offers(py):
    result = py(RICH + "import unittest.mock as m\ndisplay(Rich(), Rich, m.MagicMock()); 1")
    rich, *plain = result.results
    assert rich == {
        "text/plain": "rich",
        "text/html": "<b>é</b>",
        "text/x-own": "o",
        "application/json": '{"a": [1]}',
        "image/png": b"\x89PNG\xff",
        "image/jpeg": b"\xff\xd8\xff",
    }
    assert [list(formats) for formats in plain] == [["text/plain"]] * 3
    assert (result.value, result.stderr) == ("1", "Rich._repr_svg_ failed: ValueError('broken')\n")


def test_prop_any_text_and_bytes_arrive_exactly(py):
    rng = random.Random(1)
    sizes = [0, 1, 126, 127, 128, 16383, 16384, *(rng.randrange(100_000) for _ in range(20))]
    sent = [("".join(rng.choices("aé€😀\0\n", k=size)), rng.randbytes(size)) for size in sizes]
    code = (
        "class Shown(tuple):\n"
        "  def _repr_mimebundle_(s, **_):\n"
        "    return {'text/plain': '.', 'a/b': s[0], 'image/gif': s[1]}\n"
        f"display(*map(Shown, {sent!r}))"
    )
    assert [(each["a/b"], each["image/gif"]) for each in py(code).results] == sent


def test_results_past_their_limits_are_left_out_and_named(py):
    big = "class Big:\n _repr_png_ = lambda _: bytes(3 << 20)\n __repr__ = lambda _: 'b'\n"
    with py.spawn(big + "Big()") as cell:
        shown = next(cell)
    assert (shown.formats, shown.left_out) == ({"text/plain": "b"}, ("image/png",))
    assert (
        py.annotated("Big()") == "b\n[The image is over 2 MiB, and is left out. Make it smaller.]\n"
    )

    value = py.value("'é' * 5_000_000")
    assert MIB <= len(value.encode()) < MIB + 100 and "bytes truncated" in value
    many = py("for _ in range(10): display('x' * 1_000_000)")
    assert (len(many.results), many.truncated) == (8, True) and "2 of its results" in many.note


def test_a_reader_that_stalls_holds_up_a_cell_that_displays(py, raw, unique):
    code = f"for n in range(8): open('{unique}', 'a').write('.'); display('x' * 1_000_000)"
    cell = {"code": code, "context": py.name}
    fields = {"process_id": unique, "disconnect_grace": {"seconds": 600}}
    stream = raw.stream("Exec", sandbox_id=py.sandbox.id, cell=cell, **fields)
    next(stream), stream.cancel()
    assert py("", timeout=2).error.name == "NotRun"
    assert len(py.sandbox.read_file(unique)) < 8
    assert py.sandbox.attach(unique).wait().exit_code == 0


def test_run_answers_a_cell_in_one_call_within_its_size(py, raw):
    def run(code, **fields):
        cell = {"code": code, "context": py.name}
        return raw.call("Run", sandbox_id=py.sandbox.id, cell=cell, **fields)

    reply = run("print('a'); display(1); 1 / 0")
    assert (reply.stdout, reply.results[0].text["text/plain"]) == (b"a\n", "1")
    assert (reply.cell_error.name, reply.exit.code) == ("ZeroDivisionError", 1)
    flood = "print('x' * 9_000_000)\nfor _ in range(3000): display('y' * 900)\n"
    reply = run(flood + "raise OSError('z' * 999_999)", annotate=True)
    assert (len(reply.results), reply.exit.cell.results_left_out) == (2048, 952)
    assert b"OSError: zzz" in reply.stdout and len(reply.cell_error.message) < 33_000


def test_contexts_are_apart_and_can_be_listed_and_reset(py, unique):
    box, other = py.sandbox, Context(py.sandbox, f"{unique}-other")
    py.value("x = 1")
    other.value("import subprocess; x = subprocess.Popen(['sleep', '600'], start_new_session=True)")
    pid = int(other.value("x.pid"))
    listed = {each.name: each for each in box.contexts()}
    assert listed[py.name].pid == int(py.value("import os; os.getpid()"))
    assert (listed[py.name].interpreter, listed[py.name].pending_cells) == ("python3", 0)

    for _ in range(2):
        box.reset_context(other.name)
    assert other.name not in [each.name for each in box.contexts()]
    eventually(lambda: box.exec(f"kill -0 {pid}").exit_code)
    assert (other("x").error.name, py.value("x")) == ("NameError", "1")
    box.reset_context(other.name)


def test_the_first_cell_chooses_the_interpreter_the_directory_and_the_variables(py):
    made = py.sandbox.exec("mkdir project && cd project && python3 -m venv --without-pip .venv")
    assert made.exit_code == 0, made.stderr
    # Named as a module that the driver itself needs.
    py.sandbox.write_file("project/json.py", "raise SystemExit('the wrong one')")
    py.sandbox.write_file("project/own.py", "def fail():\n    return 1 / 0\n")
    first = {"interpreter": ".venv/bin/python", "cwd": "project", "env": {"A": "1"}}
    py.value("import os, own, sys", **first)
    code = "os.path.basename(sys.prefix), os.path.basename(os.getcwd()), os.environ['A']"
    assert py.value(code) == py.value(code, **first) == "('.venv', 'project', '1')"
    assert 'own.py", line 2, in fail' in py("own.fail()").error.traceback
    for name, other in {"interpreter": "python3", "cwd": "/", "env": {"A": "2"}}.items():
        with pytest.raises(SandboxError, match=f"{name}.*another value.*reset"):
            py("1", **{name: other})


def test_cells_run_in_order_and_other_contexts_do_not_wait(py, unique):
    py.value("import os, time; order = []")
    first = py.spawn(f"while not os.path.exists('{unique}'): time.sleep(0.01)")
    later = [py.spawn(f"order.append({number})") for number in range(20)]
    assert {each.name: each.pending_cells for each in py.sandbox.contexts()}[py.name] == 21
    py.sandbox.run_code(f"open('{unique}', 'w')")
    assert {cell.wait().exit_code for cell in [first, *later]} == {0}
    assert ast.literal_eval(py.value("order")) == list(range(20))


def test_the_number_of_contexts_is_limited(create):
    box = create(**python_spec())
    for number in range(16):
        box.run_code("", f"c{number}")
    with pytest.raises(SandboxError, match="at most 16 contexts; reset one") as refusal:
        box.run_code("", "more")
    assert refusal.value.code == "LIMIT_EXCEEDED"
    box.reset_context("c0")
    assert box.run_code("1", "more").value == "1"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cell": {"context": "a b"}}, "cell.context"),
        ({"cell": {"interpreter": "a\0"}}, "cell.interpreter"),
        ({"cell": {"max_result_bytes": 3 * MIB}}, "cell.max_result_bytes"),
        ({"cell": {}, "stdin": b"a"}, "cell"),
        ({"cell": {}, "command": "true"}, "command"),
    ],
)
def test_a_bad_request_names_its_field(python_box, raw, fields, named):
    error = raw.refusal("Run", sandbox_id=python_box.id, **fields)
    assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", named)


def test_it_works_in_the_most_hardened_sandbox(create):
    box = create(user="1234", read_only_root=True, **python_spec())
    assert box.run_code("import os; os.getuid()").value == "1234"


def test_each_user_has_contexts_that_a_token_reaches_only_by_name(create, controller, host):
    box = create(profile="dev", **python_spec())
    code = "import os; os.system('echo hi >/dev/stdout'); os.getuid()"
    assert (box.run_code(code).value, box.run_code(code, user=1234).value) == ("0", "1234")
    # Under gVisor, no command of another user can open its pipe by name.
    assert box.run_code(code, user=1234).stdout == ("" if host.name == "gvisor" else "hi\n")
    assert [each.user for each in box.contexts()] == [None, "1234"]
    holder = controller.client(token=box.delegate(["exec"], 60)).get(box.id)
    assert [each.user for each in holder.contexts()] == [None]
    for call in (lambda: holder.run_code("1", user=1234), lambda: holder.reset_context(user=1234)):
        with pytest.raises(SandboxError) as refusal:
            call()
        assert refusal.value.code == "USER_NOT_ALLOWED"


async def test_the_async_client_does_the_same(py):
    box = AsyncSandbox.from_handle(py.sandbox)
    await box.run_code("x = 2", py.name)
    assert (await box.run_code("x * 21", py.name)).value == "42"


def test_the_command_line_runs_cells_and_lists_contexts(py, cli):
    def python(*words, **options):
        return cli("python", "--context", py.name, py.sandbox.id, *words, **options)

    assert python(input=RICH + "x = 6").returncode == 0
    assert python("print('a'); x * 7").stdout == b"a\n42\n"
    failed = python("1 / 0")
    assert failed.returncode == 1 and failed.stderr.endswith(
        b"ZeroDivisionError: division by zero\n"
    )
    assert python("--timeout", "200ms", "while True: pass").returncode == 124
    cell = json.loads(python("--json", "Rich()").stdout)["cell"]
    assert (cell["results"][0]["image/jpeg"], cell["error"]) == ("/9j/", None)
    assert f"{py.name} ".encode() in cli("contexts", py.sandbox.id).stdout
    left = json.loads(cli("contexts", "--json", py.sandbox.id, "--reset", py.name).stdout)
    assert py.name not in [each["name"] for each in left]
