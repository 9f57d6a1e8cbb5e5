"""How a spec and the operator's template become a pod."""

import os
import tarfile

import pytest

from harness import images as test_images
from harness import kubernetes
from harness.kubernetes import NAMESPACE
from harness.outcomes import output, refused
from sandgate import SandboxSpec

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def test_a_spec_with_only_an_image_is_hardened(shared_sandbox):
    status = output(shared_sandbox, "cat /proc/self/status")
    for line in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status
    assert "KUBERNETES" not in output(shared_sandbox, "env")
    assert shared_sandbox.exec("ls /var/run/secrets").exit_code != 0
    limits = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/cpu/cpu.cfs_quota_us"
    assert output(shared_sandbox, limits).split() == [str(2 << 30), "200000"]
    pod = kubernetes.get(NAMESPACE, "pod", shared_sandbox.container_id)
    assert pod["spec"]["activeDeadlineSeconds"] == 3600 + 120 + 30 * 86400


def test_autoscalers_are_told_to_keep_a_sandbox(shared_sandbox):
    pod = kubernetes.get(NAMESPACE, "pod", shared_sandbox.container_id)
    annotations = pod["metadata"]["annotations"]
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"


def test_the_architecture_is_the_specs_or_else_the_operators_first(client_with, namespace, images):
    client = client_with(architectures=["s390x", kubernetes.architecture()], schedule_timeout="20s")
    with refused("UNSUPPORTED", match="architectures", field="platform"):
        client.create(SandboxSpec(image=images.busybox, platform="linux/riscv64"))
    sandbox = client.create(SandboxSpec(image=images.busybox, platform=os.uname().machine))
    pod = kubernetes.get(namespace, "pod", sandbox.container_id)
    assert pod["spec"]["nodeSelector"]["kubernetes.io/arch"] == kubernetes.architecture()
    with refused("START_FAILED", match="no node took its pod.*node affinity/selector"):
        client.create(SandboxSpec(image=images.busybox))


def test_the_state_shows_the_gap_that_the_operator_accepted(shared_sandbox):
    state = shared_sandbox.refresh()
    assert (state.unenforced, state.limits.pids) == (("pids_limit",), None)
    assert state.image_id.startswith("sha256:")


def test_a_process_limit_is_refused_unless_its_gap_is_accepted(client_with, images):
    client = client_with(accept_unenforced=[])
    with refused("NOT_ENFORCED", match="accept_unenforced", field="pids_limit"):
        client.create(SandboxSpec(image=images.busybox))
    assert client.create(SandboxSpec(image=images.busybox, pids_limit=None)).state.unenforced == ()


@pytest.mark.parametrize(
    "field, value",
    [
        ("network_mode", "host"),
        ("network_mode", "my-network"),
        ("volumes", {"/srv": {"bind": "/srv"}}),
        ("user", "nobody"),
        ("platform", "windows/amd64"),
        ("platform", "linux/amd46"),
    ],
)
def test_what_a_pod_cannot_be_is_refused_by_its_field(create, field, value):
    with refused("UNSUPPORTED", field=field):
        create(**{field: value})


def test_adoption_is_refused(client):
    with refused("UNSUPPORTED", match="Docker or Podman"):
        client.adopt("any")


def test_the_restricted_level_admits_any_user_but_root(client_with, namespace, images):
    kubernetes.make_namespace(namespace, RESTRICTED)
    client = client_with()
    with refused("START_FAILED", match="other than root"):
        client.create(SandboxSpec(image=images.busybox))
    spec = SandboxSpec(image=images.busybox, user="1234:99", read_only_root=True, shm_size="8m")
    sandbox = client.create(spec)
    assert output(sandbox, "touch here /tmp/there && stat -c %u:%g .") == "1234:99\n"
    assert output(sandbox, "df -k /dev/shm").splitlines()[1].split()[1] == "8192"


