"""Starting commands: their text, surroundings, input and terminal."""

import hashlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from workloads import await_release, info_of, read_until, release

from harness import eventually
from sandgate import Exit, SandboxError, Stderr, Stdout


def code_of(action):
    with pytest.raises(SandboxError) as raised:
        action()
    return raised.value.code


def test_a_shell_string_gives_both_outputs_and_its_code(box):
    result = box.exec("echo out; echo err >&2; exit 7")
    assert (result.stdout, result.stderr, result.exit_code) == (b"out\n", b"err\n", 7)
    assert (result.signal, result.timed_out, result.truncated) == (None, False, False)
    assert result.duration > 0


def test_argv_meets_no_shell(box):
    words = ["$HOME", "a b", "", "*", "it's", "報告\n"]
    assert box.exec(["printf", "%s|", *words]).text == "".join(f"{word}|" for word in words)


def test_output_arrives_as_it_is_written(box, unique):
    events = box.stream(f"printf first; {await_release(unique)}; printf second >&2")
    assert next(events) == Stdout(b"first", 0)
    release(box, unique)
    second, ended = events
    assert second == Stderr(b"second", 5)
    assert isinstance(ended, Exit)


@pytest.mark.parametrize(
    ("program", "code", "cause"),
    [("absent", 127, "not found"), ("/etc/passwd", 126, "denied"), ("/tmp", 126, "denied")],
)
def test_a_program_that_cannot_run_is_reported_as_a_shell_would(box, program, code, cause):
    result = box.exec([program])
    assert (result.exit_code, result.stdout) == (code, b"")
    assert program in result.stderr.decode() and cause in result.stderr.decode()
    assert box.exec([program], merge_output=True).stdout == result.stderr


def test_an_image_with_no_shell_runs_argv_and_says_so(create, images):
    empty = create(image=images.empty)
    result = empty.exec("echo hi")
    assert result.exit_code == 127 and b"argv" in result.stderr
    assert empty.exec(["/.sandgate/bin/sandgate-guest", "version"]).exit_code == 0


def test_the_calls_path_finds_the_program(box, unique):
    box.write_file(f"{unique}/tool", b"#!/bin/sh\necho mine\n", mode=0o755)
    assert box.exec(["tool"], env={"PATH": f"/absent:{unique}"}).text == "mine\n"


def test_text_that_starts_like_an_option_is_still_a_command(box):
    assert box.exec("-x 2>/dev/null; echo $?").text == "127\n"


@pytest.mark.parametrize("size", [131071, 131072, 3 << 20])
def test_a_long_command_keeps_its_input_and_descriptors(box, size):
    text = "cat; (test -e /proc/self/fd/3 && echo leaked); echo $0 $#; exit 4 #"
    result = box.exec(text.ljust(size, "x"), stdin=b"in\n")
    assert (result.text.split(), result.exit_code) == (["in", "sh", "0"], 4)


@pytest.mark.parametrize(
    ("shell", "line"), [(("bash", "-ec"), "cat"), (("python3", "-c"), "print(input())")]
)
def test_a_long_command_runs_in_another_shell(create, shell, line):
    result = create(shell=shell).exec(f"#{'x' * 300_000}\n{line}", stdin="in\n")
    assert result.text == "in\n"


@pytest.mark.not_on("gvisor", reason="it takes longer arguments than Linux")
def test_an_argument_past_the_kernels_limit_is_refused(box):
    assert code_of(lambda: box.exec(["echo", "x" * 200_000])) == "LIMIT_EXCEEDED"


def test_cwd_resolves_against_the_working_directory(box, unique):
    box.exec(["mkdir", unique])
    directories = [box.exec("pwd", cwd=cwd).text for cwd in (None, unique, "/etc")]
    assert directories == ["/workspace\n", f"/workspace/{unique}\n", "/etc\n"]
    with pytest.raises(SandboxError, match="/workspace/absent") as raised:
        box.exec("pwd", cwd="absent")
    assert raised.value.code == "SPAWN_FAILED"


