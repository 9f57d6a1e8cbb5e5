"""The cluster of tests/kubernetes as a host for sandboxes.

`python -m harness.kubernetes COMMAND...` readies the cluster and runs the command. Controllers then
have just the rights of the chart's Role, and tests look behind their backs with `kubectl`.
"""

import base64
import contextlib
import fcntl
import functools
import hashlib
import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import images
from harness.paths import ROOT, program
from harness.replicas import Replicas

CHART = ROOT / "deploy/helm/sandgate"
# Runs that share a cluster each need their own.
CONTROLLER_NAMESPACE = os.environ.get("SANDGATE_TEST_NAMESPACE") or "tests"
NAMESPACE = f"{CONTROLLER_NAMESPACE}-sandboxes"
STORAGE_CLASS = "directories"


def admin_kubeconfig():
    return os.environ["SANDGATE_TEST_ADMIN_KUBECONFIG"]


def guest_image():
    return os.environ["SANDGATE_TEST_GUEST_IMAGE"]


def run(*command, input=None):
    environment = {**os.environ, "KUBECONFIG": admin_kubeconfig()}
    done = subprocess.run(command, input=input, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def kubectl(*arguments, input=None):
    return run("kubectl", *arguments, input=input)


def get(namespace, *what):
    """The object or list as a dict, or None if it is absent."""
    text = kubectl("get", "-n", namespace, *what, "-o", "json", "--ignore-not-found")
    return json.loads(text) if text.strip() else None


def pods(namespace, selector):
    return (get(namespace, "pods", "-l", selector) or {"items": []})["items"]


def architecture():
    """The nodes', as their label has it."""
    return get("default", "node", "main")["metadata"]["labels"]["kubernetes.io/arch"]


def apply(namespace, *objects):
    document = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(document))


def make_namespace(name, labels=()):
    metadata = {"name": name, "labels": dict(labels)}
    apply(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    kubectl("wait", "-n", name, "--for=create", "--timeout=120s", "serviceaccount/default")


def make_claim(name):
    spec = {
        "storageClassName": STORAGE_CLASS,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    apply(NAMESPACE, {**claim, "spec": spec})


def ctr_images(node="main"):
    socket = Path(admin_kubeconfig()).parent / node / "containerd.sock"
    return ("ctr", f"--address={socket}", "--namespace=k8s.io", "images")


def import_image(tag, archive, node="main"):
    ctr = ctr_images(node)
    with archive.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if tag not in run(*ctr, "list", "-q").split():
            run(*ctr, "import", archive)


def as_container(pod_name, pod, record, has_ended):
    """A sandbox or a service, as Docker would list it."""
    from sandgate.v1.spec_pb2 import SandboxSpec

    statuses = (pod or {}).get("status", {}).get("containerStatuses", ())
    suffix = record["id"][:8] if "parent" in record else "sandbox"
    states = [kind for each in statuses if each["name"].endswith(suffix) for kind in each["state"]]
    state = "exited" if has_ended or "terminated" in states else "created"
    labels = SandboxSpec.FromString(base64.b64decode(record["asked"])).labels
    return {
        "Id": pod_name,
        "State": "running" if "running" in states else state,
        "Labels": {**labels, "sandgate.record": json.dumps(record, separators=(",", ":"))},
    }


class KubernetesHost:
    name = "kubernetes"
    controller_class = Replicas

    def settings(self):
        return {
            "runtime": "kubernetes",
            "kubernetes": {
                "guest_image": guest_image(),
                "accept_unenforced": ["pids_limit"],
                "start_timeout": "2m",
                "storage": {"class": STORAGE_CLASS},
                "template": {"requests": {"cpu": "10m"}},
            },
        }

    def load_image(self, recipe):
        import_image(recipe.tag, recipe.archive())

    @contextlib.contextmanager
    def lend_image(self, tag, archive):
        run(*ctr_images(), "import", archive)
        yield
        run(*ctr_images(), "remove", tag)

    def containers(self, installation_id):
        """Those of each record, and each pod that has outlived its record."""
        selector = f"sandgate.installation={installation_id}"
        objects = (get(NAMESPACE, "configmaps,pods", "-l", selector) or {"items": []})["items"]
        pods = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Pod"}
        found = {}
        for name, pod in pods.items():
            record = json.loads(pod["metadata"]["annotations"]["sandgate.record"])
            found[record["id"]] = as_container(name, pod, record, has_ended=False)
        for text in filter(None, (each.get("data", {}).get("sandbox.json") for each in objects)):
            stored = json.loads(text)
            name, has_ended = stored["pod"]["metadata"]["name"], "ended" in stored["phase"]
            for record in [stored["record"], *dict(stored.get("services", ())).values()]:
                found[record["id"]] = as_container(name, pods.get(name), record, has_ended)
        return list(found.values())

    def kill(self, container_id):
        kubectl("delete", "pod", "-n", NAMESPACE, container_id, "--wait=false")

    def remove_installation(self, installation_id):
        selector = f"sandgate.installation={installation_id}"
        kubectl("delete", "configmaps,pods", "--all-namespaces", "-l", selector, "--wait=false")


def load_root(root, settings=None, node="main"):
    """Loads the tar file of a root filesystem as an image, and gives its tag."""
    with root.open("rb") as file:
        tag = f"localhost/sandgate:{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}-test"
    packed = root.with_name("image.tar")
    images.pack(root, tag, packed, settings)
    import_image(tag, packed, node)
    return tag


def load_guest_image(node="main"):
    """The guest alone, which loads much faster than the controller's image."""
    built = program("sandgate-controller").parent
    guest = built / f"guest-build/sandgate-guest-{platform.machine()}"
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "root.tar")
        with tarfile.open(root, "w", dereference=True) as archive:
            guest = guest if guest.exists() else built / "sandgate-guest"
            archive.add(guest, "usr/local/bin/sandgate-guest")
        return load_root(root, node=node)


@functools.cache
def controller_image():
    # What deploy/image/Dockerfile says, with no engine to read it.
    settings = {
        "User": "65532:65532",
        "Entrypoint": ["/usr/local/bin/sandgate-controller"],
        "Env": [images.SEARCH_PATH, "XDG_STATE_HOME=/var/lib"],
    }
    built = program("sandgate-controller").parent
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "root.tar")
        run(ROOT / "deploy/image/build", "--from", built, "--tar", root)
        return load_root(root, settings)


def write_controller_kubeconfig(path):
    make_namespace(CONTROLLER_NAMESPACE)
    make_namespace(NAMESPACE)
    values = "--set=image.repository=unused,tls.secretName=unused"
    rights = (f"--namespace={CONTROLLER_NAMESPACE}", "--show-only=templates/rbac.yaml")
    kubectl("apply", "-f", "-", input=run("helm", "template", "sandgate", CHART, values, *rights))
    token = kubectl("create", "token", "-n", CONTROLLER_NAMESPACE, "sandgate", "--duration=12h")
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": token.strip()}
    config["contexts"][0]["context"]["namespace"] = NAMESPACE
    path.write_text(json.dumps(config))


def main():
    os.environ["SANDGATE_TEST_ADMIN_KUBECONFIG"] = os.environ["KUBECONFIG"]
    kubeconfig = Path(admin_kubeconfig()).with_name(f"{CONTROLLER_NAMESPACE}.conf")
    write_controller_kubeconfig(kubeconfig)
    os.environ["KUBECONFIG"] = str(kubeconfig)
    os.environ["SANDGATE_TEST_GUEST_IMAGE"] = load_guest_image()
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
