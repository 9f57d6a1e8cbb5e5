"""Keeps the cluster from all that its host shares, and gives it a network with no way out."""

import os
import socket
import subprocess
from pathlib import Path

from cluster import cgroups
from cluster.nodes import MAIN

SERVICE_RANGE = "10.202.0.0/24"

# The kubelet insists on these. It is shown them, and the kernel keeps its own.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def run(*command):
    subprocess.run(command, check=True)


def mounts_below(*directories):
    """The deepest come first."""
    lines = Path("/proc/self/mountinfo").read_text().splitlines()
    points = {line.split()[4] for line in lines}
    below = tuple(f"{directory}/" for directory in directories)
    return sorted((point for point in points if point.startswith(below)), reverse=True)


def enter(directory):
    assert os.getpid() == 1, "this must run in namespaces of its own"
    assert " shared:" not in Path("/proc/self/mountinfo").read_text(), "mounts would reach the host"
    socket.sethostname(MAIN.name)
    hide_host_state()
    mount_state(directory / "lib", directory / "logs")
    shield_kernel(directory)
    run("mount", "--make-rshared", "/")
    make_network()


def hide_host_state():
    # These copies would keep the filesystems of the host's containers busy.
    for point in mounts_below("/var/lib", "/run"):
        subprocess.run(["umount", "--lazy", "--no-mtab", point], stderr=subprocess.DEVNULL)


def mount_state(lib, logs):
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for source, target in ((lib, "/var/lib"), (logs, "/var/log")):
        source.mkdir(parents=True)
        run("mount", "--bind", source, target)


def shield_kernel(directory):
    run("umount", "--lazy", "/sys")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("mount", "-o", "remount,bind,ro", "/sys")
    cgroups.mount()
    # Only the network's settings belong to a namespace, so only they stay writable.
    run("mount", "--bind", "/proc/sys", "/proc/sys")
    run("mount", "--bind", "/proc/sys/net", "/proc/sys/net")
    run("mount", "-o", "remount,bind,ro", "/proc/sys")
    for name, value in KERNEL_SETTINGS.items():
        stand_in = directory / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")


def make_network():
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "node0", "type", "bridge")
    run("ip", "address", "add", f"{MAIN.address}/24", "dev", "node0")
    run("ip", "link", "set", "node0", "up")
    run("ip", "route", "add", "default", "dev", "node0")


def leave():
    """Takes down, one at a time, what the kernel would else drop all at once."""
    for point in mounts_below("/var/lib", "/run"):
        run("umount", point)
    run("nft", "flush", "ruleset")
    for _, name in socket.if_nameindex():
        if name in ("cni0", "node0"):
            run("ip", "link", "delete", name)
