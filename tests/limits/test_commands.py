"""The limits of commands and their output."""

import pytest
from workloads import exit_of, info_of

from harness import eventually
from harness.outcomes import output, refused
from limits.edges import KIB, MIB


@pytest.fixture
def roomy(create, images):
    return create(image=images.busybox, pids_limit=5000)


def test_one_argument_or_variable(box):
    text = "x" * (128 * KIB - 1)
    assert output(box, ["printf", "%s", text]) == text
    with refused("LIMIT_EXCEEDED"):
        box.exec(["printf", "%s", text + "x"])

    value = text[len("A=") :]
    assert output(box, ["printenv", "A"], env={"A": value}) == value + "\n"
    with refused("LIMIT_EXCEEDED"):
        box.exec(["printenv", "A"], env={"A": value + "x"})


def test_running_commands_and_listed_processes(roomy, raw):
    def start(count):
        for _ in range(count):
            roomy.spawn(["sleep", "600"], detach=True).close()
        listed = raw.call("ListProcesses", sandbox_id=roomy.id, include_os_processes=True)
        return (
            len(listed.processes),
            len(listed.os_processes.processes),
            listed.os_processes.omitted,
        )

    assert start(1000) == (1000, 1000, 0)
    assert start(1) == (1001, 1000, 1)
    assert start(3095) == (4096, 1000, 3096)
    with refused("SPAWN_FAILED", "4096 commands"):
        start(1)


def test_what_the_guest_leaves_of_pids_limit(create, images):
    box = create(image=images.busybox, pids_limit=16)
    started = []
    with refused("SPAWN_FAILED"):
        for _ in range(16):
            started.append(box.spawn(["sleep", "600"]))
    # The guest takes up to 5, and a bridge 1.
    assert len(started) >= 10


def test_open_streams(roomy, raw):
    def open_stream():
        return raw.stream("Exec", sandbox_id=roomy.id, argv=["sleep", "600"])

    streams = [open_stream() for _ in range(2000)]
    assert all(next(stream).HasField("started") for stream in streams)
    waiting = open_stream()
    for _ in range(10):
        assert len(roomy.processes()) == 2000
    streams[0].cancel()
    assert next(waiting).HasField("started")


@pytest.mark.parametrize(("size", "gaps"), [(3 * MIB, []), (3 * MIB + 1, [1])])
def test_output_in_one_answer(raw, box, size, gaps):
    ran = raw.call("Run", sandbox_id=box.id, command=f"head -c {size} /dev/zero")
    assert (len(ran.stdout), [gap.length for gap in ran.gaps]) == (3 * MIB, gaps)


def test_a_captures_inline_output(raw, box):
    def fields(size):
        capture = {"path": "/tmp/captured", "max_inline_bytes": size}
        return {"sandbox_id": box.id, "command": f"head -c {size} /dev/zero", "capture": capture}

    events = raw.stream("Exec", **fields(8 * MIB))
    assert sum(len(event.stdout.data) for event in events) == 8 * MIB
    assert raw.refusal("Exec", **fields(8 * MIB + 1)).code == "INVALID_ARGUMENT"


def write_unread(raw, box, process_id, size, then="sleep 600"):
    """Runs a command that writes `size` bytes while no stream is attached."""
    at = {"sandbox_id": box.id, "process_id": process_id}
    command = f"read _; head -c {size} /dev/zero; {then}"
    events = raw.stream("Exec", **at, command=command, detach=True, keep_stdin_open=True)
    next(events)
    events.cancel()
    raw.call("WriteStdin", **at, close=True)
    eventually(lambda: info_of(box, process_id).output_bytes == size)


def kept_bytes(raw, box, process_id):
    size = info_of(box, process_id).output_bytes
    events = raw.stream("Attach", sandbox_id=box.id, process_id=process_id, passive=True)
    dropped = next(event for event in events if not event.HasField("started")).gap.length
    events.cancel()
    return size - dropped


def about(size):
    """Output is kept and dropped in pieces, and each piece has a small cost of its own."""
    return pytest.approx(size - 256 * KIB, abs=256 * KIB)


def test_the_output_kept_for_one_command(raw, roomy):
    write_unread(raw, roomy, "long", 11 * MIB)
    assert kept_bytes(raw, roomy, "long") == about(10 * MIB)


@pytest.mark.parametrize(("memory", "total", "count"), [("2g", 128, 16), ("64m", 16, 4)])
def test_the_share_of_a_command_that_writes_last(raw, create, images, memory, total, count):
    box = create(image=images.busybox, mem_limit=memory)
    for number in range(count):
        write_unread(raw, box, f"p{number}", 11 * MIB)
    assert kept_bytes(raw, box, f"p{count - 1}") == about(total * MIB // count)


@pytest.mark.parametrize(("memory", "total"), [("2g", 12 * MIB), ("64m", 8 * MIB)])
def test_the_output_kept_for_finished_commands(raw, create, images, memory, total):
    box, size = create(image=images.busybox, mem_limit=memory), total // 2 - 256 * KIB

    def finish(process_id, size):
        write_unread(raw, box, process_id, size, then="exit 3")
        exit_of(box, process_id)

    finish("old", size)
    finish("new", size)
    assert [kept_bytes(raw, box, each) for each in ("old", "new")] == [size, size]
    finish("more", 512 * KIB + 1)
    assert [kept_bytes(raw, box, each) for each in ("old", "new")] == [0, size]
    assert raw.call("Attach", sandbox_id=box.id, process_id="old").exit.code == 3


def test_finished_commands(raw, roomy):
    oldest = {"sandbox_id": roomy.id, "process_id": "oldest"}
    raw.call("Run", **oldest, command="exit 3")
    for _ in range(1023):
        raw.call("Run", sandbox_id=roomy.id, argv=["true"])
    assert raw.call("Attach", **oldest).exit.code == 3
    raw.call("Run", sandbox_id=roomy.id, argv=["true"])
    assert raw.refusal("Attach", **oldest).code == "PROCESS_NOT_FOUND"
    assert raw.call("Run", **oldest, command="exit 4").exit.code == 4
