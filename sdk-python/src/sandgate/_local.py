"""The private controller behind `Client.local()`."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import threading
import weakref
from pathlib import Path

from sandgate._errors import error_for
from sandgate._limits import LOCAL_START_SECONDS, LOCAL_STOP_SECONDS

_PROGRAM = "sandgate-controller"
_LOG_TAIL_BYTES = 2000


class LocalController:
    """Ends when it is closed or dropped, and with this process however that ends."""

    def __init__(
        self, state_dir: str | os.PathLike[str] | None, config: str | os.PathLike[str] | None
    ) -> None:
        command: list[str | os.PathLike[str]] = [_find_program(), "serve", "--exit-with-stdin"]
        directory = Path(tempfile.mkdtemp(prefix="sandgate-"))
        self.client_config = directory / "client.toml"
        self._log = directory / "controller.log"
        command += ["--listen", "127.0.0.1:0", "--client-config", self.client_config]
        command += ["--state-dir", Path(state_dir).expanduser()] if state_dir else []
        command += ["--config", Path(config).expanduser()] if config else []
        try:
            with self._log.open("wb") as log:
                # In its own session it outlives a Ctrl-C, and serves the clean-up that follows.
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            shutil.rmtree(directory)
            raise error_for("INVALID_CONFIG", f"cannot run {command[0]}: {error}") from error
        self._finalizer = weakref.finalize(self, _stop, process, directory, os.getpid())
        self._process = process

    def close(self) -> None:
        self._finalizer()

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        timer = threading.Timer(LOCAL_START_SECONDS, self._process.kill)
        timer.start()
        try:
            line = self._process.stdout.readline()
        finally:
            timer.cancel()
        if not line.startswith(b"listening on "):
            tail = self._log.read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
            raise error_for("UNAVAILABLE", f"{_PROGRAM} did not start: {tail or 'no output'}")


def _find_program() -> str:
    # The wheel's copy comes first: it matches this package, and its venv may not be activated.
    found = shutil.which(_PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(_PROGRAM)
    if not found:
        raise error_for(
            "INVALID_CONFIG",
            f"`{_PROGRAM}` is neither in this Python environment nor on PATH. Install the "
            "`sandgate-programs` wheel, or `cargo install` Sandgate",
        )
    return found


def _stop(process: subprocess.Popen[bytes], directory: Path, owner: int) -> None:
    if os.getpid() != owner:
        return
    # Closing its input would not do: a forked child may hold that pipe too.
    with process:
        process.terminate()
        try:
            process.wait(LOCAL_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    shutil.rmtree(directory, ignore_errors=True)
