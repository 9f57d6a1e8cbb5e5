"""When the server's sandbox begins and ends."""

import asyncio
import re
from datetime import timedelta

import pytest

from harness import eventually
from harness.mcp_host import PlainHost, connect, notices


def has_process(sandbox, line):
    return line in sandbox.exec("ps -o args").text.splitlines()


@pytest.fixture
def label(unique):
    return ["--label", f"test={unique}"]


@pytest.fixture
def mine(client, unique):
    """Lists the sandboxes that have this test's label."""
    return lambda: list(client.list(labels={"test": unique}))


@pytest.fixture
def serve(controller, images, label):
    return lambda *flags: PlainHost(
        "--config", controller.config, "--image", images.busybox, *label, *flags
    )


@pytest.mark.parametrize(
    ("mode", "version"),
    [("legacy", "2025-11-25"), ("auto", "2026-07-28"), ("2026-07-28", "2026-07-28")],
)
async def test_a_session_of_the_official_client(controller, images, label, mine, mode, version):
    async with connect(controller.config, images.busybox, *label, "-m", "64m", mode=mode) as tools:
        assert tools.client.protocol_version == version
        assert "run_command" in [tool.name for tool in (await tools.client.list_tools()).tools]
        await tools.error("run_command")
        assert mine() == []

        first = await asyncio.gather(
            *(tools.call("run_command", command="hostname") for _ in "abcd")
        )
        [sandbox] = mine()
        assert {result.content[0].text for result in first} == {sandbox.exec("hostname").text}
        [told] = filter(None, map(notices, first))
        assert sandbox.state.description in told and "64 MiB" in told

        call = asyncio.create_task(tools.run("sleep 602 & wait"))
        await asyncio.to_thread(eventually, lambda: has_process(sandbox, "sleep 602"))
        call.cancel()
        # Well within the minute after which an abandoned command ends anyway.
        await asyncio.to_thread(eventually, lambda: not has_process(sandbox, "sleep 602"), 30)
        assert await tools.run("echo again") == "again\n"
        assert "python3" in await tools.error("run_python", code="1")
    eventually(lambda: mine() == [])


def test_a_failed_create_is_explained_and_tried_again(serve, mine, tmp_path):
    with serve("-v", f"{tmp_path}/data:/data:ro") as host:
        failed, text = host.run("ls /data")
        assert failed and f"{tmp_path}/data" in text and "next call tries again" in text
        (tmp_path / "data/here").mkdir(parents=True)
        failed, text = host.run("ls /data")
        assert not failed and text.startswith("here\n")
    assert mine() == []


def test_a_create_outlives_a_cancelled_call_but_not_the_server(
    start_controller, engine_proxy, images
):
    controller = start_controller(env=engine_proxy.env)
    flags = ("--config", controller.config, "--image", images.busybox)
    engine_proxy.hold(re.compile(rb"POST \S+/start"))
    with PlainHost(*flags) as abandoned, PlainHost(*flags) as host:
        abandoned.begin("true")
        cancelled = host.begin("touch ran")
        eventually(lambda: sum(c["Names"][0].count(".") == 3 for c in controller.containers()) == 2)
        before = {container["Id"] for container in controller.containers()}
        host.write(method="notifications/cancelled", params={"requestId": cancelled})
        host.request("ping")
        abandoned.process.stdin.close()
        abandoned.process.wait()
        engine_proxy.release()

        failed, text = host.run("ls ran")
        assert failed and "About this sandbox" in text
        eventually(lambda: len(controller.containers()) == 1)
        assert controller.containers()[0]["Id"] in before


def test_an_expiry_during_a_command_is_told_and_the_files_stay(serve, mine):
    with serve() as host:
        host.run("echo kept >note")
        [sandbox] = mine()
        sent = host.begin("sleep 603")
        eventually(lambda: has_process(sandbox, "sleep 603"))
        sandbox.extend(1)
        failed, text = host.outcome(sent)
        assert failed and "stopped (expired), and was started again" in text
        assert host.run("cat note") == (False, "kept\n")


def test_a_lifetime_that_the_user_set_is_not_outlasted(serve, mine):
    with serve("--max-lifetime", "1h") as host:
        host.run("true")
        [sandbox] = mine()
        sandbox.extend(1)
        eventually(lambda: sandbox.refresh().status == "stopped")
        failed, text = host.run("true")
        assert failed and "--max-lifetime" in text and sandbox.refresh().status == "stopped"


@pytest.mark.parametrize(("flags", "is_renewed"), [((), True), (("--max-lifetime", "1h"), False)])
def test_use_renews_only_the_default_lifetime(serve, mine, flags, is_renewed):
    with serve(*flags) as host:
        host.run("true")
        [sandbox] = mine()
        sandbox.extend(600)
        before = sandbox.refresh().expires_at
        host.run("true")
        assert (sandbox.refresh().expires_at - before > timedelta(minutes=45)) == is_renewed


def test_a_sandbox_that_is_killed_stopped_or_removed(serve, mine, engine):
    with serve() as host:
        host.run("echo kept >note")
        [sandbox] = mine()
        engine.api.kill(sandbox.state.container_id)
        eventually(lambda: sandbox.refresh().status == "stopped")
        failed, text = host.run("cat note")
        assert not failed and text.startswith("kept\n") and "stopped (killed)" in text

        sandbox.stop()
        failed, text = host.run("cat note")
        assert failed and f"sandgate start {sandbox.state.name}" in text
        assert sandbox.refresh().status == "stopped"
        sandbox.start()
        failed, text = host.run("cat note")
        assert not failed and "background commands and Python variables are gone" in text

        sandbox.destroy()
        failed, text = host.run("cat note")
        assert failed and "was removed, and a new one" in text and len(mine()) == 1
    assert mine() == []


@pytest.mark.parametrize("is_named", [False, True])
def test_past_its_disk_limit_only_an_unnamed_sandbox_is_replaced(serve, mine, unique, is_named):
    # With a volume of its own, a sandbox's disk is watched on every storage driver.
    with serve("--disk-limit", "1m", "--read-only", *["--name", unique] * is_named) as host:
        host.run("true")
        [before] = mine()
        _, during = host.run("head -c 9000000 /dev/zero >big; sleep 600")
        failed, after = host.run("true")
        assert (failed, mine()[0].id == before.id) == (is_named, is_named)
        assert "sandgate snapshot create" in after if is_named else "are gone" in during


def test_a_named_sandbox_stays_without_its_open_commands_and_is_used_again(serve, mine, unique):
    with serve("--name", unique) as host:
        host.run("echo kept >note")
        [sandbox] = mine()
        host.begin("sleep 604")
        eventually(lambda: has_process(sandbox, "sleep 604"))
        host.process.terminate()
        host.process.wait()
    eventually(lambda: not has_process(sandbox, "sleep 604"), 30)
    sandbox.stop()
    with serve("--name", unique, "-m", "1g") as host:
        failed, text = host.run("cat note")
        assert failed and "mem_limit" in text
    with serve("--name", unique) as host:
        assert host.run("cat note")[1].startswith("kept\n")
