"""Pods that never start, and pods that the cluster ends."""

import tarfile

import pytest
from loopback import Handler, serving
from raw_calls import caller_of, error_of

from harness import eventually, kubernetes
from harness import images as test_images
from harness.controller import StartError
from harness.kubernetes import NAMESPACE
from harness.outcomes import refused
from sandgate import SandboxSpec
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc


@pytest.fixture
def small(create, images):
    return lambda **fields: create(image=images.busybox, user="0", **fields)


@pytest.fixture
def empty_registry():
    class Nothing(Handler):
        def do_HEAD(self):
            self.send_error(404)

    with serving(Nothing) as port:
        yield f"localhost:{port}"


def test_a_failed_pull_gives_the_reason_and_leaves_no_pod(client, create, empty_registry, unique):
    image = f"{empty_registry}/absent:1"
    with refused("IMAGE_NOT_FOUND", match="ErrImagePull|ImagePullBackOff", image=image):
        create(image=image, name=unique)
    assert client.find(unique) is None


def test_a_guest_image_that_is_missing_is_not_blamed_on_the_caller(
    client_with, images, empty_registry
):
    client = client_with(guest_image=f"{empty_registry}/sandgate:1")
    with refused("START_FAILED", match="guest_image"):
        client.create(SandboxSpec(image=images.busybox))


def test_a_registry_that_fails_once_is_asked_again(client_with, namespace):
    """Its second answer is final, so the error shows which answer the create waited for."""

    class Recovering(Handler):
        def do_HEAD(self):
            events = kubernetes.kubectl("get", "events", "-n", namespace)
            self.send_error(404 if "Failed to pull" in events else 503)

    with serving(Recovering) as port, refused("IMAGE_NOT_FOUND", cause="not_found"):
        client_with().create(SandboxSpec(image=f"localhost:{port}/absent:1"))


def test_a_registry_that_stays_down_is_not_called_a_wrong_name(namespace, start_controller):
    class Down(Handler):
        def do_HEAD(self):
            self.send_error(503)

    config = f'[sandboxes.kubernetes]\nnamespace = "{namespace}"\nstart_timeout = "1m"'
    controller = start_controller(config, env={"KUBECONFIG": kubernetes.admin_kubeconfig()})
    # A client would send the create again.
    with serving(Down) as port:
        error = error_of(lambda: caller_of(controller).create(f"localhost:{port}/any:1"))
    assert (error.code, error.metadata["cause"]) == ("IMAGE_NOT_FOUND", "unavailable")
    assert "503 Service Unavailable" in error.message


def test_a_guest_that_the_node_cannot_run_names_the_architecture(
    client_with, images, tmp_path, unique
):
    root, packed, tag = tmp_path / "root.tar", tmp_path / "image.tar", f"localhost/{unique}:1"
    # The kernel refuses this file as it does a program for another CPU.
    (guest := tmp_path / "guest").write_bytes(bytes(64))
    guest.chmod(0o755)
    test_images.link_busybox(root)
    with tarfile.open(root, "a") as archive:
        archive.add(guest, "usr/local/bin/sandgate-guest")
    test_images.pack(root, tag, packed)
    kubernetes.import_image(tag, packed)
    with refused("START_FAILED", match="node's architecture.*exec format error"):
        client_with(guest_image=tag).create(SandboxSpec(image=images.busybox))


def test_a_pod_that_no_node_takes_fails_with_the_reason(client_with, namespace, images):
    client = client_with(schedule_timeout="5s", template={"node_selector": {"pool": "absent"}})
    with refused("START_FAILED", match="no node took its pod.*node affinity/selector"):
        client.create(SandboxSpec(image=images.busybox))
    assert kubernetes.pods(namespace, "created-by=sandgate") == []


def test_a_missing_claim_or_runtime_class_is_named(small):
    with refused("START_FAILED", match='"absent" not found'):
        small(volumes={"absent": {"bind": "/data"}})
    with refused("START_FAILED", match='RuntimeClass "absent" not found'):
        small(runtime="absent")


def test_a_pod_that_the_node_cannot_set_up_fails_with_its_warning(client_with, namespace, images):
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "absent"}
    kubernetes.apply(namespace, {**runtime_class, "metadata": {"name": namespace}})
    with refused("START_FAILED", match='no runtime for "absent"'):
        client_with(start_timeout="15s").create(
            SandboxSpec(image=images.busybox, runtime=namespace)
        )


def test_a_resource_quota_is_a_quota(client_with, namespace, images):
    kubernetes.kubectl("create", "quota", "-n", namespace, "full", "--hard=pods=0")
    kubernetes.kubectl(
        "wait", "-n", namespace, "quota/full", "--for=jsonpath={.status.hard.pods}=0"
    )
    with refused("QUOTA_EXCEEDED", match="exceeded quota: full"):
        client_with().create(SandboxSpec(image=images.busybox))


def test_the_doctor_finds_the_role_enough_and_names_the_gap(controller):
    stub = sandboxes_pb2_grpc.SandboxesStub(controller.channel())
    checks = stub.CheckHost(sandboxes_pb2.CheckHostRequest()).checks
    passed = {each.name: each.result == sandboxes_pb2.HOST_CHECK_RESULT_PASSED for each in checks}
    assert passed == {"engine": True, "rights": True, "pids_limit": False, "network_mode": True}


def test_a_controller_without_rights_does_not_start(start_controller):
    with pytest.raises(StartError, match="cannot list resource.*Role"):
        start_controller('[sandboxes.kubernetes]\nnamespace = "default"')


def test_the_kubelet_holds_the_disk_limit(small):
    sandbox = small(disk_limit="64m")
    assert sandbox.state.limits.disk_enforcement == "watched"
    sandbox.spawn("head -c 100000000 /dev/zero > /big", detach=True)
    eventually(lambda: sandbox.refresh().status == "stopped", timeout=180, interval=0.5)
    assert sandbox.state.stop_reason == "disk_limit"


def test_a_pod_that_lost_its_policy_has_drifted(client, images, small, unique):
    sandbox = small(name=unique)
    spec = SandboxSpec(image=images.busybox, user="0", name=unique)
    assert client.get_or_create(spec).id == sandbox.id
    kubernetes.kubectl("label", "pod", "-n", NAMESPACE, sandbox.container_id, "sandgate.network-")
    with refused("SPEC_MISMATCH", mismatch="drifted", fields="network_mode"):
        client.get_or_create(spec)
