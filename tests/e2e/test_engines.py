"""Engines and hosts that differ from the one at hand.

The engine is real. Where it cannot be in the state under test, a proxy gives the reply that such
an engine is documented to give.
"""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from harness import eventually, program
from harness.controller import Controller, StartError
from harness.engine_proxy import EngineProxy
from harness.outcomes import output, refused, stop_reason
from sandgate import SandboxSpec

DOCKER_ONLY = pytest.mark.not_on("podman", reason="the reply is Docker's")
MINUTE = timedelta(minutes=1)


def doctor(controller: Controller) -> dict[str, dict]:
    command = [program("sandgate"), "doctor", "--json", "--config", controller.config]
    checks = json.loads(subprocess.run(command, capture_output=True).stdout)
    return {check["name"]: check for check in checks}


def report(engine_proxy: EngineProxy, **fields: object) -> None:
    """Changes what the engine says about itself."""
    engine_proxy.alter(rb"GET /info", lambda info: {**info, **fields})


def shift_clock(engine_proxy: EngineProxy, offset: timedelta) -> None:
    """Makes the engine look like one in a virtual machine whose clock is wrong by `offset`."""

    def shift(value, key=None):
        if isinstance(value, list):
            return [shift(each) for each in value]
        if isinstance(value, dict):
            return {name: shift(each, name) for name, each in value.items()}
        if key == "KernelVersion":
            return "another"
        if key not in ("SystemTime", "Created", "StartedAt", "FinishedAt"):
            return value
        if isinstance(value, int):
            return value + int(offset.total_seconds())
        time = datetime.fromisoformat(value)
        return (time + offset).isoformat() if time.year > 1 else value

    engine_proxy.alter(rb"GET /(info|containers/(\S+/)?json)", shift)


def wait_for_sweep(engine_proxy: EngineProxy) -> None:
    """A sweep ends by listing the volumes."""
    engine_proxy.sent.clear()
    eventually(lambda: engine_proxy.sent.count(b"GET /volumes?") > 1)


@pytest.mark.parametrize(("hours", "words"), [(-30, "behind"), (30, "ahead")])
def test_a_clock_that_is_wrong_by_hours_changes_no_lifetime(
    engine_proxy, start_controller, images, hours, words
):
    shift_clock(engine_proxy, timedelta(hours=hours))
    controller = start_controller(
        '[sandboxes]\nsweep_interval = "1s"',
        policy='[identities.ci]\nmax_lifetime = "2h"',
        env=engine_proxy.env,
    )
    client = controller.client(controller.issue("ci"))
    before = datetime.now(UTC) - MINUTE
    running, stopped = (client.create(SandboxSpec(image=images.busybox)) for _ in range(2))
    stopped.stop()
    wait_for_sweep(engine_proxy)

    state, after = running.refresh(), datetime.now(UTC) + MINUTE
    assert state.status == "running"
    assert before < state.created_at <= state.started_at < after
    assert state.expires_at == state.started_at + 60 * MINUTE
    assert before < stopped.refresh().stopped_at < after
    assert running.extend(5400).expires_at > before + 90 * MINUTE
    with refused("POLICY_DENIED"):
        running.extend(7200)

    clock = doctor(controller)["clock"]
    assert clock["result"] == "warning"
    assert re.search(f"1day [56]h.* {words}", clock["detail"])


def test_a_clock_that_falls_behind_later_is_noticed(engine_proxy, start_controller, images):
    shift_clock(engine_proxy, timedelta(0))
    controller = start_controller('[sandboxes]\nsweep_interval = "1s"', env=engine_proxy.env)
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    sandbox.stop()
    shift_clock(engine_proxy, timedelta(hours=-30))
    eventually(lambda: "behind" in controller.log_text())
    before = datetime.now(UTC)
    sandbox.start()
    assert sandbox.refresh().started_at > before - MINUTE


def test_retention_ends_although_the_engines_clock_is_ahead(engine_proxy, start_controller, images):
    shift_clock(engine_proxy, timedelta(hours=30))
    config = '[sandboxes]\nsweep_interval = "1s"\nretention = "1s"'
    controller = start_controller(config, env=engine_proxy.env)
    controller.client().create(SandboxSpec(image=images.busybox, max_lifetime_seconds=10))
    eventually(lambda: not controller.containers(), interval=0.5)


@DOCKER_ONLY
def test_dockers_snap_is_named_with_a_remedy(engine_proxy, start_controller, images):
    report(engine_proxy, DockerRootDir="/var/snap/docker/common", SecurityOptions=["name=apparmor"])
    controller = start_controller(env=engine_proxy.env)
    check = doctor(controller)["snap"]
    assert check["result"] == "failed" and "deb package" in check["remedy"]

    # As on the snap, the start succeeds and the container's first program fails.
    guest = b'["/.sandgate/bin/sandgate-guest"]'
    engine_proxy.rewrite = lambda data: data.replace(guest, b'["false"]'.ljust(len(guest)))
    with refused("SANDBOX_NOT_RUNNING", match="snap.*deb package", stop_reason="failed"):
        controller.client().create(SandboxSpec(image=images.busybox))