@pytest.mark.not_on("kubernetes", reason="the working directory is a mount")
def test_a_removed_working_directory_comes_back(box):
    assert box.exec("cd / && rm -r /workspace").exit_code == 0
    assert box.exec("pwd").text == "/workspace\n"


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("command", {}),
        ("command", {"command": "true", "argv": ["true"]}),
        ("command", {"command": "a\0b"}),
        ("env", {"command": "true", "env": {"A=B": "c"}}),
        ("timeout", {"command": "true", "timeout": {"seconds": -1}}),
        ("process_id", {"command": "true", "process_id": "a/b"}),
        ("disconnect_grace", {"command": "true", "disconnect_grace": {"seconds": 601}}),
        ("terminal", {"command": "true", "terminal": {"rows": 1 << 16}}),
        ("capture", {"command": "true", "capture": {"path": "f"}, "max_output_bytes": 1}),
        ("capture.path", {"command": "true", "capture": {}}),
    ],
)
def test_a_bad_request_is_refused_by_its_field(box, raw, field, fields):
    error = raw.refusal("Exec", sandbox_id=box.id, **fields)
    assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", field)


def test_the_longest_timeout_is_no_timeout(box, raw):
    forever = {"seconds": (1 << 63) - 1}
    assert raw.call("Exec", sandbox_id=box.id, command="exit 5", timeout=forever).exit.code == 5


def test_a_known_id_runs_nothing_and_replays(box, unique):
    results = [box.spawn(f"echo x >>{unique}; echo $$", process_id=unique).wait() for _ in "12"]
    assert results[0] == results[1]
    assert box.read_file(unique) == b"x\n"


def test_the_list_shows_running_and_finished_commands_in_order(box, unique):
    done = box.spawn(["echo", "é" * 200], process_id=f"z{unique}")
    done.wait()
    with box.spawn("sleep 600", process_id=f"a{unique}") as running:
        first, second = box.processes()[-2:]
    assert (first.id, first.exit.exit_code, first.output_bytes) == (done.id, 0, 401)
    assert first.command == "echo " + "é" * 125
    assert (second.id, second.pid, second.exit) == (running.id, running.pid, None)
    assert first.started_at <= second.started_at


@pytest.mark.not_on("gvisor", reason="its own threads would pass the default process limit")
def test_commands_at_once_keep_apart(box):
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda n: box.exec(f"cat; exit {n}", stdin=str(n)), range(100))
        assert [(each.text, each.exit_code) for each in results] == [
            (str(n), n) for n in range(100)
        ]


def test_large_input_passes_while_output_flows_back(box):
    data = random.Random(1).randbytes(6 << 20)
    assert box.exec("cat", stdin=data).stdout == data
    assert box.exec("head -c 3", stdin=data).stdout == data[:3]


def test_input_is_streamed_and_closed(box):
    with box.spawn("cat; echo end") as process:
        process.write("one")
        assert read_until(process, b"one") == b"one"
        process.close_stdin()
        assert process.wait().text == "end\n"
        assert code_of(lambda: process.write("late")) == "STDIN_CLOSED"


def test_a_repeated_write_doubles_nothing(box, raw, unique):
    at = {"sandbox_id": box.id, "process_id": unique}
    events = raw.stream("Exec", **at, command="cat", stdin=b"ab", keep_stdin_open=True)
    next(events)
    assert raw.call("WriteStdin", **at, offset=2, data=b"cd").offset == 4
    assert raw.call("WriteStdin", **at, offset=2, data=b"cdef").offset == 6
    assert raw.refusal("WriteStdin", **at, offset=7, data=b"!").code == "OFFSET_OUT_OF_RANGE"
    assert raw.call("WriteStdin", **at, data=b"g").offset == 7
    for _ in "12":
        assert raw.call("WriteStdin", **at, offset=7, data=b"h", close=True).offset == 8
    assert b"".join(event.stdout.data for event in events) == b"abcdefgh"


