"""Commands and watches over streams that break or fall silent."""

import asyncio
import inspect
import itertools
import threading
import time

import pytest

import sandgate
from sandgate import AsyncClient, SandboxError, SandboxSpec, _events, _limits, _retry
from sandgate.deepagents import SandgateBackend, _results
from sandgate.v1 import processes_pb2 as pb
from sandgate.v1 import sandboxes_pb2

STARTED = pb.ProcessEvent(started={"pid": 7})
EXITED = pb.ProcessEvent(exit={"code": 3})


def out(offset, data):
    return pb.ProcessEvent(stdout={"offset": offset, "data": data})


def test_prop_output_arrives_once_however_the_stream_breaks(server, box, cases, monkeypatch):
    monkeypatch.setattr(_retry, "_FIRST_DELAY_SECONDS", 0)
    for rng in cases:
        whole = rng.randbytes(rng.randrange(200))

        def serve(request, context, rng=rng, whole=whole):
            yield STARTED
            at = request.output_offset
            while rng.random() < 0.8:
                if at >= len(whole):
                    yield EXITED
                    return
                size = rng.randrange(1, 50)
                yield out(at, whole[at : at + size])
                at += size
            if rng.random() < 0.5:
                yield from server.failing("GUEST_UNREACHABLE", retry_ms=0)(request, context)

        server.calls.clear()
        server.on("Exec", serve)
        result = box.exec("x")
        assert (result.stdout, result.exit_code) == (whole, 3)
        assert len({request.process_id for _, request in server.calls}) == 1


def test_a_started_command_is_never_run_again(server, box):
    server.on("Exec", [STARTED], server.failing("PROCESS_NOT_FOUND", boot_id="b2"))
    with pytest.raises(SandboxError, match="PROCESS_NOT_FOUND"):
        box.exec("x")
    first, again = server.requests("Exec")
    assert first == again and first.disconnect_grace.seconds == 60


async def test_a_read_after_an_interrupted_read_has_a_whole_retry_window(server, monkeypatch):
    monkeypatch.setattr("sandgate._async.events.DISCONNECT_GRACE_SECONDS", 2)
    turns = [STARTED], server.silent_after(STARTED, out(0, b"a")), server.unreachable()
    server.on("Exec", *turns, [STARTED, EXITED])
    async with AsyncClient(server.config) as client:
        process = await (await client.get("box")).spawn("x")
        await anext(process)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(process), 2)
        assert (await process.wait()).exit_code == 3


def test_an_attached_command_resumes_at_its_offset(server, box):
    server.on("Attach", [STARTED, out(5, b"ab")], [STARTED, out(7, b"c"), EXITED])
    assert box.attach("p", offset=5).wait().stdout == b"abc"
    assert [request.offset for request in server.requests("Attach")] == [5, 7]


def test_dropped_output_makes_the_result_truncated(server, box):
    gap = pb.ProcessEvent(gap={"offset": 1, "length": 4, "cause": pb.GAP_CAUSE_DROPPED})
    server.on("Exec", [STARTED, out(0, b"a"), gap, out(5, b"b"), EXITED])
    result = box.exec("x")
    assert (result.stdout, result.truncated) == (b"ab", True)
    assert result.gaps == (sandgate.Gap(1, 4, "dropped"),)


def test_endless_output_is_not_gathered_without_bound(server, box, blocking_box, monkeypatch):
    monkeypatch.setattr(_events, "MAX_IN_MEMORY_BYTES", 1 << 20)
    flood = [out(i << 16, b"x" * (1 << 16)) for i in range(32)]
    server.on("Exec", [STARTED, *flood, EXITED])
    with pytest.raises(SandboxError, match="max_output_bytes"):
        box.exec("x")
    assert server.requests("Signal")[0].cancel

    with blocking_box.spawn("x") as process:
        with pytest.raises(SandboxError, match="max_output_bytes"):
            process.wait()
        assert [event.offset for event in list(process)[:-1]] == [i << 16 for i in range(32)]


def test_a_misspelt_option_runs_nothing(server, box):
    with pytest.raises(TypeError, match="timout"):
        box.exec("x", timout=1)
    assert server.requests("Exec") == []


