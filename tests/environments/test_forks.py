"""Running copies of a sandbox's files, with its spec."""

import asyncio
import re
import threading

import pytest
from private_site import Site, curl, new_value
from raw_calls import audit_lines, caller_of, reload

from harness import eventually
from harness.outcomes import output, refused, stop_reason
from sandgate import AsyncSandbox, SandboxSpec, Service

NEEDS_AN_IMAGE = pytest.mark.not_on("kubernetes", reason="a fork there is no image of its parent")

POLICY = """
[identities.alice]
max_sandboxes = 3
max_snapshots = 0
[identities.bob]
[identities.carol]
capabilities = ["create", "destroy"]
"""
QUICK_SWEEP = '[sandboxes]\nretention = "1s"\nsweep_interval = "1s"\n'
ONE_AT_A_TIME = "max_concurrent_creates = 1\n"


@pytest.fixture(scope="module")
def controller(start_module_controller):
    return start_module_controller(policy=POLICY)


@pytest.fixture(scope="module")
def client(controller):
    return controller.client()


@pytest.fixture
def parent(create, images):
    return create(image=images.busybox)


def destroy(*sandboxes):
    for sandbox in sandboxes:
        sandbox.destroy()


@NEEDS_AN_IMAGE
def test_ten_forks_are_independent_and_leave_nothing(controller, client, create, images):
    parent = create(image=images.busybox, name="prepared", env={"A": "é b"}, mem_limit="200m")
    output(parent, "echo prepared > state")
    sleeper = parent.spawn("sleep 1234")
    forks = parent.fork(10)
    assert len({each.id for each in (parent, *forks)}) == 11
    for number, fork in enumerate(forks):
        output(fork, f'echo "{number} $A" >> state; touch /only-{number}')
    output(parent, "echo later >> state")
    for number, fork in enumerate(forks):
        printed = output(fork, "cat state; ls /only-*; pidof sleep || true")
        assert printed == f"prepared\n{number} é b\n/only-{number}\n"
        assert (fork.state.forked_from, fork.state.limits) == (parent.id, parent.state.limits)
        assert fork.state.fingerprint == parent.state.fingerprint
    assert output(parent, "cat state; pidof sleep | wc -w") == "prepared\nlater\n1\n"
    assert list(client.snapshots()) == []
    sleeper.close()

    last = forks.pop()
    destroy(parent, *forks)
    last.stop()
    assert len(controller.saved_images()) == 1
    last.start()
    assert output(last, 'echo "$A"') == "é b\n"
    last.destroy()
    assert controller.saved_images() == []


def test_files_that_change_meanwhile_do_not_harm_the_others(parent):
    output(parent, "echo whole > a; echo whole > z")
    churn = "while :; do echo line >> log; seq 20000 > shrinks; touch gone; rm gone; done"
    with parent.spawn(churn):
        for _ in range(3):
            [fork] = parent.fork(1)
            printed = output(fork, "cat a z")
            fork.destroy()
            assert printed == "whole\nwhole\n"


@NEEDS_AN_IMAGE
def test_a_fork_of_a_stopped_fork_keeps_its_volumes(controller, make_image, create):
    image = make_image({"/data/old": b""}, Volumes={"/data": {}})
    parent = create(image=image, read_only_root=True)
    output(parent, "touch one; mv /data/old /data/one")
    [child] = parent.fork(1)
    output(child, "touch two /data/two")
    child.stop()
    [grandchild] = asyncio.run(AsyncSandbox.from_handle(child).fork(1))
    child.destroy()
    result = asyncio.run(grandchild.exec("touch /data/three && ls && ls /data"))
    assert result.text.split() == ["one", "two", "one", "three", "two"]
    asyncio.run(grandchild.destroy())
    assert controller.saved_images() == []


def test_a_fork_has_the_hosts_and_secrets_as_last_updated(start_controller, images, tmp_path):
    with Site(tmp_path) as site:
        client = site.controller(start_controller).client()
        spec = SandboxSpec(
            image=images.debian, allow_hosts=["old.localhost"], secrets={"OLD": site.secret()}
        )
        parent, value = client.create(spec), new_value()
        other = site.host_of("other")
        parent.update(secrets={"TOKEN": site.secret(value), "OLD": None}, allow_hosts=[other])
        [fork] = parent.fork(1)
        parent.destroy()
        assert fork.state.limits.allow_hosts == (other,)
        assert output(fork, 'echo "$OLD"') == "\n"
        assert value not in output(fork, "env")
        assert curl(fork, f"{site.url}/hello").endswith("200")
        assert site.requests[-1].credential == value


