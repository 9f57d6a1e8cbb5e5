"""The release's source and programs, as tests/release.sh provides them."""

import json
import os
import subprocess
import sys
from pathlib import Path

SOURCE = Path(os.environ["SANDGATE_RELEASE_SOURCE"])
BIN_DIR = Path(os.environ["SANDGATE_RELEASE_BIN_DIR"])
PYTHON_PACKAGE = SOURCE / "sdk-python/src"


def run_script(script, *args):
    """Runs a script with the release's Python package, and gives the JSON that it prints."""
    search_path = os.pathsep.join([str(PYTHON_PACKAGE), os.environ["PYTHONPATH"]])
    env = {**os.environ, "PYTHONPATH": search_path}
    return json.loads(subprocess.check_output([sys.executable, script, *args], env=env))


def upgrade(controller):
    """Replaces the release's controller with the current one, on the same port and files."""
    assert controller.stop() == 0
    controller.bin_dir = None
    controller.start()
