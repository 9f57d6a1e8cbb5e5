"""The blocking Python client: managed sandboxes, input, interrupts, trees and lost links."""

import contextlib
import hashlib
import io
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from workloads import PROMPTLY, read_until, sleeping

from harness import eventually, program
from sandgate import (
    AsyncClient,
    Client,
    ConfigError,
    FileError,
    SandboxNotFoundError,
    SandboxSpec,
    Stdout,
    TransferError,
    UnavailableError,
)

PAYLOAD = random.Random(1).randbytes(6 << 20)


@pytest.fixture
def proxied(controller, link_proxy, shared_sandbox):
    return controller.client(link_proxy.config, retry_timeout=60).get(shared_sandbox.id)


@pytest.mark.parametrize("ending", [None, KeyError, KeyboardInterrupt])
def test_managed_destroys_however_the_block_ends_and_is_entered_once(client, images, ending):
    managed = client.managed(SandboxSpec(image=images.empty))
    with pytest.raises(ending) if ending else contextlib.nullcontext(), managed as sandbox:
        assert sandbox.refresh().status == "running"
        if ending:
            raise ending
    with pytest.raises(SandboxNotFoundError):
        sandbox.refresh()
    with pytest.raises(RuntimeError, match="once"), managed:
        pass


def test_a_failed_clean_up_is_a_warning_and_hides_nothing(start_controller, images, caplog):
    controller = start_controller()
    managed = controller.client(retry_timeout=0).managed(SandboxSpec(image=images.empty))
    with pytest.raises(KeyError), managed as sandbox:
        controller.kill()
        raise KeyError
    (record,) = (record for record in caplog.records if record.name == "sandgate")
    assert record.levelname == "WARNING" and sandbox.id in record.getMessage()


@pytest.mark.parametrize(
    "stdin",
    [bytes, bytearray, io.BytesIO, lambda data: iter([data[:5], b"", data[5:]])],
    ids=["bytes", "bytearray", "file", "chunks"],
)
def test_large_input_flows_while_output_is_read(shared_sandbox, stdin):
    assert shared_sandbox.exec("cat", stdin=stdin(PAYLOAD)).stdout == PAYLOAD


def test_a_command_need_not_read_all_of_its_input(shared_sandbox):
    assert shared_sandbox.exec("head -c 3", stdin=iter(lambda: "endless" * 999, "")).text == "end"


def test_two_handles_take_turns_at_one_input(shared_sandbox):
    with shared_sandbox.spawn("cat") as first:
        first.write("one ")
        with shared_sandbox.attach(first.id) as second:
            second.write("two ")
        first.write("three")
        first.close_stdin()
        assert first.wait().text == "one two three"


def test_handles_that_write_at_once_lose_nothing(shared_sandbox):
    def lines_of(name):
        return [f"{name} {number}" for number in range(100)]

    def write(name):
        with shared_sandbox.attach(process.id) as handle:
            for line in lines_of(name):
                handle.write(line + "\n")

    with shared_sandbox.spawn("cat") as process, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
        process.close_stdin()
        arrived = process.wait().text.splitlines()
    by_writer = sorted(arrived, key=lambda line: line[0])
    assert by_writer == [line for name in "abcd" for line in lines_of(name)]


def test_a_repeated_process_id_gets_its_input_once(shared_sandbox, unique):
    finished = threading.Event()

    def stalling():
        yield "one "
        finished.wait()

    with shared_sandbox.spawn("cat", process_id=unique, stdin=stalling()) as first:
        try:
            read_until(first, b"one ")
            again = shared_sandbox.spawn("cat", process_id=unique, stdin=["one ", "two"])
            assert again.wait().text == "one two"
        finally:
            finished.set()


def test_a_detached_commands_input_outlasts_its_client(controller, shared_sandbox, unique):
    with Client(controller.config) as brief:
        options = {"stdin": bytes(3 << 20), "timeout": 60, "process_id": unique}
        brief.get(shared_sandbox.id).spawn("wc -c", detach=True, **options)
    assert shared_sandbox.attach(unique).wait().text == f"{3 << 20}\n"