@NEEDS_AN_IMAGE
def test_the_owners_quota_and_present_policy_hold(controller, client, images):
    alice, bob = (controller.client(controller.issue(name)) for name in ("alice", "bob"))
    with alice.managed(SandboxSpec(image=images.busybox)) as parent:
        for caller in (alice, client):
            with refused("QUOTA_EXCEEDED", match="max_sandboxes = 4"):
                caller.get(parent.id).fork(3)
        assert (len(list(alice.list())), controller.saved_images()) == (1, [])
        forks = client.get(parent.id).fork(2)
        assert [fork.state.owner for fork in forks] == ["alice", "alice"]
        for name in (forks[0].state.image_id, *controller.saved_images()):
            with refused("IMAGE_NOT_FOUND"):
                bob.create(SandboxSpec(image=name))
        forks.pop().destroy()

        reload(controller, POLICY.replace("max_snapshots = 0", 'images = ["other"]'))
        for source in (parent, alice.get(forks[0].id)):
            with refused("POLICY_DENIED", field="image"):
                source.fork(1)
        reload(controller, POLICY)
        destroy(*forks)


def test_who_may_not_fork(controller, parent, images):
    request = {"id": parent.id, "count": 1}
    assert (
        caller_of(controller, "bob").refusal("ForkSandbox", **request).code == "SANDBOX_NOT_FOUND"
    )
    holder = caller_of(controller).holding(parent.delegate(["snapshot", "exec"], 60))
    assert holder.refusal("ForkSandbox", **request).code == "CAPABILITY_MISSING"
    carol = controller.client(controller.issue("carol"))
    with (
        carol.managed(SandboxSpec(image=images.busybox)) as own,
        refused("CAPABILITY_MISSING", capability="snapshot"),
    ):
        own.fork(1)
    for count in (0, 101, -1, 1.5, "2"):
        with refused("INVALID_ARGUMENT", field="count"):
            parent.fork(count)


def test_an_adopted_container_cannot_be_forked(client, foreign_container):
    with refused("UNSUPPORTED", match="adopted"):
        client.adopt(foreign_container().name).fork(1)


def test_an_idle_sandbox_that_resumes_on_use_can_be_forked(create, images):
    parent = create(image=images.busybox, idle_timeout_seconds=3, resume_on_use=True)
    parent.write_file("note", b"kept")
    assert stop_reason(parent) == "idle"
    [fork] = parent.fork(1)
    assert fork.read_file("note") == b"kept"
    fork.destroy()


def test_a_repeated_request_gives_the_same_forks(controller, parent):
    caller = caller_of(controller)
    request = {"id": parent.id, "count": 2, "request_id": "once"}

    def ids(response):
        return [fork.id for fork in response.sandboxes]

    at_once = [caller.stream("ForkSandbox", **request) for _ in range(2)]
    first, second = (ids(next(call)) for call in at_once)
    assert first == second and len(set(first)) == 2
    assert caller.refusal("ForkSandbox", **request | {"count": 3}).metadata["field"] == "request_id"
    parent.destroy()
    assert ids(caller.call("ForkSandbox", **request)) == first
    for each in first:
        caller.call("Destroy", sandbox_id=each)


@NEEDS_AN_IMAGE
def test_a_fork_runs_the_entrypoint_anew_and_services_are_refused(make_image, create, images):
    image = make_image(Entrypoint=["sh", "-c"], Cmd=["echo started >> /tmp/log"])
    parent = create(image=image, run_entrypoint=True, ready="test -s /tmp/log")
    [fork] = parent.fork(1)
    eventually(lambda: fork.read_file("/tmp/log") == b"started\n" * 2)
    fork.destroy()

    services = {"db": Service(image=images.busybox, command=["sleep", "600"])}
    group = create(image=images.busybox, services=services)
    for member in (group, group.service("db")):
        with refused("UNSUPPORTED", field="services"):
            member.fork(1)


