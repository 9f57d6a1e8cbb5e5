"""Warm pools that two replicas share. tests/e2e/test_pools.py has what holds on every host."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, kubernetes
from harness.kubernetes import NAMESPACE, kubectl
from harness.outcomes import output
from sandgate import Client, SandboxSpec

SIZE = 2


def config(image, size=SIZE):
    pool = f'[[sandboxes.pools]]\nsize = {size}\nspec.image = "{image}"'
    return f'monitoring.listen = "127.0.0.1:0"\n{pool}'


def members(controller):
    """The records that have no owner, by the name of their pod."""
    selector = f"sandgate.installation={controller.installation_id},sandgate.kind=record"
    found = (kubernetes.get(NAMESPACE, "configmaps", "-l", selector) or {"items": []})["items"]
    stored = [(each, json.loads(each["data"]["sandbox.json"])) for each in found]
    return {data["pod"]["metadata"]["name"]: each for each, data in stored if not data["owner"]}


def full(controller, without=()):
    def check():
        found = members(controller)
        assert len(found) <= SIZE
        is_ready = controller.gauges("pool_ready") == [SIZE] * controller.replicas
        return is_ready and len(found) == SIZE and found.keys().isdisjoint(without) and found

    return eventually(check, interval=0.2, message="the pool is full")


def mark_claimed(record, seconds_since_epoch):
    """Does the first step of a claim, after which a replica may be killed."""
    stored = json.loads(record["data"]["sandbox.json"])
    claimed_at = {"secs_since_epoch": seconds_since_epoch, "nanos_since_epoch": 0}
    patch = {"data": {"sandbox.json": json.dumps({**stored, "claimed_at": claimed_at})}}
    name = record["metadata"]["name"]
    kubectl("patch", "configmap", "-n", NAMESPACE, name, "-p", json.dumps(patch))


@pytest.fixture(scope="module")
def controller(start_module_controller, images):
    return start_module_controller(config(images.busybox))


def test_racing_replicas_give_each_member_once_and_keep_the_size(controller, images):
    before, client = full(controller), controller.client()
    with ThreadPoolExecutor() as threads:
        made = list(threads.map(client.create, [SandboxSpec(image=images.busybox)] * SIZE))
    assert {each.container_id for each in made} == before.keys()
    # Each call goes to the other replica, which had a link to the member before its claim.
    assert [output(each, "ls; touch used") for each in made] == [""] * SIZE
    assert all(each.refresh().expires_at for each in made * 2)
    full(controller, without=before)
    for each in made:
        each.destroy()


def test_a_claimed_member_keeps_its_deadline_and_files_and_leaves_nothing(controller, images):
    before = full(controller)
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    sandbox.write_file("file", b"kept")
    cold = controller.client().create(SandboxSpec(image=images.busybox, env={"A": "1"}))
    warm_deadline, cold_deadline = (
        kubernetes.get(NAMESPACE, "pod", each.container_id)["spec"]["activeDeadlineSeconds"]
        for each in (sandbox, cold)
    )
    assert (sandbox.container_id in before, warm_deadline - cold_deadline) == (True, 3600)
    cold.destroy()
    full(controller, without=[sandbox.container_id])
    sandbox.extend(7200)
    [fork] = sandbox.fork(1)
    assert fork.read_file("file") == b"kept"
    fork.destroy()
    sandbox.stop()
    sandbox.start()
    assert sandbox.read_file("file") == b"kept"
    sandbox.destroy()
    left = ("configmaps,pods,persistentvolumeclaims", "-l", f"sandgate.id={sandbox.id}")
    eventually(lambda: not (kubernetes.get(NAMESPACE, *left) or {}).get("items"), interval=0.5)


def test_a_deleted_member_and_one_whose_claim_was_abandoned_are_replaced(controller):
    before = full(controller)
    (deleted, _), (abandoned, record) = before.items()
    kubectl("delete", "pod", "-n", NAMESPACE, deleted, "--wait=false")
    mark_claimed(record, 1)
    full(controller, without=before)
    eventually(lambda: kubernetes.get(NAMESPACE, "pod", abandoned) is None, interval=0.5)


def test_a_replica_that_shuts_down_leaves_the_pool_to_the_other(controller, images):
    before = full(controller)
    controller.second.stop()
    try:
        assert members(controller).keys() == before.keys()
        with Client(controller.state_dir / "client.toml") as client:
            sandbox = client.create(SandboxSpec(image=images.busybox))
            assert sandbox.container_id in before
            sandbox.destroy()
    finally:
        controller.second.start()


def test_a_pool_whose_members_cannot_start_says_why(start_controller):
    controller = start_controller(config("localhost/Not-A-Name:1", size=1), alone=True)
    eventually(lambda: "could not pull image" in controller.log_text(), interval=0.2)
    assert controller.gauges("pool_ready") == [0]