def test_input_that_fails_ends_the_command_and_never_looks_whole(shared_sandbox, unique):
    def chunks():
        yield b"half"
        raise KeyError

    with pytest.raises(KeyError):
        shared_sandbox.exec(f"cat && touch {unique}", stdin=chunks())
    assert shared_sandbox.exec(["test", "-e", unique]).exit_code == 1


def test_giving_up_a_stream_ends_its_command(shared_sandbox):
    for _ in shared_sandbox.stream("echo up; setsid sleep 741"):
        eventually(lambda: sleeping(shared_sandbox, 741))
        break
    eventually(lambda: not sleeping(shared_sandbox, 741), timeout=PROMPTLY)


def test_ctrl_c_ends_the_command(controller, shared_sandbox):
    script = (
        "import signal, sys, sandgate; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "sandgate.Client(sys.argv[1]).get(sys.argv[2]).exec('setsid sleep 742')"
    )
    command = [sys.executable, "-c", script, controller.config, shared_sandbox.id]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as caller:
        eventually(lambda: sleeping(shared_sandbox, 742))
        caller.send_signal(signal.SIGINT)
        assert caller.communicate()[1].rstrip().endswith(b"KeyboardInterrupt")
    eventually(lambda: not sleeping(shared_sandbox, 742), timeout=PROMPTLY)


def test_leaving_a_process_ends_it_unless_it_is_detached(shared_sandbox):
    with shared_sandbox.spawn("sleep 743") as owned:
        pass
    assert shared_sandbox.attach(owned.id).wait().cancelled
    with shared_sandbox.spawn("cat", detach=True) as detached:
        detached.write("one ")
    with shared_sandbox.attach(detached.id) as attached:
        attached.write("two ")
    detached.write("three")
    detached.close_stdin()
    assert detached.wait().text == "one two three"


def test_a_command_runs_once_and_arrives_whole_through_lost_links(proxied, link_proxy, unique):
    received, cuts = bytearray(), 0
    for event in proxied.stream(f"echo ran >>{unique}; cat", stdin=PAYLOAD * 3):
        received += event.data if isinstance(event, Stdout) else b""
        if len(received) > cuts * (3 << 20):
            link_proxy.cut()
            cuts += 1
    assert hashlib.sha256(received).digest() == hashlib.sha256(PAYLOAD * 3).digest()
    assert proxied.read_file(unique) == b"ran\n"
    assert link_proxy.connections > 3


def test_a_silent_command_survives_a_proxy_that_drops_idle_links(proxied, link_proxy, unique):
    link_proxy.idle_limit = 0.7
    assert proxied.exec(f"echo ran >>{unique}; sleep 2.5; cat {unique}").text == "ran\n"
    assert link_proxy.idle_drops > 0


def test_a_command_streams_through_a_restart_of_the_controller(start_controller, images):
    controller = start_controller()
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    events = sandbox.stream("seq 2000000")
    received = next(events).data
    controller.kill()
    controller.start()
    received += b"".join(event.data for event in events if isinstance(event, Stdout))
    assert received == "".join(f"{n}\n" for n in range(1, 2000001)).encode()


def test_an_upload_starts_over_after_a_lost_link(proxied, link_proxy, unique):
    class Tripwire(bytes):
        def __getitem__(self, part):
            if part.start == 3 << 20 and link_proxy.connections == 1:
                link_proxy.cut()
            return super().__getitem__(part)

    proxied.write_file(unique, Tripwire(PAYLOAD))
    assert proxied.read_file(unique) == PAYLOAD
    assert link_proxy.connections == 2


