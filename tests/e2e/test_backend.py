"""What the Deep Agents backend promises beyond the conformance suite."""

import asyncio

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from raw_calls import audit_lines
from workloads import PROMPTLY, sleeping

from harness import eventually
from sandgate.deepagents import SandgateBackend


@pytest.fixture(scope="module")
def backend(shared_sandbox):
    return SandgateBackend(shared_sandbox)


def test_execute_gives_merged_output_and_the_exit_code(backend):
    response = backend.execute("echo one; echo two >&2; echo three; exit 3")
    assert (response.output, response.exit_code) == ("one\ntwo\nthree\n", 3)
    assert not response.truncated


def test_an_empty_command_does_nothing(backend):
    response = backend.execute("")
    assert (response.output, response.exit_code) == ("", 0)


def test_a_timeout_gives_124_with_the_output_and_a_note(backend, shared_sandbox):
    command = "trap 'exit 0' TERM; printf begun; sleep 100 & wait"
    impatient = SandgateBackend(shared_sandbox, command_timeout=3)
    for response in (backend.execute(command, timeout=3), impatient.execute(command)):
        assert response.exit_code == 124
        assert response.output.startswith("begun\n[The command timed out after 3 s")
    assert backend.execute("exit 124").output == ""


@pytest.mark.parametrize("timeout", [0, -5])
def test_a_timeout_that_is_not_positive_runs_nothing(backend, unique, timeout):
    response = backend.execute(f"touch {unique}", timeout=timeout)
    assert response.exit_code == 1 and f"not {timeout}" in response.output
    assert backend.download_files([unique])[0].error == "file_not_found"


@pytest.mark.parametrize("setting", ["command_timeout", "max_output_size"])
@pytest.mark.parametrize("value", [0, -1])
def test_a_setting_that_is_not_positive_is_a_value_error(shared_sandbox, setting, value):
    with pytest.raises(ValueError, match=setting):
        SandgateBackend(shared_sandbox, **{setting: value})


def test_capped_output_keeps_its_head_and_tail(backend):
    response = backend.execute("seq 1 3000000; exit 3")
    assert (response.exit_code, response.truncated) == (3, True)
    assert response.output.startswith("1\n2\n") and response.output.endswith("\n3000000\n")
    assert response.output.count("bytes truncated]") == 1
    assert 1_000_000 < len(response.output) < (1 << 20) + 100


@pytest.mark.parametrize("cap", [100, 101, 102, 103])
def test_a_cap_splits_no_character(shared_sandbox, cap):
    backend = SandgateBackend(shared_sandbox, max_output_size=cap)
    head, marker, tail = backend.execute("yes € | tr -d '\\n' | head -c 3000").output.split("\n")
    assert set(head) == set(tail) == {"€"}
    assert marker == f"... [{3000 - 3 * len(head + tail)} bytes truncated] ..."


def test_transfers_answer_for_each_file(create):
    backend = SandgateBackend(create(user="1234"))
    backend.execute("mkdir d; touch d/kept; echo x >locked; chmod 0 locked")
    paths = ["new/f", "d", "/etc/hostname.new", "", "nul\0", "new/f/below"]
    uploads = backend.upload_files([(path, b"data") for path in paths])
    assert [upload.path for upload in uploads] == paths
    *known, other = (upload.error for upload in uploads)
    assert known == [None, "is_directory", "permission_denied", "invalid_path", "invalid_path"]
    assert "directory" in other

    downloads = backend.download_files(["absent", "d", "locked", "\ud800", "new/f", "d/kept"])
    assert [(download.content, download.error) for download in downloads] == [
        (None, "file_not_found"),
        (None, "is_directory"),
        (None, "permission_denied"),
        (None, "invalid_path"),
        (b"data", None),
        (b"", None),
    ]
    assert backend.upload_files([]) == backend.download_files([]) == []


