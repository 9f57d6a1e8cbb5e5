"""`sandgate run`, `exec`, `attach`, `ps` and `kill`."""

import json
import os
import signal

import pytest
from cli_runs import Terminal, parsed, running, succeeded

from harness import eventually

WAIT = 120


@pytest.fixture(scope="module")
def box(shared_sandbox):
    return shared_sandbox.id


def is_running(cli, box, pattern):
    return cli("exec", box, "pgrep", "-f", f"^{pattern}").returncode == 0


def test_streams_and_the_exit_code_are_the_commands(cli, box):
    data = os.urandom(3 << 20)
    done = cli("exec", "-i", box, "sh", "-c", "cat; echo no >&2; exit 42", input=data)
    assert (done.returncode, done.stderr) == (42, b"no\n")
    assert done.stdout == data
    assert succeeded(cli("exec", box, "cat", input=b"not sent")) == ""
    assert succeeded(cli("exec", "-i", box, "head", "-c", "1", input=b"y" * (8 << 20))) == "y"


def test_words_after_the_sandbox_are_the_commands(cli, box):
    words = ["--json", "-i", "--help", "--", "", "it's $x"]
    assert succeeded(cli("exec", box, "printf", "%s\n", *words)).splitlines() == words
    assert succeeded(cli("exec", box, "--", "echo", "hi")) == "hi\n"


def test_variables_and_the_directory(cli, box, tmp_path):
    file = tmp_path / "vars"
    file.write_bytes(b"\xef\xbb\xbfA=file\r\n\r\n# note\r\nB='file'\r\n")
    flags = ["--env-file", file, "-e", "B=x=y", "-e", "C", "-w", "/tmp"]
    done = cli("exec", *flags, box, "sh", "-c", "echo $A $B $C $PWD", env={"C": "mine"})
    assert succeeded(done) == "file x=y mine /tmp\n"
    assert b"stay in the value of B" in done.stderr


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["BOX", "absent-program"], 127, "absent-program"),
        (["-d", "BOX", "absent-program"], 127, "absent-program"),
        (["BOX", "/etc/passwd"], 126, "/etc/passwd"),
        (["-w", "/absent", "BOX", "true"], 126, "/absent"),
        (["--timeout", "0.2", "BOX", "sleep", "600"], 124, "timed out"),
        (["no-such-box", "true"], 125, "no such sandbox"),
        (["BOX"], 125, "give a command"),
        (["--no-such-flag", "BOX", "true"], 125, "--no-such-flag"),
        (["-it", "BOX", "true"], 125, "not a terminal"),
    ],
)
def test_each_failure_has_its_exit_code(cli, box, args, code, words):
    done = cli("exec", *(box if arg == "BOX" else arg for arg in args))
    assert (done.returncode, done.stdout) == (code, b"")
    assert words in done.stderr.decode()


def test_json_holds_the_result_or_the_error(cli, box):
    done = cli("exec", "--json", box, "sh", "-c", "echo a; echo b >&2; exit 3")
    result = json.loads(done.stdout)
    assert (done.returncode, result["exit"]["code"]) == (3, 3)
    assert (result["stdout"], result["stderr"]) == ("a\n", "b\n")
    error = json.loads(cli("--json", "exec", "no-such-box", "true").stderr)["error"]
    assert error["reason"] == "SANDBOX_NOT_FOUND"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_all_that_the_command_started(cli, controller, box, number):
    script = "setsid sleep 7001 & echo up; sleep 7002"
    with running(controller.config, "exec", box, "sh", "-c", script) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(number)
        assert process.wait(WAIT) == 128 + number
    assert not is_running(cli, box, "sleep 700[12]")


def test_a_closed_pipe_is_quiet_and_ends_the_command(cli, controller, box):
    with running(controller.config, "exec", box, "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert (process.wait(WAIT), process.stderr.read()) == (141, b"")
    assert not is_running(cli, box, "yes")


def test_an_unread_pipe_does_not_block_an_interrupt(cli, controller, box):
    with running(controller.config, "exec", box, "yes") as process:
        eventually(
            lambda: any(p["output_bytes"] > 1 << 20 for p in parsed(cli("ps", "--json", box)))
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT) == 130
    assert not is_running(cli, box, "yes")


def test_a_detached_command_is_listed_followed_and_killed(cli, controller, box):
    job = succeeded(cli("exec", "-d", box, "sh", "-c", "echo up; sleep 600 # \x1b[2J")).strip()
    table = succeeded(cli("ps", box))
    assert job in table
    assert r"\u{1b}[2J" in table
    with running(controller.config, "attach", box, job) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT) == 130
    killed = cli("kill", "-s", "HUP", box, "mistyped", job)
    assert (killed.returncode, killed.stdout.decode()) == (1, f"{job}\n")
    attached = cli("attach", "--offset", 1, box, job)
    assert (attached.returncode, attached.stdout) == (128 + signal.SIGHUP, b"p\n")


