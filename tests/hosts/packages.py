"""Root filesystems made of Debian's packages."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CACHE, images

NEWEST_SUITE = "forky"


def bootstrap_newest(root: Path, variant: str, packages: list[str]) -> None:
    """Fills `root` from the newest suite, through the mirror that this machine uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    if not mirrors:
        sys.exit("This needs a Debian host whose apt lists are up to date.")
    command = ["mmdebstrap", "--quiet", f"--variant={variant}", f"--include={','.join(packages)}"]
    # A mirror may be a dated copy. Signatures are still checked.
    command += ['--aptopt=Acquire::Check-Valid-Until "false"', "--dpkgopt=force-unsafe-io"]
    subprocess.run([*command, NEWEST_SUITE, root, mirrors[0]], stdin=subprocess.DEVNULL, check=True)


def unpacked(*packages: str, architecture: str = images.ARCHITECTURE) -> Path:
    """These packages of this system's suite, and their dependencies. No script of theirs runs."""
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
