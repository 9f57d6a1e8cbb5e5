"""The agent's image of deploy/sidecar, which an engine builds from the example's own Dockerfile.

No registry is needed: its base is the Debian test image, with the wheels that pip will ask for.
`python -m harness.sidecar` builds it ahead of time, since a test has no engine and no network.
"""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import docker

from harness import images
from harness.paths import CACHE, ROOT

TAG = "localhost/sandgate-test-agent:1"
PACKAGES = ("deepagents", "googleapis-common-protos", "grpcio", "protobuf")


def archive():
    """Where the image of the present sources is, in the format of `docker save`."""
    sources = [*(ROOT / "sdk-python/src").rglob("*.py"), ROOT / "sdk-python/pyproject.toml"]
    sources += [ROOT / "deploy/sidecar/Dockerfile", ROOT / "deploy/sidecar/agent.py"]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(sources)))).hexdigest()
    return CACHE / "images" / f"agent-{digest[:12]}.tar"


def requirements():
    """Only these are pinned, since the image's Python may be older than that of the tests."""
    return ["hatchling", *(f"{name}=={version(name)}" for name in PACKAGES)]


def add_wheels(root):
    with tarfile.open(images.recipes()[0].archive()) as image, root.open("wb") as output:
        shutil.copyfileobj(image.extractfile("layer.tar"), output)
    with tarfile.open(root, "a") as files, tempfile.TemporaryDirectory() as wheels:
        python = files.getmember("./usr/bin/python3").linkname.removeprefix("python")
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheels]
        download += ["--only-binary=:all:", f"--python-version={python}"]
        subprocess.run([*download, *requirements()], check=True)
        files.add(wheels, "./wheels")


def build():
    # Compiling every module would take longer than all the rest.
    offline = [images.SEARCH_PATH, "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels", "PIP_NO_COMPILE=0"]
    inputs = (images.recipes()[0].digest, *requirements(), *offline)
    base = images.Recipe("wheels", inputs, add_wheels, {"Env": offline})
    engine = docker.from_env(timeout=900)
    with base.archive().open("rb") as file:
        engine.images.load(file)
    try:
        image, _ = engine.images.build(
            path=str(ROOT),
            dockerfile="deploy/sidecar/Dockerfile",
            buildargs={"BASE": base.tag},
            tag=TAG,
            network_mode="none",
            forcerm=True,
        )
        for old in archive().parent.glob("agent-*"):
            old.unlink()
        with (draft := archive().with_suffix(".new")).open("wb") as file:
            file.writelines(image.save(named=True))
        draft.rename(archive())
        engine.images.remove(TAG)
    finally:
        engine.images.remove(base.tag)


if __name__ == "__main__" and not archive().exists():
    build()
