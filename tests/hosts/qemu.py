"""Emulated machines. They reach no network, and a port on loopback leads to one of theirs."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import CACHE, eventually
from hosts.packages import NEWEST_SUITE, bootstrap_newest

BOOT_SECONDS = 900
# Interrupts are slow in emulation, and with precise timers Go's programs cause thousands a second.
KERNEL_ARGUMENTS = "rw mitigations=off init_on_alloc=0 highres=off"
PACKAGES = {"x86_64": "qemu-system-x86", "aarch64": "qemu-system-arm"}


def emulator(cpu: str) -> list[str]:
    """QEMU is unpacked, since installing it can remove a backport of its tools."""
    root = CACHE / "vm" / f"qemu-{cpu}-{NEWEST_SUITE}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            bootstrap_newest(Path(scratch, "root"), "extract", [PACKAGES[cpu]])
            Path(scratch, "root").rename(root)
    libraries = f"{root}/usr/lib/x86_64-linux-gnu"
    command = ["env", f"QEMU_MODULE_DIR={libraries}/qemu", f"{libraries}/ld-linux-x86-64.so.2"]
    command += ["--library-path", libraries, f"{root}/usr/bin/qemu-system-{cpu}"]
    return [*command, "-L", f"{root}/usr/share/qemu", "-L", f"{root}/usr/share/seabios"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(
    cpu: str, options: list[str], ports: tuple[int, int], answers: Callable[[], bool]
) -> Iterator[None]:
    """Starts a machine, and waits until it `answers`. `ports` are ours and the machine's."""
    with tempfile.NamedTemporaryFile() as console:
        # A second emulated CPU costs as much as it gives.
        command = [*emulator(cpu), *options, "-accel", "tcg", "-smp", "1"]
        command += ["-nodefaults", "-no-reboot", "-display", "none"]
        command += ["-serial", f"file:{console.name}", "-device", "virtio-rng-pci"]
        command += [
            "-netdev",
            "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{}-:{}".format(*ports),
        ]
        command += ["-device", "virtio-net-pci,netdev=net,romfile="]

        def is_up() -> bool:
            assert machine.poll() is None, "the virtual machine ended"
            return answers()

        # Its own group, so that Ctrl-C ends the tests first and the machine after them.
        machine = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
        try:
            try:
                eventually(is_up, BOOT_SECONDS, interval=3, message="the virtual machine answers")
            except AssertionError:
                print(console.read().decode(errors="replace")[-4000:], file=sys.stderr)
                raise
            yield
        finally:
            machine.terminate()
            machine.wait()
