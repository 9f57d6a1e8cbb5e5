"""The spare node is cut off in silence, as by a failed switch, and later returns."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w
from cluster.nodes import PARTITION_TABLE, SPARE, SPARE_TAINT

from harness import eventually, kubernetes
from harness import images as test_images
from harness.kubernetes import NAMESPACE, kubectl
from harness.outcomes import output, refused
from harness.waiting import SLOWDOWN
from sandgate import SandboxSpec

# As docs/kubernetes.md states. Kubernetes itself takes up to 55 s.
STATED_SECONDS = 70
# The pods go to the spare node for as long as it is there.
ON_SPARE = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [SPARE.name]}]}
PREFERENCE = [{"weight": 100, "preference": ON_SPARE}]
TEMPLATE = {
    "tolerations": [{"key": SPARE_TAINT, "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": PREFERENCE}},
}


@contextlib.contextmanager
def spare_cut_off():
    chains = [
        f"chain {hook} {{ type filter hook {hook} priority -300; ip {end} {SPARE.address} drop; }}"
        for hook, end in (("prerouting", "saddr"), ("output", "daddr"))
    ]
    kubernetes.run(
        "nft", "-f", "-", input="\n".join([f"table inet {PARTITION_TABLE} {{", *chains, "}"])
    )
    try:
        yield
    finally:
        kubernetes.run("nft", "delete", "table", "inet", PARTITION_TABLE)


def node_of(sandbox):
    return kubernetes.get(NAMESPACE, "pod", sandbox.container_id)["spec"]["nodeName"]


def ready_pods(controller):
    """The node of each, by the sandbox's id."""
    pods = kubernetes.pods(NAMESPACE, f"sandgate.installation={controller.installation_id}")
    ready = {"type": "Ready", "status": "True"}.items()
    return {
        pod["metadata"]["labels"]["sandgate.id"]: pod["spec"]["nodeName"]
        for pod in pods
        if any(ready <= each.items() for each in pod["status"].get("conditions", ()))
    }


@pytest.mark.timeout(420)
def test_only_its_own_sandboxes_are_lost_with_a_node(start_controller, create, images):
    busybox = test_images.recipes()[1]
    kubernetes.import_image(busybox.tag, busybox.archive(), SPARE.name)
    kubernetes.load_guest_image(SPARE.name)
    kubectl("wait", "--for=condition=Ready", "--timeout=60s", f"node/{SPARE.name}")
    pool = {"size": 1, "spec": {"image": images.busybox, "user": "1"}}
    config = {"sandboxes": {"pools": [pool], "kubernetes": {"template": TEMPLATE}}}
    controller = start_controller(tomli_w.dumps(config))
    client, threads = controller.client(), ThreadPoolExecutor()
    spec = SandboxSpec(image=images.busybox, user="0")
    kept, doomed, stopped = threads.map(client.create, [spec] * 3)
    bystander = create(image=images.busybox, user="0")
    eventually(lambda: list(ready_pods(controller).values()) == [SPARE.name] * 4, interval=0.5)
    [lost_member] = ready_pods(controller).keys() - {kept.id, doomed.id, stopped.id}
    running = kept.spawn("echo kept > note; sleep 1000")
    eventually(lambda: kept.exec("test -e note").exit_code == 0)

    with spare_cut_off():
        cut_at = time.monotonic()
        calls = [
            threads.submit(running.wait),
            threads.submit(doomed.exec, "true"),
            threads.submit(stopped.read_file, "/bin/busybox"),
        ]
        assert output(bystander, "echo here") == "here\n"
        for call in calls:
            with refused("NODE_LOST", match="destroy"):
                call.result(cut_at + STATED_SECONDS * SLOWDOWN - time.monotonic())

        for call in (kept.stats, stopped.stop, stopped.start):
            with refused("NODE_LOST"):
                call()
        doomed.destroy()
        assert kubernetes.get(NAMESPACE, "pod", doomed.container_id) is None
        assert doomed.id not in [each.id for each in client.list()]

        [member] = eventually(lambda: ready_pods(controller), interval=0.5)
        for pod in kubernetes.pods(NAMESPACE, f"sandgate.id={lost_member}"):
            assert "deletionTimestamp" in pod["metadata"]
        pooled = client.create(SandboxSpec(image=images.busybox, user="1"))
        assert (pooled.id, node_of(pooled), output(pooled, "id -u")) == (member, "main", "1\n")
        assert output(bystander, "echo still") == "still\n"

    eventually(lambda: kept.id in ready_pods(controller), timeout=120, interval=0.5)
    assert output(kept, "cat note") == "kept\n"