def test_the_working_directory_keeps_what_the_image_has_there(create, tmp_path, unique):
    root, packed, tag = tmp_path / "root.tar", tmp_path / "image.tar", f"localhost/{unique}:1"
    directory = "app/$(HOME) é"
    (script := tmp_path / "run").write_text("#!/bin/sh\necho from the image\n")
    script.chmod(0o755)
    test_images.link_busybox(root)
    with tarfile.open(root, "a") as archive:
        archive.add(script, f"{directory}/sub/run")
        link = test_images.entry(f"{directory}/link", type=tarfile.SYMTYPE, linkname="sub/run")
        archive.addfile(link)
    test_images.pack(root, tag, packed, {"User": "4321"})
    kubernetes.import_image(tag, packed)

    sandbox = create(image=tag, working_dir=f"/{directory}")
    printed = output(sandbox, "touch new && id -u && ./link && stat -c %Y sub/run")
    assert printed == f"4321\nfrom the image\n{int(script.stat().st_mtime)}\n"


def test_the_template_reaches_the_pod_and_loosens_nothing(client_with, namespace, images):
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    kubernetes.apply(namespace, {**runtime_class, "metadata": {"name": namespace}})
    toleration = {"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    template = {
        "labels": {"team": "red", "sandgate.network": "cluster"},
        "annotations": {"example.org/note": "hello"},
        "node_selector": {"kubernetes.io/hostname": "main"},
        "tolerations": [toleration],
        "image_pull_secrets": ["registry"],
        "requests": {"cpu": "20m", "memory": "1Gi"},
        "runtime_class": namespace,
        "user": "2000",
    }
    spec = SandboxSpec(image=images.busybox, mem_limit="256m", labels={"app": "a b/報告"})
    sandbox = client_with(template=template).create(spec)
    assert output(sandbox, "id -u") == "2000\n"
    assert (sandbox.state.limits.runtime, sandbox.state.labels) == (namespace, spec.labels)

    pod = kubernetes.get(namespace, "pod", sandbox.container_id)
    labels, spec = pod["metadata"]["labels"], pod["spec"]
    assert (labels["team"], labels["sandgate.network"], labels.get("app")) == ("red", "none", None)
    assert pod["metadata"]["annotations"]["example.org/note"] == "hello"
    assert spec["nodeSelector"]["kubernetes.io/hostname"] == "main"
    assert toleration in spec["tolerations"]
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert spec["runtimeClassName"] == namespace
    assert spec["containers"][0]["resources"]["requests"] == {
        "cpu": "20m",
        "memory": str(256 << 20),
    }


def test_a_claim_is_a_volume(create, images, tmp_path, unique):
    (tmp_path / "given").write_text("on the claim")
    shape = {"accessModes": ["ReadWriteOnce"], "storageClassName": unique}
    volume = {**shape, "capacity": {"storage": "1Mi"}, "hostPath": {"path": str(tmp_path)}}
    claim = {**shape, "resources": {"requests": {"storage": "1Mi"}}}
    named = {"apiVersion": "v1", "metadata": {"name": unique}}
    kubernetes.apply(NAMESPACE, {**named, "kind": "PersistentVolume", "spec": volume})
    kubernetes.apply(NAMESPACE, {**named, "kind": "PersistentVolumeClaim", "spec": claim})

    sandbox = create(image=images.busybox, volumes={unique: {"bind": "/data", "mode": "ro"}})
    assert output(sandbox, "cat /data/given") == "on the claim"
    assert b"Read-only" in sandbox.exec("touch /data/new").stderr


def test_a_user_other_than_root_writes_a_new_claim(create, images, tmp_path, unique):
    """The kubelet gives a local volume to a group as it does a block volume, unlike a hostPath."""
    (disk := tmp_path / "disk").mkdir(mode=0o755)
    shape = {"accessModes": ["ReadWriteOnce"], "storageClassName": unique}
    any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        **shape,
        "capacity": {"storage": "1Mi"},
        "local": {"path": str(disk)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
    }
    claim = {**shape, "resources": {"requests": {"storage": "1Mi"}}}
    named = {"apiVersion": "v1", "metadata": {"name": unique}}
    kubernetes.apply(NAMESPACE, {**named, "kind": "PersistentVolume", "spec": volume})
    kubernetes.apply(NAMESPACE, {**named, "kind": "PersistentVolumeClaim", "spec": claim})

    volumes = {unique: {"bind": "/data", "mode": "rw"}}
    sandbox = create(image=images.busybox, user="1234", volumes=volumes)
    sandbox.write_file("/data/by-call", b"")
    owners = output(sandbox, "touch here /data/by-command && stat -c %u:%g /data/by-*")
    assert owners.split() == ["1234:1234"] * 2