@DOCKER_ONLY
def test_a_host_with_no_swap_accounting_still_limits_memory(
    engine, engine_proxy, start_controller, images, unique
):
    report(engine_proxy, SwapLimit=False)
    size = b'"MemorySwap":%d' % (64 << 20)
    engine_proxy.rewrite = lambda data: data.replace(size, b'"MemorySwap":-1'.ljust(len(size)))
    controller = start_controller(env=engine_proxy.env)
    spec = SandboxSpec(image=images.busybox, name=unique, mem_limit="64m")
    sandbox = controller.client().create(spec)
    assert engine.api.inspect_container(sandbox.container_id)["HostConfig"]["MemorySwap"] == -1
    assert controller.client().get_or_create(spec).id == sandbox.id
    checks = doctor(controller)
    assert (checks["mem_limit"]["result"], checks["swap"]["result"]) == ("ok", "warning")


def test_a_limit_that_fails_only_at_the_start_is_not_enforced(
    engine_proxy, start_controller, images
):
    controller = start_controller(env=engine_proxy.env)
    message = "crun: the requested cgroup controller `cpu` is not available: OCI runtime error"
    engine_proxy.fail(rb"POST /containers/\w+/start", 500, message)
    with refused("NOT_ENFORCED", match="Delegate=", field="cpus"):
        controller.client().create(SandboxSpec(image=images.busybox))
    assert controller.containers() == []


@pytest.mark.only_on("podman", reason="only Podman lists its cgroup controllers")
def test_doctor_asks_podman_which_limits_it_can_set(engine_proxy, start_controller):
    controller = start_controller(env=engine_proxy.env)

    def results():
        checks = doctor(controller)
        return [checks[field]["result"] for field in ("mem_limit", "cpus", "pids_limit")]

    assert results() == ["ok"] * 3
    own_info = rb"GET /\S+/libpod/info"
    engine_proxy.alter(own_info, lambda _: {"host": {"cgroupControllers": ["memory", "pids"]}})
    assert results() == ["ok", "failed", "ok"]
    engine_proxy.fail(own_info, 404, "not found")
    assert results() == ["warning"] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can label a folder without SELinux")
def test_a_folder_that_selinux_closes_is_refused_with_the_remedy(
    engine_proxy, start_controller, images, tmp_path
):
    report(engine_proxy, SecurityOptions=["name=selinux"])
    controller = start_controller(env=engine_proxy.env)
    assert "chcon" in doctor(controller)["selinux"]["remedy"]
    client = controller.client()
    spec = SandboxSpec(image=images.busybox, volumes={str(tmp_path): {"bind": "/data"}})
    os.setxattr(tmp_path, "security.selinux", b"unconfined_u:object_r:user_home_t:s0\0")
    with refused("START_FAILED", match="SELinux.*chcon -R -t container_file_t", field="volumes"):
        client.create(spec)
    os.setxattr(tmp_path, "security.selinux", b"system_u:object_r:container_file_t:s0\0")
    assert client.create(spec).state.status == "running"


def test_no_upload_relies_on_an_entry_for_its_destination(engine_proxy, start_controller, images):
    """Newer engines skip such an entry in silence, which would leave the directory to root."""
    client = start_controller(env=engine_proxy.env).client()
    client.create(SandboxSpec(image=images.busybox, user="1234", read_only_root=True))
    sent = bytes(engine_proxy.sent)
    # A tar header has its owner at 108, in octal, and "ustar" at 257.
    headers = re.finditer(rb"0002322\0.{141}ustar", sent, re.DOTALL)
    names = [sent[each.start() - 108 :].partition(b"\0")[0] for each in headers]
    assert names and all(name.strip(b"./") for name in names)


@pytest.mark.not_on("gvisor", reason="the host's OOM killer ends the whole sandbox")
def test_a_kill_is_not_blamed_on_an_earlier_lack_of_memory(create, engine):
    sandbox = create(mem_limit="64m")
    assert sandbox.exec(["python3", "-c", "b'x' * (256 << 20)"]).out_of_memory
    engine.api.kill(sandbox.container_id)
    assert stop_reason(sandbox) == "killed"


SSH = """#!{python}
import socket, sys, threading
assert sys.argv[-2:] == ["ssh://me@box.invalid:2222", "docker system dial-stdio"], "no such host"
engine = socket.socket(socket.AF_UNIX)
engine.connect({socket!r})

def send():
    while data := sys.stdin.buffer.raw.read(1 << 16):
        engine.sendall(data)
    engine.shutdown(socket.SHUT_WR)

threading.Thread(target=send, daemon=True).start()
while data := engine.recv(1 << 16):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def test_an_engine_is_reached_through_ssh(engine_proxy, start_controller, images, tmp_path):
    # This stands in for both `ssh` and the command that it runs on the other machine.
    socket = engine_proxy.env["DOCKER_HOST"].removeprefix("unix://")
    (tmp_path / "ssh").write_text(SSH.format(python=sys.executable, socket=socket))
    (tmp_path / "ssh").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"

    controller = start_controller(env={"DOCKER_HOST": "ssh://me@box.invalid:2222", "PATH": path})
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    assert output(sandbox, "echo hi") == "hi\n"
    with pytest.raises(StartError, match="ssh logs in there"):
        start_controller(env={"DOCKER_HOST": "ssh://other.invalid", "PATH": path})
