"""The asyncio client: many calls at once, many loops, and cancellation."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from workloads import PROMPTLY, sleeping

from harness import eventually
from sandgate import (
    AsyncClient,
    AsyncSandbox,
    SandboxNotFoundError,
    SandboxSpec,
    SpecMismatchError,
    Stdout,
)
from sandgate.deepagents import SandgateBackend


@pytest.fixture
async def aclient(controller):
    async with AsyncClient(controller.config) as client:
        yield client


@pytest.fixture
async def box(aclient, shared_sandbox):
    return await aclient.get(shared_sandbox.id)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_commands_files_and_the_backend(box, unique):
    await box.write_file(unique, "hi")
    assert (await box.exec(["cat", unique])).text == "hi"
    output, ended = [event async for event in box.stream(["cat", unique])]
    assert (output, ended.exit_code) == (Stdout(b"hi", 0), 0)
    assert (await SandgateBackend(box).aread(unique)).file_data["content"] == "hi"


async def test_no_pool_limits_how_many_commands_run_at_once(box, unique):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    # More than any default pool has threads. None ends until all have begun.
    count = 40
    await box.exec(f"mkdir {unique}")
    meet = f"cd {unique}; : >$$; until set -- *; [ $# = {count} ]; do sleep 0.3; done"
    results = await asyncio.gather(*(box.exec(meet, timeout=120) for _ in range(count)))
    assert [result.exit_code for result in results] == [0] * count


def test_one_client_serves_loops_in_turn_and_side_by_side(controller, shared_sandbox):
    client = AsyncClient(controller.config)
    box = asyncio.run(client.get(shared_sandbox.id))
    with ThreadPoolExecutor(4) as threads:
        texts = threads.map(lambda n: asyncio.run(box.exec(f"printf {n}")).text, range(8))
    assert "".join(texts) == "01234567"
    asyncio.run(client.close())


async def waiting(box, command):
    await box.exec(command)


async def streaming(box, command):
    async for _ in box.stream(command):
        pass


async def busy_between_events(box, command):
    async for _ in box.stream(f"echo up; {command}"):
        await asyncio.Event().wait()


async def holding_a_process(box, command):
    async with await box.spawn(command) as process:
        await process.wait()


@pytest.mark.parametrize("work", [waiting, streaming, busy_between_events, holding_a_process])
async def test_a_cancelled_task_ends_its_command(box, shared_sandbox, work):
    task = asyncio.create_task(work(box, "setsid sleep 751"))
    await asyncio.to_thread(eventually, lambda: sleeping(shared_sandbox, 751))
    await cancel(task)
    del task
    await asyncio.to_thread(eventually, lambda: not sleeping(shared_sandbox, 751), PROMPTLY)


async def test_a_wait_that_times_out_loses_no_output(box):
    async with await box.spawn("echo first; cat") as process:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.5)
        await process.write("second")
        await process.close_stdin()
        assert (await process.wait()).text == "first\nsecond"


async def test_leaving_a_process_ends_the_wait_of_another_task(box):
    async with await box.spawn("sleep 600") as process:
        waiter = asyncio.create_task(process.wait())
        await box.exec("true")
    assert (await waiter).cancelled
    assert await process.wait() == waiter.result()


async def test_managed_destroys_when_its_task_is_cancelled(aclient, images):
    entered = asyncio.get_running_loop().create_future()

    async def work():
        async with aclient.managed(SandboxSpec(image=images.busybox)) as sandbox:
            entered.set_result(sandbox)
            await sandbox.exec("sleep 600")

    task = asyncio.create_task(work())
    await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
    await cancel(task)
    with pytest.raises(SandboxNotFoundError):
        await entered.result().refresh()


async def test_reuse_and_watch_give_async_handles(aclient, create, images, unique):
    existing = create(image=images.empty, name=unique, labels={unique: "1"})
    with pytest.raises(SpecMismatchError) as raised:
        await aclient.get_or_create(SandboxSpec(image=images.empty, name=unique))
    found = [raised.value.sandbox, await aclient.find(unique), *await aclient.list({unique: ""})]
    assert [(type(each), each.id) for each in found] == [(AsyncSandbox, existing.id)] * 3

    async with contextlib.aclosing(aclient.watch({unique: "1"})) as events:
        assert [(await anext(events)).kind for _ in range(2)] == ["changed", "synced"]
        await found[0].destroy()
        removed = await anext(event async for event in events if event.kind == "removed")
        assert removed.state.id == existing.id


async def test_a_forwarded_port(box):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 7751)); print(flush=True);"
    command = ["python3", "-c", serve + "s.accept()[0].sendall(b'hello')"]
    async with await box.spawn(command) as server, box.forward_port(7751) as forward:
        await anext(server)
        reader, writer = await asyncio.open_connection("127.0.0.1", forward.port)
        assert await reader.read() == b"hello"
        writer.close()


async def test_a_port_that_nothing_serves_is_reset_and_says_why(box):
    async with box.forward_port(7752) as forward:
        with pytest.raises(ConnectionResetError):
            reader, _writer = await asyncio.open_connection("127.0.0.1", forward.port)
            await reader.read()
        assert forward.last_error.code == "PORT_UNREACHABLE"