async def test_a_command_is_cancelled_even_before_it_is_known_to_have_started(server):
    reached = threading.Event()
    server.on("Exec", server.silent_after(reached=reached))
    server.on("Signal", server.unreachable(), [pb.SignalResponse()])
    async with AsyncClient(server.config) as client:
        task = asyncio.create_task((await client.get("box")).exec("x"))
        await asyncio.to_thread(reached.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert [request.cancel for request in server.requests("Signal")] == [True, True]


@pytest.mark.parametrize("how", ["create", "managed", "own key", "get_or_create"])
async def test_a_cancelled_create_is_undone_only_if_nobody_else_can_have_it(server, how):
    reached, spec = threading.Event(), SandboxSpec(image="i", name="n")
    server.on("CreateSandbox", server.silent_after(reached=reached))
    server.on("Destroy", [sandboxes_pb2.DestroyResponse()])
    async with AsyncClient(server.config) as client:
        calls = {
            "create": lambda: client.create(spec),
            "managed": lambda: client.managed(spec).__aenter__(),
            "own key": lambda: client.create(spec, idempotency_key="mine"),
            "get_or_create": lambda: client.get_or_create(spec),
        }
        task = asyncio.create_task(calls[how]())
        await asyncio.to_thread(reached.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    (create,) = server.requests("CreateSandbox")
    undo = sandboxes_pb2.DestroyRequest(idempotency_key=create.idempotency_key, name="n")
    assert server.requests("Destroy") == ([undo] if how in ("create", "managed") else [])


@pytest.mark.parametrize("kind", ["blocking", "async"])
async def test_closing_a_client_from_another_thread_ends_its_calls(server, kind):
    reached = threading.Event()
    server.on("Exec", server.silent_after(STARTED, reached=reached))
    client = server.client()
    sandbox = client.get("box")
    if kind == "async":
        task = asyncio.create_task(sandgate.AsyncSandbox.from_handle(sandbox).exec("x"))
    else:
        task = asyncio.create_task(asyncio.to_thread(sandbox.exec, "x"))
    await asyncio.to_thread(reached.wait)
    await asyncio.to_thread(client.close)
    with pytest.raises(SandboxError) as raised:
        await task
    assert raised.value.code == "CLIENT_CLOSED"
    assert [request.cancel for request in server.requests("Signal")] == [True]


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
    server.on(
        "WatchSandboxes", changed("same", "moved", "gone") + synced, server.silent_after(*later)
    )
    events = itertools.islice(server.client().watch(), 3, 7)
    assert [(event.kind, event.state and event.state.id) for event in events] == [
        ("synced", None),
        ("changed", "moved"),
        ("removed", "gone"),
        ("changed", "new"),
    ]


def test_the_backend_gives_up_on_silence_and_keeps_the_streamed_output(
    server, blocking_box, monkeypatch
):
    monkeypatch.setattr(_results, "ANSWER_TIMEOUT_SECONDS", 4)
    server.on("Exec", server.silent_after(STARTED, out(0, b"begun")))
    response = SandgateBackend(blocking_box, max_output_size=4 << 20).execute("x", timeout=0.1)
    assert response.exit_code == 124
    assert response.output.startswith("begun\n[") and "state is unknown" in response.output


def test_the_backend_does_not_know_the_state_of_a_command_that_stays_out_of_reach(
    server, blocking_box, monkeypatch
):
    def lose_the_guest(request, context):
        time.sleep(2 * _limits.CONNECTED_SECONDS)
        return server.unreachable()(request, context)

    monkeypatch.setattr(_results, "ANSWER_TIMEOUT_SECONDS", 3)
    server.on("Run", lose_the_guest, server.unreachable())
    response = SandgateBackend(blocking_box).execute("x", timeout=0.1)
    assert response.exit_code == 124 and "state is unknown" in response.output


@pytest.mark.parametrize("cap", [1 << 20, 4 << 20], ids=["run", "stream"])
def test_the_backend_keeps_the_output_of_a_sandbox_that_fails(server, blocking_box, cap):
    server.on("Run", [pb.RunResponse(stdout=b"begun", error="cause of SANDBOX_NOT_FOUND")])
    fail = server.failing("SANDBOX_NOT_FOUND")
    server.on("Exec", [STARTED, out(0, b"begun")], fail)
    response = SandgateBackend(blocking_box, max_output_size=cap).execute("x")
    assert response.output.startswith("Sandbox error: cause of SANDBOX_NOT_FOUND")
    assert response.output.endswith("\n\nOutput so far:\nbegun") and response.exit_code == 1


def test_the_backend_calls_an_absent_controller_a_sandbox_error(server):
    backend = SandgateBackend(server.client(retry_timeout=0).get("box"))
    server.stop()
    response = backend.execute("x")
    assert response.exit_code == 1 and response.output.startswith("Sandbox error:")
