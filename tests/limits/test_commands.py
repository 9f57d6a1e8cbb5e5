"""The limits of commands and their output."""

import pytest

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
