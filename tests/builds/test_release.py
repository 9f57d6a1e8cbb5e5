"""What deploy/release/build made, as a user who downloads it would take it."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest

from harness import ROOT

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
# The header of a 64-bit program that is not position-independent, as a guest is.
GUEST_HEADER = re.compile(rb"\x7fELF\x02\x01\x01.{9}\x02\x00(.)\x00\x01\x00\x00\x00", re.DOTALL)

INSTALL_AND_RUN = """
set -e
for compiler in cargo rustc cc gcc clang; do
  if command -v $compiler; then exit 1; fi
done
python3 -m venv /venv
/venv/bin/pip install -q --no-compile --no-index --find-links /dist --find-links /dependencies \\
  'sandgate[deepagents]' sandgate-programs
cd /examples && /venv/bin/python -B -c "$0" "$1"
"""
MAIN_JOB = """
import sys
from quickstart import RUN_TESTS, work
from sandgate import Client, SandboxSpec
from sandgate.deepagents import SandgateBackend

spec = SandboxSpec(image=sys.argv[1], profile="dev")
with Client.local(state_dir="/state") as client, client.managed(spec) as sandbox:
    work(SandgateBackend(sandbox), None)
    print("the agent's tests exit with", sandbox.exec(RUN_TESTS).exit_code)
"""


def programs_in_archive(dist, cpu):
    (path,) = dist.glob(f"sandgate-*-linux-{cpu}.tar.gz")
    with tarfile.open(path) as archive:
        programs = [member for member in archive if member.mode & 0o111]
        return {each.name.split("/")[1]: archive.extractfile(each).read() for each in programs}


def test_the_checksums_cover_every_file_and_hold(dist):
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)
    files = sorted(path.name for path in dist.iterdir() if path.name != "SHA256SUMS")
    assert checked.splitlines() == [f"{name}: OK" for name in files]
    assert len(files) == 5


@pytest.mark.parametrize("cpu", ELF_MACHINES)
def test_each_cpu_gets_both_programs_with_both_guests_in_an_archive_and_a_wheel(dist, cpu):
    programs = programs_in_archive(dist, cpu)
    assert sorted(programs) == ["sandgate", "sandgate-controller"]
    assert {content[18] for content in programs.values()} == {ELF_MACHINES[cpu]}
    guests = GUEST_HEADER.findall(programs["sandgate-controller"], pos=1)
    assert sorted(machine[0] for machine in guests) == sorted(ELF_MACHINES.values())

    (wheel,) = dist.glob(f"sandgate_programs-*-py3-none-*manylinux_2_17_{cpu}*.whl")
    scripts = zipfile.Path(wheel, f"{'-'.join(wheel.name.split('-')[:2])}.data/scripts/")
    assert {script.name: script.read_bytes() for script in scripts.iterdir()} == programs


@pytest.mark.timeout(1200)
def test_with_no_compiler_pip_installs_the_wheels_and_an_agent_works(
    dist, host, engine, images, run_container, tmp_path
):
    ask = ["python3", "-c", "import platform; print(platform.python_version())"]
    version = run_container(engine, images.debian, ask).strip()
    (wheel,) = dist.glob("sandgate-*-py3-none-any.whl")
    # pip alone would choose by this machine's version of Python.
    resolve = ["uv", "pip", "compile", "--quiet", "--python-version", version, "-"]
    resolve += ["--constraint", ROOT / "tests/requirements.txt", "--no-emit-package", "sandgate"]
    pinned = subprocess.check_output(resolve, input=f"{wheel}[deepagents]".encode())
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
    download += ["--no-deps", "--python-version", version, "--dest", tmp_path / "dependencies"]
    subprocess.run([*download, "-r", "/dev/stdin"], input=pinned, check=True)

    socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    volumes = [f"{dist}:/dist:ro", f"{tmp_path}/dependencies:/dependencies:ro"]
    volumes += [f"{ROOT}/sdk-python/examples:/examples:ro", f"{socket}:/var/run/docker.sock"]
    state = engine.volumes.create()
    volumes += [f"{state.name}:/state"]
    try:
        command = ["sh", "-c", INSTALL_AND_RUN, MAIN_JOB, images.debian]
        output = run_container(engine, images.debian, command, volumes=volumes)
    finally:
        read_id = ["sh", "-c", "cat /state/installation-id 2>/dev/null || true"]
        if installation := run_container(engine, images.busybox, read_id, volumes=volumes).strip():
            host.remove_installation(installation)
        state.remove()
    assert "the agent's tests exit with 0" in output
