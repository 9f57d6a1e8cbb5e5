"""The command line and the configuration of each program of the cluster."""

import base64
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cluster.isolation import NODE_ADDRESS, NODE_NAME, POD_RANGE, SERVICE_RANGE

PAUSE_IMAGE = "localhost/sandgate-test-pause:1"


def make_credentials(directory):
    version = subprocess.check_output(["kubeadm", "version", "-o", "short"], text=True)
    shared = [
        f"--cert-dir={directory}/pki",
        f"--kubernetes-version={version.strip()}",
        f"--apiserver-advertise-address={NODE_ADDRESS}",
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
        f"--advertise-address={NODE_ADDRESS}",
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
        # A busy machine must not pass for a lost node.
        "--node-monitor-grace-period=10m",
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


def install_network_plugins(directory):
    plugins = directory / "cni"
    plugins.mkdir()
    packaged = Path(shutil.which("cnitool")).parent.parent / "lib/cni"
    for name in ("bridge", "host-local", "loopback"):
        (plugins / name).symlink_to(packaged / name)
    source = Path(__file__).with_name("deny_all_plugin.py").read_text()
    (plugins / "deny-all").write_text(f"#!{sys.executable} -IS\n{source}")
    (plugins / "deny-all").chmod(0o755)
    addresses = {"type": "host-local", "subnet": POD_RANGE}
    bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    deny_all = {"type": "deny-all", "pki": str(directory / "pki"), "server": NODE_ADDRESS}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge, deny_all]}
    (plugins / "pods.conflist").write_text(json.dumps(network))
    return plugins


def containerd(directory):
    plugins = install_network_plugins(directory)
    config = directory / "containerd.toml"
    config.write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [grpc]
        address = "{directory}/containerd.sock"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "{plugins}" }}
    """)
    return ["containerd", f"--config={config}"]


def kubelet(directory):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{directory}/containerd.sock",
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
    config = directory / "kubelet.json"
    config.write_text(json.dumps(settings))
    return [
        "kubelet",
        f"--config={config}",
        f"--kubeconfig={directory}/super-admin.conf",
        f"--node-ip={NODE_ADDRESS}",
        f"--hostname-override={NODE_NAME}",
    ]
