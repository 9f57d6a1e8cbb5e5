"""Finding, listing, watching, stopping, starting and destroying sandboxes."""

import functools

import grpc
import pytest
from workloads import BRIEF_SECONDS

from harness import eventually
from harness.outcomes import output, refused, stop_reason
from sandgate import NotRunningError, SandboxError, SandboxSpec
from sandgate.deepagents import SandgateBackend
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc


@pytest.fixture
def small(create, images):
    return functools.partial(create, image=images.busybox)


@pytest.fixture
def sandboxes(controller):
    return sandboxes_pb2_grpc.SandboxesStub(controller.channel())


def test_find_matches_the_whole_name_and_nothing_else(client, small, unique):
    sandbox = small(name=f"{unique}.a-10")
    assert client.find(f"{unique}.a-10").id == sandbox.id == client.get(sandbox.id).id
    for near in (f"{unique}.a-1", f"{unique}xa-10", f"{unique}.A-10", sandbox.container_id[:12]):
        assert client.find(near) is None


def test_lists_filter_by_label_and_page(client, sandboxes, small, unique):
    made = [small(labels={unique: colour}) for colour in ("red", "red", "reddish")]
    made[0].stop()

    def listed(labels):
        return [sandbox.id for sandbox in client.list(labels=labels)]

    assert listed({unique: "red"}) == sorted(each.id for each in made[:2])
    assert listed({unique: "red", "absent": ""}) == []

    request = sandboxes_pb2.ListSandboxesRequest(labels={unique: ""}, page_size=2)
    first = sandboxes.ListSandboxes(request)
    request.page_token = first.next_page_token
    second = sandboxes.ListSandboxes(request)
    assert (len(first.sandboxes), second.next_page_token) == (2, "")
    paged = [each.id for each in (*first.sandboxes, *second.sandboxes)]
    assert paged == sorted(each.id for each in made)


def test_watches_share_one_stream_of_the_engines_events(engine_proxy, start_controller, images):
    controller = start_controller(env=engine_proxy.env)
    sandboxes = sandboxes_pb2_grpc.SandboxesStub(controller.channel())
    request = sandboxes_pb2.WatchSandboxesRequest()
    first, *others = [sandboxes.WatchSandboxes(request, timeout=300) for _ in range(50)]
    assert all(next(watch).synced for watch in (first, *others))
    assert engine_proxy.sent.count(b"/events?") == 1

    first.cancel()
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    assert {next(watch).changed.id for watch in others} == {sandbox.id}


def test_a_watch_gives_what_is_and_then_each_change(sandboxes, small, unique):
    earlier = small(labels={unique: "1"})
    request = sandboxes_pb2.WatchSandboxesRequest(labels={unique: "1"})
    events = sandboxes.WatchSandboxes(request, timeout=120)
    assert next(events).changed.id == earlier.id
    assert next(events).synced

    def until(wanted):
        for event in events:
            assert (event.changed.id or event.removed.id) in (earlier.id, later.id)
            if wanted(event):
                return event
        raise AssertionError("the watch ended")

    small(labels={unique: "another"})
    later = small(labels={unique: "1"})
    running = until(lambda event: event.changed.status == sandboxes_pb2.SANDBOX_STATUS_RUNNING)
    assert running.changed.id == later.id
    later.stop()
    stopped = until(lambda event: event.changed.status == sandboxes_pb2.SANDBOX_STATUS_STOPPED)
    assert stopped.changed.stop_reason == sandboxes_pb2.STOP_REASON_REQUESTED
    earlier.destroy()
    assert until(lambda event: event.HasField("removed")).removed.id == earlier.id
    events.cancel()


def test_stats_follow_the_workload(sandbox):
    before = sandbox.stats()
    hold = "import time; held = b'x' * (64 << 20); print(flush=True); time.sleep(600)"
    sandbox.spawn(["python3", "-c", hold], detach=True)
    eventually(lambda: sandbox.stats().memory_bytes > before.memory_bytes + (48 << 20))
    after = sandbox.stats()
    assert after.cpu_seconds > before.cpu_seconds
    assert after.pids > before.pids


def test_stop_ends_the_processes_and_start_finds_the_files(small):
    sandbox = small(env={"KEPT": "too"})
    output(sandbox, "echo kept > file; (trap '' TERM; exec sleep 987) >/dev/null 2>&1 &")
    for _ in range(2):
        sandbox.stop()
        assert (sandbox.state.status, sandbox.state.stop_reason) == ("stopped", "requested")
    with pytest.raises(NotRunningError) as caught:
        sandbox.exec("true")
    assert caught.value.status == "stopped"
    for _ in range(2):
        sandbox.start()
        assert output(sandbox, 'cat file; echo "$KEPT"') == "kept\ntoo\n"
    assert "987" not in output(sandbox, ["ps"])


