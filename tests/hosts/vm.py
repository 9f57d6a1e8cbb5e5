"""`python -m hosts.vm COMMAND...` runs a command beside a virtual machine of a current Linux host.

SANDGATE_TEST_VM names an ssh configuration whose hosts are `root` and `user`. The machine has a
copy of this checkout and of the programs, reaches no network, and forgets all that it writes.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import CACHE, ROOT, eventually, program
from harness.foreground import exit_with
from hosts import vm_image

BOOT_SECONDS = 900
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off "
    f"systemd.default_timeout_start_sec={BOOT_SECONDS} "
    f"systemd.default_device_timeout_sec={BOOT_SECONDS}"
)
SSH_CONFIG = """
Host root
  User root
Host user
  User {user}
Host *
  HostName 127.0.0.1
  Port {port}
  IdentityFile {key}
  IdentitiesOnly yes
  BatchMode yes
  ConnectTimeout 60
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def booted(scratch: Path) -> Iterator[Path]:
    """Gives the ssh configuration of a machine that has finished starting."""
    image, port = vm_image.directory(), free_port()
    config, console = scratch / "ssh_config", scratch / "console.log"
    config.write_text(SSH_CONFIG.format(user=vm_image.USER, port=port, key=image / "key"))
    command, env = vm_image.emulator()
    command += ["-nodefaults", "-display", "none", "-serial", f"file:{console}"]
    command += ["-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", "2", "-m", "6144"]
    command += ["-kernel", f"{image}/vmlinuz", "-initrd", f"{image}/initrd.img"]
    command += ["-append", KERNEL_ARGUMENTS]
    command += ["-drive", f"file={image}/disk,format=raw,if=virtio,snapshot=on,cache=unsafe"]
    command += ["-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
    command += ["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"]

    def answers() -> bool:
        if machine.poll() is not None:
            sys.exit("The emulator ended, see above.")
        ask = ["ssh", "-F", config, "root", "systemctl is-active docker"]
        return subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

    # Its own group, so that Ctrl-C ends the tests first and the machine after them.
    machine = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, process_group=0)
    try:
        try:
            eventually(answers, BOOT_SECONDS, interval=3, message="the virtual machine answers")
        except AssertionError:
            print(console.read_text(errors="replace")[-4000:], file=sys.stderr)
            raise
        yield config
    finally:
        machine.terminate()
        machine.wait()


def copy_in(config: Path) -> None:
    """The sources, the tests' images and downloads, and the programs in `target/debug`."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    files += [f".cache/{name}" for name in ("images", "mirror", "debs") if (CACHE / name).exists()]
    programs = ["-C", program("sandgate").parent, "sandgate", "sandgate-controller"]
    for members, folder in ((files, "."), (programs, "target/debug")):
        unpack = f"cd {vm_image.CHECKOUT} && mkdir -p {folder} && tar -x -C {folder}"
        with subprocess.Popen(["tar", "-c", *members], cwd=ROOT, stdout=subprocess.PIPE) as tar:
            subprocess.run(["ssh", "-F", config, "user", unpack], stdin=tar.stdout, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, booted(Path(scratch)) as config:
        copy_in(config)
        exit_with(sys.argv[1:], {**os.environ, "SANDGATE_TEST_VM": str(config)})