def test_each_writer_counts_its_own_input(box, raw, unique):
    at = {"sandbox_id": box.id, "process_id": unique}
    events = raw.stream("Exec", **at, command="cat", stdin=b"ab", keep_stdin_open=True)
    next(events)
    for _ in "12":
        assert raw.call("WriteStdin", **at, writer=7, offset=0, data=b"c").offset == 1
        assert raw.call("WriteStdin", **at, writer=8, offset=0, data=b"de").offset == 2
        assert raw.call("WriteStdin", **at, offset=2, data=b"f").offset == 3
    gap = raw.refusal("WriteStdin", **at, writer=9, offset=1, data=b"!")
    assert gap.code == "OFFSET_OUT_OF_RANGE"
    for writer in range(100, 356):
        raw.call("WriteStdin", **at, writer=writer, offset=0, data=b".")
    # The oldest that is remembered and writer 0 double nothing. One that is forgotten writes on.
    assert raw.call("WriteStdin", **at, writer=101, offset=0, data=b".").offset == 1
    assert raw.call("WriteStdin", **at, offset=0, data=b"abf").offset == 3
    too_far = raw.refusal("WriteStdin", **at, writer=9, offset=2**64 - 1, data=b"!")
    assert too_far.code == "OFFSET_OUT_OF_RANGE"
    assert raw.call("WriteStdin", **at, writer=7, offset=1, data=b"g", close=True).offset == 2
    assert b"".join(event.stdout.data for event in events) == b"abcdef" + b"." * 256 + b"g"


def test_a_blocked_write_holds_up_nothing_and_survives_a_retry(box, raw, unique):
    data = random.Random(2).randbytes(1 << 20)
    at = {"sandbox_id": box.id, "process_id": unique}
    command = f"head -c 1 >{unique}; echo begun; {await_release(unique)}; cat >>{unique}"
    with box.spawn(command, process_id=unique) as process:
        blocked = raw.stream("WriteStdin", **at, offset=0, data=data, close=True)
        read_until(process, b"begun")
        process.signal(signal.SIGCONT)
        assert blocked.cancel()
        retry = raw.stream("WriteStdin", **at, offset=0, data=data, close=True)
        release(box, unique)
        assert next(retry).offset == len(data)
        process.wait()
    assert box.exec(["sha256sum", unique]).text[:64] == hashlib.sha256(data).hexdigest()


def test_a_blocked_write_ends_with_the_command(box):
    with box.spawn("exec 5<&0; sleep 600 <&5 & head -c 1") as process:
        assert code_of(lambda: process.write(bytes(1 << 20))) == "STDIN_CLOSED"


@pytest.mark.not_on("gvisor", reason="the terminals of Debian's runsc lack SIGWINCH")
def test_a_terminal_has_a_size_that_can_change(box):
    command = "trap 'stty size; exit' WINCH; tty; echo $TERM >&2; stty size; sleep 600 & wait"
    with box.spawn(command, terminal=(24, 80)) as process:
        name, *rest = read_until(process, b"24 80\r\n").split(b"\r\n")
        assert name.startswith(b"/dev/pts/") and rest[0] == b"xterm"
        process.resize(50, 132)
        assert process.wait().text == "50 132\r\n"


@pytest.mark.not_on("gvisor", reason="the terminals of Debian's runsc lack Ctrl-C")
def test_ctrl_c_on_a_terminal_interrupts_the_job_and_not_its_shell(box):
    with box.spawn(["bash", "--norc"], terminal=(24, 80)) as shell:
        shell.write("python3 -c 'print(6 * 7); input()'\n")
        read_until(shell, b"42\r\n")
        shell.write("\x03")
        read_until(shell, b"KeyboardInterrupt")
        shell.write("exit 9\n")
        assert shell.wait().exit_code == 9


@pytest.mark.not_on("gvisor", reason="the terminals of Debian's runsc lack Ctrl-D")
def test_a_terminals_input_ends_even_within_a_line(box):
    assert box.spawn("wc -c", terminal=(24, 80), stdin="abc").wait().text == "abc3\r\n"


def test_a_terminal_loses_no_output_at_the_end(box):
    result = box.spawn("seq 20000", terminal=(24, 80)).wait()
    assert result.text == "".join(f"{n}\r\n" for n in range(1, 20001))


def test_calls_on_the_wrong_process_say_what_is_wrong(box, raw):
    with box.spawn("sleep 600") as process:
        assert code_of(lambda: process.resize(1, 1)) == "NO_TERMINAL"
        assert code_of(lambda: process.signal(65)) == "INVALID_ARGUMENT"
        assert code_of(lambda: box.attach(process.id, offset=1)) == "OFFSET_OUT_OF_RANGE"
    assert eventually(lambda: info_of(box, process.id).exit).cancelled
    for rpc, fields in {"Attach": {}, "WriteStdin": {}, "Signal": {"signal": 9}}.items():
        error = raw.refusal(rpc, sandbox_id=box.id, process_id="absent", **fields)
        assert error.code == "PROCESS_NOT_FOUND"
