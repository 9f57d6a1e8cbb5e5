"""The Helm chart, with its shipped values."""

import json
import os
import re
import subprocess
import tomllib
import uuid
from dataclasses import dataclass
from pathlib import Path

import certificates
import pytest
import yaml
from cryptography import x509

from harness import ROOT, eventually, kubernetes
from harness.kubernetes import CHART, kubectl
from harness.outcomes import output, refused
from sandgate import Client, SandboxSpec, Secret, Stdout

REPLICAS = "app.kubernetes.io/name=sandgate"
POLICY = """
[secrets.forge]
file = "/etc/sandgate/secrets/forge-token"
hosts = ["forge.test"]
[identities.alice]
secrets = ["forge"]
"""


@dataclass
class Release:
    namespace: str
    directory: Path

    def helm(self, verb, *options):
        repository, tag = kubernetes.controller_image().split(":")
        values = f"--set=image.repository={repository},image.tag={tag},tls.secretName=tls"
        values += ",secrets.secretName=operator"
        options += (f"--set-json=policy={json.dumps(POLICY)}",)
        where = ("sandgate", CHART, "--namespace", self.namespace)
        kubernetes.run("helm", verb, *where, values, "--wait", "--timeout=4m", *options)

    def client(self, address, identity="alice"):
        config = self.directory / f"{identity}-{address}.toml"
        keys = {"endpoint": f"{address}:7464", "server_name": "sandgate"}
        keys |= {"ca": "ca.crt", "cert": f"{identity}.crt", "key": f"{identity}.key"}
        config.write_text("".join(f'{key} = "{value}"\n' for key, value in keys.items()))
        return Client(config)

    @property
    def service(self):
        return kubernetes.get(self.namespace, "service", "sandgate")["spec"]["clusterIP"]

    @property
    def replicas(self):
        """The name of each, by its address."""
        pods = kubernetes.pods(self.namespace, REPLICAS)
        return {pod["status"].get("podIP"): pod["metadata"]["name"] for pod in pods}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    release = Release(f"chart-{uuid.uuid4().hex[:8]}", tmp_path_factory.mktemp("chart"))
    ca = certificates.sign("Operator's CA", ca=True)
    server = ca.sign("sandgate", names=[x509.DNSName("sandgate")])
    secret = {"ca.crt": ca.cert, "tls.crt": server.cert, "tls.key": server.key}
    for name, content in secret.items():
        (release.directory / name).write_bytes(content)
    for identity in ("alice", "admin"):
        signed = ca.sign(identity)
        (release.directory / f"{identity}.crt").write_bytes(signed.cert)
        (release.directory / f"{identity}.key").write_bytes(signed.key)
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    kubernetes.make_namespace(release.namespace, restricted)
    files = [f"--from-file={release.directory / name}" for name in secret]
    kubectl("create", "secret", "generic", "-n", release.namespace, "tls", *files)
    token = "--from-literal=forge-token=value"
    kubectl("create", "secret", "generic", "-n", release.namespace, "operator", token)
    try:
        release.helm("install")
        yield release
    finally:
        both = (release.namespace, f"{release.namespace}-sandboxes")
        kubectl("delete", "namespace", *both, "--wait=false", "--ignore-not-found")


