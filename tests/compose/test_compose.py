"""deploy/compose as it ships, on the image that deploy/image builds."""

import os
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import ROOT, eventually, program
from sandgate import Client, SandboxSpec


def run(*command, **options):
    done = subprocess.run(command, input="", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Project:
    def __init__(self, engine, name, image):
        self._engine, self._name = engine, name
        path = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._env = {
            **os.environ,
            "SANDGATE_CONTROLLER_IMAGE": image,
            "SANDGATE_PORT": str(self.port),
            "DOCKER_SOCKET": path,
            "DOCKER_GID": str(Path(path).stat().st_gid),
        }
        plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
        self._compose = ["docker", "compose"] if plugin.returncode == 0 else ["docker-compose"]

    def __call__(self, *args):
        return run(
            *self._compose, "-p", self._name, *args, cwd=ROOT / "deploy/compose", env=self._env
        )

    def agent(self, *args):
        return self("run", "--rm", "-T", "agent", *args)

    def controller(self):
        return self._engine.containers.get(self("ps", "-q", "controller").strip())

    def up(self):
        self("up", "-d")
        eventually(lambda: self.controller().attrs["State"]["Health"]["Status"] == "healthy")


@pytest.fixture(scope="module")
def project(engine, host, tmp_path_factory):
    name = f"sandgate-test-{uuid.uuid4().hex[:12]}"
    guest = os.environ.get("SANDGATE_GUEST_BINARY")
    programs = ["--from", Path(program("sandgate")).parent, *(["--guest", guest] if guest else [])]
    run(ROOT / "deploy/image/build", "--tag", name, *programs)
    project, record = Project(engine, name, name), tmp_path_factory.mktemp("compose") / "id"
    try:
        project.up()
        run("docker", "cp", f"{project.controller().id}:/var/lib/sandgate/installation-id", record)
        yield project
    finally:
        print(project("logs", "--tail", "30"))
        project("down", "--volumes")
        if record.exists():
            host.remove_installation(record.read_text().strip())
        engine.images.remove(name)


def test_the_controller_is_not_root_and_its_image_holds_the_guest(project):
    controller = project.controller()
    assert controller.top(ps_args="-o uid,pid")["Processes"][0][0] == "65532"
    assert controller.exec_run(["sandgate-guest", "version"]).exit_code == 0


def test_the_agents_sandbox_outlives_the_controllers_container(project, images):
    project.agent("create", "--name", "kept", images.busybox)
    project.agent("exec", "kept", "sh", "-c", "echo before >note")

    first = project.controller()
    project("stop")
    assert first.wait()["StatusCode"] == 0
    project("rm", "-f")
    project.up()
    assert project.agent("exec", "kept", "cat", "note") == "before\n"


def test_a_folder_that_is_copied_out_works_on_the_host(project, images, tmp_path):
    inside = "/var/lib/sandgate/me"
    issue = ["issue", "me", "--out", inside, "--endpoint", f"127.0.0.1:{project.port}"]
    project("exec", "-T", "controller", "sandgate-controller", *issue)
    run("docker", "cp", f"{project.controller().id}:{inside}", tmp_path)
    spec = SandboxSpec(image=images.busybox)
    with Client(tmp_path / "me/client.toml") as client, client.managed(spec) as sandbox:
        assert sandbox.exec("echo hi").stdout == b"hi\n"
