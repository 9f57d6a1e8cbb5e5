"""The team guide's steps, in order, since each builds on the one before."""

import os
import re
import shutil
import subprocess

from harness import ROOT, program
from harness.markdown import code_blocks

BLOCKS = code_blocks(ROOT / "docs/team.md")


def block(language, text):
    (code,) = (each.code for each in BLOCKS if each.language == language and text in each.code)
    return code


def test_an_operator_sees_a_users_work_and_cuts_her_off(start_controller, images, tmp_path):
    controller = start_controller(
        config=block("toml", "[history]"), policy=block("toml", "[identities.ann]")
    )
    # The guide's `issue` uses the default state directory.
    (tmp_path / "sandgate").symlink_to(controller.state_dir)
    env = {
        **os.environ,
        "PATH": f"{program('sandgate').parent}{os.pathsep}{os.environ['PATH']}",
        "SANDGATE_CONFIG": str(controller.config),
        "XDG_STATE_HOME": str(tmp_path),
    }

    def run(script):
        command = ["sh", "-eu", "-c", script.replace("python:3.13-slim", images.debian)]
        return subprocess.run(
            command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def step(text):
        done = run(block("sh", text))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def list_as(folder):
        return run(f"sandgate --config {folder}/client.toml ls")

    step("--name report")
    assert re.search(r"report +ann +\d+% ", step("sandgate top"))
    ran = r"report +ann +command +exit 0 in \S+: python -V"
    assert len(re.findall(ran, step("sandgate history"))) == 2

    shutil.copytree(tmp_path / "ann", tmp_path / "leaked")
    step("revoke --certificate")
    assert "revoked" in list_as("leaked").stderr
    assert "report" in list_as("ann").stdout

    step("revoke --identity")
    assert "revoked" in list_as("ann").stderr
    assert list(controller.client().list()) == []
    assert re.search(r"report +admin +destroyed", step("sandgate history"))
