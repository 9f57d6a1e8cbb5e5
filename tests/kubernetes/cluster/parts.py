"""The command line and the configuration of each program of the cluster."""

import base64
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cluster.isolation import SERVICE_RANGE
from cluster.nodes import MAIN, SPARE, SPARE_TAINT

PAUSE_IMAGE = "localhost/sandgate-test-pause:1"


def make_credentials(directory):
    version = subprocess.check_output(["kubeadm", "version", "-o", "short"], text=True)
    shared = [
        f"--cert-dir={directory}/pki",
        f"--kubernetes-version={version.strip()}",
        f"--apiserver-advertise-address={MAIN.address}",
    ]
    for phase in (
        ["certs", "ca", *shared[:2]],
        ["certs", "apiserver", *shared, f"--service-cidr={SERVICE_RANGE}"],
        ["certs", "apiserver-kubelet-client", *shared[:2]],
        ["kubeconfig", "super-admin", *shared, f"--kubeconfig-dir={directory}"],
    ):
        subprocess.run(["kubeadm", "init", "phase", *phase], check=True, stdout=subprocess.DEVNULL)
    for field, file in (
        ("client-certificate-data", "plugin.crt"),
        ("client-key-data", "plugin.key"),
    ):
        encoded = re.search(f"{field}: (.+)", (directory / "super-admin.conf").read_text())[1]
        (directory / "pki" / file).write_bytes(base64.b64decode(encoded))


def etcd(_):
    return ["etcd", "--data-dir=/run/etcd", "--logger=zap", "--log-level=warn"]


def api_server(directory):
    pki = directory / "pki"
    return [
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={MAIN.address}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        f"--client-ca-file={pki}/ca.crt",
        f"--tls-cert-file={pki}/apiserver.crt",
        f"--tls-private-key-file={pki}/apiserver.key",
        f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
        f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki}/apiserver.crt",
        f"--service-account-signing-key-file={pki}/apiserver.key",
        "--shutdown-watch-termination-grace-period=1s",
    ]


def controller_manager(directory):
    return [
        "kube-controller-manager",
        f"--kubeconfig={directory}/super-admin.conf",
        f"--root-ca-file={directory}/pki/ca.crt",
        f"--service-account-private-key-file={directory}/pki/apiserver.key",
        "--flex-volume-plugin-dir=/var/lib/volume-plugins",
        "--leader-elect=false",
        "--secure-port=0",
    ]


def scheduler(directory):
    kubeconfig = f"--kubeconfig={directory}/super-admin.conf"
    return ["kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0"]


def proxy(directory):
    return [
        "kube-proxy",
        f"--kubeconfig={directory}/super-admin.conf",
        "--proxy-mode=nftables",
        "--masquerade-all",
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ]


def provisioner(directory):
    return [sys.executable, "-m", "cluster.provisioner", directory]


def spare_node(directory):
    unshare = ["unshare", "--net", "--mount", "--uts", "--propagation=private"]
    return [*unshare, sys.executable, "-m", "cluster.spare_node", directory]


def install_network_plugins(directory, node):
    plugins = directory / node.name / "cni"
    plugins.mkdir(parents=True)
    packaged = Path(shutil.which("cnitool")).parent.parent / "lib/cni"
    for name in ("bridge", "host-local", "loopback"):
        (plugins / name).symlink_to(packaged / name)
    source = Path(__file__).with_name("deny_all_plugin.py").read_text()
    (plugins / "deny-all").write_text(f"#!{sys.executable} -IS\n{source}")
    (plugins / "deny-all").chmod(0o755)
    addresses = {"type": "host-local", "subnet": node.pod_range}
    bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    deny_all = {"type": "deny-all", "pki": str(directory / "pki"), "server": MAIN.address}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge, deny_all]}
    (plugins / "pods.conflist").write_text(json.dumps(network))
    return plugins


def containerd(directory, node):
    plugins = install_network_plugins(directory, node)
    config = directory / node.name / "containerd.toml"
    config.write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [grpc]
        address = "{directory}/{node.name}/containerd.sock"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "{plugins}" }}
    """)
    return ["containerd", f"--config={config}"]


def kubelet(directory, node):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{directory}/{node.name}/containerd.sock",
        "authentication": {"x509": {"clientCAFile": f"{directory}/pki/ca.crt"}},
        "authorization": {"mode": "AlwaysAllow"},
        "protectKernelDefaults": True,
        "cgroupDriver": "cgroupfs",
        "enforceNodeAllocatable": [],
        "podPidsLimit": 1024,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "1Mi"},
        "volumeStatsAggPeriod": "5s",
        "volumePluginDir": "/var/lib/volume-plugins",
        "resolvConf": "",
    }
    if node == SPARE:
        settings["cgroupRoot"] = f"/{node.name}"
        settings["registerWithTaints"] = [{"key": SPARE_TAINT, "effect": "NoSchedule"}]
    config = directory / node.name / "kubelet.json"
    config.write_text(json.dumps(settings))
    return [
        "kubelet",
        f"--config={config}",
        f"--kubeconfig={directory}/super-admin.conf",
        f"--node-ip={node.address}",
        f"--hostname-override={node.name}",
    ]
