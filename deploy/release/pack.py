"""Copies wheels to a directory, and adds an archive of each one's programs, and the checksums."""

import hashlib
import io
import shutil
import sys
import tarfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ("sandgate", "sandgate-controller")


def write_archive(wheel: Path, out: Path) -> Path:
    """The archive holds the wheel's own programs, so that a test of one speaks for the other."""
    package, version, *_, platform = wheel.stem.split("-")
    system = "macos" if platform.startswith("macosx") else "linux"
    cpu = "x86_64" if platform.endswith("x86_64") else "aarch64"
    name = f"sandgate-{version}-{system}-{cpu}"
    files = {"LICENSE": (ROOT / "LICENSE").read_bytes()}
    if system == "linux":
        for file in sorted((ROOT / "deploy/systemd").iterdir()):
            files[f"systemd/{file.name}"] = file.read_bytes()
    with zipfile.ZipFile(wheel) as contents:
        for program in PROGRAMS:
            files[program] = contents.read(f"{package}-{version}.data/scripts/{program}")

    path = out / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for member, content in files.items():
            entry = tarfile.TarInfo(f"{name}/{member}")
            entry.size, entry.mtime = len(content), int(time.time())
            entry.mode = 0o755 if member in PROGRAMS else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return path


def main(wheels: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    files = [Path(shutil.copy(wheel, out)) for wheel in wheels.glob("*.whl")]
    files += [write_archive(wheel, out) for wheel in wheels.glob("sandgate_programs-*.whl")]
    with (out / "SHA256SUMS").open("w") as sums:
        for file in sorted(files):
            sums.write(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n")
            print(file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
