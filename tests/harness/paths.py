"""Where the repository, its cache and the built programs are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


def program(name, bin_dir=None):
    """The path of `sandgate` or `sandgate-controller`, by default in the build under test."""
    bin_dir = bin_dir or os.environ.get("SANDGATE_BIN_DIR") or ROOT / "target/debug"
    path = Path(bin_dir, name).absolute()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: run `cargo build`, or set SANDGATE_BIN_DIR")
    return path
