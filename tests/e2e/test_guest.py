"""The guest among its workload: what it keeps from commands, and what it outlives."""

import pytest
from workloads import await_release, exit_of, read_until, release

from harness import eventually
from sandgate import SandboxError, SandboxSpec

# Fills the process table, keeps it full, and says so.
HOG = """
import os, time
try:
    while os.fork():
        pass
except BlockingIOError:
    print("full", flush=True)
time.sleep(600)
"""

# Opens the guest's socket with a wrong secret, and prints all that it answers.
KNOCK = """
import socket
listeners = [line.split() for line in open("/proc/net/unix")]
(name,) = {fields[7] for fields in listeners if fields[7:] and fields[7].startswith("@")}
link = socket.socket(socket.AF_UNIX)
link.connect("\\0" + name[1:])
link.sendall(bytes(32))
print(link.recv(100))
"""


@pytest.fixture(scope="module", params=["0", "1234"], ids=["root", "user"])
def box(create_shared, request):
    return create_shared(user=request.param)


@pytest.fixture(scope="module")
def bridged(start_module_controller):
    return start_module_controller("[sandboxes]\nshared_socket = false").client()


def status_of(box, pid):
    lines = box.exec(["cat", f"/proc/{pid}/status"]).text.splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def test_a_command_inherits_no_descriptor_and_no_variable_of_the_guests(box):
    with box.spawn("sleep 600"), box.spawn("sleep 600", terminal=(24, 80)):
        # The fourth is the directory that is being listed.
        assert box.exec("cd /proc/$$/fd && echo *").text == "0 1 2 3\n"
    assert b"SANDGATE" not in box.exec(["env"]).stdout


def test_a_command_inherits_no_blocked_or_ignored_signal(box):
    code = "import signal as s; print(s.pthread_sigmask(s.SIG_BLOCK, []))"
    assert box.exec(["python3", "-c", code]).text == "set()\n"
    result = box.exec(["bash", "-c", "trap -p; yes | head -1; echo ${PIPESTATUS[0]}"])
    assert (result.text, result.stderr) == ("y\n141\n", b"")


@pytest.mark.not_on("gvisor", reason="its /proc does not show them")
def test_neither_guest_nor_command_has_a_privilege(box):
    for pid in (1, "self"):
        status = status_of(box, pid)
        assert (int(status["CapEff"], 16), int(status["CapBnd"], 16)) == (0, 0)
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


@pytest.mark.not_on("gvisor", reason="its /proc lets a user read all of that user's processes")
@pytest.mark.parametrize("path", ["environ", "mem", "fd/3"])
def test_the_workload_cannot_look_into_the_guest(box, path):
    assert b"Permission denied" in box.exec(["head", "-c1", f"/proc/1/{path}"]).stderr


@pytest.mark.not_on("gvisor", reason="its /proc/net/unix lists no abstract names")
def test_a_link_without_the_secret_gets_nothing(box):
    assert box.exec(["python3", "-c", KNOCK]).text == "b''\n"


def test_commands_are_the_oom_killers_first_choice(box, unique):
    command = f"echo up; {await_release(unique)}; cat /proc/self/oom_score_adj"
    with box.spawn(command) as process:
        read_until(process, b"up\n")
        release(box, unique)
        assert process.wait().text == "1000\n"
    assert int(box.exec("cat /proc/1/oom_score_adj").text) < 1000


def test_orphans_are_reaped(box):
    orphans = box.exec("for i in $(seq 20); do (sleep 0.1 & echo $!); done").text.split()
    assert len(orphans) == 20
    eventually(lambda: not set(orphans) & set(box.exec(["ls", "/proc"]).text.split()))


@pytest.mark.not_on("gvisor", reason="there PID 1 is not shielded from KILL and STOP")
def test_no_signal_from_the_workload_stops_the_guest(box):
    assert box.exec("for n in $(seq 64); do kill -$n 1; done").exit_code == 0
    assert box.exec("echo alive").text == "alive\n"


def test_a_command_that_kills_everything_still_gets_its_result(bridged, images):
    with bridged.managed(SandboxSpec(image=images.debian)) as sandbox:
        other = sandbox.spawn(["sleep", "600"])
        assert sandbox.exec("echo x >>runs; kill -9 -1; echo spared").text == "spared\n"
        assert other.wait().signal == 9
        assert sandbox.read_file("runs") == b"x\n"


@pytest.mark.not_on("kubernetes", "gvisor", reason="the limit does not count a pod's processes")
def test_with_a_full_process_table_the_guest_still_answers(create):
    sandbox = create(pids_limit=32)
    with sandbox.spawn(["python3", "-c", HOG]) as hog:
        read_until(hog, b"full\n")
        with pytest.raises(SandboxError, match="process limit") as raised:
            sandbox.exec("true")
        assert raised.value.code == "SPAWN_FAILED"
        sandbox.write_file("f", b"data")
        assert sandbox.read_file("f") == b"data"
        hog.cancel()
        assert hog.wait().hit_process_limit
    result = sandbox.exec("false")
    assert (result.exit_code, result.hit_process_limit) == (1, False)


@pytest.mark.not_on("kubernetes", "gvisor", reason="the limit does not count a pod's processes")
def test_a_timeout_ends_a_fork_bomb(create):
    sandbox = create(pids_limit=48, cpus=0.5)
    bomb = "import os\nwhile True:\n try: os.fork() or os.setsid()\n except OSError: pass"
    assert sandbox.exec(["python3", "-c", bomb], timeout=1).timed_out
    assert sandbox.exec(["pgrep", "python3"]).stdout == b""


@pytest.mark.not_on("gvisor", reason="its /dev/shm has no size")
def test_a_failure_on_a_full_disk_says_so(create):
    sandbox = create(working_dir="/dev/shm", shm_size="4m")
    assert not sandbox.exec("false").disk_full
    assert sandbox.exec("head -c 8M /dev/zero >big").disk_full


def test_finished_commands_share_one_budget_for_their_output(create):
    sandbox = create()
    ids = []
    for _ in range(4):
        ids.append(sandbox.spawn("head -c 5M /dev/zero", detach=True).id)
        exit_of(sandbox, ids[-1])
    kept = [len(sandbox.attach(each).wait().stdout) for each in ids]
    assert kept == [0, 0, 5 << 20, 5 << 20]
