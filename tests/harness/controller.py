"""Real controller processes, and the clean-up after them."""

import contextlib
import os
import re
import select
import subprocess
import tempfile
import tomllib
from http.client import HTTPConnection
from pathlib import Path

import grpc
import tomli_w

from harness.paths import program
from harness.waiting import SLOWDOWN

START_SECONDS = 120 * SLOWDOWN
STOP_SECONDS = 90 * SLOWDOWN


class StartError(Exception):
    """The controller did not come up. The message holds its log."""


class Controller:
    """One `sandgate-controller serve` on a free loopback port.

    The program comes from `bin_dir`, or from the build under test while that is None.
    """

    replicas = 1

    def __init__(self, directory, host, config="", policy=None, env=None, state_dir=None, args=()):
        self.directory = directory
        self.bin_dir = None
        self._host = host
        self.state_dir = Path(state_dir or directory / "state")
        self.policy_file = directory / "policy.toml"
        self.config_file = directory / "controller.toml"
        self.endpoint = "127.0.0.1:0"
        self.config = self.state_dir / "client.toml"
        self._env = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
        self._args = list(args)
        self._log = directory / "controller.log"
        self._opened = contextlib.ExitStack()
        self.process = None
        if state_dir:
            # Controllers that share a state directory each need their own client.toml.
            self.config = directory / "client.toml"
            self._args += ["--client-config", self.config]
        if policy is not None:
            self.write_policy(policy)
            config = f'policy = "{self.policy_file.name}"\n{config}'
        if settings := host.settings():
            config = tomli_w.dumps(merged({"sandboxes": settings}, tomllib.loads(config)))
        self.config_file.write_text(config)

    @property
    def pid(self):
        return self.process.pid

    @property
    def installation_id(self):
        return (self.state_dir / "installation-id").read_text().strip()

    def containers(self):
        """This installation's containers, as the engine's API lists them."""
        return self._host.containers(self.installation_id)

    def gauges(self, name):
        """A metric's values, if the configuration has `monitoring.listen`."""
        log = self._log.read_text(errors="replace")
        if not (addresses := re.findall(r"monitoring.*?(127[\d.:]+)", log)):
            return []
        with contextlib.closing(HTTPConnection(addresses[-1])) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return [int(value) for value in re.findall(rf"^\w*{name}\S* (\d+)$", text, re.MULTILINE)]

    def saved_images(self):
        return self._host.saved_images(self.installation_id)

    def start(self):
        """Starts the controller and waits until it listens. A later start uses the same port."""
        command = [self._program(), "serve", "--exit-with-stdin"]
        command += ["--listen", self.endpoint, "--state-dir", self.state_dir]
        command += ["--config", self.config_file, *self._args]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=self._env
            )
        answered, _, _ = select.select([self.process.stdout], [], [], START_SECONDS)
        line = self.process.stdout.readline().decode() if answered else ""
        if not line.startswith("listening on "):
            self.kill()
            raise StartError(f"the controller printed {line!r} and logged:\n{self.log_text()}")
        self.endpoint = line.split()[-1]
        return self

    def stop(self):
        """Sends SIGTERM, and gives the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(STOP_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()

    def restart(self):
        """Kills the controller, and starts it again on the same port."""
        self.kill()
        self.start()

    def close(self):
        self._opened.close()
        if self.process:
            self.stop()

    def send_signal(self, number):
        self.process.send_signal(number)

    def log_text(self):
        return self._log.read_text(errors="replace")

    def write_policy(self, text):
        draft = self.policy_file.with_suffix(".new")
        draft.write_bytes(text.encode())
        draft.replace(self.policy_file)

    def issue(self, name):
        """Issues a certificate for `name`, and gives the path of its client.toml."""
        out = Path(tempfile.mkdtemp(dir=self.directory), "issued")
        command = [self._program(), "issue", name, "--state-dir", self.state_dir]
        command += ["--out", out, "--endpoint", self.endpoint]
        done = subprocess.run(command, capture_output=True, text=True, env=self._env)
        assert done.returncode == 0, done.stderr
        return out / "client.toml"

    def channel(self, config=None):
        """A plain gRPC channel, for calls that the SDK would not make."""
        config = Path(config or self.config)
        keys = tomllib.loads(config.read_text())
        ca, key, cert = ((config.parent / keys[k]).read_bytes() for k in ("ca", "key", "cert"))
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if "server_name" in keys:
            options.append(("grpc.ssl_target_name_override", keys["server_name"]))
        target = keys["endpoint"].removeprefix("https://")
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        return self._opened.enter_context(grpc.secure_channel(target, credentials, options))

    def client(self, config=None, **options):
        """A client, the administrator's by default, that is closed with the controller."""
        from sandgate import Client

        return self._opened.enter_context(Client(config or self.config, **options))

    def _program(self):
        return program("sandgate-controller", self.bin_dir)


class Service(Controller):
    """The controller that the shipped systemd unit runs."""

    def __init__(self, directory, host):
        super().__init__(directory, host)
        self.state_dir = Path("/var/lib/sandgate")
        self.config = self.state_dir / "client.toml"
        self.endpoint = "127.0.0.1:7464"

    def log_text(self):
        journal = ["journalctl", "--unit", "sandgate", "--output", "cat"]
        audit = Path("/var/log/sandgate/audit.jsonl").read_text()
        return subprocess.check_output(journal, text=True) + audit


class Controllers:
    """Starts controllers when called. On exit it stops them and removes what they left.

    On Kubernetes a call starts two replicas, unless it says `alone` or names a state directory.
    """

    def __init__(self, host, directory):
        self._host = host
        self._directory = Path(directory)
        self.started = []

    def __call__(
        self, config="", policy=None, env=None, state_dir=None, args=(), bin_dir=None, alone=False
    ):
        kind = Controller if alone or state_dir else self._host.controller_class
        directory = Path(tempfile.mkdtemp(prefix="c", dir=self._directory))
        controller = kind(directory, self._host, config, policy, env, state_dir, args)
        controller.bin_dir = bin_dir
        self.started.append(controller)
        return controller.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        known = [each for each in self.started if (each.state_dir / "installation-id").exists()]
        with contextlib.ExitStack() as steps:
            for installation_id in {each.installation_id for each in known}:
                steps.callback(self._host.remove_installation, installation_id)
            for controller in self.started:
                steps.callback(controller.close)


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
