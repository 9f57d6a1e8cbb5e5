"""The quick start finds an engine, brings its own, or says what is wrong with the machine's."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import ROOT


def quickstart(engine_socket, *prefix):
    env = {**os.environ, "DOCKER_HOST": f"unix://{engine_socket}"}
    command = [*prefix, ROOT / "deploy/quickstart"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.timeout(900)
def test_with_no_engine_it_runs_the_agent_on_a_private_one_and_removes_that(tmp_path):
    done = quickstart(tmp_path / "absent.sock")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scripted" in done.stdout
    directory = re.search(r"Started a private engine in (\S+)", done.stderr)[1]
    assert not Path(directory).exists()
    assert directory not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)


def test_an_engine_that_refuses_the_user_gets_its_remedy_and_no_install(tmp_path):
    path = tmp_path / "closed.sock"
    obeys_permissions = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        path.chmod(0)
        done = quickstart(path, *obeys_permissions)
    assert done.returncode == 1
    assert "usermod -aG docker" in done.stderr
    assert "private" not in done.stderr
