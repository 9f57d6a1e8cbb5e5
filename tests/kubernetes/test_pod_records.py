"""A sandbox's record, and the pod and the claim that it owns."""

import contextlib
import json
import sqlite3
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w
from raw_calls import caller_of

from harness import eventually, kubernetes
from harness.kubernetes import NAMESPACE, kubectl
from harness.outcomes import output, refused, stop_reason
from sandgate import SandboxSpec

KEPT = ["ConfigMap", "PersistentVolumeClaim"]


def objects(sandbox_id, kinds="configmaps,pods,persistentvolumeclaims"):
    found = kubernetes.get(NAMESPACE, kinds, "-l", f"sandgate.id={sandbox_id}")
    return found["items"] if found else []


def wait_for_kinds(sandbox_id, wanted):
    def kinds():
        return sorted({each["kind"] for each in objects(sandbox_id)})

    eventually(lambda: kinds() == wanted, interval=0.5)


def reconfigure(controller, **changes):
    """Restarts it with other keys in [sandboxes.kubernetes]. None removes a key."""
    config = tomllib.loads(controller.config_file.read_text())
    table = config["sandboxes"]["kubernetes"] | changes
    config["sandboxes"]["kubernetes"] = {key: it for key, it in table.items() if it is not None}
    controller.config_file.write_text(tomli_w.dumps(config))
    controller.restart()
    return controller


@pytest.fixture(scope="module")
def without_storage(start_module_controller):
    return reconfigure(start_module_controller(), storage=None, max_extension="2h")


@pytest.fixture
def spec(images, unique):
    return SandboxSpec(image=images.busybox, user="0", name=unique)


def test_only_the_working_directory_outlasts_the_pod(controller, client, images, unique):
    spec = SandboxSpec(image=images.busybox, user="1234", name=unique, resume_on_use=True)
    sandbox = client.create(spec)
    assert sandbox.state.kept_on_stop == "working_dir"
    assert "keeps only the files in /workspace" in sandbox.state.description
    output(sandbox, "echo kept >key; chmod 600 key; touch /tmp/lost")
    sandbox.stop()
    assert objects(sandbox.id, "pods") == []

    sandbox = client.get_or_create(spec)
    fields = {"command": "cat key; stat -c %a key; ls /tmp", "annotate": True}
    seen = caller_of(controller).call("Run", sandbox_id=sandbox.id, **fields).stdout.decode()
    assert seen.startswith("kept\n600\n[")
    assert "Only the files in /workspace were kept" in seen

    name = sandbox.container_id
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
    kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))
    wait_for_kinds(sandbox.id, KEPT)
    with refused("SANDBOX_NOT_RUNNING", match="Eviction API", stop_reason="evicted"):
        sandbox.exec("true")
    sandbox.start()
    assert sandbox.read_file("key") == b"kept\n"

    sandbox.destroy()
    wait_for_kinds(sandbox.id, [])


def test_a_start_that_fails_or_is_stopped_loses_nothing(start_controller, spec):
    lenient = '[sandboxes.kubernetes]\naccept_unenforced = ["pids_limit", "network_mode"]'
    controller = start_controller(lenient)
    sandbox = controller.client().create(spec)
    sandbox.write_file("file", b"kept")
    sandbox.extend(1)
    assert stop_reason(sandbox) == "expired"
    wait_for_kinds(sandbox.id, KEPT)

    reconfigure(controller, schedule_timeout="6s", template={"node_selector": {"pool": "absent"}})
    sandbox = controller.client().get(sandbox.id)
    with refused("START_FAILED", match="no node took its pod"):
        sandbox.start()
    wait_for_kinds(sandbox.id, KEPT)
    with ThreadPoolExecutor() as pool:
        start = pool.submit(sandbox.start)
        eventually(lambda: objects(sandbox.id, "pods"))
        sandbox.stop()
        with refused("START_FAILED", match="deleted"):
            start.result()
    assert (sandbox.refresh().status, sandbox.state.stop_reason) == ("stopped", "expired")

    reconfigure(controller, schedule_timeout=None, template=None, accept_unenforced=[])
    with refused("NOT_ENFORCED", field="pids_limit"):
        controller.client().get(sandbox.id).start()
    reconfigure(controller, accept_unenforced=["pids_limit"], template={"labels": {"mesh": "off"}})
    sandbox = controller.client().get(sandbox.id)
    sandbox.start()
    assert sandbox.read_file("file") == b"kept"
    (pod,) = objects(sandbox.id, "pods")
    assert pod["metadata"]["labels"]["mesh"] == "off"
    assert "require" in pod["spec"]["initContainers"][0]["command"]


def test_a_claim_that_someone_deleted_is_not_replaced_by_an_empty_one(client, spec):
    sandbox = client.create(spec)
    sandbox.stop()
    kubectl("delete", "pvc", "-n", NAMESPACE, f"sandgate-{sandbox.id}")
    with refused("START_FAILED", match=f'"sandgate-{sandbox.id}" not found'):
        sandbox.start()
    wait_for_kinds(sandbox.id, ["ConfigMap"])


