"""What the Python clients leave behind when they are cancelled, interrupted or closed: nothing."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
from workloads import PROMPTLY, sleeping

from harness import eventually
from sandgate import AsyncClient, SandboxSpec

# More than one HTTP/2 connection usually carries at once.
MANY = 1100
PRELUDE = """
import asyncio, signal, sys, threading
from sandgate import *
signal.signal(signal.SIGINT, signal.default_int_handler)
config, image, label, sandbox_id = sys.argv[1:]
spec = SandboxSpec(image=image, labels={label: "1"})
"""


@pytest.fixture
def start_program(controller, images, unique, shared_sandbox, monkeypatch):
    # Some releases of grpcio log to stderr at an exit that follows an interrupted call.
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    with contextlib.ExitStack() as started:

        def start(script, config=controller.config):
            command = [sys.executable, "-W", "error", "-c", PRELUDE + textwrap.dedent(script)]
            command += [config, images.busybox, unique, shared_sandbox.id]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            program = started.enter_context(subprocess.Popen(command, **pipes, text=True))
            started.callback(program.kill)
            return program

        yield start


def ends_quietly(program):
    """Gives what the program printed."""
    output, errors = program.communicate(timeout=120)
    assert (program.returncode, errors) == (0, "")
    return output


def running_commands(sandbox):
    return [info for info in sandbox.processes() if info.exit is None]


@pytest.mark.parametrize("others", ["in their blocks", "still creating"])
def test_a_client_that_closes_under_gather_leaves_no_managed_sandbox(
    start_program, client, unique, others
):
    program = start_program(f"""
        async def main():
            entered = asyncio.Barrier({3 if others == "in their blocks" else 1})

            async def work(client):
                async with client.managed(spec) as sandbox:
                    await entered.wait()
                    await sandbox.exec("sleep 600")

            async def fail(client):
                async with client.managed(spec):
                    await entered.wait()
                    creating.set()
                    raise KeyError

            async def later(client):
                if entered.parties == 1:
                    await creating.wait()
                await work(client)

            creating = asyncio.Event()
            async with AsyncClient(config) as client:
                await asyncio.gather(fail(client), later(client), later(client))

        try:
            asyncio.run(main())
        except KeyError:
            print("raised")
    """)
    assert ends_quietly(program) == "raised\n"
    eventually(lambda: not client.list({unique: ""}))


def test_a_client_that_closes_takes_another_threads_managed_sandbox(
    controller, client, images, unique, caplog
):
    own, entered, closed = controller.client(), threading.Event(), threading.Event()
    kept = own.create(SandboxSpec(image=images.empty, labels={unique: "1"}))

    def work():
        with own.managed(SandboxSpec(image=images.empty, labels={unique: "1"})):
            entered.set()
            closed.wait()

    thread = threading.Thread(target=work)
    thread.start()
    assert entered.wait(120)
    own.close()
    closed.set()
    thread.join()
    assert [each.id for each in client.list({unique: ""})] == [kept.id]
    assert [record for record in caplog.records if record.name == "sandgate"] == []
    client.get(kept.id).destroy()


def wait_for_held_answer(client, link_proxy, unique):
    def created():
        return [each for each in client.list({unique: ""}) if each.state.status == "running"]

    (sandbox,) = eventually(created)
    # Once the sandbox takes commands, the controller has finished the create.
    sandbox.exec("true")
    eventually(link_proxy.holding.is_set)
    return link_proxy.received["requests"]


@pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])
@pytest.mark.parametrize("call", ["create", "managed"])
async def test_a_create_that_is_cancelled_twice_while_its_answer_travels_leaves_nothing(
    client, link_proxy, images, unique, call, named
):
    spec = SandboxSpec(image=images.busybox, name=unique if named else None, labels={unique: "1"})
    async with AsyncClient(link_proxy.config) as far:
        await far.who_am_i()
        link_proxy.hold("answers")
        entering = far.create(spec) if call == "create" else far.managed(spec).__aenter__()
        task = asyncio.create_task(entering)
        await asyncio.to_thread(wait_for_held_answer, client, link_proxy, unique)
        while task.cancel():
            await asyncio.sleep(0)
        link_proxy.resume()
        await asyncio.to_thread(eventually, lambda: not client.list({unique: ""}))


@pytest.mark.parametrize(
    "call",
    [
        "client.create(spec)",
        "client.managed(spec).__enter__()",
        "asyncio.run(create_with_another_client())",
    ],
)
def test_ctrl_c_while_a_creates_answer_travels_leaves_nothing(
    start_program, client, link_proxy, unique, call
):
    script = f"""
        def wait_until_told():
            print(flush=True)
            input()

        async def create_with_another_client():
            client = AsyncClient(config)
            await client.who_am_i()
            wait_until_told()
            await client.create(spec)

        client = Client(config)
        if {"client." in call}:
            client.who_am_i()
            wait_until_told()
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        client.close()
    """
    program = start_program(script, link_proxy.config)
    program.stdout.readline()
    link_proxy.hold("answers")
    print(file=program.stdin, flush=True)
    sent = wait_for_held_answer(client, link_proxy, unique)
    program.send_signal(signal.SIGINT)
    eventually(lambda: link_proxy.received["requests"] > sent and not client.list({unique: ""}))
    link_proxy.resume()
    assert ends_quietly(program) == "interrupted\n"


PENDING = {
    "watch": "[event async for event in client.watch()]",
    "exec": "await box.exec('sleep 761')",
    "stream": "[event async for event in box.stream('sleep 761')]",
    "input that blocks": "await box.exec('sleep 761', stdin=iter(threading.Event().wait, 0))",
    "tool": "await backend_class()(box).aexecute('sleep 761')",
    "overridden tool": "await guarded(box).aexecute('sleep 761')",
}


@pytest.mark.parametrize(
    ("pending", "closes"), [*((name, False) for name in PENDING), ("watch", True), ("exec", True)]
)
def test_a_program_exits_with_a_call_pending_and_its_command_ends(
    start_program, shared_sandbox, pending, closes
):
    program = start_program(f"""
        def backend_class():
            from sandgate.deepagents import SandgateBackend

            return SandgateBackend

        def guarded(box):
            class Guarded(backend_class()):
                def execute(self, command, *, timeout=None):
                    return super().execute(command, timeout=timeout)

            return Guarded(box)

        async def main():
            client = AsyncClient(config)
            box = await client.get(sandbox_id)

            async def work():
                {PENDING[pending]}

            task = asyncio.create_task(work())
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            await client.who_am_i()
            await asyncio.to_thread(input)
            assert not task.done()
            if {closes}:
                await client.close()

        asyncio.run(main())
    """)
    eventually(lambda: pending == "watch" or sleeping(shared_sandbox, 761), 120)
    print(file=program.stdin, flush=True)
    assert ends_quietly(program) == ""
    eventually(lambda: not sleeping(shared_sandbox, 761), PROMPTLY)


def test_a_program_exits_with_a_watch_pending_on_a_loop_that_never_closes(start_program):
    program = start_program("""
        async def watch():
            async for _ in AsyncClient(config).watch({label: ""}):
                synced.set()

        loop, synced = asyncio.new_event_loop(), asyncio.Event()
        task = loop.create_task(watch())
        loop.run_until_complete(synced.wait())
        print("last line")
    """)
    assert (program.communicate(timeout=120)[0], program.returncode) == ("last line\n", 0)


@pytest.fixture
def roomy(start_controller, images):
    """A controller that admits MANY commands at once, and a sandbox that can run them."""
    controller = start_controller(f"[limits]\nstreams_per_identity = {2 * MANY}")
    spec = SandboxSpec(image=images.busybox, pids_limit=4 * MANY, mem_limit="1g")
    return controller, controller.client().create(spec)


@pytest.mark.not_on("gvisor", "kubernetes", reason="too many processes for its limits")
def test_a_cancel_a_signal_and_a_destroy_do_not_wait_behind_open_commands(roomy):
    _, sandbox = roomy
    first, second, *_others = [sandbox.spawn(["sleep", "600"]) for _ in range(MANY)]
    first.cancel()
    second.signal(signal.SIGKILL)
    assert (first.wait().cancelled, second.wait().signal) == (True, signal.SIGKILL)
    sandbox.destroy()


@pytest.mark.not_on("gvisor", "kubernetes", reason="too many processes for its limits")
async def test_thousands_of_cancelled_tasks_use_no_threads_and_leave_no_command(roomy, caplog):
    controller, sandbox = roomy
    async with AsyncClient(controller.config) as client:
        box = await client.get(sandbox.id)
        threads = threading.active_count()
        tasks = [asyncio.create_task(box.exec(["sleep", "600"])) for _ in range(2000)]
        while len(await box.processes()) < 500:
            await asyncio.sleep(0.2)
        assert threading.active_count() <= threads
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert threading.active_count() <= threads
        assert all(task.cancelled() for task in tasks)
    assert [record.getMessage() for record in caplog.records if record.name == "sandgate"] == []
    eventually(lambda: not running_commands(sandbox), PROMPTLY, interval=0.5)