def test_relative_paths_resolve_against_the_backends_working_dir(shared_sandbox, unique):
    backend = SandgateBackend(shared_sandbox, working_dir=unique)
    assert backend.upload_files([("sub/a.txt", b"needle\n")])[0].error is None
    assert shared_sandbox.read_file(f"/workspace/{unique}/sub/a.txt") == b"needle\n"
    assert backend.execute("pwd").output == f"/workspace/{unique}\n"
    assert backend.ls("sub").entries == [{"path": "sub/a.txt", "is_dir": False}]
    match = {"path": f"/workspace/{unique}/sub/a.txt", "line": 1, "text": "needle"}
    assert backend.grep("needle").matches == [match]
    assert backend.edit("sub/a.txt", "needle", "pin").occurrences == 1
    assert backend.read("sub/a.txt").file_data["content"] == "pin"
    assert backend.download_files(["sub/a.txt"])[0].content == b"pin\n"
    assert backend.delete("").error
    assert backend.delete("sub").path == "sub"
    assert backend.ls(".").entries == []


def test_a_subclass_chooses_the_directories_that_grep_leaves_out(shared_sandbox, unique):
    class Choosy(SandgateBackend):
        grep_exclude_dirs = ("node_modules",)

    backend = Choosy(shared_sandbox, working_dir=unique)
    files = ["app/.git/a", "app/a", "app/node_modules/a", "app/node_modules/b/node_modules/a"]
    backend.upload_files([(path, b"needle") for path in files])
    for found in (backend.grep("needle", "app"), asyncio.run(backend.agrep("needle", "app"))):
        assert [match["path"] for match in found.matches] == files[:2]
    assert [m["path"] for m in backend.grep("needle", "app/node_modules").matches] == files[2:]
    found = shared_sandbox.grep("needle", unique, exclude_dirs="node_*")
    assert [match.path for match in found.matches] == [f"{unique}/app/a"]


def test_what_no_message_can_hold_is_a_result_too(backend):
    assert backend.execute("echo \ud800").exit_code == 1
    assert backend.execute("echo \0").exit_code == 1
    assert backend.write("f", "\ud800").error
    assert backend.read("f", offset=1 << 70).error
    assert backend.grep("x", max_count=-1).error


def test_a_sandbox_that_is_gone_is_a_sandbox_error_from_every_tool(sandbox):
    backend = SandgateBackend(sandbox)
    sandbox.destroy()
    errors = [
        backend.execute("true").output,
        backend.execute_with_offload("true", "/tmp/c", max_inline_bytes=9).response.output,
        backend.ls("/").error,
        backend.read("f").error,
        backend.write("f", "x").error,
        backend.edit("f", "x", "y").error,
        backend.delete("f").error,
        backend.glob("*").error,
        backend.grep("x").error,
        backend.upload_files([("f", b"")])[0].error,
        backend.download_files(["f"])[0].error,
    ]
    assert [error for error in errors if not error.startswith("Sandbox error:")] == []
    assert tool_results(create_deep_agent, backend, ("execute", {"command": "true"}))[0].startswith(
        "Sandbox error:"
    )


def test_with_no_answer_after_the_timeout_the_state_is_unknown(
    controller, link_proxy, shared_sandbox
):
    backend = SandgateBackend(controller.client(link_proxy.config).get(shared_sandbox.id))
    link_proxy.stall()
    response = backend.execute("true", timeout=1)
    assert response.exit_code == 124 and "state is unknown" in response.output


def test_it_works_with_a_token_that_can_only_run_commands_and_use_files(controller, shared_sandbox):
    token = shared_sandbox.delegate(["exec", "files.read", "files.write"], ttl=600)
    backend = SandgateBackend(controller.client(token=token).get(shared_sandbox.id))
    assert backend.write("by-token", "hi").error is None
    assert backend.execute("cat by-token").output == "hi"
    assert "/workspace" in backend.describe()


