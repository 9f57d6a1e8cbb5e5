"""A cluster that changes a pod's limits as it admits the pod."""

import base64
import json
import ssl

import certificates
import pytest
from loopback import Handler, serving

from harness import eventually, kubernetes
from harness.outcomes import output, refused
from sandgate import SandboxSpec


def admitted_limits(namespace):
    options = ("--image=any", "--dry-run=server", "-o", "json")
    pod = json.loads(kubernetes.kubectl("run", "probe", "-n", namespace, *options))
    return pod["spec"]["containers"][0]["resources"].get("limits")


class FixedLimits(Handler):
    """Stands in for GKE Autopilot without bursting, which replaces a container's limits."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        limits = {"cpu": "500m", "memory": "512Mi"}
        patch = [{"op": "add", "path": "/spec/containers/0/resources/limits", "value": limits}]
        review["response"] = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def fixed_limits(namespace, tmp_path):
    ca = certificates.sign("Webhook's CA", ca=True)
    server = ca.sign("webhook", names=certificates.LOOPBACK)
    (pem := tmp_path / "webhook.pem").write_bytes(server.cert + server.key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    new_pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    with serving(FixedLimits, tls) as port:
        webhook = {
            "name": "limits.example.org",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{**new_pods, "operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/",
                "caBundle": base64.b64encode(ca.cert).decode(),
            },
        }
        kind = "MutatingWebhookConfiguration"
        named = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
        kubernetes.apply(namespace, {**named, "kind": kind, "webhooks": [webhook]})
        eventually(lambda: admitted_limits(namespace), interval=0.5)
        yield
        kubernetes.kubectl("delete", kind, namespace)


def test_a_limit_that_the_cluster_adds_is_in_the_state(client_with, namespace, images):
    defaults = {"limits": [{"type": "Container", "default": {"ephemeral-storage": "200Mi"}}]}
    named = {"apiVersion": "v1", "metadata": {"name": "defaults"}}
    kubernetes.apply(namespace, {**named, "kind": "LimitRange", "spec": defaults})
    eventually(lambda: admitted_limits(namespace), interval=0.5)
    client, spec = client_with(), SandboxSpec(image=images.busybox, name="box")
    sandbox = client.create(spec)
    assert sandbox.state.limits.disk_bytes == 200 << 20
    assert "200 MiB of disk" in sandbox.refresh().description
    assert client.get_or_create(spec).id == sandbox.id


@pytest.mark.usefixtures("fixed_limits")
def test_a_default_that_the_cluster_lowers_is_in_the_state(client_with, images):
    client, spec = client_with(), SandboxSpec(image=images.busybox, name="box")
    sandbox = client.create(spec)
    assert (sandbox.state.limits.cpus, sandbox.state.limits.memory_bytes) == (0.5, 512 << 20)
    assert int(output(sandbox, "cat /sys/fs/cgroup/memory/memory.limit_in_bytes")) == 512 << 20
    assert client.get_or_create(spec).id == sandbox.id


@pytest.mark.usefixtures("fixed_limits")
def test_a_stated_limit_that_the_cluster_changes_is_refused(client_with, namespace, images):
    client = client_with()
    for stated in ("256m", "1g"):
        with refused("NOT_ENFORCED", match="to 512 MiB", field="mem_limit"):
            client.create(SandboxSpec(image=images.busybox, mem_limit=stated))
    assert kubernetes.pods(namespace, "created-by=sandgate") == []
