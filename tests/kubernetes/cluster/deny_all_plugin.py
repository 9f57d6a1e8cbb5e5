"""A network plugin that enforces one kind of NetworkPolicy: deny all, by labels, at a pod's start.

The bridge plugin enforces none, and no plugin that does is packaged. The label `policies` on a
namespace picks what happens there: `reject` (the default), `drop` or `ignore`.
"""

import http.client
import json
import os
import ssl
import subprocess
import sys


def get(config, path):
    pki = config["pki"]
    tls = ssl.create_default_context(cafile=f"{pki}/ca.crt")
    tls.load_cert_chain(f"{pki}/plugin.crt", f"{pki}/plugin.key")
    connection = http.client.HTTPSConnection(config["server"], 6443, context=tls)
    connection.request("GET", path)
    return json.load(connection.getresponse())


def denied_directions(policies, labels):
    return {
        direction
        for policy in policies
        if policy["spec"]["podSelector"].get("matchLabels", {}).items() <= labels.items()
        for direction in policy["spec"]["policyTypes"]
        if not policy["spec"].get(direction.lower())
    }


def enforce(config):
    arguments = dict(pair.split("=", 1) for pair in os.environ["CNI_ARGS"].split(";"))
    namespace = f"namespaces/{arguments['K8S_POD_NAMESPACE']}"
    verdict = get(config, f"/api/v1/{namespace}")["metadata"]["labels"].get("policies", "reject")
    pod = get(config, f"/api/v1/{namespace}/pods/{arguments['K8S_POD_NAME']}")
    policies = get(config, f"/apis/networking.k8s.io/v1/{namespace}/networkpolicies")["items"]
    denied = denied_directions(policies, pod["metadata"].get("labels", {}))
    if verdict == "ignore" or not denied:
        return
    hooks = {"Ingress": ("input", "iifname"), "Egress": ("output", "oifname")}
    chains = [
        f"chain {hook} {{ type filter hook {hook} priority 0; {interface} != lo {verdict}; }}"
        for hook, interface in map(hooks.get, denied)
    ]
    rules = "\n".join(["table inet deny_all {", *chains, "}"])
    enter = ["nsenter", f"--net={os.environ['CNI_NETNS']}"]
    subprocess.run([*enter, "nft", "-f", "-"], input=rules, text=True, check=True)


if os.environ["CNI_COMMAND"] == "VERSION":
    json.dump({"cniVersion": "0.4.0", "supportedVersions": ["0.4.0"]}, sys.stdout)
elif os.environ["CNI_COMMAND"] == "ADD":
    network = json.load(sys.stdin)
    enforce(network)
    json.dump(network["prevResult"], sys.stdout)