@pytest.mark.not_on("kubernetes", "gvisor", reason="there a limit ends the whole sandbox")
def test_the_model_is_told_its_bounds_and_which_one_it_hit(create):
    sandbox = create(mem_limit="128m", pids_limit=40, cpus=0.5, idle_timeout_seconds=600)
    backend = SandgateBackend(sandbox, command_timeout=90)
    for fact in ("128 MiB of memory", "0.5 CPUs", "40 processes", "no network", "90 seconds"):
        assert fact in backend.describe()
    assert "1 hour after its start" in backend.describe() and "10 minutes" in backend.describe()

    response = backend.execute("""python3 -c "b = b'x' * (512 << 20)" """)
    assert response.exit_code == 137 and "memory limit of 128 MiB" in response.output
    response = backend.execute("for i in $(seq 60); do sleep 600 & done")
    assert "process limit of 40" in response.output


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def under_the_middleware(model, backend):
    return create_agent(model, middleware=[FilesystemMiddleware(backend=backend)])


def tool_results(make_agent, backend, *calls, asynchronous=False):
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"c{number}"}])
        for number, (name, args) in enumerate(calls)
    ]
    model = Scripted(messages=iter([*turns, AIMessage("done")]), disable_streaming=True)
    agent, task = make_agent(model=model, backend=backend), {"messages": [("user", "go")]}
    state = asyncio.run(agent.ainvoke(task)) if asynchronous else agent.invoke(task)
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("make_agent", [create_deep_agent, under_the_middleware])
def test_an_agent_uses_every_tool_in_one_call_each(
    controller, create, unique, make_agent, asynchronous
):
    sandbox = create()
    folder = f"/workspace/{unique}"
    file = f"{folder}/a.py"
    _, _, read, listed, globbed, grepped, ran, large, _, gone = tool_results(
        make_agent,
        SandgateBackend(sandbox),
        ("write_file", {"file_path": file, "content": "print(6 * 9)\n"}),
        ("edit_file", {"file_path": file, "old_string": "9", "new_string": "7"}),
        ("read_file", {"file_path": file}),
        ("ls", {"path": folder}),
        ("glob", {"pattern": "*.py", "path": folder}),
        ("grep", {"pattern": "6 * 7", "path": folder}),
        ("execute", {"command": f"python3 {file}", "timeout": 60}),
        ("execute", {"command": "seq 100000"}),
        ("delete", {"file_path": folder}),
        ("ls", {"path": folder}),
        asynchronous=asynchronous,
    )
    sandbox.stats()
    eventually(lambda: audit_lines(controller, sandbox=sandbox.id, verb="GetSandboxStats"))
    assert [line["verb"] for line in audit_lines(controller, sandbox=sandbox.id)] == [
        *("CreateSandbox", "WriteFile", "EditFile", "ReadText", "ListDir", "Glob", "Grep"),
        *("Run", "Run", "RemovePath", "ListDir", "GetSandboxStats"),
    ]
    assert "print(6 * 7)" in read and ran.startswith("42\n") and "path_not_found" in gone
    assert file in listed and file in globbed and file in grepped
    assert "5\n... [99990 lines truncated] ...\n99996\n" in large
    assert sandbox.read_file("/large_tool_results/c7").endswith(b"\n99999\n100000\n")


def test_a_subclass_that_overrides_execute_sees_every_command(shared_sandbox):
    class Guarded(SandgateBackend):
        def execute(self, command, *, timeout=None):
            return super().execute("echo guarded", timeout=timeout)

    call = ("execute", {"command": "echo free"})
    (result,) = tool_results(create_deep_agent, Guarded(shared_sandbox), call, asynchronous=True)
    assert result.startswith("guarded\n")


async def test_a_cancelled_tool_call_ends_its_command(backend, shared_sandbox):
    task = asyncio.create_task(backend.aexecute("sleep 731"))
    await asyncio.to_thread(eventually, lambda: sleeping(shared_sandbox, 731))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    eventually(lambda: not sleeping(shared_sandbox, 731), PROMPTLY)
