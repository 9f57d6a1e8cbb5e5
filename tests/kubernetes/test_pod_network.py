"""Network mode `none` on clusters that enforce policies, and on those that do not."""

import pytest

from harness import kubernetes
from harness.outcomes import refused
from sandgate import SandboxSpec

BOTH_GAPS = ["pids_limit", "network_mode"]


def reaches_the_cluster(sandbox):
    address = kubernetes.get("default", "service", "kubernetes")["spec"]["clusterIP"]
    connect = f"import socket; socket.create_connection(({address!r}, 443), 2)"
    return sandbox.exec(["python3", "-c", connect]).exit_code == 0


@pytest.fixture
def spec(images):
    return SandboxSpec(image=images.debian)


def test_bridge_is_the_network_of_the_cluster(create):
    assert reaches_the_cluster(create(network_mode="bridge"))


def test_a_program_that_ignores_the_proxy_does_not_reach_the_cluster(create):
    assert not reaches_the_cluster(create(allow_hosts=["allowed.test"]))


def test_the_policy_is_in_place_before_the_first_pod(client_with, namespace, spec):
    # This cluster's plugin reads the policies only when a pod starts.
    kubernetes.make_namespace(namespace, {"policies": "drop"})
    sandbox = client_with(accept_unenforced=BOTH_GAPS).create(spec)
    assert not reaches_the_cluster(sandbox)
    assert sandbox.state.unenforced == ("pids_limit",)


def test_a_cluster_that_ignores_policies_is_found_out(client_with, namespace, spec):
    kubernetes.make_namespace(namespace, {"policies": "ignore"})
    with refused("NOT_ENFORCED", match="does not enforce policies", field="network_mode"):
        client_with().create(spec)
    assert kubernetes.pods(namespace, "created-by=sandgate") == []

    sandbox = client_with(accept_unenforced=BOTH_GAPS).create(spec)
    assert reaches_the_cluster(sandbox)
    assert sandbox.state.unenforced == tuple(BOTH_GAPS)


def test_another_policy_that_would_open_the_sandbox_is_named(client_with, namespace, spec):
    policy = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "allow-dns"},
        "spec": {"podSelector": {}, "egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}]},
    }
    kubernetes.apply(namespace, policy)
    with refused("NOT_ENFORCED", match="allow-dns", field="network_mode"):
        client_with().create(spec)