class TestInterrupted:
    pytestmark = pytest.mark.not_on("remote", reason="the proxy needs the engine's socket")

    @pytest.fixture
    def gate(self, engine_proxy, start_controller):
        return start_controller(QUICK_SWEEP + ONE_AT_A_TIME, env=engine_proxy.env)

    @pytest.fixture
    def request_fields(self, gate, images):
        return {"id": caller_of(gate).create(images.busybox).id, "count": 3, "request_id": "once"}

    @staticmethod
    def before_second_create(engine_proxy, action):
        """`action` gets the request, and returns what the engine gets in its place."""
        seen = []

        def rewrite(data):
            if b"/containers/create" in data:
                seen.append(data)
                return action(data) if len(seen) == 2 else data
            return data

        engine_proxy.rewrite = rewrite

    def test_a_fork_that_fails_makes_none(self, engine_proxy, gate, request_fields):
        self.before_second_create(engine_proxy, lambda data: data.replace(b"/create", b"/absent"))
        assert caller_of(gate).refusal("ForkSandbox", **request_fields).code == "START_FAILED"
        assert (len(gate.containers()), gate.saved_images()) == (1, [])

    def test_a_cancelled_fork_makes_none(self, engine_proxy, gate, request_fields):
        engine_proxy.hold(re.compile(rb"POST \S*/start"))
        call = caller_of(gate).stream("ForkSandbox", **request_fields)
        eventually(engine_proxy.holding.is_set)
        call.cancel()
        eventually(lambda: audit_lines(gate, verb="ForkSandbox"))
        engine_proxy.release()
        eventually(lambda: (len(gate.containers()), gate.saved_images()) == (1, []))

    def test_the_sweep_removes_a_killed_controllers_images(
        self, engine_proxy, gate, request_fields
    ):
        # This leaves both the commit and the fork's image, on an engine that needs both.
        engine_proxy.hold(re.compile(rb"DELETE \S*commits|/containers/create"))
        call = caller_of(gate).stream("ForkSandbox", **request_fields)
        eventually(engine_proxy.holding.is_set)
        gate.kill()
        call.cancel()
        engine_proxy.release(deliver=False)
        assert gate.saved_images()
        gate.start()
        eventually(lambda: not gate.saved_images(), interval=0.3)

    def test_a_repeat_finishes_a_killed_controllers_fork(self, engine_proxy, gate, request_fields):
        killed = threading.Event()

        def kill(_):
            gate.kill()
            killed.set()
            return b""

        self.before_second_create(engine_proxy, kill)
        call = caller_of(gate).stream("ForkSandbox", **request_fields)
        eventually(killed.is_set)
        call.cancel()
        before = {each["Id"] for each in gate.containers()}
        forks = caller_of(gate.start()).call("ForkSandbox", **request_fields).sandboxes
        assert (len(before), len(gate.containers())) == (2, 4)
        assert [fork.container_id in before for fork in forks] == [True, False, False]

    def test_a_repeat_waits_until_a_killed_controllers_fork_is_ready(self, gate, images):
        # Only the parent may pass at once, since the fork has its file.
        ready = "test ! -e parent || test -e go"
        parent = gate.client().create(SandboxSpec(image=images.busybox, ready=ready))
        output(parent, "touch parent")
        fields = {"id": parent.id, "count": 1, "request_id": "once"}
        call = caller_of(gate).stream("ForkSandbox", **fields)

        def running_forks():
            listed = gate.client().list()
            return [
                each for each in listed if each.id != parent.id and each.state.status == "running"
            ]

        [fork] = eventually(running_forks)
        gate.kill()
        call.cancel()
        client = gate.start().client()
        client.get(fork.id).spawn("sleep 1; touch go")
        [repeated] = caller_of(gate).call("ForkSandbox", **fields).sandboxes
        assert repeated.id == fork.id
        assert client.get(fork.id).exec("test -e go").exit_code == 0

    def test_the_image_goes_when_the_forks_expire(self, gate, images):
        parent = gate.client().create(
            SandboxSpec(image=images.busybox, name="parent", max_lifetime_seconds=3)
        )
        parent.fork(1)
        assert gate.saved_images()
        eventually(lambda: (len(gate.containers()), gate.saved_images()) == (1, []), interval=0.3)
