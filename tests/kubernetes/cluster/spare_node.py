"""Holds the spare node's namespaces, which its containerd and its kubelet join, until SIGTERM."""

import signal
import socket
import sys
from pathlib import Path

from cluster import cgroups, isolation
from cluster.isolation import run
from cluster.nodes import MAIN, SPARE


def make_network():
    """It needs no kube-proxy: what is sent to a Service goes through the main node's."""
    on_main = ("nsenter", "--target=1", "--net")
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "node0", "type", "veth", "peer", "name", "spare0", "netns", "1")
    run(*on_main, "ip", "link", "set", "spare0", "master", "node0", "up")
    run("ip", "address", "add", f"{SPARE.address}/24", "dev", "node0")
    run("ip", "link", "set", "node0", "up")
    run("ip", "route", "add", "default", "via", MAIN.address)
    run(*on_main, "ip", "route", "add", SPARE.pod_range, "via", SPARE.address)


def main():
    directory = Path(sys.argv[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    socket.sethostname(SPARE.name)
    isolation.mount_state(directory / SPARE.name / "lib", directory / "logs" / SPARE.name)
    run("mount", "--make-rshared", "/")
    cgroups.create(SPARE.name)
    make_network()
    (directory / SPARE.name / "ready").touch()
    signal.sigwait([signal.SIGTERM])
    isolation.leave()


main()
