"""`python -m hosts.arm64 COMMAND...` runs a command beside an emulated arm64 machine with Docker.

SANDGATE_TEST_ARM64_ENGINE names the machine's engine, which has the image `BUSYBOX`. The machine
has Debian's kernel, reaches no network, and forgets all that it writes.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import docker

from harness.foreground import exit_with
from harness.images import SEARCH_PATH, entry
from hosts import qemu
from hosts.packages import unpacked

BUSYBOX = "localhost/sandgate-test-busybox:arm64"
PACKAGES = ("base-files", "busybox-static", "docker.io", "linux-image-cloud-arm64")
KERNEL_ARGUMENTS = f"{qemu.KERNEL_ARGUMENTS} root=/dev/nvme0n1 rootwait init=/init panic=-1"
# No package was configured, so this does all that the machine needs.
INIT = """#!/bin/busybox sh
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/applets
busybox mkdir /applets
/bin/busybox --install -s /applets
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
echo root:x:0:0::/root:/applets/sh >/etc/passwd
echo root:x:0: >/etc/group
chmod 1777 /tmp
hostname arm64
for module in virtio_pci virtio_net overlay; do busybox modprobe $module; done
busybox ip link set lo up
busybox ip link set eth0 up
busybox ip address add 10.0.2.15/24 dev eth0
dockerd --host unix:///var/run/docker.sock --host tcp://10.0.2.15:2375 --tls=false \\
  --group root --bridge none --iptables=false --ip6tables=false --ip-forward=false
"""


def write_disk(root: Path, disk: Path) -> None:
    tree = disk.with_name("tree")
    subprocess.run(["cp", "-a", root, tree], check=True)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    (modules,) = tree.glob("lib/modules/*")
    subprocess.run(["busybox", "depmod", "-b", tree, modules.name], check=True)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", tree, disk, "4G"], check=True)
    shutil.rmtree(tree)


def import_busybox(engine: docker.DockerClient, root: Path) -> None:
    # This machine's busybox lists the applets, since the other's cannot run here.
    applets = set(subprocess.check_output(["busybox", "--list"], text=True).split())
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.addfile(entry("bin", type=tarfile.DIRTYPE, mode=0o755))
        archive.addfile(entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        archive.add(root / "bin/busybox", "bin/busybox")
        for applet in sorted(applets - {"busybox"}):
            archive.addfile(entry(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox"))
    name, tag = BUSYBOX.split(":")
    engine.api.import_image_from_data(layer.getvalue(), name, tag, changes=[f"ENV {SEARCH_PATH}"])


@contextlib.contextmanager
def booted(scratch: Path) -> Iterator[str]:
    """Gives the address of the engine, once it answers."""
    root = unpacked(*PACKAGES, architecture="arm64")
    disk, port = scratch / "disk", qemu.free_port()
    write_disk(root, disk)
    address = f"tcp://127.0.0.1:{port}"
    options = ["-machine", "virt", "-cpu", "cortex-a72", "-m", "3072"]
    options += ["-kernel", str(next(root.glob("boot/vmlinuz-*")))]
    options += ["-append", KERNEL_ARGUMENTS]
    # The kernel has NVMe and ext4 built in, so it needs no initrd.
    options += ["-drive", f"id=disk,file={disk},format=raw,if=none,cache=unsafe"]
    options += ["-device", "nvme,drive=disk,serial=root"]

    def answers() -> bool:
        with contextlib.suppress(docker.errors.DockerException, OSError):
            return bool(docker.DockerClient(address, timeout=10).ping())
        return False

    with qemu.running("aarch64", options, (port, 2375), answers):
        import_busybox(docker.DockerClient(address, timeout=qemu.BOOT_SECONDS), root)
        yield address


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, booted(Path(scratch)) as address:
        exit_with(sys.argv[1:], {**os.environ, "SANDGATE_TEST_ARM64_ENGINE": address})
