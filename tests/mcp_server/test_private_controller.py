"""The server on a machine where no controller runs."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import eventually
from harness.mcp_host import PlainHost


def children(pid):
    return [
        int(n)
        for file in Path(f"/proc/{pid}/task").glob("*/children")
        for n in file.read_text().split()
    ]


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1][0] != "Z"
    return False


class Machine:
    """A user's machine on which no controller runs."""

    def __init__(self, directory, engine, image):
        self.state, self.temporary = directory / "sandgate", directory / "tmp"
        self.temporary.mkdir()
        self._env = {"XDG_STATE_HOME": directory, "TMPDIR": self.temporary}
        self._engine, self._image = engine, image

    def serve(self, *flags, **env):
        return PlainHost("--image", self._image, *flags, env={**self._env, **env})

    def states(self):
        label = f"sandgate.installation={(self.state / 'installation-id').read_text().strip()}"
        return [c["State"] for c in self._engine.api.containers(all=True, filters={"label": label})]


@pytest.fixture
def machine(engine, host, images, tmp_path):
    yield Machine(tmp_path, engine, images.busybox)
    for file in tmp_path.glob("*/installation-id"):
        host.remove_installation(file.read_text().strip())


@pytest.mark.parametrize(("end", "code"), [(None, 0), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_the_sandbox_and_a_private_controller_end_with_the_server(machine, end, code):
    with machine.serve() as host:
        host.request("tools/list")
        assert children(host.process.pid) == []
        assert not host.run("true")[0]
        [controller] = children(host.process.pid)
        assert machine.states() == ["running"]
        open_call = host.begin("sleep 600")
        # A terminal or a host signals the whole group.
        os.killpg(host.process.pid, signal.SIGHUP)
        host.request("ping")
        if end:
            os.killpg(host.process.pid, end)
        else:
            host.process.stdin.close()
            assert "shutting down" in host.outcome(open_call)[1]
        assert host.process.wait() == code
    assert machine.states() == [] and not is_alive(controller)
    assert list(machine.temporary.iterdir()) == []


def test_after_sigkill_the_controller_ends_and_the_sandbox_expires(machine):
    with machine.serve("--max-lifetime", "4") as host:
        host.run("true")
        [controller] = children(host.process.pid)
        host.process.kill()
    eventually(lambda: not is_alive(controller) and machine.states() == ["exited"])
    assert list(machine.temporary.iterdir()) == []


def test_a_private_controller_that_dies_is_replaced(machine):
    with machine.serve() as host:
        host.run("echo kept >note")
        [controller] = children(host.process.pid)
        # Frozen first, so that it dies with the call under way.
        os.kill(controller, signal.SIGSTOP)
        call = host.begin("cat note")
        host.request("ping")
        os.kill(controller, signal.SIGKILL)
        assert host.outcome(call) == (False, "kept\n")
    assert machine.states() == []


def test_with_no_engine_the_tools_are_listed_and_a_call_says_why_it_fails(machine, tmp_path):
    with machine.serve(DOCKER_HOST=f"unix://{tmp_path}/absent.sock") as host:
        assert host.request("tools/list")["tools"]
        failed, text = host.run("true")
        assert failed and "absent.sock" in text and "Start Docker" in text


def test_only_a_default_controller_that_is_down_is_replaced(machine, start_controller):
    default = start_controller(state_dir=machine.state)
    (machine.state / "client.toml").symlink_to(default.config)
    with machine.serve() as host:
        assert not host.run("true")[0] and children(host.process.pid) == []
    default.stop()
    for chosen in (
        lambda: machine.serve("--config", default.config),
        lambda: machine.serve(SANDGATE_CONFIG=default.config),
    ):
        with chosen() as host:
            failed, text = host.run("true")
            assert failed and "cannot reach the controller" in text
            assert children(host.process.pid) == []
    with machine.serve() as host:
        assert not host.run("true")[0] and len(children(host.process.pid)) == 1
