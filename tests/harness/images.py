"""The three test images, as archives that any engine can load.

On Debian and Ubuntu they are built from the system's own packages, so no registry is needed.
Elsewhere they come from the public images. `python -m harness.images` builds them ahead of time.
"""

import fcntl
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.paths import CACHE

SEARCH_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
BOOTSTRAP = (
    "--variant=apt",
    "--include=python3,python-is-python3,python3-pip,python3-venv,procps,curl,git,make,sudo",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=force-unsafe-io",
    # As in the public Python images, pip may install for the whole system.
    '--customize-hook=rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
)
PUBLIC_DEBIAN = (
    "FROM python:3.13-slim\nRUN apt-get update && apt-get install -y procps curl git make sudo\n"
)
PUBLIC_BUSYBOX = "FROM busybox:musl\n"


class Images(NamedTuple):
    debian: str
    busybox: str
    empty: str


@dataclass(frozen=True)
class Recipe:
    name: str
    inputs: tuple[str, ...]
    write_root: Callable[[Path], None]
    settings: dict | None = None
    """As for `image_config`. List them in `inputs` too."""

    @property
    def digest(self):
        return hashlib.sha256(repr((SEARCH_PATH, self.inputs)).encode()).hexdigest()[:12]

    @property
    def tag(self):
        # With a host in its name, Docker, Podman and containerd all spell it alike.
        return f"localhost/sandgate-test-{self.name}:{self.digest}"

    def archive(self):
        """The image in the format of `docker save`, built on first use."""
        path = CACHE / "images" / f"{self.name}-{self.digest}.tar"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                    root, packed = Path(scratch, "root.tar"), Path(scratch, "image.tar")
                    self.write_root(root)
                    pack(root, self.tag, packed, self.settings)
                    packed.rename(path)
        return path


def image_config(layer_digest, settings=None, architecture=ARCHITECTURE):
    """The configuration of an image of one layer. `settings` are such as `{"User": "1234"}`."""
    config = {
        "architecture": architecture,
        "os": "linux",
        "created": "2024-01-01T00:00:00Z",
        "config": {"Env": [SEARCH_PATH], **(settings or {})},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer_digest}"]},
        "history": [{"created": "2024-01-01T00:00:00Z"}],
    }
    return json.dumps(config).encode()


def pack(root, tag, destination, settings=None):
    """Wraps the tar file of a root filesystem as an image."""
    with root.open("rb") as file:
        config = image_config(hashlib.file_digest(file, "sha256").hexdigest(), settings)
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(destination, "w") as archive:
        archive.add(root, "layer.tar")
        for name, content in documents.items():
            archive.addfile(entry(name, size=len(content)), io.BytesIO(content))


def busybox_with(files):
    """The tar file of busybox's root filesystem, with `files` (path to bytes) added."""
    with tarfile.open(recipes()[1].archive()) as image:
        root = io.BytesIO(image.extractfile("layer.tar").read())
    with tarfile.open(fileobj=root, mode="a") as archive:
        for path, content in files.items():
            archive.addfile(entry(path.lstrip("/"), size=len(content)), io.BytesIO(content))
    return root.getvalue()


def entry(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def release():
    """This system's name and suite if images can be built from its packages, else None."""
    if named := os.environ.get("SANDGATE_TEST_IMAGES_FROM"):
        return tuple(named.split())
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return None
    if system["ID"] in ("debian", "ubuntu") and "VERSION_CODENAME" in system:
        return system["ID"], system["VERSION_CODENAME"]
    return None


def apt_sources(system):
    """The system's own sources, so that its mirror is used."""
    lists = [Path("/etc/apt/sources.list"), Path(f"/etc/apt/sources.list.d/{system}.sources")]
    return [path for path in lists if path.exists() and path.stat().st_size]


def bootstrap(root):
    system, suite = release()
    with root.open("wb") as output:
        command = ["mmdebstrap", "--quiet", *BOOTSTRAP, suite, "-", *apt_sources(system)]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, check=True)


def link_busybox(root):
    busybox = os.path.realpath(shutil.which("busybox") or "/bin/busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    with tarfile.open(root, "w") as archive:
        archive.addfile(entry("bin", type=tarfile.DIRTYPE, mode=0o755))
        archive.addfile(entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        archive.add(busybox, "bin/busybox")
        for applet in sorted(set(applets) - {"busybox"}):
            archive.addfile(entry(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox"))


def write_nothing(root):
    with tarfile.open(root, "w") as archive:
        archive.addfile(entry(".", type=tarfile.DIRTYPE, mode=0o755))


def from_public(name, dockerfile):
    def export(root):
        import docker

        engine = docker.from_env(timeout=600)
        image, _ = engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), rm=True)
        container = engine.containers.create(image, "true")
        try:
            with root.open("wb") as output:
                output.writelines(container.export())
        finally:
            container.remove()

    return Recipe(name, (dockerfile,), export)


def recipes():
    """The recipes, in the order of the fields of `Images`."""
    empty = Recipe("empty", (), write_nothing)
    if system := release():
        debian = Recipe("debian", (*system, *BOOTSTRAP), bootstrap)
        return debian, Recipe("busybox", system, link_busybox), empty
    return from_public("debian", PUBLIC_DEBIAN), from_public("busybox", PUBLIC_BUSYBOX), empty


def load(host):
    """Makes sure that `host` has every image, and gives their names."""
    for recipe in recipes():
        host.load_image(recipe)
    return Images(*(recipe.tag for recipe in recipes()))


if __name__ == "__main__":
    for each in recipes():
        each.archive()
