"""The Debian test image with Debian's PostgreSQL and Redis.

Like the official images, it declares a volume and a stop signal, and its entrypoint starts as
root, takes over the data directory and changes its user. It runs PostgreSQL, or Redis with the
command `redis-server`. `python -m harness.databases` builds it ahead of time.
"""

import io
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import images

PACKAGES = ("postgresql", "redis-server")
# Most of their size: the query compiler, which PostgreSQL can do without, and what nobody reads.
LEFT_OUT = r"libLLVM|libz3|llvm|/bitcode|/perl|^usr/share/(doc|man|locale|i18n)/"
USERS = {"postgres": 901, "redis": 902}
ENTRYPOINT = """#!/bin/sh
set -e
case $1 in
  postgres) user=postgres ;;
  redis-server) user=redis ;;
  *) exec "$@" ;;
esac
if [ "$(id -u)" = 0 ]; then
  chown -R "$user:$user" /data
  exec setpriv --reuid "$user" --regid "$user" --init-groups "$0" "$@"
fi
if [ "$1" = postgres ] && [ ! -s "$PGDATA/PG_VERSION" ]; then
  echo "${POSTGRES_PASSWORD:?is required}" >/tmp/password
  initdb --no-sync -U postgres --pwfile /tmp/password --auth-local trust --auth-host scram-sha-256
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
fi
exec "$@"
"""
SETTINGS = {
    "Entrypoint": ["/usr/local/bin/entrypoint"],
    "Cmd": ["postgres"],
    "Env": [images.SEARCH_PATH, "PGDATA=/data/postgres"],
    "Volumes": {"/data": {}},
    "WorkingDir": "/data",
    "StopSignal": "SIGINT",
}
PUBLIC = f"{images.PUBLIC_DEBIAN}RUN apt-get install -y {' '.join(PACKAGES)}\n"


def add_packages(root):
    """Unpacks the packages over the Debian image, which is much faster than to install them."""
    with tarfile.open(images.recipes()[0].archive()) as image, root.open("wb") as output:
        shutil.copyfileobj(image.extractfile("layer.tar"), output)
    system, suite = images.release()
    with tempfile.TemporaryFile(dir=root.parent) as unpacked:
        command = ["mmdebstrap", "--quiet", "--variant=extract", f"--include={','.join(PACKAGES)}"]
        command += [suite, "-", *images.apt_sources(system)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=unpacked, check=True)
        unpacked.seek(0)
        with tarfile.open(fileobj=unpacked) as packages, tarfile.open(root, "a") as archive:
            present = {name.removeprefix("./") for name in archive.getnames()}
            for member in packages:
                name = re.sub(r"^(?=(s?bin|lib\w*)/)", "usr/", member.name.removeprefix("./"))
                is_new = name.startswith("usr/") and name not in present
                if is_new and not member.islnk() and not re.search(LEFT_OUT, name):
                    content = packages.extractfile(member) if member.isfile() else None
                    member.name, member.pax_headers = name, {}
                    archive.addfile(member, content)
                    present.add(name)


def write_root(root):
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        plain = Path(scratch, "plain.tar")
        (add_packages if images.release() else images.from_public("", PUBLIC).write_root)(plain)
        with tarfile.open(plain) as source, tarfile.open(root, "w") as archive:
            for member in source:
                copy_member(source, member, archive)
            add_file(archive, images.entry("usr/local/bin/entrypoint", mode=0o755), ENTRYPOINT)
            owned = {"type": tarfile.DIRTYPE, "uid": USERS["postgres"], "gid": USERS["postgres"]}
            archive.addfile(images.entry("data", mode=0o1777, **owned))
            archive.addfile(images.entry("run/postgresql", mode=0o1777, **owned))


def copy_member(source, member, archive):
    """Adds the servers' users to the account files, and puts PostgreSQL's programs on the path."""
    name = member.name.removeprefix("./")
    if line := {"etc/passwd": "{0}:x:{1}:{1}::/data:/bin/sh", "etc/group": "{0}:x:{1}:"}.get(name):
        lines = source.extractfile(member).read().decode().splitlines()
        lines = [each for each in lines if each.partition(":")[0] not in USERS]
        lines += [line.format(*user) for user in USERS.items()]
        add_file(archive, member, "\n".join([*lines, ""]))
        return
    archive.addfile(member, source.extractfile(member) if member.isfile() else None)
    if program := re.fullmatch(r"usr/lib/postgresql/\d+/bin/(\w+)", name):
        link = {"type": tarfile.SYMTYPE, "linkname": f"/{name}"}
        archive.addfile(images.entry(f"usr/local/bin/{program[1]}", **link))


def add_file(archive, member, text):
    member.size = len(text.encode())
    archive.addfile(member, io.BytesIO(text.encode()))


def recipe():
    inputs = (images.recipes()[0].digest, *PACKAGES, LEFT_OUT, ENTRYPOINT, repr((SETTINGS, USERS)))
    return images.Recipe("databases", inputs, write_root, SETTINGS)


if __name__ == "__main__" and images.release():
    recipe().archive()
