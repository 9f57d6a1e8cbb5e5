"""The cluster's own cgroups. Inside, they look like the root, so the kubelet sees no others."""

import os
import subprocess
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")

# A runaway pod then harms only the cluster, which competes for the CPU as four processes would.
SETTINGS = {"pids.max": 6000, "memory.limit_in_bytes": 12 << 30, "cpu.shares": 4096}


def hierarchies():
    """Each v1 hierarchy's controllers, and this process's cgroup in it."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in lines if controllers}


def mount_point(controllers):
    return ROOT / controllers.removeprefix("name=")


def create(name):
    """Makes a cgroup below this process's own in each hierarchy, so that its limits still hold."""
    groups = [mount_point(each) / path.lstrip("/") / name for each, path in hierarchies().items()]
    for group in groups:
        group.mkdir()
        for file in ("cpuset.cpus", "cpuset.mems"):
            if (group / file).exists():
                (group / file).write_text((group.parent / file).read_text())
        for file, value in SETTINGS.items():
            if (group / file).exists():
                (group / file).write_text(str(value))
    return groups


def join(groups):
    for group in groups:
        (group / "cgroup.procs").write_text("0")


def mount():
    """Mounts the hierarchies afresh. Call it inside the cgroup namespace."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", ROOT], check=True)
    for controllers in hierarchies():
        target = mount_point(controllers)
        target.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        subprocess.run(["mount", "-t", "cgroup", "-o", options, "cgroup", target], check=True)


def remove(groups):
    for group in groups:
        for directory, _, _ in os.walk(group, topdown=False):
            os.rmdir(directory)
