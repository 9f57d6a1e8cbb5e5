"""Python's ranged reads, annotated commands, conversions between handles, and event loops."""

import asyncio
import os
import random
import threading

import pytest
from raw_calls import audit_lines
from workloads import PROMPTLY, await_release, release, sleeping

from harness import eventually
from harness.outcomes import refused
from sandgate import AsyncClient, AsyncSandbox, Capture, Sandbox, SandboxSpec
from sandgate.deepagents import SandgateBackend

MIB = 1 << 20
# The first fits one answer to Run, and the second needs a stream.
each_cap = pytest.mark.parametrize("cap", [1000, 3 * MIB + 1])


@pytest.mark.parametrize("size", [10, 3 * MIB, 3 * MIB + 1, 7 * MIB])
def test_a_range_of_a_file_is_read_whatever_its_size(shared_sandbox, unique, size):
    data = random.Random(size).randbytes(size)
    shared_sandbox.write_file(unique, data, mode=0o640)
    assert (shared_sandbox.read_file(unique), shared_sandbox.stat(unique).mode) == (data, 0o640)
    for offset, length in [(3, None), (3, 4), (0, 0), (1, 4 * MIB), (size, None), (size + 1, 9)]:
        found = shared_sandbox.read_file(unique, offset=offset, length=length)
        assert found == data[offset:][:length]


def test_a_negative_range_and_a_request_past_the_limit_are_refused(shared_sandbox):
    with refused("INVALID_ARGUMENT", field="offset"):
        shared_sandbox.read_file("f", offset=-1)
    with refused("INVALID_ARGUMENT", field="length"):
        shared_sandbox.read_file("f", length=-1)
    with refused("LIMIT_EXCEEDED"):
        shared_sandbox.edit_file("f", "a" * 17 * MIB, "b")


@each_cap
def test_annotated_output_has_the_notes_on_a_gap_and_a_timeout(shared_sandbox, cap):
    command = f"head -c {cap + 5} /dev/zero | tr '\\0' x; sleep 600"
    result = shared_sandbox.exec_annotated(command, timeout=5, max_output_bytes=cap)
    head, gap_note, tail, exit_note = result.text.split("\n")
    assert (head + tail, gap_note) == ("x" * cap, "... [5 bytes truncated] ...")
    assert exit_note.startswith("[The command timed out after 5 s")
    assert result.exit.timed_out and [gap.length for gap in result.gaps] == [5]


@each_cap
def test_captured_output_stays_in_the_sandbox(shared_sandbox, unique, cap):
    options = {"timeout": 120, "max_output_bytes": cap, "capture": Capture(unique)}
    small = shared_sandbox.exec_annotated("echo out; echo err >&2", **options)
    assert (small.text, small.exit.captured) == ("out\nerr\n", False)
    large = shared_sandbox.exec_annotated("seq 600000", **options)
    assert large.exit.captured and "5\n... [599990 lines truncated] ...\n599996\n" in large.text
    assert shared_sandbox.read_file(unique).endswith(b"\n600000\n")


async def test_both_kinds_of_handle_share_one_state_and_one_client(controller, sandbox):
    async with AsyncClient(controller.config) as client:
        box = await client.get(sandbox.id)
        blocking = Sandbox.from_handle(box)
        assert SandgateBackend(box).execute("echo hi").output == "hi\n"
        await box.stop()
        assert blocking.state.status == "stopped"
    with pytest.raises(RuntimeError, match="closed"):
        blocking.refresh()


async def test_async_tool_calls_use_no_threads(shared_sandbox, unique):
    backend, count = SandgateBackend(shared_sandbox), 20
    await backend.aexecute(f"mkdir {unique}")
    threads = threading.active_count()
    command = f"cd {unique}; : >$$; until [ -e go ]; do sleep 0.3; done"
    calls = asyncio.gather(*(backend.aexecute(command) for _ in range(count)))
    while len((await backend.als(unique)).entries) < count:
        await asyncio.sleep(0.1)
    assert threading.active_count() <= threads
    await backend.awrite(f"{unique}/go", "")
    assert [response.exit_code for response in await calls] == [0] * count


async def test_an_override_sees_async_calls_which_can_still_be_cancelled(shared_sandbox):
    seen = []

    class Logged(SandgateBackend):
        def execute(self, command, *, timeout=None):
            seen.append(command)
            return super().execute(command, timeout=timeout)

        def ls(self, path):
            seen.append(path)
            return super().ls(path)

    backend = Logged(shared_sandbox)
    assert (await backend.als("/etc")).entries
    task = asyncio.create_task(backend.aexecute("sleep 771"))
    await asyncio.to_thread(eventually, lambda: sleeping(shared_sandbox, 771))
    task.cancel()
    await asyncio.to_thread(eventually, lambda: not sleeping(shared_sandbox, 771), PROMPTLY)
    assert task.cancelled() and seen == ["/etc", "sleep 771"]


async def test_async_transfers_go_both_ways_and_report_a_refusal(controller, sandbox, tmp_path):
    box = AsyncSandbox.from_handle(controller.client(retry_timeout=0).get(sandbox.id))
    data = random.Random(1).randbytes(8 * MIB)
    (tmp_path / "up/d").mkdir(parents=True)
    (tmp_path / "up/d/large").write_bytes(data)
    await box.upload_dir(tmp_path / "up", "tree")
    await box.upload(tmp_path / "up/d/large", "tree/copy")
    await box.download_dir("tree", tmp_path / "down")
    await box.download("tree/copy", tmp_path / "one")
    for path in ("down/d/large", "down/copy", "one"):
        assert (tmp_path / path).read_bytes() == data
    await box.destroy()
    # The refusal comes while the client still writes.
    for _ in range(20):
        with refused("SANDBOX_NOT_FOUND"):
            await box.write_file("large", data)


def test_a_process_is_followed_on_one_loop_after_another(shared_sandbox, caplog):
    box = AsyncSandbox.from_handle(shared_sandbox)
    process = asyncio.run(box.spawn("cat"))
    for word in (b"one", b"two"):
        asyncio.run(process.write(word))
        assert asyncio.run(process.__anext__()).data == word
    asyncio.run(process.close_stdin())
    assert asyncio.run(process.wait()).exit_code == 0
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_a_loop_that_ends_takes_its_connection_along(shared_sandbox):
    def descriptors():
        return len(os.listdir("/dev/fd"))

    box = AsyncSandbox.from_handle(shared_sandbox)
    asyncio.run(box.stat("/"))
    before = descriptors()
    for _ in range(30):
        asyncio.run(box.stat("/"))
    eventually(lambda: descriptors() < before + 10)


@pytest.mark.parametrize("kind", ["blocking", "async"])
async def test_a_command_outlives_the_certificate_that_started_it(start_controller, images, kind):
    controller = start_controller('tls.valid_for = "8s"')
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    command = f"echo ran >>runs; {await_release('it')}; cat runs"
    if kind == "async":
        result = asyncio.create_task(AsyncSandbox.from_handle(sandbox).exec(command))
    else:
        result = asyncio.create_task(asyncio.to_thread(sandbox.exec, command))

    def stream_was_cut():
        return audit_lines(controller, verb="Exec", outcome="UNAUTHENTICATED")

    await asyncio.to_thread(eventually, stream_was_cut)
    release(sandbox, "it")
    assert (await result).text == "ran\n"
