"""Private engines. Each is a context manager, whose `env` points a client at it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import docker

from harness import CACHE, eventually
from hosts.engine_tls import write_certificates
from hosts.namespaces import OwnDirectory, PrivateNamespaces, as_root

DOCKER_26 = CACHE / "docker-26/usr"
ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


class PrivateEngine:
    surroundings = PrivateNamespaces

    def __enter__(self):
        with contextlib.ExitStack() as steps:
            self.namespaces = steps.enter_context(self.surroundings())
            self.directory = self.namespaces.directory
            self.socket = self.directory / "engine.sock"
            self._log = self.directory / "engine.log"
            self._process = None
            steps.callback(self._shut_down)
            self.start()
            self._steps = steps.pop_all()
        return self

    def __exit__(self, *_):
        self._steps.close()

    @property
    def env(self):
        """This process's environment, with this engine in place of any other."""
        others = {key: value for key, value in os.environ.items() if key not in ENGINE_VARIABLES}
        return {**others, "DOCKER_HOST": f"unix://{self.socket}"}

    def client(self):
        return docker.DockerClient(f"unix://{self.socket}", timeout=300)

    def start(self):
        """Starts the daemon, with all that it had before, and waits until it answers."""
        announce = ("sh", "-c", 'echo $$; exec "$@" >&2', "sh")
        with self._log.open("ab") as log:
            # Its own group, so that Ctrl-C ends the tests first and the engine after them.
            self._process = subprocess.Popen(
                self.namespaces.inside(*announce, *self._command()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            )
        self._pid = int(self._process.stdout.readline())
        eventually(self._answers, 180, interval=0.2, message="the private engine answers")

    def stop(self, how=signal.SIGTERM):
        if self._process and self._process.poll() is None:
            kill = self.namespaces.inside("sh", "-c", f"kill -{how.value} {self._pid}")
            subprocess.run(kill, check=True)
            self._process.communicate(timeout=180)

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the private engine ended:\n{self._log.read_text()[-4000:]}")
        with contextlib.suppress(docker.errors.DockerException, OSError):
            if self.socket.stat().st_uid != os.getuid():
                subprocess.run(as_root("chown", os.getuid(), self.socket), check=True)
            with contextlib.closing(self.client()) as client:
                return client.ping()
        return False

    def _command(self):
        raise NotImplementedError

    def _shut_down(self):
        self.stop()


class PrivateDocker(PrivateEngine):
    """dockerd. `settings` go into its daemon.json, such as `{"live-restore": True}`."""

    def __init__(self, settings=None):
        self._settings = settings or {}

    def _command(self):
        config = self.directory / "daemon.json"
        config.write_text(json.dumps(self._daemon_json()))
        return "dockerd", "--config-file", config

    def _daemon_json(self):
        return {
            "hosts": [f"unix://{self.socket}"],
            "data-root": str(self.directory / "data"),
            "exec-root": str(self.directory / "run"),
            "pidfile": str(self.directory / "pid"),
            "iptables": False,
            "ip6tables": False,
            "ip-forward": False,
            "ip-masq": False,
            **self._settings,
        }


class Docker26(PrivateDocker):
    """Debian 13's dockerd, which `need_docker_26` unpacks."""

    def _command(self):
        return DOCKER_26 / "sbin/dockerd", *super()._command()[1:]


class ContainerdStoreDocker(Docker26):
    """With the image store of Docker Desktop and of a new install of Docker 29."""

    def __init__(self):
        super().__init__({"features": {"containerd-snapshotter": True}})


class SmallDiskDocker(PrivateDocker):
    """dockerd on a small disk of its own, which can be filled without harm to the machine's."""

    @contextlib.contextmanager
    def full_disk(self):
        filler = self.directory / "data" / "filler"
        fill = self.namespaces.inside(
            "env", "LC_ALL=C", "dd", "if=/dev/zero", f"of={filler}", "bs=1M"
        )
        try:
            errors = subprocess.run(fill, stderr=subprocess.PIPE, text=True).stderr
            assert "No space left" in errors, errors
            yield
        finally:
            subprocess.run(self.namespaces.inside("rm", filler), check=True)

    def _command(self):
        if not (data := self.directory / "data").exists():
            data.mkdir()
            mount = ("mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", data)
            subprocess.run(self.namespaces.inside(*mount), check=True)
        return super()._command()


class XfsDocker(PrivateDocker):
    """dockerd with overlay2 on an XFS that has project quotas."""

    def __init__(self):
        super().__init__({"storage-driver": "overlay2"})

    def _command(self):
        if not (data := self.directory / "data").exists():
            data.mkdir()
            disk = self.directory / "xfs.img"
            subprocess.run(["mkfs.xfs", "-q", "-d", f"file,name={disk},size=2g"], check=True)
            mount = ("mount", "-o", "loop,pquota", disk, data)
            subprocess.run(self.namespaces.inside(*mount), check=True)
        return super()._command()


class GvisorDocker(PrivateDocker):
    """dockerd whose default runtime is gVisor."""

    def __init__(self):
        runsc = {"path": shutil.which("runsc"), "runtimeArgs": ["--network=none"]}
        super().__init__({"runtimes": {"runsc": runsc}, "default-runtime": "runsc"})


class RemoteDocker(PrivateDocker):
    """dockerd on TCP with mutual TLS. Its clients must be on its network."""

    ADDRESS = "tcp://127.0.0.1:2376"

    @property
    def env(self):
        # requests would trust these in place of the engine's CA.
        bundles = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        return {
            **{key: value for key, value in super().env.items() if key not in bundles},
            "DOCKER_HOST": self.ADDRESS,
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(self.directory / "tls"),
        }

    def _daemon_json(self):
        tls = self.directory / "tls"
        if not tls.exists():
            write_certificates(tls)
        return {
            **super()._daemon_json(),
            "hosts": [f"unix://{self.socket}", self.ADDRESS],
            "tlsverify": True,
            "tlscacert": str(tls / "ca.pem"),
            "tlscert": str(tls / "server-cert.pem"),
            "tlskey": str(tls / "server-key.pem"),
        }


class PrivatePodman(PrivateEngine):
    """Podman's Docker-compatible service."""

    def _command(self):
        return *self._podman(), "system", "service", "--time", "0", f"unix://{self.socket}"

    def _podman(self):
        config = self.directory / "containers.conf"
        # Podman's own defaults can be more than the machine allows.
        config.write_text(
            '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
            f'[network]\nnetwork_config_dir = "{self.directory}/networks"\n'
            '[engine]\nlock_type = "file"\n'
        )
        registries = self._registries()
        return (
            *("env", f"CONTAINERS_CONF={config}", f"CONTAINERS_REGISTRIES_CONF={registries}"),
            *(f"TMPDIR={self.directory}", "podman", "--runtime", "runc"),
            *("--cgroup-manager", "cgroupfs", "--events-backend", "file"),
            *("--root", self.directory / "data", "--runroot", self.directory / "run"),
            *("--tmpdir", self.directory / "tmp"),
        )

    def _registries(self):
        # Docker lets a registry on loopback speak plain HTTP, and Podman must be told to.
        registries = self.directory / "registries.conf"
        registries.write_text('[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
        return registries

    def _shut_down(self):
        # Podman's containers outlive its service.
        self.stop()
        remove = self.namespaces.inside(*self._podman(), "rm", "--all", "--force", "--time", "0")
        subprocess.run(remove, stdout=subprocess.DEVNULL, check=True)


class RootlessPodman(PrivatePodman):
    """Podman's service as this user, with a store of its own."""

    surroundings = OwnDirectory

    def _podman(self):
        return (
            *("env", f"CONTAINERS_REGISTRIES_CONF={self._registries()}", "podman"),
            *("--root", self.directory / "data", "--runroot", self.directory / "run"),
            *("--tmpdir", self.directory / "tmp"),
        )
