"""Services follow their sandbox, whatever happens to the controller."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from sandgate import NotReadyError, NotRunningError, SandboxError, SandboxSpec, UnavailableError

QUICK_SWEEP = '[sandboxes]\nretention = "1s"\nsweep_interval = "1s"\n'
GET = "wget -qO- web:8000"


def statuses(controller):
    return sorted(each["State"] for each in controller.containers())


def test_a_service_stops_at_its_sandboxs_deadline_with_no_controller(start_controller, images, web):
    controller = start_controller()
    spec = SandboxSpec(image=images.busybox, services={"web": web()})
    box = controller.client().create(spec)
    service = box.service("web")
    assert (service.state.expires_at, service.state.limits.max_lifetime_seconds) == (None, None)
    box.extend(2)
    controller.kill()
    eventually(lambda: statuses(controller) == ["exited", "exited"])
    controller.start()
    assert (box.refresh().stop_reason, service.refresh().stop_reason) == (
        "expired",
        "parent_stopped",
    )


def test_work_in_either_keeps_both_running_and_a_call_to_either_resumes_both(create, images, web):
    slow = web(entrypoint=["sh", "-c", 'sleep 2; exec "$@"', "-"])
    box = create(
        image=images.busybox, idle_timeout_seconds=1, resume_on_use=True, services={"web": slow}
    )
    service = box.service("web")
    for member in (box, service):
        eventually(lambda: service.refresh().status == "stopped", interval=0.2)
        assert box.refresh().stop_reason == "idle"
        # The second call finds the sandbox running, and must wait for the service all the same.
        with ThreadPoolExecutor() as threads:
            first = threads.submit(member.exec, f"{GET} && sleep 2.5 && {GET}")
            eventually(lambda: box.refresh().status == "running")
            assert member.exec(GET).text == "8000\n"
            assert first.result().text == "8000\n8000\n"
    box.stop()
    with pytest.raises(NotRunningError):
        service.exec("true")


def test_a_failed_resume_is_tried_again_and_a_services_token_keeps_the_deadline(
    create, controller, images, web
):
    fails_second_time = 'echo >>/tmp/starts; [ $(wc -l </tmp/starts) != 2 ] && exec "$@"'
    services = {"web": web(entrypoint=["sh", "-c", fails_second_time, "-"])}
    box = create(
        image=images.busybox, idle_timeout_seconds=1, resume_on_use=True, services=services
    )
    deadline, service = box.state.expires_at, box.service("web")
    token = service.delegate(["exec", "control"], 600)
    service = controller.client(token=token).get(service.id)
    eventually(lambda: box.refresh().stop_reason == "idle", interval=0.2)
    with pytest.raises(NotReadyError):
        service.exec("true")
    assert box.refresh().stop_reason == "idle"
    running = service.spawn("sleep 999")
    assert box.refresh().expires_at == deadline
    running.close()


def test_a_service_that_cannot_stop_by_itself_is_stopped_by_the_sweep(
    start_controller, engine, images, web
):
    controller = start_controller(QUICK_SWEEP)
    spec = SandboxSpec(image=images.busybox, name="kept", services={"web": web()})
    box = controller.client().create(spec)
    engine.api.pause(box.service("web").container_id)
    engine.api.kill(box.container_id)
    eventually(lambda: statuses(controller) == ["exited", "exited"])
    box.start()
    assert box.exec(GET).text == "8000\n"


def kill_during(controller, call, has_begun):
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(call)
        eventually(has_begun)
        controller.kill()
        with pytest.raises(UnavailableError):
            outcome.result()


def test_nothing_is_left_of_a_create_whose_controller_is_killed(
    start_controller, host, images, web
):
    controller = start_controller(QUICK_SWEEP)
    client = controller.client(retry_timeout=0)
    whole = client.create(SandboxSpec(image=images.busybox, services={"web": web()}))
    kept = [whole.container_id, whole.service("web").container_id]
    services = {"never": web(ready="false"), "waits": web(8001, depends_on=["never"])}
    spec = SandboxSpec(image=images.busybox, name="named", services=services)
    # A pod starts all its containers, and only the entrypoint waits.
    waiting = "running" if host.name == "kubernetes" else "created"
    kill_during(
        controller,
        lambda: client.create(spec, idempotency_key="key"),
        lambda: statuses(controller) == [waiting, *["running"] * 4],
    )
    controller.start()
    eventually(
        lambda: sorted(each["Id"] for each in controller.containers()) == sorted(kept), interval=0.5
    )
    assert controller.client().get(whole.id).exec(GET).text == "8000\n"


def test_a_retry_that_finds_a_service_not_ready_leaves_nothing(start_controller, images, web):
    controller = start_controller()
    client = controller.client(retry_timeout=0)
    services = {"never": web(ready="false", ready_timeout_seconds=4)}
    spec = SandboxSpec(image=images.busybox, services=services)
    kill_during(
        controller,
        lambda: client.create(spec, idempotency_key="key"),
        lambda: statuses(controller) == ["running", "running"],
    )
    with pytest.raises(NotReadyError):
        controller.start().client().create(spec, idempotency_key="key")
    assert controller.containers() == []


@pytest.mark.not_on("remote", reason="the engine's proxy needs a Unix socket")
def test_a_retry_finishes_a_create_that_had_made_no_service(
    start_controller, engine_proxy, images, web
):
    controller = start_controller(env=engine_proxy.env)
    client = controller.client(retry_timeout=0)
    spec = SandboxSpec(image=images.busybox, services={"web": web()})
    engine_proxy.hold(re.compile(rb"POST \S*/containers/create\S*\.web\."))
    kill_during(
        controller, lambda: client.create(spec, idempotency_key="key"), engine_proxy.holding.is_set
    )
    engine_proxy.release(deliver=False)
    assert statuses(controller) == ["running"]
    box = controller.start().client().create(spec, idempotency_key="key")
    assert box.exec(GET).text == "8000\n"
    assert statuses(controller) == ["running", "running"]


@pytest.mark.not_on("remote", reason="the engine's proxy needs a Unix socket")
def test_nothing_is_left_of_a_destroy_whose_controller_is_killed(
    start_controller, engine_proxy, images, web
):
    controller = start_controller(env=engine_proxy.env)
    spec = SandboxSpec(image=images.busybox, name="named", services={"web": web()})
    box = controller.client(retry_timeout=0).create(spec)
    engine_proxy.hold(re.compile(rb"DELETE \S*/containers/" + box.container_id.encode()))
    kill_during(controller, box.destroy, engine_proxy.holding.is_set)
    engine_proxy.release(deliver=False)
    assert statuses(controller) == ["running"]
    controller.start()
    eventually(lambda: controller.containers() == [])


@pytest.mark.not_on("podman", "rootless", reason="Podman keeps a container that another has joined")
def test_a_service_goes_with_a_sandbox_that_the_engine_removed(
    start_controller, engine, images, web
):
    controller = start_controller(QUICK_SWEEP)
    box = controller.client().create(SandboxSpec(image=images.busybox, services={"web": web()}))
    engine.api.remove_container(box.container_id, force=True)
    eventually(lambda: controller.containers() == [])


def test_a_destroy_ends_a_create_that_waits_for_a_service(start_controller, images, web):
    controller = start_controller()
    client = controller.client()
    services = {f"s{n}": web(8000 + n, ready="false", ready_timeout_seconds=3600) for n in range(3)}
    with ThreadPoolExecutor() as threads:
        spec = SandboxSpec(image=images.busybox, name="named", services=services)
        creating = threads.submit(client.create, spec)
        eventually(lambda: "running" in statuses(controller), interval=0.01)
        client.find("named").destroy()
        with pytest.raises(SandboxError):
            creating.result()
    assert controller.containers() == []


def test_two_controllers_that_race_for_a_name_make_one_group(start_controller, images, web):
    first = start_controller()
    clients = [first.client(), start_controller(state_dir=first.state_dir).client()]
    spec = SandboxSpec(image=images.busybox, name="named", services={"web": web()})
    with ThreadPoolExecutor() as threads:
        boxes = list(threads.map(lambda client: client.get_or_create(spec), clients))
    assert [(box.id, box.exec(GET).text) for box in boxes] == [(boxes[0].id, "8000\n")] * 2
    assert statuses(first) == ["running", "running"]
