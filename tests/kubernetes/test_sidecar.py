"""The example in deploy/sidecar, with the test images in place of the user's."""

import sys
import sysconfig

import yaml

from harness import ROOT, eventually, kubernetes
from harness.kubernetes import kubectl


def example(images):
    text = (ROOT / "deploy/sidecar/agent.yaml").read_text()
    text = text.replace("sandgate:local", kubernetes.controller_image())
    text = text.replace("sandgate-agent:local", images.debian)
    *objects, job = yaml.safe_load_all(text.replace("python:3.13-slim", images.debian))

    # The example's Dockerfile needs a registry. What it installs is mounted instead.
    pod = job["spec"]["template"]["spec"]
    (agent,) = pod["containers"]
    lent = {
        "app": ROOT / "deploy/sidecar",
        "sdk": ROOT / "sdk-python/src",
        "packages": sysconfig.get_path("purelib"),
    }
    for name, path in lent.items():
        pod["volumes"].append({"name": name, "hostPath": {"path": str(path)}})
        agent["volumeMounts"].append({"name": name, "mountPath": f"/{name}", "readOnly": True})
    agent["env"].append({"name": "PYTHONPATH", "value": "/sdk:/packages"})
    look_around = "ls /run/sandgate; find /etc /run /var -name token -o -name ca.key 2>/dev/null"
    python = "python{}.{}".format(*sys.version_info)
    agent["command"] = ["sh", "-c", f"{look_around}; echo ---; exec {python} {agent['command'][1]}"]
    return (*objects, job)


def test_the_agent_runs_and_its_sandbox_goes_with_its_pod(namespace, images):
    kubernetes.apply(namespace, *example(images))

    def finished():
        pods = kubernetes.pods(namespace, "job-name=agent")
        return next(
            (pod for pod in pods if pod["status"]["phase"] in ("Succeeded", "Failed")), None
        )

    pod = eventually(finished, timeout=280, interval=1)
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    log = kubectl("logs", "-n", namespace, name, "-c", "agent")
    assert pod["status"]["phase"] == "Succeeded", log
    visible, transcript = log.split("---\n", 1)
    assert visible.split() == ["ca.pem", "cert.pem", "client.toml", "key.pem"]
    assert "1060" in transcript

    (sandbox,) = kubernetes.pods(namespace, f"sandgate.installation={uid}")
    assert sandbox["status"]["phase"] == "Running"
    kubectl("delete", "pod", "-n", namespace, name)
    eventually(lambda: not kubernetes.pods(namespace, "created-by=sandgate"), interval=0.5)


def test_the_example_meets_the_restricted_level(namespace):
    kubernetes.make_namespace(namespace, {"pod-security.kubernetes.io/enforce": "restricted"})
    manifest = ROOT / "deploy/sidecar/agent.yaml"
    options = ("--dry-run=server", "--warnings-as-errors")
    assert "job.batch/agent created" in kubectl("apply", "-n", namespace, "-f", manifest, *options)