def test_a_command_outlives_a_killed_controller(start_controller, images):
    own = start_controller()
    script = "echo once; read word; echo $word; exit 5"
    with running(own.config, "run", "--rm", "-i", images.busybox, "sh", "-c", script) as process:
        assert process.stdout.readline() == b"once\n"
        own.kill()
        process.stdin.write(b"later\n")
        process.stdin.flush()
        own.start()
        assert (process.wait(WAIT), process.stdout.read()) == (5, b"later\n")
    eventually(lambda: not list(own.client().list()))


def test_a_terminal_is_raw_follows_its_size_and_is_restored(controller, box):
    with Terminal(31, 97) as terminal:
        before = terminal.settings()
        with terminal.run(controller.config, "exec", "-it", "-e", "PS1=ready>", box, "sh") as shell:
            terminal.expect(b"ready>")
            assert terminal.settings() != before
            terminal.type(b"stty size\r")
            terminal.expect(b"31 97\r\n")
            terminal.type(b"while sleep 0.1; do stty size; done\r")
            terminal.resize(40, 120)
            terminal.expect(b"40 120\r\n")
            terminal.type(b"\x03")
            terminal.expect(b"ready>")
            terminal.type(b"exit 9\r")
            assert shell.wait(WAIT) == 9
        assert terminal.settings() == before


def test_a_terminal_is_restored_after_sigterm(controller, box):
    with Terminal() as terminal:
        before = terminal.settings()
        with terminal.run(controller.config, "exec", "-it", "-e", "PS1=ready>", box, "sh") as shell:
            terminal.expect(b"ready>")
            shell.terminate()
            assert shell.wait(WAIT) == 143
        assert terminal.settings() == before


def test_the_keys_for_leaving_keep_the_command(cli, controller, box):
    job = succeeded(cli("exec", "-dit", "-e", "PS1=ready>", box, "sh")).strip()
    for keys, code in [(b"kept=4\r\x10\x11", 0), (b"exit $kept\r", 4)]:
        with (
            Terminal() as terminal,
            terminal.run(controller.config, "attach", "-it", box, job) as shell,
        ):
            terminal.expect(b"ready>")
            terminal.type(keys)
            assert shell.wait(WAIT) == code


def test_two_sessions_take_turns_at_one_commands_input(controller, box, unique):
    start = ("exec", "-i", "--process-id", unique, box, "sed", "-u", "s/^/got /")
    with Terminal() as terminal, terminal.run(controller.config, *start):
        terminal.type(b"first\n")
        terminal.expect(b"got first")
        with running(controller.config, "attach", "-i", box, unique, bufsize=0) as other:
            for line in (b"second", b"third"):
                other.stdin.write(b"piped " + line + b"\n")
                terminal.expect(b"got piped " + line)
                terminal.type(b"typed " + line + b"\n")
                terminal.expect(b"got typed " + line)


def test_run_removes_its_sandbox_even_when_interrupted(cli, controller, images, unique):
    args = ["run", "--rm", "-l", unique, images.busybox, "sh", "-c", "echo up; sleep 600"]
    with running(controller.config, *args) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(WAIT) == 130
    assert cli("run", "-d", "-l", unique, images.busybox, "absent-program").returncode == 127
    assert succeeded(cli("ls", "-q", "-l", unique)) == ""


def test_run_stops_its_sandbox_unless_it_is_detached(cli, images, unique):
    assert cli("run", "-l", unique, images.busybox, "false").returncode == 1
    detached = succeeded(cli("run", "-d", "-l", unique, images.busybox, "sleep", "600")).strip()
    assert [each["command"] for each in parsed(cli("ps", "--json", detached))] == ["sleep 600"]
    listed = parsed(cli("ls", "--json", "-l", unique))
    assert [each["status"] for each in listed] == ["running", "stopped"]
    assert len(succeeded(cli("rm", "--label", unique)).split()) == 2
    assert parsed(cli("ls", "--json", "-l", unique)) == []
