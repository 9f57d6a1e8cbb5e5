"""The manual's session in curl. Its pipes would hide a failure from the test of all examples."""

import os
import subprocess

from harness import ROOT
from harness.markdown import code_blocks


def test_it_prints_its_commands_output_and_leaves_no_sandbox(start_controller, images):
    controller = start_controller()
    script = next(iter(code_blocks(ROOT / "docs/other-languages.md"))).code
    script = script.replace("python:3.13-slim", images.busybox)
    env = {**os.environ, "SANDGATE_CONFIG": str(controller.config)}
    assert subprocess.check_output(["sh", "-eu", "-c", script], env=env) == b"42\n{}\n"
    assert list(controller.client().list()) == []