def test_a_tree_arrives_but_for_what_cannot_be_sent(shared_sandbox, tmp_path, unique):
    (tmp_path / "up/sealed").mkdir(parents=True)
    (tmp_path / "up/sealed/f").write_text("kept")
    (tmp_path / "up/etc").symlink_to("/etc")
    os.mkfifo(tmp_path / "up/pipe")
    with pytest.raises(TransferError) as raised:
        shared_sandbox.upload_dir(tmp_path / "up", unique)
    assert [(e.code, e.path) for e in raised.value.failures] == [
        ("NOT_A_FILE", str(tmp_path / "up/pipe"))
    ]

    shared_sandbox.exec(f"chmod 500 {unique}/sealed")
    shared_sandbox.download_dir(unique, tmp_path / "down")
    assert sorted(os.listdir(tmp_path / "down")) == ["etc", "sealed"]
    assert os.readlink(tmp_path / "down/etc") == "/etc"
    assert (tmp_path / "down/sealed/f").read_text() == "kept"
    assert (tmp_path / "down/sealed").stat().st_mode & 0o777 == 0o500


def test_a_transfer_of_the_wrong_thing_says_so_and_leaves_nothing(shared_sandbox, tmp_path, unique):
    for code, transfer, source, target in [
        ("FILE_NOT_FOUND", shared_sandbox.upload, tmp_path / "absent", unique),
        ("FILE_NOT_FOUND", shared_sandbox.upload_dir, tmp_path / "absent", unique),
        ("IS_DIRECTORY", shared_sandbox.upload, tmp_path, unique),
        ("FILE_NOT_FOUND", shared_sandbox.download, unique, tmp_path / "d/f"),
        ("FILE_NOT_FOUND", shared_sandbox.download_dir, unique, tmp_path / "d"),
        ("IS_DIRECTORY", shared_sandbox.download, "/etc", tmp_path / "f"),
        ("NOT_A_DIRECTORY", shared_sandbox.download_dir, "/etc/passwd", tmp_path / "d"),
    ]:
        with pytest.raises(FileError) as raised:
            transfer(source, target)
        assert raised.value.code == code
    assert os.listdir(tmp_path) == []


@pytest.fixture
def local_state(engine, host, tmp_path, monkeypatch):
    """The default state directory of `Client.local()`, which finds the program under test."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(program("sandgate-controller").parent), prepend=os.pathsep)
    yield tmp_path / "sandgate"
    for file in tmp_path.glob("*/installation-id"):
        host.remove_installation(file.read_text().strip())


KILLED = """
import os, sys
from sandgate import Client, SandboxSpec

sandbox = Client.local().create(SandboxSpec(image=sys.argv[1], name="kept"))
sandbox.write_file("note", "from the first run")
print(open(f"/proc/self/task/{os.getpid()}/children").read(), flush=True)
os.kill(os.getpid(), 9)
"""


def is_alive(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as status:
        return status.read().rsplit(") ")[-1][0] != "Z"
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the controller in /proc")
def test_a_local_controller_ends_with_its_process_and_its_sandboxes_are_found_again(
    local_state, images
):
    first = subprocess.run([sys.executable, "-c", KILLED, images.empty], capture_output=True)
    assert first.returncode == -9, first.stderr
    eventually(lambda: not is_alive(int(first.stdout)))

    with Client.local() as client:
        assert client.who_am_i().administrator
        assert client.find("kept").read_file("note") == b"from the first run"
    assert not (local_state / "client.toml").exists()


async def test_the_async_client_starts_one_too_where_it_is_told(local_state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    async with await AsyncClient.local(state_dir="~/own") as client:
        assert (await client.who_am_i()).administrator
    assert (tmp_path / "own/installation-id").exists()


def test_a_local_controller_that_cannot_start_says_why(local_state, tmp_path, monkeypatch):
    (tmp_path / "bad.toml").write_text("lisen = 1\n")
    with pytest.raises(UnavailableError, match="lisen"):
        Client.local(controller_config=tmp_path / "bad.toml")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="sandgate-programs"):
        Client.local()
