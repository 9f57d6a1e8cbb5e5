"""A user with no sudo, whose own Podman runs beside a Docker that the user may not open."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT
from harness.outcomes import output
from sandgate import SandboxSpec


@pytest.fixture
def no_docker_host(monkeypatch, images):
    assert os.geteuid() != 0 and not shutil.which("sudo")
    assert os.path.exists("/run/docker.sock") and not os.access("/run/docker.sock", os.W_OK)
    monkeypatch.delenv("DOCKER_HOST")


def test_the_controller_finds_the_users_own_engine(no_docker_host, start_controller, images):
    with start_controller().client().managed(SandboxSpec(image=images.busybox)) as sandbox:
        assert output(sandbox, "head -n 1 /proc/self/uid_map").split()[1] == str(os.getuid())


def test_the_quick_start_runs_its_agent(no_docker_host):
    done = subprocess.run([ROOT / "deploy/quickstart"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scripted" in done.stdout
    assert "private" not in done.stderr


def test_with_no_engine_the_quick_start_needs_no_sudo_and_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    done = subprocess.run([ROOT / "deploy/quickstart"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scripted" in done.stdout
    assert not os.path.exists(re.search(r"Started a private engine in (\S+)", done.stderr)[1])
