"""A scratch directory with private network and mount namespaces, for a daemon that runs as root.

Bridges, firewall rules and mounts made inside never touch the machine's, and vanish with it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# Keeps the namespaces open until its stdin closes, and then ends all that runs in them.
KEEP_OPEN_THEN_CLEAN_UP = """
set -e
ip link set lo up
# Hiding these keeps a private dockerd from joining the machine's own containerd.
for shared in /run/containerd /run/docker /run/netns; do
  mkdir -p $shared
  mount -t tmpfs tmpfs $shared
done
echo $$
cat
# Only what was started inside has this mount namespace. Podman's monitors linger for minutes, and
# then write to the directory.
again=yes
while [ "$again" ]; do
  again=
  for process in /proc/[0-9]*; do
    if [ "$process" != /proc/$$ ] && [ "$process/ns/mnt" -ef /proc/$$/ns/mnt ]; then
      kill -9 "${process#/proc/}" 2>/dev/null || true
      again=yes
    fi
  done
done
"""
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def as_root(*command):
    return [*(["sudo"] if os.geteuid() else []), "env", f"PATH={SEARCH_PATH}", *map(str, command)]


class PrivateNamespaces:
    def __enter__(self):
        # Any prompt for a password comes here, while the terminal is still ours.
        subprocess.run(as_root("true"), check=True)
        # The path is short enough for Unix sockets, and on a disk that has room for images.
        self.directory = Path(tempfile.mkdtemp(prefix="sandgate-", dir="/var/tmp"))
        self.directory.chmod(0o711)
        self._shell = subprocess.Popen(
            as_root("unshare", "--net", "--mount", "sh", "-c", KEEP_OPEN_THEN_CLEAN_UP),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self._pid = self._shell.stdout.readline().decode().strip()
        if not self._pid:
            shutil.rmtree(self.directory)
            raise RuntimeError("a private engine needs the right to make namespaces, see above")
        return self

    def __exit__(self, *_):
        self._shell.communicate()
        subprocess.run(as_root("rm", "-rf", "--one-file-system", self.directory), check=True)

    def inside(self, *command):
        """The command line that runs `command` in both namespaces, as root."""
        return as_root("nsenter", "--target", self._pid, "--net", "--mount", *command)

    def in_network_namespace(self, command, env):
        """The command line that runs `command` as this user, on the private network."""
        enter = ["nsenter", "--target", self._pid, "--net"]
        if not os.geteuid():
            return [*enter, *command]
        user = ["--setuid", str(os.getuid()), "--setgid", str(os.getgid())]
        # sudo replaces these two even when it keeps the rest.
        kept = [f"{name}={env[name]}" for name in ("PATH", "HOME")]
        return ["sudo", "--preserve-env", *enter, *user, "env", *kept, *command]


class OwnDirectory:
    """Stands in for `PrivateNamespaces` under rootless Podman, which makes its own namespaces."""

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="sandgate-", dir="/var/tmp"))
        return self

    def __exit__(self, *_):
        # The files belong to the user's subordinate ids, and the store may still be mounted.
        remove = 'umount --quiet "$0"/data/overlay; rm -rf "$0"'
        subprocess.run(["podman", "unshare", "sh", "-c", remove, self.directory], check=True)

    def inside(self, *command):
        return list(map(str, command))

    def in_network_namespace(self, command, env):
        return command
