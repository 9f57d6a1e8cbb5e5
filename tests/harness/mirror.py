"""The files of a package mirror: a source distribution, pytest's wheels, and Redis for apt.

They come from the indexes that this machine's pip and apt use, and tests serve them on loopback.
`python -m harness.mirror` fetches them ahead of time, since a test may have no network.
"""

import fcntl
import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import images
from harness.paths import CACHE, ROOT

SOURCE_DISTRIBUTION = "six==1.17.0"
WHEELS = "pytest"
DEBIAN_PACKAGE = "redis-server"


def directory():
    """Holds a Python index in `simple`, and an apt repository in `apt`. Fetched on first use."""
    image = images.recipes()[0]
    inputs = (SOURCE_DISTRIBUTION, WHEELS, DEBIAN_PACKAGE, image.digest)
    path = CACHE / "mirror" / hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
                scratch = Path(temporary).resolve()
                write_python_index(scratch / "mirror/simple", scratch / "pip")
                write_apt_repository(scratch / "mirror/apt", scratch / "apt", image)
                (scratch / "mirror").rename(path)
    return path


def write_python_index(index, downloads):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", downloads]
    pinned = ["--constraint", ROOT / "tests/requirements.txt"]
    subprocess.run([*download, "--no-binary", "six", SOURCE_DISTRIBUTION], check=True)
    subprocess.run([*download, "--only-binary", ":all:", *pinned, WHEELS], check=True)
    for file in downloads.iterdir():
        project = index / file.name.split("-")[0].lower().replace("_", "-")
        project.mkdir(parents=True)
        file.rename(project / file.name)


def write_apt_repository(repository, state, image):
    """With the image's list of installed packages, apt fetches just what the image lacks."""
    for folder in (state / "lists/partial", state / "archives/partial", repository):
        folder.mkdir(parents=True)
    with (
        tarfile.open(image.archive()) as archive,
        tarfile.open(fileobj=archive.extractfile("layer.tar")) as root,
    ):
        (state / "status").write_bytes(root.extractfile("./var/lib/dpkg/status").read())
    settings = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Debug::NoLocking": "true",
        # As root, apt would change to a user who cannot enter the temporary directory.
        "APT::Sandbox::User": "root",
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    install = ["install", "--download-only", "--no-install-recommends", DEBIAN_PACKAGE]
    subprocess.run([*apt, *install], check=True)

    entries = []
    for package in sorted(state.glob("archives/*.deb")):
        # The full name may hold an escaped colon, which a web server would decode.
        name, content = f"{package.name.split('_')[0]}.deb", package.read_bytes()
        (repository / name).write_bytes(content)
        control = subprocess.check_output(["dpkg-deb", "--field", package], text=True)
        digest = hashlib.sha256(content).hexdigest()
        entries.append(f"{control}Filename: {name}\nSize: {len(content)}\nSHA256: {digest}\n")
    (repository / "Packages").write_text("\n".join(entries))


if __name__ == "__main__" and images.release():
    directory()
