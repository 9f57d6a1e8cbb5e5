"""The release's programs and the guest's tests, on a real arm64 kernel and engine in emulation."""

import gzip
import io
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import program
from harness.controller import Controllers, StartError
from harness.host import EngineHost
from hosts.arm64 import BUSYBOX
from sandgate import SandboxSpec

pytestmark = pytest.mark.timeout(3600)

ON_THE_MACHINE = f"""
set -e
export HOME=/root PATH=$(echo /tmp/sandgate-*-linux-aarch64):/usr/bin:/applets
sandgate-controller serve >/tmp/listening &
until grep -q listening /tmp/listening; do kill -0 $!; sleep 1; done
sandgate doctor
sandgate run --rm {BUSYBOX} sh -c 'echo "sandbox: $(uname -m) $(cat /proc/1/comm)"'
"""


@pytest.fixture
def start_for_arm64(arm64_engine, tmp_path):
    """Starts controllers on this machine, for the arm64 engine."""
    host = EngineHost("remote")
    host.engine = arm64_engine
    env = {"DOCKER_HOST": os.environ["SANDGATE_TEST_ARM64_ENGINE"]}
    with Controllers(host, tmp_path) as start:
        yield lambda bin_dir, config="": start(config, env=env, bin_dir=bin_dir)


@pytest.fixture(scope="module")
def x86_programs(dist, tmp_path_factory):
    (archive,) = dist.glob("*-linux-x86_64.tar.gz")
    shutil.unpack_archive(archive, directory := tmp_path_factory.mktemp("x86"))
    return next(directory.iterdir())


def test_an_x86_controller_picks_the_arm64_guest_for_an_arm64_engine(start_for_arm64, x86_programs):
    client = start_for_arm64(x86_programs).client()
    with client.managed(SandboxSpec(image=BUSYBOX)) as sandbox:
        sandbox.write_file("script", "uname -m; cat /proc/1/comm; exit 3")
        result = sandbox.exec("sh script")
    assert (result.exit_code, result.stdout) == (3, b"aarch64\nsandgate-guest\n")


def test_a_guest_for_the_wrong_cpu_is_refused_with_the_remedy(start_for_arm64, x86_programs):
    config = f'[sandboxes]\nguest_binary = "{program("sandgate", x86_programs)}"'
    with pytest.raises(StartError, match=r"CPU is aarch64.* a guest for x86_64\. Name one"):
        start_for_arm64(x86_programs, config)


def test_the_arm64_programs_run_a_sandbox_on_their_own_machine(arm64_engine, run_container, dist):
    (archive,) = dist.glob("*-linux-aarch64.tar.gz")
    # The container only serves to run a script on the machine itself.
    output = run_container(
        arm64_engine,
        BUSYBOX,
        ["chroot", "/machine", "/applets/sh", "-c", ON_THE_MACHINE],
        gzip.decompress(archive.read_bytes()),
        volumes=["/:/machine", "/tmp:/tmp"],
        privileged=True,
        pid_mode="host",
        uts_mode="host",
    )
    assert "a shared socket" in output
    assert "sandbox: aarch64 sandgate-guest" in output


def test_the_guests_own_tests_pass(arm64_engine, run_container):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as files:
        files.add(Path(os.environ["SANDGATE_ARM64_GUEST_TESTS"]), "guest-tests")
    output = run_container(
        arm64_engine, BUSYBOX, ["/tmp/guest-tests"], archive.getvalue(), init=True
    )
    summary = re.search(r"test result: ok\. [1-9]\d* passed.*", output)
    assert summary, output
    print(summary[0])