def test_the_lifetime_ends_a_busy_sandbox(small):
    sandbox = small(max_lifetime_seconds=BRIEF_SECONDS)
    with refused("SANDBOX_NOT_RUNNING", stop_reason="expired"):
        sandbox.exec("trap '' TERM; sleep 600")
    assert stop_reason(sandbox) == "expired"


def test_an_expired_sandbox_starts_again_with_its_files_and_a_new_lifetime(small):
    sandbox = small(max_lifetime_seconds=BRIEF_SECONDS)
    sandbox.write_file("file", b"kept")
    first_end = sandbox.state.expires_at
    assert stop_reason(sandbox) == "expired"
    sandbox.start()
    assert sandbox.read_file("file") == b"kept"
    assert (sandbox.state.expires_at - first_end).total_seconds() > BRIEF_SECONDS - 1
    assert stop_reason(sandbox) == "expired"


def test_a_guest_that_is_told_to_end_does_not_exit_as_a_success(engine, small):
    """A kubelet can drop the reason of an eviction from a pod that succeeded."""
    sandbox = small()
    engine.api.stop(sandbox.container_id)
    assert engine.api.inspect_container(sandbox.container_id)["State"]["ExitCode"] == 143


@pytest.mark.parametrize(("verb", "reason"), [("stop", "requested"), ("kill", "killed")])
def test_a_sandbox_ended_through_the_engine_is_a_typed_error(engine, small, verb, reason):
    sandbox = small()
    output(sandbox, "true")
    getattr(engine.api, verb)(sandbox.container_id)
    with refused("SANDBOX_NOT_RUNNING", status="stopped", stop_reason=reason):
        sandbox.exec("echo hi")
    assert SandgateBackend(sandbox).execute("echo hi").output.startswith("Sandbox error:")


def test_a_sandbox_removed_under_a_command_is_a_typed_error(engine, small):
    sandbox = small()
    process = sandbox.spawn("sleep 600")
    engine.api.remove_container(sandbox.container_id, force=True, v=True)
    with pytest.raises(SandboxError, check=lambda error: error.code.startswith("SANDBOX_NOT_")):
        process.wait()
    with refused("SANDBOX_NOT_FOUND"):
        sandbox.read_file("any")


def test_start_thaws_a_paused_sandbox(engine, small):
    sandbox = small()
    engine.api.pause(sandbox.container_id)
    # The first call finds that out. The controller does not send the second at all.
    for command in ("true", "touch ran"):
        with refused("SANDBOX_NOT_RUNNING", status="paused"):
            sandbox.exec(command, timeout=3)
    assert sandbox.refresh().status == "paused"
    sandbox.start()
    assert output(sandbox, "test -e ran || echo awake") == "awake\n"


def test_destroy_can_be_repeated_and_frees_the_name(client, small, unique):
    sandbox = small(name=unique)
    sandbox.destroy()
    sandbox.destroy()
    for call in (sandbox.refresh, sandbox.start, sandbox.stop, sandbox.stats):
        with refused("SANDBOX_NOT_FOUND"):
            call()
    successor = small(name=unique)
    sandbox.destroy()
    assert client.find(unique).id == successor.id != sandbox.id


def test_destroy_takes_the_sandboxs_own_volumes_along(engine, small):
    sandbox = small(read_only_root=True)
    mounts = engine.api.inspect_container(sandbox.container_id)["Mounts"]
    [volume] = (mount["Name"] for mount in mounts if mount["Destination"] == "/workspace")
    sandbox.destroy()
    assert volume not in [each.name for each in engine.volumes.list()]


def test_an_engine_that_is_down_is_named_and_its_return_noticed(
    engine_proxy, start_controller, images
):
    controller = start_controller(env=engine_proxy.env)
    sandboxes = sandboxes_pb2_grpc.SandboxesStub(controller.channel())
    request = sandboxes_pb2.CreateSandboxRequest(spec={"image": images.busybox})
    engine_proxy.down = True
    with pytest.raises(grpc.RpcError, match="engine") as caught:
        sandboxes.CreateSandbox(request)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    engine_proxy.down = False
    assert sandboxes.CreateSandbox(request).created
