"""The limits of calls on many sandboxes, and of the waits for a guest and for the engine."""

import re

import pytest
from raw_calls import caller_of

from harness import ROOT
from harness.controller import StartError
from harness.outcomes import refused
from limits.edges import times_out_after
from sandgate import SandboxSpec

NEEDS_AN_ENGINE = pytest.mark.not_on("kubernetes", reason="it replaces a part of Docker's runtime")


@pytest.fixture(scope="module")
def silent(start_module_controller, images):
    """Gives a caller, and the id of a sandbox whose guest greets and then answers no call."""
    guest = ROOT / "tests/e2e/broken_guest.py"
    config = f'[sandboxes]\nguest_binary = "{guest}"\nshared_socket = false'
    caller = caller_of(start_module_controller(config))
    return lambda: (caller, caller.create(images.debian, env={"FAULT": "<fault silence>"}).id)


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


@NEEDS_AN_ENGINE
def test_the_wait_for_stats(silent):
    caller, box = silent()
    with times_out_after(2):
        assert not caller.call("BatchGetSandboxStats", sandbox_ids=[box]).stats


@NEEDS_AN_ENGINE
def test_a_guests_silence(silent):
    caller, box = silent()
    with times_out_after(30):
        error = caller.refusal("ListProcesses", sandbox_id=box)
    assert error.code == "GUEST_UNREACHABLE" and "30" in str(error)


@NEEDS_AN_ENGINE
def test_a_request_to_the_engine(engine_proxy, start_controller):
    client = start_controller(env=engine_proxy.env).client(retry_timeout=0)
    engine_proxy.hold(re.compile(rb"GET \S*/containers/json"))
    try:
        with times_out_after(120), refused("ENGINE_UNAVAILABLE"):
            client.list()
    finally:
        engine_proxy.release()


@NEEDS_AN_ENGINE
def test_the_size_of_a_pool(engine_proxy, start_controller, images):
    def start(size):
        pool = f'[[sandboxes.pools]]\nsize = {size}\nspec = {{ image = "{images.busybox}" }}'
        return start_controller(pool, env=engine_proxy.env)

    # So that the pool stays empty.
    engine_proxy.fail(rb"GET \S*/images/\S*/json", 500, "out of order")
    assert start(1000).client().who_am_i().identity == "admin"
    with pytest.raises(StartError, match="at most 1000"):
        start(1001)
