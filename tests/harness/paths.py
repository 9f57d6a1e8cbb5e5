"""Where the repository, its cache and the built programs are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


def program(name):
    """The path of `sandgate` or `sandgate-controller`."""
    path = Path(os.environ.get("SANDGATE_BIN_DIR") or ROOT / "target/debug", name).absolute()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: run `cargo build`, or set SANDGATE_BIN_DIR")
    return path
