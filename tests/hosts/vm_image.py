"""The disk of a current Linux host, and the emulator that boots it, both from Debian's packages.

They are built once, into the cache. `python -m hosts.vm_image` builds them ahead of time.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CACHE, ROOT

SUITE = "forky"
USER = "tester"
CHECKOUT = f"/home/{USER}/sandgate"
PACKAGES = """
    systemd-sysv udev dbus-user-session libpam-systemd kmod iproute2 openssh-server passwd
    linux-image-cloud-amd64 initramfs-tools apparmor nftables iptables xfsprogs
    docker.io docker-cli podman crun uidmap passt netavark aardvark-dns
    python3-venv procps curl git mmdebstrap busybox-static ca-certificates
""".split()
SET_UP = Path(__file__).with_name("vm_set_up")
# The virtual machine has no network, so its Python packages are installed beforehand.
PYTHON_INPUTS = ("tests/setup.sh", "tests/requirements.txt", "sdk-python")


def mirror() -> str:
    """The mirror from which this machine gets Debian's main packages."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    found = subprocess.check_output(query, text=True).split()
    if not found:
        sys.exit("The virtual machine needs a Debian host whose apt lists are up to date.")
    return found[0]


def bootstrap(root: Path, variant: str, packages: list[str]) -> None:
    command = ["mmdebstrap", "--quiet", f"--variant={variant}", f"--include={','.join(packages)}"]
    # A mirror may be a dated copy. Signatures are still checked.
    command += ['--aptopt=Acquire::Check-Valid-Until "false"', "--dpkgopt=force-unsafe-io"]
    subprocess.run([*command, SUITE, root, mirror()], stdin=subprocess.DEVNULL, check=True)


def emulator() -> tuple[list[str], dict[str, str]]:
    """QEMU's command and variables. It is unpacked, since installing it can remove a backport."""
    root = CACHE / "vm" / f"qemu-{SUITE}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            bootstrap(Path(scratch, "root"), "extract", ["qemu-system-x86"])
            Path(scratch, "root").rename(root)
    libraries = root / "usr/lib/x86_64-linux-gnu"
    command = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    command += [root / "usr/bin/qemu-system-x86_64"]
    command += ["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"]
    return list(map(str, command)), {"QEMU_MODULE_DIR": str(libraries / "qemu")}


def directory() -> Path:
    """Holds `disk`, `vmlinuz`, `initrd.img`, and `key`, with which both users log in."""
    inputs = [SET_UP, ROOT / "tests/requirements.txt", ROOT / "sdk-python/pyproject.toml"]
    recipe = repr((SUITE, PACKAGES, [path.read_text() for path in inputs]))
    path = CACHE / "vm" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            root, built = Path(scratch, "root"), Path(scratch, "built")
            bootstrap(root, "apt", PACKAGES)
            set_up(root, built)
            built.rename(path)
    return path


def set_up(root: Path, built: Path) -> None:
    built.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", built / "key"], check=True)
    checkout = root / CHECKOUT.lstrip("/")
    checkout.mkdir(parents=True)
    subprocess.run(["cp", "-r", "--parents", *PYTHON_INPUTS, checkout], cwd=ROOT, check=True)
    download_wheels(root)

    env = {"PATH": "/usr/sbin:/usr/bin", "KEY": (built / "key.pub").read_text()}
    chroot = shutil.which("chroot") or "/usr/sbin/chroot"
    subprocess.run([chroot, root, "sh", "-ec", SET_UP.read_text(), "sh", USER], env=env, check=True)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), built / name)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, built / "disk", "16G"], check=True)


def download_wheels(root: Path) -> None:
    version = ["--python-version", os.readlink(root / "usr/bin/python3").removeprefix("python")]
    # The two that are added build the project's own package.
    wanted = (ROOT / "tests/requirements.txt").read_text() + "hatchling\neditables\n"
    # pip alone would choose by this machine's version of Python.
    resolve = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", *version, "-"]
    pinned = subprocess.check_output(resolve, input=wanted.encode())
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *version]
    download += ["--only-binary", ":all:", "--dest", str(root / "wheels"), "-r", "/dev/stdin"]
    subprocess.run(download, input=pinned, check=True)


if __name__ == "__main__":
    emulator()
    directory()
