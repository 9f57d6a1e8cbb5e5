"""The disk of a current Linux host, built once from Debian's packages into the cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CACHE, ROOT
from hosts.packages import NEWEST_SUITE, bootstrap_newest

USER = "tester"
CHECKOUT = f"/home/{USER}/sandgate"
PACKAGES = [
    *("linux-image-cloud-amd64", "initramfs-tools", "systemd-sysv", "udev", "kmod", "mount"),
    *("dbus-user-session", "libpam-systemd", "openssh-server", "passwd", "apparmor", "xfsprogs"),
    *("iproute2", "nftables", "iptables", "docker.io", "docker-cli"),
    *("podman", "crun", "uidmap", "passt", "netavark", "aardvark-dns"),
    *("python3-venv", "procps", "curl", "git", "mmdebstrap", "busybox-static", "ca-certificates"),
    "jq",
]
SET_UP = Path(__file__).with_name("vm_set_up")
# The virtual machine has no network, so its Python packages are installed beforehand.
PYTHON_INPUTS = ("tests/setup.sh", "tests/requirements.txt", "sdk-python")


def directory() -> Path:
    """Holds `disk`, `vmlinuz`, `initrd.img`, and `key`, with which both users log in."""
    inputs = [SET_UP, ROOT / "tests/requirements.txt", ROOT / "sdk-python/pyproject.toml"]
    recipe = repr((NEWEST_SUITE, PACKAGES, [path.read_text() for path in inputs]))
    path = CACHE / "vm" / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            root, built = Path(scratch, "root"), Path(scratch, "built")
            bootstrap_newest(root, "apt", PACKAGES)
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
