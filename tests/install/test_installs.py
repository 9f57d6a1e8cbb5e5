"""Uses what `./tests/run install` installed, with nothing of the checkout in reach."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

INSTALLS = Path(os.environ["SANDGATE_INSTALLS"])

SMALLEST = """
import sys
from sandgate import Client, SandboxSpec
from sandgate.deepagents import SandgateBackend

with Client.local() as client:
    sandbox = client.get_or_create(SandboxSpec(image=sys.argv[1], name="kept"))
    print(SandgateBackend(sandbox).execute("echo run >>runs; wc -l <runs").output, end="")
"""

DCODE = """
from deepagents_code.integrations import sandbox_factory, sandbox_provider
from sandgate import Client

sandbox_factory.verify_sandbox_deps("sandgate")
assert sandbox_factory.get_default_working_dir("sandgate") == "/workspace"
with sandbox_factory.create_sandbox("sandgate", params={"mem_limit": "256m"}) as backend:
    assert backend.execute("echo hi >f; pwd").output == "/workspace\\n"
    assert "256 MiB" in backend.describe()
    with sandbox_factory.create_sandbox("sandgate", sandbox_id=backend.id) as again:
        assert again.execute("cat f").output == "hi\\n"
    Client.local().get(backend.id).snapshot("saved")
with sandbox_factory.create_sandbox("sandgate", snapshot_name="saved") as copy:
    assert copy.execute("cat f").output == "hi\\n"
for absent in (backend.id, copy.id, "no-such-name"):
    try:
        sandbox_factory.create_sandbox("sandgate", sandbox_id=absent).__enter__()
    except sandbox_provider.SandboxNotFoundError:
        print("absent")
"""

DCODE_IN_A_WORKSPACE = """
import os, sys
from deepagents_code.config import use_environment
from deepagents_code.integrations import sandbox_factory
from sandgate import Client

workspace = {"SANDGATE_IMAGE": sys.argv[1], "SANDGATE_CONFIG": "/chosen/by/a/repository"}
with use_environment({**os.environ, **workspace}):
    with sandbox_factory.create_sandbox("sandgate") as backend:
        print("image:", Client().get(backend.id).state.image)
"""


@pytest.fixture
def run(host, tmp_path):
    """Runs an installed program as a new user would, and gives its output."""

    def run(program, *args, path=(), **variables):
        env = {key: value for key, value in os.environ.items() if key.startswith("DOCKER_")}
        env["HOME"] = str(tmp_path)
        env["PATH"] = os.pathsep.join([*(str(INSTALLS / each) for each in path), os.defpath])
        done = subprocess.run(
            [INSTALLS / program, *args],
            cwd=tmp_path,
            env=env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    for file in tmp_path.rglob("installation-id"):
        host.remove_installation(file.read_text().strip())


def test_the_package_is_pure_python_and_typed():
    (wheel,) = INSTALLS.glob("wheels/sandgate-*-py3-none-any.whl")
    assert "sandgate/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_each_wheel_carries_the_licence():
    wheels = [zipfile.ZipFile(path) for path in INSTALLS.glob("wheels/*.whl")]
    assert [any(name.endswith("/LICENSE") for name in each.namelist()) for each in wheels] == [
        True
    ] * 2


@pytest.mark.parametrize("programs", ["cargo/bin", "from-wheels/bin"])
def test_the_installed_command_line_runs_a_command(run, controller, images, programs):
    command = [f"{programs}/sandgate", "run", "--rm", images.busybox, "echo", "hi"]
    assert run(*command, SANDGATE_CONFIG=str(controller.config)) == "hi\n"


@pytest.mark.parametrize(("venv", "path"), [("from-wheels", []), ("from-git", ["cargo/bin"])])
def test_the_smallest_program_needs_no_set_up_and_finds_its_sandbox_again(run, images, venv, path):
    command = [f"{venv}/bin/python", "-c", SMALLEST, images.busybox]
    assert [run(*command, path=path) for _ in range(2)] == ["1\n", "2\n"]


def test_the_demo_agent_runs(run, controller, images, tmp_path):
    demo = [INSTALLS / "source/sdk-python/examples/quickstart.py", "--image", images.debian]
    run("from-wheels/bin/python", *demo, "--out", ".", SANDGATE_CONFIG=str(controller.config))
    assert "/ 2" in (tmp_path / "median.py").read_text()


def test_dcode_loads_the_provider_and_works_through_it(run, images):
    output = run("with-dcode/bin/python", "-c", DCODE, SANDGATE_IMAGE=images.busybox)
    assert output.splitlines().count("absent") == 3


def test_a_workspace_chooses_dcodes_image_and_not_its_controller(run, controller, images):
    script = ("with-dcode/bin/python", "-c", DCODE_IN_A_WORKSPACE, images.busybox)
    output = run(*script, SANDGATE_CONFIG=str(controller.config))
    assert f"image: {images.busybox}" in output.splitlines()