def test_what_a_killed_replica_began_is_finished(start_controller, spec):
    controller = start_controller()
    ours = f"sandgate.installation={controller.installation_id},sandgate.kind=record"

    def record():
        found = kubernetes.get(NAMESPACE, "configmaps", "-l", ours)
        return found and next(iter(found["items"]), None)

    fields = {"image": spec.image, "user": spec.user, "name": spec.name}
    call = caller_of(controller).stream("CreateSandbox", spec=fields, get_or_create=True)
    begun = eventually(record)["metadata"]
    controller.restart()
    call.cancel()
    sandbox = controller.client().get_or_create(spec)
    assert sandbox.id == begun["labels"]["sandgate.id"]
    sandbox.write_file("file", b"kept")

    # Nobody sees this pod go.
    controller.kill()
    kubectl("delete", "pod", "-n", NAMESPACE, sandbox.container_id)
    sandbox = controller.start().client().get(sandbox.id)
    assert sandbox.state.stop_reason == "deleted"

    # A start that got no further than its first step is finished by several calls at once.
    stored = json.loads(record()["data"]["sandbox.json"])
    since = {"secs_since_epoch": int(time.time()), "nanos_since_epoch": 0}
    stored |= {"run": 1, "phase": {"starting": {"since": since, "last": stored["phase"]["ended"]}}}
    patch = json.dumps({"data": {"sandbox.json": json.dumps(stored)}})
    kubectl("patch", "configmap", "-n", NAMESPACE, begun["name"], "--patch", patch)
    assert sandbox.refresh().status == "stopped"
    with ThreadPoolExecutor() as pool:
        for start in [pool.submit(sandbox.start) for _ in range(4)]:
            start.result()
    assert json.loads(record()["data"]["sandbox.json"])["run"] == 1
    assert sandbox.read_file("file") == b"kept"

    # The first step of a destroy is all that it needs.
    controller.kill()
    kubectl("delete", "configmap", "-n", NAMESPACE, begun["name"])
    wait_for_kinds(sandbox.id, [])


def test_a_disk_limit_covers_the_claim(create, images):
    sandbox = create(image=images.busybox, disk_limit="16m")
    sandbox.spawn("head -c 20000000 /dev/zero > big", detach=True)
    assert stop_reason(sandbox) == "disk_limit"


def test_without_a_storage_class_a_stop_is_final(without_storage, spec):
    client, remedy = without_storage.client(), r"storage class.*sandboxes\.storage\.class"
    with refused("UNSUPPORTED", match=remedy, field="resume_on_use"):
        client.create(SandboxSpec(image=spec.image, resume_on_use=True))
    sandbox = client.create(spec)
    assert sandbox.state.kept_on_stop == "nothing"

    sandbox.extend(3 * 3600 - 60)
    with refused("UNSUPPORTED", match="deadline of the sandbox's pod"):
        sandbox.extend(4 * 3600)
    sandbox.stop()
    wait_for_kinds(sandbox.id, ["ConfigMap"])
    assert client.find(spec.name).state.stop_reason == "requested"
    with refused("UNSUPPORTED", match=f"lost its files.*{remedy}"):
        sandbox.start()


def test_without_a_storage_class_a_deletion_frees_the_name(without_storage, spec):
    client = without_storage.client()
    sandbox = client.create(spec)
    process = sandbox.spawn("sleep 1000")
    kubectl("delete", "pod", "-n", NAMESPACE, sandbox.container_id)
    with refused("SANDBOX_NOT_RUNNING", stop_reason="deleted"):
        process.wait()
    eventually(lambda: sandbox.id not in [each.id for each in client.list()])
    assert (stop_reason(sandbox), client.find(spec.name)) == ("deleted", None)

    successor = client.create(spec)
    sandbox.destroy()
    with refused("SANDBOX_NOT_FOUND"):
        sandbox.refresh()
    assert client.find(spec.name).id == successor.id
    assert successor.exec("true").exit_code == 0


def as_an_earlier_controller_left_it(sandbox, state_dir):
    """A pod with no record and no owner, and its mutable record in the state directory."""
    metadata = {"ownerReferences": None, "annotations": {"sandgate.run": None}}
    patch = json.dumps({"metadata": metadata})
    kubectl("patch", "pod", "-n", NAMESPACE, sandbox.container_id, "--type=merge", "-p", patch)
    mutable = kubernetes.get(NAMESPACE, "configmap", f"sandgate-{sandbox.id}")["data"]
    kubectl("delete", "configmaps", "-n", NAMESPACE, "-l", f"sandgate.id={sandbox.id}")
    (state_dir / "records").mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(state_dir / "records/sandboxes.db")) as store, store:
        store.execute("CREATE TABLE sandboxes (id TEXT PRIMARY KEY, revision INTEGER, record TEXT)")
        store.execute("INSERT INTO sandboxes VALUES (?, 1, ?)", (sandbox.id, *mutable.values()))


def test_a_pod_with_no_record_is_served_and_holds_its_name(start_controller, images, unique):
    controller = reconfigure(start_controller(), storage=None)
    spec = SandboxSpec(image=images.busybox, user="0", name=unique, allow_hosts=["a.invalid"])
    old = controller.client().create(spec)
    old.write_file("file", b"kept")
    controller.kill()
    as_an_earlier_controller_left_it(old, controller.state_dir)

    client = reconfigure(controller, storage={"class": kubernetes.STORAGE_CLASS}).client()
    with refused("NAME_IN_USE", sandbox_id=old.id):
        client.create(spec)
    sandbox = client.get_or_create(spec)
    assert [each.id for each in client.list()] == [sandbox.id] == [old.id]
    assert sandbox.read_file("file") == b"kept"
    assert [sandbox.refresh().limits.allow_hosts for _ in range(2)] == [("a.invalid",)] * 2

    sandbox.stop()
    assert (sandbox.state.stop_reason, sandbox.state.kept_on_stop) == ("requested", "nothing")
    with refused("UNSUPPORTED", match="lost its files"):
        sandbox.start()
    with refused("NAME_IN_USE"):
        client.create(spec)
    sandbox.destroy()
    assert objects(sandbox.id) == []
