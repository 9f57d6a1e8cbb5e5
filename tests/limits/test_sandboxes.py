"""The limits of calls on many sandboxes."""

from harness.outcomes import refused
from sandgate import SandboxSpec


def test_forks(start_controller, images):
    # Its own controller, so that the harness removes the forks.
    parent = start_controller().client().create(SandboxSpec(image=images.busybox))
    parent.write_file("note", "inherited")
    with refused("INVALID_ARGUMENT", field="count"):
        parent.fork(101)
    assert [fork.read_file("note") for fork in parent.fork(100)] == [b"inherited"] * 100


def test_stats_in_one_call(raw, box):
    ids = [*(f"absent{number}" for number in range(999)), box.id]
    box.stats()
    assert list(raw.call("BatchGetSandboxStats", sandbox_ids=ids).stats) == [box.id]
    error = raw.refusal("BatchGetSandboxStats", sandbox_ids=[*ids, "more"])
    assert error.code == "INVALID_ARGUMENT"
