"""Sandboxes outlive their controller, and nothing leaks when a caller or a controller dies."""

import re
import subprocess
import sys

import pytest
from workloads import BRIEF_SECONDS

from harness import eventually
from harness.outcomes import output, stop_reason
from sandgate import SandboxSpec
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

QUICK_SWEEP = '[sandboxes]\nretention = "1s"\nsweep_interval = "1s"\n'
START = re.compile(rb"POST \S*/containers/[^/ ]+/start")
CREATE = re.compile(rb"POST \S*/containers/create")


@pytest.mark.parametrize(
    "link", ["", "[sandboxes]\nshared_socket = false\n"], ids=["any", "bridge"]
)
def test_after_kill_9_a_new_controller_finds_processes_and_files(start_controller, images, link):
    controller = start_controller(link)
    client = controller.client()
    named = client.create(SandboxSpec(image=images.busybox, name="kept", env={"A": "1"}))
    stopped = client.create(SandboxSpec(image=images.busybox))
    stopped.stop()
    named.write_file("file", b"kept")
    waits = "echo before; until [ -e go ]; do sleep 0.1; done; echo after $A"
    process = named.spawn(waits, detach=True)
    before = named.refresh()
    controller.kill()

    successor = start_controller(link, state_dir=controller.state_dir).client()
    assert {each.id for each in successor.list()} == {named.id, stopped.id}
    assert successor.get(stopped.id).state.stop_reason == "requested"
    found = successor.find("kept")
    assert found.state == before
    assert found.read_file("file") == b"kept"
    found.write_file("go", b"")
    *chunks, ended = found.attach(process.id)
    assert (b"".join(chunk.data for chunk in chunks), ended.exit_code) == (b"before\nafter 1\n", 0)


def test_the_lifetime_ends_with_no_controller(engine, start_controller, images):
    controller = start_controller()
    spec = SandboxSpec(image=images.busybox, max_lifetime_seconds=BRIEF_SECONDS)
    sandbox = controller.client().create(spec)
    controller.kill()
    eventually(lambda: engine.containers.get(sandbox.container_id).status == "exited")
    assert controller.start().client().get(sandbox.id).state.stop_reason == "expired"


def test_a_sweep_takes_what_a_dead_client_left_and_nothing_else(
    foreign_container, start_controller, create, images
):
    controller = start_controller(QUICK_SWEEP)
    client = controller.client()
    named = client.create(SandboxSpec(image=images.busybox, name="stays"))
    named.stop()
    running = client.create(SandboxSpec(image=images.busybox))
    another_installations = create(image=images.busybox)
    another_installations.stop()
    alike = foreign_container(
        name=f"sandgate.{controller.installation_id}.admin.sandbox-{'0' * 16}",
        labels={"created-by": "sandgate"},
    )
    alike.kill()

    dies = (
        "import os, sys, sandgate\n"
        f"spec = sandgate.SandboxSpec(image=sys.argv[2], max_lifetime_seconds={BRIEF_SECONDS})\n"
        "print(sandgate.Client(sys.argv[1]).create(spec).container_id, flush=True)\n"
        "os._exit(0)"
    )
    left = subprocess.check_output([sys.executable, "-c", dies, controller.config, images.busybox])
    assert left.strip()
    kept = {named.container_id, running.container_id}
    eventually(lambda: {each["Id"] for each in controller.containers()} == kept, interval=0.2)
    assert stop_reason(another_installations) == "requested"
    alike.reload()


def test_an_unnamed_sandbox_is_kept_for_the_retention(start_controller, images):
    config = '[sandboxes]\nretention = "{}"\nsweep_interval = "1s"\n'
    patient = start_controller(config.format("1h"))
    earlier = patient.client().create(SandboxSpec(image=images.busybox))
    earlier.stop()
    spec = SandboxSpec(image=images.busybox, max_lifetime_seconds=BRIEF_SECONDS)
    sandbox = patient.client().create(spec)
    # Sweeps have run by the time that this one expires.
    assert stop_reason(sandbox) == "expired"
    assert earlier.refresh().status == "stopped"
    start_controller(config.format("1s"), state_dir=patient.state_dir)
    eventually(lambda: not list(patient.client().list()), interval=0.5)


def begin_create(controller, engine_proxy, images, step, shared=False, **fields):
    """A create that has got as far as `step`, where the engine keeps it waiting."""
    sandboxes = sandboxes_pb2_grpc.SandboxesStub(controller.channel())
    request = sandboxes_pb2.CreateSandboxRequest(
        spec={"image": images.busybox, **fields}, get_or_create=shared
    )
    # The first create also delivers the guest.
    controller.client().create(SandboxSpec(image=images.busybox)).destroy()
    engine_proxy.hold(step)
    call = sandboxes.CreateSandbox.future(request)
    assert engine_proxy.holding.wait(60)
    return call


@pytest.mark.parametrize("step", [CREATE, START], ids=["create", "start"])
def test_a_cancelled_create_leaves_nothing(engine_proxy, start_controller, images, step):
    controller = start_controller(env=engine_proxy.env)
    call = begin_create(controller, engine_proxy, images, step)
    engine_proxy.sent.clear()
    call.cancel()
    eventually(lambda: "cancelled" in controller.log_text().lower())
    engine_proxy.release()
    eventually(lambda: b"DELETE " in engine_proxy.sent and not controller.containers())


def test_a_cancelled_get_or_create_takes_nothing_from_another_caller(
    engine_proxy, start_controller, images
):
    first = start_controller(env=engine_proxy.env)
    second = start_controller(state_dir=first.state_dir).client()
    call = begin_create(first, engine_proxy, images, START, shared=True, name="both")
    sandbox = second.get_or_create(SandboxSpec(image=images.busybox, name="both"))
    call.cancel()
    eventually(lambda: "cancelled" in first.log_text().lower())
    engine_proxy.release()
    first.stop()
    assert output(sandbox, "echo kept") == "kept\n"


@pytest.mark.usefixtures("engine")
def test_a_sandbox_starts_after_the_state_directory_has_moved(start_controller, images, tmp_path):
    before = start_controller()
    sandbox = before.client().create(SandboxSpec(image=images.busybox, name="moved"))
    sandbox.write_file("file", b"kept")
    sandbox.stop()
    before.stop()
    moved = before.state_dir.rename(tmp_path / "state")
    found = start_controller(state_dir=moved).client().find("moved")
    found.start()
    assert found.read_file("file") == b"kept"


def test_a_create_cut_off_by_kill_9_is_finished_by_the_next_caller(
    engine_proxy, start_controller, images
):
    controller = start_controller(env=engine_proxy.env)
    begin_create(controller, engine_proxy, images, START, name="half")
    controller.kill()
    engine_proxy.release(deliver=False)
    spec = SandboxSpec(image=images.busybox, name="half")
    assert output(controller.start().client().get_or_create(spec), "touch f; pwd") == "/workspace\n"
    assert len(controller.containers()) == 1
