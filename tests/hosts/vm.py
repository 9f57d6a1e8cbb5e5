"""`python -m hosts.vm COMMAND...` runs a command beside a virtual machine of a current Linux host.

SANDGATE_TEST_VM names an ssh configuration whose hosts are `root` and `user`. The machine has a
copy of this checkout and of the programs, reaches no network, and forgets all that it writes.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import CACHE, ROOT, program
from harness.foreground import exit_with
from hosts import qemu, vm_image
from hosts.qemu import BOOT_SECONDS

KERNEL_ARGUMENTS = (
    f"{qemu.KERNEL_ARGUMENTS} root=/dev/vda console=ttyS0 quiet systemd.mask=user@0.service "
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


@contextlib.contextmanager
def booted(scratch: Path) -> Iterator[Path]:
    """Gives the ssh configuration of a machine that has finished starting."""
    image, port, config = vm_image.directory(), qemu.free_port(), scratch / "ssh_config"
    config.write_text(SSH_CONFIG.format(user=vm_image.USER, port=port, key=image / "key"))
    options = ["-cpu", "Westmere", "-m", "6144", "-append", KERNEL_ARGUMENTS]
    options += ["-kernel", f"{image}/vmlinuz", "-initrd", f"{image}/initrd.img"]
    options += ["-drive", f"file={image}/disk,format=raw,if=virtio,snapshot=on,cache=unsafe"]

    def answers() -> bool:
        ask = ["ssh", "-F", config, "root", "systemctl is-active docker"]
        return subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

    with qemu.running("x86_64", options, (port, 22), answers):
        yield config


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
