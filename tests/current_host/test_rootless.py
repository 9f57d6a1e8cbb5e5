"""A user with no sudo, whose own Podman runs beside a Docker that the user may not open."""

import os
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
