"""A create can be retried or undone by its key, and a snapshot repeated, on bare stubs."""

import re

import pytest
from raw_calls import caller_of, error_of

from harness import eventually

CREATE = re.compile(rb"POST \S*/containers/create")
START = re.compile(rb"POST \S*/containers/[^/ ]+/start")
EXEC = re.compile(rb"POST \S*/containers/[^/ ]+/exec")
INSPECT_IMAGE = re.compile(rb"GET \S*/images/\S+/json")
# On the bridge, a link begins with a request to the engine, which a test can hold.
BRIDGE = "[sandboxes]\nshared_socket = false\n"
STEPS = pytest.mark.parametrize("step", [START, EXEC], ids=["start", "link"])
NAMES = pytest.mark.parametrize("name", ["", "box"], ids=["unnamed", "named"])


@pytest.fixture
def slow(engine_proxy, start_controller, images):
    """A controller whose requests to the engine can be held."""
    controller = start_controller(BRIDGE, env=engine_proxy.env)
    # The first create also installs the guest.
    caller = caller_of(controller)
    caller.call("Destroy", sandbox_id=caller.create(images.busybox).id)
    return controller


@pytest.fixture
def begin_create(slow, engine_proxy, images):
    def begin(step, name=""):
        fields = {"spec": {"image": images.busybox, "name": name}, "idempotency_key": "key"}
        engine_proxy.hold(step)
        call = caller_of(slow).stream("CreateSandbox", **fields)
        assert engine_proxy.holding.wait(60)
        return call, fields

    return begin


def cancel(call, controller):
    call.cancel()
    eventually(lambda: "CANCELLED" in controller.log_text())


@STEPS
@NAMES
def test_a_cancelled_create_keeps_what_another_controller_gave_to_its_retry(
    slow, begin_create, engine_proxy, start_controller, step, name
):
    second = caller_of(start_controller(BRIDGE, state_dir=slow.state_dir))
    call, fields = begin_create(step, name)
    retried = second.call("CreateSandbox", **fields)
    assert not retried.created
    cancel(call, slow)
    engine_proxy.release()
    slow.stop()
    assert second.run(retried.sandbox.id, "echo kept") == "kept\n"


@STEPS
def test_a_cancelled_create_with_a_key_leaves_nothing(slow, begin_create, engine_proxy, step):
    call, _ = begin_create(step)
    cancel(call, slow)
    engine_proxy.release()
    slow.stop()
    assert not slow.containers()


@pytest.mark.parametrize(
    "step", [INSPECT_IMAGE, CREATE, START, EXEC], ids=["pull", "create", "start", "link"]
)
def test_destroy_by_key_ends_a_create_without_waiting_for_it(
    slow, begin_create, engine_proxy, step
):
    call, _ = begin_create(step, "box")
    caller_of(slow).call("Destroy", idempotency_key="key", name="box")
    engine_proxy.release()
    assert error_of(lambda: list(call)).metadata["field"] == "idempotency_key"
    assert not slow.containers()


def test_stop_ends_a_create_without_waiting_for_it(slow, begin_create):
    call, _ = begin_create(EXEC, "box")
    caller = caller_of(slow)
    [listed] = caller.call("ListSandboxes").sandboxes
    assert caller.call("StopSandbox", sandbox_id=listed.id).sandbox.HasField("stopped_at")
    assert error_of(lambda: list(call)).code == "SANDBOX_NOT_RUNNING"


@pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])
def test_destroy_by_key_removes_only_what_that_key_made(raw, images, unique, named):
    name = unique if named else ""
    fields = {"spec": {"image": images.busybox, "name": name}, "idempotency_key": unique}
    sandbox = raw.call("CreateSandbox", **fields).sandbox
    raw.call("Destroy", idempotency_key=f"not {unique}", name=sandbox.name)
    assert raw.run(sandbox.id, "echo kept") == "kept\n"
    for _ in range(2):
        raw.call("Destroy", idempotency_key=unique, name=name)
        assert raw.refusal("GetSandbox", sandbox_id=sandbox.id).code == "SANDBOX_NOT_FOUND"


@pytest.mark.not_on("kubernetes", reason="only the replica that took the Destroy knows of it")
def test_a_create_that_arrives_after_its_destroy_is_refused(raw, images, unique):
    raw.call("Destroy", idempotency_key=unique)
    error = raw.refusal("CreateSandbox", spec={"image": images.busybox}, idempotency_key=unique)
    assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", "idempotency_key")


def test_neither_a_token_nor_another_owner_can_destroy_by_key(start_controller, images):
    controller = start_controller(policy="[identities.alice]\n[identities.bob]\n")
    alice, bob = caller_of(controller, "alice"), caller_of(controller, "bob")
    fields = {"spec": {"image": images.busybox}, "idempotency_key": "key"}
    sandbox = alice.call("CreateSandbox", **fields).sandbox
    holder = bob.holding(alice.delegate(alice.create(images.busybox).id, ["destroy"]))
    assert holder.refusal("Destroy", idempotency_key="key").code == "CAPABILITY_MISSING"
    bob.call("Destroy", idempotency_key="key", name=sandbox.name)
    assert alice.call("CreateSandbox", **fields).sandbox.id == sandbox.id


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"name": "box"},
        {"sandbox_id": "a", "name": "box"},
        {"sandbox_id": "a", "idempotency_key": "key"},
        {"idempotency_key": "k" * 129},
        {"idempotency_key": "key", "name": "../box"},
    ],
    ids=["empty", "name", "id-and-name", "id-and-key", "long-key", "bad-name"],
)
def test_a_malformed_destroy_is_refused(raw, fields):
    assert raw.refusal("Destroy", **fields).code == "INVALID_ARGUMENT"


@pytest.mark.not_on("kubernetes", reason="snapshots need Docker or Podman")
@NAMES
def test_a_repeated_snapshot_is_the_same_snapshot(start_controller, images, name):
    controller = start_controller()
    caller = caller_of(controller)
    sandbox = caller.create(images.busybox)
    fields = {"sandbox_id": sandbox.id, "name": name, "request_id": "once"}
    at_once = [caller.stream("SnapshotSandbox", **fields) for _ in range(2)]
    first, second = (next(call).snapshot for call in at_once)
    assert first == second
    refusal = caller.refusal("SnapshotSandbox", sandbox_id=sandbox.id, name=first.name)
    assert refusal.code == "NAME_IN_USE"

    caller.call("Destroy", sandbox_id=sandbox.id)
    controller.kill()
    successor = caller_of(controller.start())
    assert successor.call("SnapshotSandbox", **fields).snapshot == first
    assert list(successor.call("ListSnapshots").snapshots) == [first]
