"""Commands and watches over streams that break, repeat themselves or lie."""

import asyncio
import inspect
import itertools
import threading

import pytest

import sandgate
from sandgate import AsyncClient, SandboxError, SandboxSpec, _events, _retry
from sandgate.deepagents import SandgateBackend, _commands
from sandgate.v1 import processes_pb2 as pb
from sandgate.v1 import sandboxes_pb2

STARTED = pb.ProcessEvent(started={"pid": 7})
EXITED = pb.ProcessEvent(exit={"code": 3})


def out(offset, data):
    return pb.ProcessEvent(stdout={"offset": offset, "data": data})


def silent_after(*events, reached=None):
    def handle(_, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        yield from events
        if reached:
            reached.set()
        ended.wait()

    return handle


def test_prop_output_arrives_once_however_the_stream_breaks(server, box, cases, monkeypatch):
    monkeypatch.setattr(_retry, "_FIRST_DELAY_SECONDS", 0)
    for rng in cases:
        whole = rng.randbytes(rng.randrange(200))

        def serve(request, context, rng=rng, whole=whole):
            yield STARTED
            at = max(getattr(request, "offset", 0) - rng.randrange(9), 0)
            while rng.random() < 0.8:
                if at >= len(whole):
                    yield EXITED
                    return
                size = rng.randrange(1, 50)
                yield out(at, whole[at : at + size])
                at += size
            if rng.random() < 0.5:
                yield from server.failing("GUEST_UNREACHABLE")(request, context)

        server.calls.clear()
        server.on("Exec", serve)
        server.on("Attach", serve)
        result = box.exec("x")
        assert (result.stdout, result.exit_code) == (whole, 3)
        assert len({request.process_id for _, request in server.calls}) == 1


def test_a_started_command_is_never_run_again(server, box):
    server.on("Exec", [STARTED, out(0, b"a")])
    server.on("Attach", server.failing("PROCESS_NOT_FOUND"))
    with pytest.raises(SandboxError, match="PROCESS_NOT_FOUND"):
        box.exec("x")
    assert len(server.requests("Exec")) == 1
    assert server.requests("Exec")[0].disconnect_grace.seconds == 60
    assert server.requests("Attach")[0].offset == 1


@pytest.mark.parametrize("remembered_ms", ["0", "", "-1", "inf", "²"])
def test_a_command_that_may_have_run_needs_the_sandboxs_word(server, box, remembered_ms):
    server.on("Exec", server.failing("SHUTTING_DOWN"), [STARTED, EXITED])
    server.on("Attach", server.failing("PROCESS_NOT_FOUND", remembered_ms=remembered_ms))
    with pytest.raises(SandboxError, match="may have run"):
        box.exec("x")
    assert len(server.requests("Exec")) == 1


def test_the_last_error_does_not_hide_that_a_command_may_have_run(server, box):
    server.on("Exec", server.failing("GUEST_UNREACHABLE"))
    server.on("Attach", server.failing("SANDBOX_NOT_RUNNING"))
    with pytest.raises(sandgate.NotRunningError, match="may have run") as raised:
        box.exec("x")
    assert raised.value.metadata["may_have_run"] == "true"


def test_a_command_that_was_turned_away_is_sent_again_unasked(server, box):
    server.on("Exec", server.failing("OVERLOADED"), [STARTED, EXITED])
    assert (box.exec("x").exit_code, server.requests("Attach")) == (3, [])


def test_missing_output_without_a_gap_is_an_error(server, box):
    server.on("Exec", [STARTED, out(0, b"a"), out(5, b"b"), EXITED])
    with pytest.raises(SandboxError) as raised:
        box.exec("x")
    assert raised.value.code == "GUEST_PROTOCOL"


def test_a_message_that_cannot_be_decoded_hangs_nothing(server, box):
    server.on("Exec", silent_after(STARTED, b"\xff"))
    server.on("Attach", [STARTED, EXITED])
    assert box.exec("x").exit_code == 3


def test_dropped_output_makes_the_result_truncated(server, box):
    gap = pb.ProcessEvent(gap={"offset": 1, "length": 4, "cause": pb.GAP_CAUSE_DROPPED})
    server.on("Exec", [STARTED, out(0, b"a"), gap, out(5, b"b"), EXITED])
    result = box.exec("x")
    assert (result.stdout, result.truncated) == (b"ab", True)
    assert result.gaps == (sandgate.Gap(1, 4, "dropped"),)


def test_endless_output_is_not_gathered_without_bound(server, box, monkeypatch):
    monkeypatch.setattr(_events, "MAX_IN_MEMORY_BYTES", 1 << 20)
    flood = [out(i << 16, b"x" * (1 << 16)) for i in range(32)]
    server.on("Exec", [STARTED, *flood, EXITED])
    with pytest.raises(SandboxError, match="max_output_bytes"):
        box.exec("x")
    assert server.requests("Signal")[0].cancel

    with box.spawn("x") as process:
        with pytest.raises(SandboxError, match="max_output_bytes"):
            process.wait()
        assert [event.offset for event in list(process)[:-1]] == [i << 16 for i in range(32)]


def test_a_misspelt_option_runs_nothing(server, box):
    with pytest.raises(TypeError, match="timout"):
        box.exec("x", timout=1)
    assert server.requests("Exec") == []


async def test_a_command_is_cancelled_even_before_it_is_known_to_have_started(server):
    reached = threading.Event()
    server.on("Exec", silent_after(reached=reached))
    server.on("Signal", server.failing("GUEST_UNREACHABLE"), [pb.SignalResponse()])
    async with AsyncClient(server.config) as client:
        task = asyncio.create_task((await client.get("box")).exec("x"))
        await asyncio.to_thread(reached.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert [request.cancel for request in server.requests("Signal")] == [True, True]


async def test_a_create_that_succeeds_as_its_task_is_cancelled_is_undone(server):
    server.on("CreateSandbox", [sandboxes_pb2.CreateSandboxResponse(sandbox={"id": "late"})])
    server.on("Destroy", [sandboxes_pb2.DestroyResponse()])
    async with AsyncClient(server.config) as client:
        created = threading.Event()
        create = client._blocking.create
        client._blocking.create = lambda *a, **k: (create(*a, **k), created.set())[0]
        task = asyncio.create_task(client.create(SandboxSpec(image="i")))
        await asyncio.sleep(0)
        created.wait()  # Blocks the loop, so that the task cannot take the result.
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert [request.sandbox_id for request in server.requests("Destroy")] == ["late"]


@pytest.mark.parametrize("name", ["Client", "Sandbox", "Process"])
def test_the_async_twin_has_every_method_with_the_same_parameters(name):
    def surface(cls):
        members = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}
        members.pop("id", None)
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(m).parameters.values()]
            if callable(m)
            else None
            for name, m in members.items()
        }

    assert surface(getattr(sandgate, f"Async{name}")) == surface(getattr(sandgate, name))


