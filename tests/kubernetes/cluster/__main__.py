"""Starts the cluster, runs a command in its network, and stops it. Needs root.

    PYTHONPATH=tests/kubernetes python -m cluster [--no-node] COMMAND...

The command gets KUBECONFIG and SANDGATE_TEST_HOST. Beside that kubeconfig, each node has a
directory with its `containerd.sock`.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster import cgroups

NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid")


def start(directory, groups, parts):
    # The supervisor is never killed. It stops the cluster in order when its stdin closes, which
    # also happens if this process dies; its own session keeps Ctrl-C from it.
    command = ["unshare", *NAMESPACES, "--propagation=private", "--fork", "--mount-proc"]
    command += [sys.executable, "-m", "cluster.supervisor", directory, parts]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: cgroups.join(groups),
    )


def run_inside(supervisor, directory, command):
    environment = {
        **{key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")},
        "KUBECONFIG": str(directory / "super-admin.conf"),
        "KUBECACHEDIR": str(directory / "kubectl-cache"),
        "SANDGATE_TEST_HOST": "kubernetes",
    }
    enter = ["nsenter", f"--net=/proc/{supervisor.pid}/ns/net", "--"]
    child = subprocess.Popen([*enter, *command], env=environment)
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    signal.signal(signal.SIGINT, lambda *_: None)
    return child.wait()


def main():
    parser = argparse.ArgumentParser(prog="cluster", description=__doc__)
    parser.add_argument("--no-node", action="store_true", help="the control plane alone")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("give the command to run")
    if os.geteuid() != 0:
        parser.error("a kubelet needs root")
    if "memory" not in cgroups.hierarchies():
        parser.error("the cluster is kept apart from its host only under cgroup v1: use such a VM")
    if str(Path(__file__).resolve()).startswith(("/var/lib/", "/var/log/", "/run/")):
        parser.error("the cluster hides /var/lib, /var/log and /run: check out elsewhere")

    directory = Path(tempfile.mkdtemp(prefix="sandgate-cluster-", dir="/var/tmp"))
    groups = cgroups.create(directory.name)
    supervisor = start(directory, groups, "control-plane" if options.no_node else "all")
    code = 1
    try:
        if supervisor.stdout.readline() == b"ready\n":
            code = run_inside(supervisor, directory, options.command)
    finally:
        supervisor.stdin.close()
        clean = supervisor.wait() == 0
        cgroups.remove(groups)
    if not clean:
        sys.exit(f"the cluster did not start or stop cleanly: its logs are in {directory}/logs")
    shutil.rmtree(directory)
    sys.exit(code)


main()
