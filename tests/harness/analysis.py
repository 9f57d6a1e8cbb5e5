"""The Debian test image with pandas and matplotlib.

`python -m harness.analysis` builds it ahead of time, since a test may have no network.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import images

PACKAGES = ("pandas==2.3.3", "matplotlib==3.10.7")


def add_packages(root):
    with tarfile.open(images.recipes()[0].archive()) as image, root.open("wb") as output:
        shutil.copyfileobj(image.extractfile("layer.tar"), output)
    with tarfile.open(root, "a") as archive, tempfile.TemporaryDirectory() as packages:
        python = archive.getmember("./usr/bin/python3").linkname
        target = ["--target", packages, "--python-version", python.removeprefix("python")]
        uv = Path(sys.executable).with_name("uv")
        subprocess.run(
            [uv, "pip", "install", "-q", "--link-mode=copy", *target, *PACKAGES], check=True
        )
        for path in Path(packages).iterdir():
            name = f"./usr/local/lib/{python}/dist-packages/{path.name}"
            archive.add(path, name, filter=without_tests)


def without_tests(entry):
    return None if entry.name.endswith("/tests") else entry


def recipe():
    if images.release():
        return images.Recipe("analysis", (images.recipes()[0].digest, *PACKAGES), add_packages)
    dockerfile = f"FROM python:3.13-slim\nRUN pip install {' '.join(PACKAGES)}\n"
    return images.from_public("analysis", dockerfile)


if __name__ == "__main__" and images.release():
    recipe().archive()
