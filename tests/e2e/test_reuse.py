"""A name hands out a sandbox only if it is what was asked for, and races end in one sandbox."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.outcomes import output
from sandgate import NameInUseError, NotRunningError, ReuseError, SandboxSpec, SpecMismatchError
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

RACERS = 50


@pytest.fixture(scope="module")
def twins(start_module_controller):
    """Two controllers of one installation."""
    first = start_module_controller()
    return first, start_module_controller(state_dir=first.state_dir)


@pytest.fixture(scope="module")
def client(twins):
    return twins[0].client()


@pytest.fixture
def spec(images, unique):
    return SandboxSpec(image=images.busybox, name=unique, env={"A": "1"}, labels={unique: "1"})


def mismatch(client, spec):
    with pytest.raises(SpecMismatchError) as caught:
        client.get_or_create(spec)
    assert isinstance(caught.value, ReuseError)
    assert caught.value.name == spec.name
    return caught.value


def race(attempt, racers=RACERS):
    start = threading.Barrier(racers)

    def run(index):
        start.wait()
        return attempt(index)

    with ThreadPoolExecutor(racers) as pool:
        return list(pool.map(run, range(racers)))


def test_the_same_spec_gives_the_same_sandbox_however_it_is_spelled(client, twins, spec):
    first = client.get_or_create(spec)
    first.write_file("file", b"kept")
    respelled = dataclasses.replace(spec, mem_limit="2048M", working_dir="/workspace/")
    again = twins[1].client().get_or_create(respelled)
    assert (again.id, again.read_file("file")) == (first.id, b"kept")


def test_the_name_is_no_part_of_the_fingerprint(client, spec):
    one, other = (client.create(dataclasses.replace(spec, name=spec.name + end)) for end in "ab")
    assert one.state.fingerprint == other.state.fingerprint
    assert len(bytes.fromhex(one.state.fingerprint)) == 32


def test_a_different_spec_is_refused_with_its_fields(client, spec):
    sandbox = client.get_or_create(spec)
    error = mismatch(client, dataclasses.replace(spec, mem_limit="1g", env={"A": "2"}))
    assert (error.reason, error.metadata["fields"]) == ("different_spec", "env,mem_limit")
    assert "mem_limit" in str(error)
    assert error.sandbox.id == sandbox.id
    assert output(error.sandbox, "echo $A") == "1\n"


@pytest.mark.not_on("podman", reason="Podman 4 has no update call in Docker's API")
def test_a_live_change_is_drift(engine, client, spec):
    sandbox = client.get_or_create(spec)
    engine.api.update_container(sandbox.container_id, mem_limit="3g", memswap_limit="3g")
    error = mismatch(client, spec)
    assert (error.reason, error.metadata["fields"]) == ("drifted", "mem_limit")
    assert sandbox.refresh().status == "running"


@pytest.mark.not_on("kubernetes", reason="the controller cannot see the nodes' images")
def test_a_moved_tag_is_refused(make_image, create, client, unique):
    image = make_image()
    sandbox = create(image=image, name=unique)
    make_image(tag=image)
    error = mismatch(client, SandboxSpec(image=image, name=unique))
    assert (error.reason, error.sandbox.id) == ("image_changed", sandbox.id)


def test_another_programs_container_is_never_handed_out(foreign_container, client, twins, spec):
    squatter = foreign_container(name=f"sandgate.{twins[0].installation_id}.admin.{spec.name}")
    error = mismatch(client, spec)
    assert (error.reason, error.sandbox) == ("not_created_by_library", None)
    with pytest.raises(NameInUseError):
        client.create(spec)
    squatter.reload()
    assert squatter.status == "running"


def test_a_stopped_sandbox_is_refused_and_left_stopped(client, spec):
    sandbox = client.get_or_create(spec)
    sandbox.stop()
    with pytest.raises(NotRunningError) as caught:
        client.get_or_create(spec)
    error = caught.value
    assert isinstance(error, ReuseError)
    assert (error.status, error.name, error.sandbox.id) == ("stopped", spec.name, sandbox.id)
    assert sandbox.refresh().status == "stopped"


def test_a_name_in_use_destroys_nothing(client, spec):
    sandbox = client.create(spec)
    with pytest.raises(NameInUseError):
        client.create(spec)
    with pytest.raises(NameInUseError), client.managed(spec):
        pytest.fail("the block must not run")
    assert output(sandbox, "echo alive") == "alive\n"


def test_each_owner_has_its_own_names(client, twins, spec):
    # These two would collide if an owner's dot could pass for the one before the name.
    pairs = [("team", f"a.{spec.name}"), ("team.a", spec.name), ("admin", spec.name)]
    made = set()
    for owner, name in pairs:
        theirs = client if owner == "admin" else twins[0].client(twins[0].issue(owner))
        assert theirs.find(name) is None
        sandbox = theirs.get_or_create(dataclasses.replace(spec, name=name))
        assert (sandbox.state.owner, sandbox.name) == (owner, name)
        made.add(sandbox.id)
    assert len(made) == len(pairs)


def test_racing_callers_through_two_controllers_get_one_working_sandbox(client, twins, spec):
    clients = [controller.client() for controller in twins]

    def attempt(index):
        sandbox = clients[index % 2].get_or_create(spec)
        output(sandbox, f"echo {index} >> racers")
        return sandbox.id

    ids = set(race(attempt))
    [only] = client.list(labels=spec.labels)
    assert ids == {only.id}
    assert sorted(map(int, only.read_file("racers").split())) == list(range(RACERS))


@pytest.mark.parametrize("_round", range(3))
def test_an_installations_first_creates_can_race(start_controller, images, _round):
    # All of them find the guest's volume missing. They do not collide every time, hence the rounds.
    first = start_controller()
    clients = [first.client(), start_controller(state_dir=first.state_dir).client()]
    for client in clients:
        assert client.list() == []
    made = race(lambda index: clients[index % 2].create(SandboxSpec(image=images.busybox)), 6)
    assert [output(sandbox, "printf up") for sandbox in made] == ["up"] * 6


def test_racing_retries_with_one_key_create_one_sandbox(client, twins, images, unique):
    stubs = [sandboxes_pb2_grpc.SandboxesStub(controller.channel()) for controller in twins]
    spec = {"image": images.busybox, "labels": {unique: "1"}}
    request = sandboxes_pb2.CreateSandboxRequest(spec=spec, idempotency_key=unique)
    replies = race(lambda index: stubs[index % 2].CreateSandbox(request))
    [only] = client.list(labels={unique: "1"})
    assert {reply.sandbox.id for reply in replies} == {only.id}
    assert sum(reply.created for reply in replies) == 1


def test_a_named_create_can_be_retried_with_its_key_only(twins, images, unique):
    stubs = [sandboxes_pb2_grpc.SandboxesStub(controller.channel()) for controller in twins]
    spec = {"image": images.busybox, "name": unique}
    request = sandboxes_pb2.CreateSandboxRequest(spec=spec, idempotency_key="first")
    first, retried = (stub.CreateSandbox(request) for stub in stubs)
    assert (retried.sandbox.id, retried.created) == (first.sandbox.id, False)
    request.idempotency_key = "second"
    with pytest.raises(grpc.RpcError) as caught:
        stubs[0].CreateSandbox(request)
    assert caught.value.code() == grpc.StatusCode.ALREADY_EXISTS
