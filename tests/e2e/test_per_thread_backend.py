"""One backend serves a whole chat server, with a sandbox for each thread."""

import asyncio
import dataclasses
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents.middleware import dynamic_prompt
from langchain_core.runnables import RunnableLambda
from scripted_agent import ScriptedAgent

from harness.outcomes import refused, stop_reason
from sandgate import AsyncClient, SandboxSpec
from sandgate.deepagents import PerThreadBackend

THREADS = ["alice/1", uuid.UUID(int=2), "報 \n" * 500]


@pytest.fixture
def spec(client, images, unique):
    spec = SandboxSpec(image=images.busybox, name=unique)
    yield spec
    for sandbox in client.list(PerThreadBackend(client, spec).labels):
        sandbox.destroy()


def in_thread(thread):
    return {"configurable": {"thread_id": thread}}


def test_three_threads_are_served_through_idle_stops_and_restarts(start_controller, images):
    controller = start_controller()
    spec = SandboxSpec(image=images.busybox, idle_timeout_seconds=4)
    observer = controller.client()
    names = PerThreadBackend(observer, spec)

    def wait_for_idle_stops():
        sandboxes = observer.list(names.labels)
        assert [stop_reason(sandbox) for sandbox in sandboxes] == ["idle"] * len(THREADS)
        return {sandbox.id for sandbox in sandboxes}

    with controller.client() as client:
        agent = ScriptedAgent(PerThreadBackend(client, spec))
        for number, thread in enumerate(THREADS):
            agent.run(f"echo user {number} >>notes; sleep 600 >/dev/null 2>&1 &", thread=thread)
        first = wait_for_idle_stops()
        for number, thread in enumerate(THREADS):
            text = agent.run("cat notes; echo back >>notes; ! pidof sleep", thread=thread)
            assert f"user {number}\n" in text and "files" in text and "processes" in text

    # The chat server starts anew, with nothing in memory, and so does the controller.
    controller.restart()
    wait_for_idle_stops()
    agent = ScriptedAgent(PerThreadBackend(controller.client(), spec), asynchronous=True)
    for number, thread in enumerate(THREADS):
        text = agent("read_file", file_path="/workspace/notes", thread=thread)
        assert re.findall(r"user \d|back", text) == [f"user {number}", "back"]
    assert {sandbox.id for sandbox in observer.list()} == first


async def test_calls_that_race_share_one_new_sandbox(controller, spec):
    async with AsyncClient(controller.config) as client:
        backend = PerThreadBackend(client, spec)
        run = RunnableLambda(backend.execute, afunc=backend.aexecute).with_config(in_thread("t"))
        with ThreadPoolExecutor(4) as pool:
            blocking = [asyncio.wrap_future(pool.submit(run.invoke, "echo >>f")) for _ in range(4)]
            done = await asyncio.gather(*blocking, *(run.ainvoke("echo >>f") for _ in range(8)))
        assert [(each.exit_code, each.output) for each in done] == [(0, "")] * 12
        (sandbox,) = await client.list(backend.labels)
        assert await sandbox.read_file("f") == b"\n" * 12


def test_an_expired_sandbox_is_started_and_a_destroyed_one_is_made_anew(client, spec):
    backend = PerThreadBackend(client, spec)
    agent, sandbox = ScriptedAgent(backend), backend.get_sandbox("t")
    sandbox.write_file("f", "kept")
    deadline = sandbox.state.expires_at
    assert sandbox.extend(1).expires_at < deadline
    assert stop_reason(sandbox) == "expired"
    assert "kept" in agent.run("cat f", thread="t")
    sandbox.destroy()
    assert "No such file" in agent.run("cat f", thread="t", exit_code=1)
    with refused("INVALID_ARGUMENT", field="seconds"):
        sandbox.extend(0)


def test_after_a_change_of_spec_a_thread_keeps_its_sandbox_and_new_threads_get_the_new(
    client, spec
):
    old = PerThreadBackend(client, spec).get_sandbox("returning")
    old.write_file("f", "kept")
    backend = PerThreadBackend(client, dataclasses.replace(spec, env={"SPEC": "new"}))
    run = RunnableLambda(backend.execute)
    show = "echo [$SPEC]; cat f"
    assert run.invoke(show, in_thread("returning")).output == "[]\nkept"
    old.stop()
    assert all("[]\nkept" in each.output for each in run.batch([show] * 4, in_thread("returning")))
    assert run.invoke(show, in_thread("new")).output.startswith("[new]\n")


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("thread", [None, ""])
def test_with_no_thread_id_it_is_an_error_and_no_sandbox(client, spec, thread, asynchronous):
    backend = PerThreadBackend(client, spec)
    with pytest.raises(RuntimeError, match="needs a thread_id"):
        ScriptedAgent(backend, asynchronous=asynchronous).run("true", thread=thread)
    with pytest.raises(RuntimeError, match="outside a LangGraph run"):
        backend.read("f")
    with pytest.raises(ValueError, match="thread_id"):
        backend.get_sandbox(thread)
    assert client.list(backend.labels) == []


@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_tool_and_an_override_reach_the_threads_sandbox(client, spec, asynchronous):
    class Guarded(PerThreadBackend):
        def execute(self, command, *, timeout=None):
            return super().execute(f"echo guarded; {command}", timeout=timeout)

    backend, prompts, path = Guarded(client, spec), [], "/workspace/a.txt"

    @dynamic_prompt
    def describe(_request):
        prompts.append(backend.describe())
        return prompts[-1]

    agent = ScriptedAgent(backend, asynchronous=asynchronous, middleware=[describe])
    agent("write_file", file_path=path, content="one", thread=7)
    agent("edit_file", file_path=path, old_string="one", new_string="two", thread="7")
    assert agent.run("cat a.txt", thread=7).startswith("guarded\ntwo")
    assert path in agent("ls", path="/workspace", thread=7)
    assert path in agent("glob", pattern="a.txt", thread=7)
    assert path in agent("grep", pattern="two", thread=7)
    agent("delete", file_path=path, thread=7)
    assert backend.get_sandbox(7).list_dir() == []
    assert "there is no bash" in prompts[-1]
    described = RunnableLambda(lambda _: asyncio.run(backend.adescribe())).invoke("", in_thread(7))
    assert described == prompts[-1]


def test_a_sandbox_that_cannot_be_made_is_a_result_for_the_model(client, spec):
    backend = PerThreadBackend(client, dataclasses.replace(spec, image="snapshot://absent"))
    assert ScriptedAgent(backend).run("true", thread="t", exit_code=1).startswith("Sandbox error:")


def test_prop_each_thread_id_has_a_valid_name_of_its_own(client):
    backend = PerThreadBackend(client, SandboxSpec(image="i", name="p" * 30))
    rng = random.Random(1)
    pieces = ["a", "A", "-", "_", "/", " ", "\0", "é", "e\u0301", "\ud800", "?", "x" * 100]
    threads = {"".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(5000)}
    names = set(map(backend.sandbox_name, threads))
    assert len(names) == len(threads)
    assert all(re.fullmatch("[a-z0-9-]{63}", name) for name in names)


def test_the_form_of_a_name_is_fixed(client):
    backend = PerThreadBackend(client, SandboxSpec(image="i"))
    assert backend.sandbox_name("abc") == "thread-ba7816bf8f01cfea414140de5dae2223"
    with pytest.raises(ValueError, match="at most 30"):
        PerThreadBackend(client, SandboxSpec(image="i", name="p" * 31))
