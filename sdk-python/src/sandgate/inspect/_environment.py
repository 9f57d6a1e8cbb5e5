"""Inspect's `SandboxEnvironment`, on one Sandgate sandbox."""

import contextlib
import errno
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

import sandgate
from sandgate import AsyncClient, AsyncSandbox, Exit, Gap, Stderr, Stdout
from sandgate.inspect._config import CONFIG_FILES, Config, metadata_names
from sandgate.inspect._run import RUN_LABEL, SAMPLE_LABEL, TASK_LABEL, Run, destroy_all

logger = logging.getLogger("sandgate")

_ERRNOS = {
    "FILE_NOT_FOUND": errno.ENOENT,
    "FILE_PERMISSION_DENIED": errno.EACCES,
    "IS_DIRECTORY": errno.EISDIR,
    "NOT_A_DIRECTORY": errno.ENOTDIR,
    "NOT_A_FILE": errno.EINVAL,
    "NO_SPACE": errno.ENOSPC,
}
_CANNOT_EXECUTE = 126


@sandboxenv(name="sandgate")
class SandgateEnvironment(SandboxEnvironment):
    """`sandbox().as_type(SandgateEnvironment).sandbox` is the `AsyncSandbox` itself."""

    _run: ClassVar[Run | None] = None

    def __init__(self, sandbox: AsyncSandbox, client_config: Path) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._client_config = client_config

    @classmethod
    def config_files(cls) -> list[str]:
        return [*CONFIG_FILES, "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        if cls._run is None:
            cls._run = Run(await AsyncClient.configured_or_local())
        cls._run.open_tasks += 1
        try:
            # A file that uses a sample's metadata can be read only with that sample.
            if not metadata_names(config):
                await cls._run.prepare(config, {})
        except BaseException:
            # Inspect calls `task_cleanup` only after a success.
            if run := cls._release_run():
                await run.client.close()
            raise

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if (run := cls._run) is None:
            raise RuntimeError("call `task_init` before `sample_init`")
        sandboxes = await run.create(task_name, config, metadata)
        return {name: cls(each, run.client.config_path) for name, each in sandboxes.items()}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        # The first is the sandbox, and its services go with it.
        sandbox = next(iter(environments.values())).as_type(cls).sandbox
        try:
            await sandbox.destroy()
        except sandgate.SandboxError as error:
            # An error would cost the sample its score, and `task_cleanup` tries again.
            logger.warning("could not destroy sandbox %s yet: %s", sandbox.id, error)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        if (run := cls._release_run()) is None:
            return
        async with run.client:
            remaining = await run.remaining()
            if cleanup:
                await destroy_all(remaining)
            elif remaining:
                lines = [f"Kept {_describe(sandbox)}" for sandbox in remaining]
                lines.append("Remove them with: inspect sandbox cleanup sandgate [ID]")
                print(*lines, sep="\n", file=sys.stderr)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        async with await AsyncClient.configured_or_local() as client:
            found = await client.list({RUN_LABEL: ""})
            if id is None:
                # An administrator also sees the evals of others.
                identity = (await client.who_am_i()).identity
                found = [sandbox for sandbox in found if sandbox.state.owner == identity]
            elif not (found := [sandbox for sandbox in found if id in (sandbox.id, sandbox.name)]):
                sys.exit(f"Inspect has no sandbox {id}. `sandgate ls -l {RUN_LABEL}` lists them.")
            await destroy_all(found)
            for sandbox in found:
                print(f"Removed {_describe(sandbox)}")

    @classmethod
    def _release_run(cls) -> Run | None:
        """Gives the run if this was its last task."""
        if (run := cls._run) is not None:
            run.open_tasks -= 1
            if run.open_tasks == 0:
                cls._run = None
                return run
        return None

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """A command runs at most once, whatever `timeout_retry` says."""
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        output = {Stdout: bytearray(), Stderr: bytearray()}
        _refuse_null_bytes(*cmd, cwd or "", *(env or {}).values())
        with _as_inspect_errors():
            try:
                process = await self.sandbox.spawn(
                    cmd,
                    stdin=input or b"",
                    cwd=cwd,
                    env=env,
                    # To Inspect's Docker provider, "" and 0 also mean none.
                    user=user or None,
                    timeout=timeout or None,
                )
            except sandgate.SandboxError as error:
                # A model can cause these, as by removing the working directory.
                if error.code not in ("SPAWN_FAILED", "LIMIT_EXCEEDED"):
                    raise
                return ExecResult(False, _CANNOT_EXECUTE, "", error.message)
            async with process:
                async for event in process:
                    if isinstance(event, Stdout | Stderr):
                        # As with Inspect's Docker provider, each stream keeps its end.
                        tail = output[type(event)]
                        tail += event.data
                        del tail[:-limit]
                    elif isinstance(event, Gap):
                        output[Stderr] += f"\n[{event.length} bytes of output were lost]\n".encode()
                    elif isinstance(event, Exit):
                        ended = event
        stdout, stderr = (stream.decode(errors="replace") for stream in output.values())
        # Docker has no limits by default, so one that is hit may explain a different score.
        if hit := ended.limits_hit:
            logger.warning("a command in %s hit a limit: %s", self.sandbox.id, ", ".join(hit))
        if ended.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr or None, reason="command")
        if ended.exit_code == _CANNOT_EXECUTE and process.pid == 0:
            raise PermissionError(errno.EACCES, stderr.strip(), cmd[0])
        return ExecResult(ended.exit_code == 0, ended.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _refuse_null_bytes(file)
        with _as_inspect_errors(file):
            await self.sandbox.write_file(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        _refuse_null_bytes(file)
        with _as_inspect_errors(file):
            content = await self.sandbox.read_file(file, length=limit + 1, user=user)
        if len(content) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        command = ["env", f"SANDGATE_CONFIG={self._client_config}", "sandgate", "exec", "-it"]
        command += ["-u", user] if user else []
        command += [self.sandbox.id, "bash", "-l"]
        return SandboxConnection(type="sandgate", command=shlex.join(command))

    def default_polling_interval(self) -> float:
        return 0.2


def _refuse_null_bytes(*texts: str) -> None:
    if any("\0" in text for text in texts):
        # By these words of `subprocess`, Inspect knows a mistake that the model can mend.
        raise ValueError("embedded null byte")


@contextlib.contextmanager
def _as_inspect_errors(file: str | None = None) -> Iterator[None]:
    try:
        yield
    except sandgate.FileError as error:
        number = _ERRNOS.get(error.code, errno.EIO)
        cause = os.strerror(number) if error.code in _ERRNOS else error.message
        raise OSError(number, cause, file or error.path) from error
    except sandgate.UserNotAllowedError as error:
        raise SandboxUserUnsupportedError(str(error)) from error
    except sandgate.InvalidArgumentError as error:
        if error.metadata.get("field") != "user":
            raise
        raise SandboxUserUnsupportedError(str(error)) from error
    except (
        sandgate.NotRunningError,
        sandgate.SandboxNotFoundError,
        sandgate.UnavailableError,
    ) as error:
        raise SandboxUnavailableError(str(error)) from error


def _describe(sandbox: AsyncSandbox) -> str:
    labels = sandbox.state.labels
    return f"{sandbox.id} (task {labels.get(TASK_LABEL)}, sample {labels.get(SAMPLE_LABEL)})"