def test_a_watch_gives_only_what_changed_while_it_was_cut(server):
    def changed(*names, **fields):
        return [sandboxes_pb2.WatchSandboxesResponse(changed={"id": n, **fields}) for n in names]

    synced = [sandboxes_pb2.WatchSandboxesResponse(synced=True)]
    later = changed("same") + changed("moved", status=4) + synced + changed("new")
    server.on("WatchSandboxes", changed("same", "moved", "gone") + synced, silent_after(*later))
    events = itertools.islice(server.client().watch(), 3, 7)
    assert [(event.kind, event.state and event.state.id) for event in events] == [
        ("synced", None),
        ("changed", "moved"),
        ("removed", "gone"),
        ("changed", "new"),
    ]


def test_the_model_hears_of_the_disk_and_the_allowed_hosts(server):
    limits = {
        "disk_bytes": 1536 << 20,
        "disk_enforcement": sandboxes_pb2.DISK_ENFORCEMENT_WATCHED,
        "network_mode": "none",
        "allow_hosts": ["example.org"],
        "read_only_root": True,
    }
    server.on("GetSandbox", [sandboxes_pb2.GetSandboxResponse(sandbox={"limits": limits})])
    server.on("Exec", [STARTED, pb.ProcessEvent(exit={"code": 1, "disk_full": True})])
    backend = SandgateBackend(server.client().get("box"))
    for fact in ("1.5 GiB of disk", "stopped if it writes", "only example.org", "read-only"):
        assert fact in backend.describe()
    assert "memory" not in backend.describe()
    assert "disk is full at its limit of 1.5 GiB" in backend.execute("x").output


def test_the_backend_stops_reading_endless_output(server, box):
    flood = (out(i << 16, b"x" * (1 << 16)) for i in itertools.count())
    server.on("Exec", lambda *_: itertools.chain([STARTED], flood))
    response = SandgateBackend(box, max_output_size=100_000).execute("x")
    assert response.output.startswith("Sandbox error: the sandbox sent more output")
    assert len(response.output) < 200_000


def test_the_backend_gives_up_on_silence_and_keeps_the_output(server, box, monkeypatch):
    monkeypatch.setattr(_commands, "TIMEOUT_SLACK_SECONDS", 4)
    server.on("Exec", silent_after(STARTED, out(0, b"begun")))
    response = SandgateBackend(box).execute("x", timeout=0.1)
    assert response.exit_code == 124
    assert response.output.startswith("begun\n") and "state is unknown" in response.output


def test_the_backend_calls_a_command_that_never_left_a_sandbox_error(server, box, monkeypatch):
    monkeypatch.setattr(_commands, "TIMEOUT_SLACK_SECONDS", 1)
    # One attempt, and then a wait that reaches the deadline.
    monkeypatch.setattr(_retry, "_FIRST_DELAY_SECONDS", 60)
    server.stop()
    response = SandgateBackend(box).execute("x", timeout=2)
    assert response.exit_code == 1 and response.output.startswith("Sandbox error:")
