"""What a user would run instead of Sandgate, each behind the few calls that are timed."""

import asyncio
import contextlib
import io
import logging
import secrets
import socket
import subprocess
import tarfile

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from harness import eventually
from harness.paths import CACHE

WORKSPACE = "/workspace"


@contextlib.contextmanager
def hardened(engine, image, command, **changes):
    """A container with the limits that Sandgate gives by default."""
    settings = {
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "network_mode": "none",
        "mem_limit": "2g",
        "memswap_limit": "2g",
        "nano_cpus": min(2, engine.info()["NCPU"]) * 10**9,
        "pids_limit": 512,
        "working_dir": WORKSPACE,
        **changes,
    }

    def run():
        container = engine.containers.run(image, command, detach=True, **settings)
        started.callback(container.remove, force=True)
        return container

    with contextlib.ExitStack() as started:
        yield run


class EngineExec(BaseSandbox):
    """One engine exec for a command, one archive call for a file, and Deep Agents' own helpers."""

    def __init__(self, container):
        self.container = container

    @property
    def id(self):
        return self.container.id

    def execute(self, command, *, timeout=None):
        limited = ["timeout", "--kill-after=2", str(timeout or 150), "sh", "-c", command]
        done = self.container.exec_run(limited)
        return ExecuteResponse(done.output.decode(errors="replace"), done.exit_code)

    def stream(self, command):
        return self.container.exec_run(["sh", "-c", command], stream=True).output

    def upload_files(self, files):
        for path, content in files:
            packed = io.BytesIO()
            with tarfile.TarFile(fileobj=packed, mode="w") as archive:
                member = tarfile.TarInfo(path.removeprefix("/"))
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            self.container.put_archive("/", packed.getvalue())
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        responses = []
        for path in paths:
            packed = b"".join(self.container.get_archive(path)[0])
            with tarfile.TarFile(fileobj=io.BytesIO(packed)) as archive:
                content = archive.extractfile(archive.next()).read()
            responses.append(FileDownloadResponse(path, content))
        return responses


class SweRex:
    """SWE-ReX's own server and client, on the host's loopback so that no proxy is between them."""

    def __init__(self, stack, engine, image):
        from swerex.runtime import abstract
        from swerex.runtime.remote import RemoteRuntime

        logging.getLogger("rex-runtime").setLevel(logging.CRITICAL)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        token = secrets.token_hex()
        command = ["python3", "-m", "swerex.server", "--host", "127.0.0.1", "--port", str(port)]
        run = hardened(
            engine,
            image,
            [*command, "--auth-token", token],
            network_mode="host",
            volumes={str(CACHE / "swe-rex"): {"bind": "/opt/swe-rex", "mode": "ro"}},
            environment={"PYTHONPATH": "/opt/swe-rex"},
        )
        self.container = stack.enter_context(run)()
        self._messages = abstract
        self._runtime = RemoteRuntime(host="http://127.0.0.1", port=port, auth_token=token)
        self._loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
        eventually(lambda: self._wait(self._runtime.is_alive()), message="SWE-ReX answers")

    def execute(self, command):
        request = self._messages.Command(command=command, shell=True)
        return self._wait(self._runtime.execute(request)).stdout

    def read(self, path):
        return self._wait(
            self._runtime.read_file(self._messages.ReadFileRequest(path=path))
        ).content

    def write(self, path, content):
        request = self._messages.WriteFileRequest(path=path, content=content)
        self._wait(self._runtime.write_file(request))

    def _wait(self, call):
        return self._loop.run_until_complete(call)


def local_shell(command, shell="sh"):
    """The limit: no container at all."""
    return subprocess.run([shell, "-c", command], capture_output=True, text=True).stdout
