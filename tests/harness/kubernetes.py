"""The cluster of tests/kubernetes as a host for sandboxes.

`python -m harness.kubernetes COMMAND...` readies the cluster and runs the command. Controllers then
have just the rights of the chart's Role, and tests look behind their backs with `kubectl`.
"""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import images
from harness.paths import ROOT, program

CHART = ROOT / "deploy/helm/sandgate"
NAMESPACE = "tests-sandboxes"


def admin_kubeconfig():
    return os.environ["SANDGATE_TEST_ADMIN_KUBECONFIG"]


def controller_image():
    return os.environ["SANDGATE_TEST_CONTROLLER_IMAGE"]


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
    """The node's, as its label has it."""
    (node,) = get("default", "nodes")["items"]
    return node["metadata"]["labels"]["kubernetes.io/arch"]


def apply(namespace, *objects):
    document = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(document))


def make_namespace(name, labels=()):
    metadata = {"name": name, "labels": dict(labels)}
    apply(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    kubectl("wait", "-n", name, "--for=create", "--timeout=120s", "serviceaccount/default")


def import_image(tag, archive):
    ctr = ("ctr", "--namespace=k8s.io", "images")
    with archive.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if tag not in run(*ctr, "list", "-q").split():
            run(*ctr, "import", archive)


class KubernetesHost:
    name = "kubernetes"

    def settings(self):
        return {
            "runtime": "kubernetes",
            "kubernetes": {
                "guest_image": controller_image(),
                "accept_unenforced": ["pids_limit"],
                "start_timeout": "2m",
                "template": {"requests": {"cpu": "10m"}},
            },
        }

    def load_image(self, recipe):
        import_image(recipe.tag, recipe.archive())

    def remove_installation(self, installation_id):
        selector = f"sandgate.installation={installation_id}"
        kubectl("delete", "pods", "--all-namespaces", "-l", selector, "--wait=false")


def load_controller_image(directory):
    root, packed = directory / "controller-root.tar", directory / "controller.tar"
    programs = program("sandgate-controller").parent
    run(ROOT / "deploy/image/build", "--from", programs, "--tar", root)
    with root.open("rb") as file:
        tag = f"localhost/sandgate:{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}-test"
    # What deploy/image/Dockerfile says, with no engine to read it.
    settings = {
        "User": "65532:65532",
        "Entrypoint": ["/usr/local/bin/sandgate-controller"],
        "Env": [images.SEARCH_PATH, "XDG_STATE_HOME=/var/lib"],
    }
    images.pack(root, tag, packed, settings)
    import_image(tag, packed)
    return tag


def write_controller_kubeconfig(path):
    make_namespace("tests")
    make_namespace(NAMESPACE)
    values = "--set=image.repository=unused,tls.secretName=unused"
    rights = ("--namespace=tests", "--show-only=templates/rbac.yaml")
    kubectl("apply", "-f", "-", input=run("helm", "template", "sandgate", CHART, values, *rights))
    token = kubectl("create", "token", "-n", "tests", "sandgate", "--duration=12h")
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": token.strip()}
    config["contexts"][0]["context"]["namespace"] = NAMESPACE
    path.write_text(json.dumps(config))


def main():
    os.environ["SANDGATE_TEST_ADMIN_KUBECONFIG"] = os.environ["KUBECONFIG"]
    directory = Path(admin_kubeconfig()).parent
    write_controller_kubeconfig(directory / "controller.conf")
    os.environ["KUBECONFIG"] = str(directory / "controller.conf")
    os.environ["SANDGATE_TEST_CONTROLLER_IMAGE"] = load_controller_image(directory)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
