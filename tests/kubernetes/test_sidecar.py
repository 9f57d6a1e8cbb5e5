"""The example in deploy/sidecar, with the test images in place of the user's."""

import yaml

from harness import ROOT, eventually, kubernetes, sidecar
from harness.kubernetes import kubectl


def example(images):
    kubernetes.import_image(sidecar.TAG, sidecar.archive())
    text = (ROOT / "deploy/sidecar/agent.yaml").read_text()
    text = text.replace("sandgate:local", kubernetes.controller_image())
    text = text.replace("sandgate-agent:local", sidecar.TAG)
    *objects, job = yaml.safe_load_all(text.replace("python:3.13-slim", images.debian))

    (agent,) = job["spec"]["template"]["spec"]["containers"]
    look_around = "ls /run/sandgate; find /etc /run /var -name token -o -name ca.key 2>/dev/null"
    agent["command"] = ["sh", "-c", f'{look_around}; echo ---; exec "$@"', "-", *agent["command"]]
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
    assert "history not written" not in kubectl("logs", "-n", namespace, name, "-c", "sandgate")

    (sandbox,) = kubernetes.pods(namespace, f"sandgate.installation={uid}")
    assert sandbox["status"]["phase"] == "Running"
    kubectl("delete", "pod", "-n", namespace, name)
    left = ("get", "pods,configmaps,pvc", "-n", namespace, "-l", "created-by=sandgate")
    eventually(lambda: not kubectl(*left), interval=0.5)


def test_the_example_meets_the_restricted_level(namespace):
    kubernetes.make_namespace(namespace, {"pod-security.kubernetes.io/enforce": "restricted"})
    manifest = ROOT / "deploy/sidecar/agent.yaml"
    options = ("--dry-run=server", "--warnings-as-errors")
    assert "job.batch/agent created" in kubectl("apply", "-n", namespace, "-f", manifest, *options)
