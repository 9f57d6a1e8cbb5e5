"""Debian's packages, unpacked into the cache. Nothing of them runs, so any CPU's will do."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CACHE, images


def unpacked(*packages: str, architecture: str = images.ARCHITECTURE) -> Path:
    """A root filesystem of these packages and all that they depend on, from this system's suite."""
    system, suite = images.release() or ("", "")
    if system != "debian":
        sys.exit(f"This needs Debian, for these packages: {' '.join(packages)}")
    digest = hashlib.sha256(repr((suite, architecture, packages)).encode()).hexdigest()[:12]
    path = CACHE / "unpacked" / digest
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            archive, root = Path(scratch, "root.tar"), Path(scratch, "root")
            command = ["mmdebstrap", "--quiet", "--variant=extract", f"--arch={architecture}"]
            command += [f"--include={','.join(packages)}", suite, "-"]
            with archive.open("wb") as output:
                command += map(str, images.apt_sources(system))
                subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, check=True)
            root.mkdir()
            subprocess.run(["tar", "-xf", archive, "-C", root, "--exclude=./dev/*"], check=True)
            root.rename(path)
    return path
