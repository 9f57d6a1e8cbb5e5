"""Warm pools: a matching create takes a ready sandbox, and nothing else changes."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.outcomes import output, refused, stop_reason
from harness.waiting import SLOWDOWN
from sandgate import NameInUseError, SandboxSpec

SIZE = 2


def pool(image, more=""):
    return (
        'monitoring.listen = "127.0.0.1:0"\nsandboxes.sweep_interval = "1s"\n'
        f'[[sandboxes.pools]]\nsize = {SIZE}\nspec = {{ image = "{image}"{more} }}\n'
    )


def waiting(controller):
    """The containers of the pool once it is full: those that run and that no caller sees."""
    client = controller.client()

    def full():
        ready = controller.gauges("pool_ready") == [SIZE] * controller.replicas
        running = {each["Id"] for each in controller.containers() if each["State"] == "running"}
        unclaimed = running - {sandbox.container_id for sandbox in client.list()}
        return ready and len(unclaimed) == SIZE and unclaimed

    return eventually(full, interval=0.2, message="the pool is full")


@pytest.fixture(scope="module")
def controller(start_module_controller, images):
    return start_module_controller(pool(images.busybox))


@pytest.fixture
def spec(images):
    return SandboxSpec(image=images.busybox)


def test_a_matching_create_takes_a_member_and_the_pool_refills(controller, images, unique):
    members, client = waiting(controller), controller.client()
    spec = SandboxSpec(image=images.busybox, name=unique)
    sandbox = client.get_or_create(spec)
    assert sandbox.container_id in members
    assert (sandbox.name, sandbox.state.owner, output(sandbox, "ls -A")) == (unique, "admin", "")
    assert client.get_or_create(spec).id == sandbox.id
    with pytest.raises(NameInUseError):
        client.create(spec)
    assert sandbox.container_id not in waiting(controller)


def test_another_spec_is_created_cold(controller, images):
    members = waiting(controller)
    sandbox = controller.client().create(SandboxSpec(image=images.busybox, env={"A": "1"}))
    assert output(sandbox, "echo $A") == "1\n"
    assert waiting(controller) == members


def test_a_burst_empties_the_pool_and_no_sandbox_is_given_twice(controller, spec):
    members = waiting(controller)
    with ThreadPoolExecutor(6) as threads:
        made = list(threads.map(controller.client().create, [spec] * 6))
    containers = {sandbox.container_id for sandbox in made}
    assert len(containers) == 6
    assert members < containers
    assert [output(sandbox, "ls; touch used") for sandbox in made] == [""] * 6


def test_a_member_that_died_is_not_handed_out(controller, host, spec):
    members = waiting(controller)
    for member in members:
        host.kill(member)
    sandbox = controller.client().create(spec)
    assert sandbox.container_id not in members
    assert output(sandbox, "echo alive") == "alive\n"


def test_the_lifetime_starts_at_the_claim(start_controller, images):
    controller = start_controller(pool(images.busybox, ", max_lifetime_seconds = 3"))
    members = waiting(controller)
    time.sleep(3.5)  # Longer than the lifetime, which must not be running yet.
    claimed_after = time.time()
    sandbox = controller.client().create(SandboxSpec(image=images.busybox, max_lifetime_seconds=3))
    assert sandbox.container_id in members
    assert sandbox.state.expires_at.timestamp() >= claimed_after + 2
    controller.kill()
    assert stop_reason(controller.start().client().get(sandbox.id)) == "expired"


def test_a_claim_survives_kill_9_and_unclaimed_members_do_not_leak(start_controller, host, images):
    controller = start_controller(pool(images.busybox))
    members, config = waiting(controller), controller.issue("alice")
    named = SandboxSpec(image=images.busybox, name="mine")
    sandbox = controller.client(config).create(named, idempotency_key="once")
    assert sandbox.container_id in members
    sandbox.write_file("file", b"kept")
    waiting(controller)
    controller.kill()

    found = controller.start().client(config).find("mine")
    assert (found.id, found.state.owner, found.read_file("file")) == (sandbox.id, "alice", b"kept")
    assert found.state.expires_at is not None
    assert controller.client(config).create(named, idempotency_key="once").id == sandbox.id
    members = waiting(controller)
    controller.stop()
    left = {each["Id"] for each in controller.containers()} - {sandbox.container_id}
    if host.name == "kubernetes":
        assert left == members
    # An emulated engine needs longer than a shutdown may take, and a later sweep removes the rest.
    elif SLOWDOWN == 1:
        assert not left


def test_policy_and_quota_apply_to_a_claim(start_controller, images, spec):
    policy = '[identities.small]\nmax_memory = "64m"\n[identities.single]\nmax_sandboxes = 1\n'
    controller = start_controller(pool(images.busybox), policy=policy)
    members = waiting(controller)
    small = controller.client(controller.issue("small")).create(spec)
    assert small.container_id not in members
    assert small.state.limits.memory_bytes == 64 << 20

    single = controller.client(controller.issue("single"))
    assert single.create(spec).container_id in members
    with refused("QUOTA_EXCEEDED"):
        single.create(spec)