def render(*options):
    command = ["helm", "template", "sandgate", CHART, "--set=image.repository=example", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr or {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}


def accepted_gaps(config_map):
    config = tomllib.loads(config_map["data"]["controller.toml"])
    return config["sandboxes"]["kubernetes"]["accept_unenforced"]


def test_any_replica_serves_any_sandbox(release, images):
    addresses = list(release.replicas)
    first, second = map(release.client, addresses)
    with first, second:
        sandbox = first.create(SandboxSpec(image=images.busybox, name="shared"))
        same = second.get(sandbox.id)
        sandbox.write_file("note", b"from the first")
        assert same.read_file("note") == b"from the first"
        with refused("NAME_IN_USE", sandbox_id=sandbox.id):
            second.create(SandboxSpec(image=images.busybox, name="shared"))
        same.destroy()
        eventually(lambda: first.list() == [])
        with refused("SANDBOX_NOT_FOUND"):
            sandbox.refresh()

    # Each replica's history has the calls that it served, and the removal that both saw.
    served = [["created", "file_written"], ["destroyed"]]
    for address, kinds in zip(addresses, served, strict=True):
        with release.client(address, "admin") as admin:
            events = list(admin.history(sandbox.id))
        assert [event.kind for event in events if event.identity == "alice"] == kinds
        assert events[-1].kind == "destroyed"


def test_a_stream_arrives_whole_while_its_replica_is_deleted(release, images):
    count = "echo run >> runs; i=0; until [ -e enough ]; do echo $((i += 1)); sleep 0.01; done"
    service = release.service
    with (
        release.client(service) as client,
        client.managed(SandboxSpec(image=images.busybox)) as box,
    ):
        process = box.spawn(f"{count}; echo $i > last")
        events = iter(process)
        received = [next(events)]

        flows = ("conntrack", "-L", "-p", "tcp", "--state", "ESTABLISHED", "--dst", service)
        (address,) = set(re.findall(r"dport=7464 src=(\S+)", kubernetes.run(*flows)))
        kubectl("delete", "pod", "-n", release.namespace, release.replicas[address])
        box.write_file("enough", b"")
        *received, ended = (*received, *events)

        assert ended.exit_code == 0
        assert all(isinstance(event, Stdout) for event in received)
        numbers = range(1, int(output(box, "cat last")) + 1)
        assert b"".join(event.data for event in received) == b"".join(b"%d\n" % n for n in numbers)
        assert output(box, "cat runs") == "run\n"


def test_a_sandbox_gets_the_architecture_of_its_controller(release, images):
    with (
        release.client(release.service) as client,
        client.managed(SandboxSpec(image=images.busybox)) as box,
    ):
        pod = kubernetes.get(f"{release.namespace}-sandboxes", "pod", box.container_id)
        assert pod["spec"]["nodeSelector"]["kubernetes.io/arch"] == kubernetes.architecture()


def test_the_controller_reads_the_operators_secret(release, images):
    spec = SandboxSpec(image=images.busybox, secrets={"TOKEN": Secret(name="forge")})
    with release.client(release.service) as client, client.managed(spec) as box:
        assert output(box, "echo $TOKEN").strip() not in ("", "value")


def test_a_new_install_refuses_an_unenforced_network_and_gives_the_value(release, images):
    label = ("label", "namespace", f"{release.namespace}-sandboxes")
    kubectl(*label, "policies=ignore")
    try:
        with (
            release.client(release.service) as client,
            refused("NOT_ENFORCED", field="network_mode") as refusal,
        ):
            client.create(SandboxSpec(image=images.busybox))
    finally:
        kubectl(*label, "policies-")
    value = re.search("--set '(.+)'", str(refusal.value))[1]
    config = render("--set=tls.secretName=tls", f"--set={value}")["ConfigMap"]
    assert accepted_gaps(config) == ["pids_limit", "network_mode"]


@pytest.mark.parametrize(
    "at_install, at_upgrade, had",
    [
        ([], [], ["pids_limit", "network_mode"]),
        ([], ["--reuse-values"], ["pids_limit", "network_mode"]),
        (["--set=sandboxes.acceptUnenforced={pids_limit}"], [], ["pids_limit"]),
    ],
)
def test_upgrades_keep_the_gaps_that_the_release_accepted(namespace, at_install, at_upgrade, had):
    def install(chart, *options):
        values = "image.repository=unused,tls.secretName=unused,replicas=0"
        values += ",sandboxes.createNamespace=false,sandboxes.namespace=default"
        where = (namespace, chart, "--namespace", namespace)
        notes = kubernetes.run("helm", "upgrade", "--install", *where, f"--set={values}", *options)
        gaps = accepted_gaps(kubernetes.get(namespace, "configmap", f"{namespace}-sandgate"))
        assert ("WARNING" in notes) == ("network_mode" in gaps)
        return gaps

    released = Path(os.environ["SANDGATE_RELEASE_SOURCE"], CHART.relative_to(ROOT))
    assert install(released, *at_install) == had
    assert install(CHART, *at_upgrade) == had
    assert install(CHART) == had
    assert install(CHART, "--set-json=sandboxes.acceptUnenforced=[]") == []
    assert install(CHART) == []


def test_an_upgrade_keeps_the_installation_key(release):
    before = kubernetes.get(release.namespace, "secret", "sandgate-key")["data"]
    release.helm("upgrade")
    assert kubernetes.get(release.namespace, "secret", "sandgate-key")["data"] == before


def test_the_controller_has_no_right_beyond_the_pods_of_its_sandboxes(release):
    def may(namespace, *action):
        account = f"--as=system:serviceaccount:{release.namespace}:sandgate"
        config = f"--kubeconfig={kubernetes.admin_kubeconfig()}"
        command = ["kubectl", config, "auth", "can-i", "-q", account, "-n", namespace, *action]
        return subprocess.run(command).returncode == 0

    sandboxes, run_commands = (
        f"{release.namespace}-sandboxes",
        ("create", "pods", "--subresource=exec"),
    )
    assert may(sandboxes, *run_commands)
    assert not may(release.namespace, *run_commands)
    assert not may(sandboxes, "get", "secrets")
    assert not may(sandboxes, "delete", "persistentvolumeclaims")
    assert not may(release.namespace, "patch", "configmaps")
    assert not may(sandboxes, "delete", "networkpolicies")


def test_cert_manager_fills_the_secret_that_the_replicas_mount():
    objects = render("--set=tls.certManager.issuerRef.name=ca", "--namespace=agents")
    certificate = objects["Certificate"]["spec"]
    volumes = objects["Deployment"]["spec"]["template"]["spec"]["volumes"]
    assert certificate["secretName"] in [
        each.get("secret", {}).get("secretName") for each in volumes
    ]
    assert "sandgate.agents.svc" in certificate["dnsNames"]


def test_values_reach_the_configuration_with_their_types():
    template = {"annotations": {"a/b": 'say "<é>"\n'}, "tolerations": [{"tolerationSeconds": 30}]}
    objects = render(
        "--set=tls.secretName=tls,config.sandboxes.retention=1h,sandboxes.storage.class=gp3",
        f"--set-json=sandboxes.template={json.dumps(template)}",
    )
    sandboxes = tomllib.loads(objects["ConfigMap"]["data"]["controller.toml"])["sandboxes"]
    rendered = sandboxes["kubernetes"]["template"]
    assert json.dumps({key: rendered[key] for key in template}) == json.dumps(template)
    assert sandboxes["retention"] == "1h"
    assert sandboxes["kubernetes"]["storage"] == {"class": "gp3", "size": "10Gi"}


@pytest.mark.parametrize(
    "stated, required, preferred",
    [([], None, "amd64"), (["arm64"], "arm64", None), (["arm64", "amd64"], None, "arm64")],
)
def test_the_images_architectures_place_controllers_and_sandboxes(stated, required, preferred):
    objects = render(
        "--set=tls.secretName=tls,nodeSelector.pool=system",
        f"--set-json=image.architectures={json.dumps(stated)}",
    )
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod["nodeSelector"]["pool"] == "system"
    assert pod["nodeSelector"].get("kubernetes.io/arch") == required
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("preferredDuringSchedulingIgnoredDuringExecution", [])
    values = [term["preference"]["matchExpressions"][0]["values"] for term in terms]
    assert values == ([[preferred]] if preferred else [])
    sandboxes = tomllib.loads(objects["ConfigMap"]["data"]["controller.toml"])["sandboxes"]
    assert sandboxes["kubernetes"].get("architectures", []) == stated


def test_the_operators_own_placement_is_kept():
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    given = {"affinity": {"nodeAffinity": required}, "tolerations": [{"operator": "Exists"}]}
    options = [f"--set-json={key}={json.dumps(value)}" for key, value in given.items()]
    pod = render("--set=tls.secretName=tls", *options)["Deployment"]["spec"]["template"]["spec"]
    assert {key: pod[key] for key in given} == given


def test_unsafe_or_missing_values_are_refused():
    assert "exactly one of tls.secretName" in render()
    assert "release's own" in render("--set=tls.secretName=t,sandboxes.namespace=a", "-n", "a")
    assert "replicaCount" in render("--set=tls.secretName=t,replicaCount=3")
