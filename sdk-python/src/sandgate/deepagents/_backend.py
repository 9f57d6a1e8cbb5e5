"""The backend that Deep Agents calls."""

import dataclasses
import functools
import posixpath
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from deepagents.backends import protocol as tools
from deepagents.backends.sandbox import BaseSandbox

from sandgate._async import AsyncSandbox
from sandgate._limits import MIB
from sandgate._sandbox import Sandbox
from sandgate._threads import run
from sandgate.deepagents import _bounds, _commands
from sandgate.deepagents._file_tools import FileTools
from sandgate.v1 import processes_pb2

P = ParamSpec("P")
T = TypeVar("T")

# Older releases of Deep Agents lack this field.
_MARKER_FIELD = {"preview_has_truncation_marker"} & {
    field.name for field in dataclasses.fields(tools.ExecuteOffloadResult)
}


def _awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The inherited twins would run shell helpers, or could not be cancelled."""

    @functools.wraps(method)
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # By name, so that a subclass's override counts for both.
        result: T = await run(lambda: getattr(self, method.__name__)(*args, **kwargs))
        return result

    return twin


class SandgateBackend(BaseSandbox):
    """Runs an agent's commands and file tools in a sandbox, which it never creates or destroys.

    It needs the capabilities `exec`, `files.read` and `files.write`. Commands start in
    `working_dir`, by default the sandbox's, and relative paths resolve against it. A command
    without a timeout of its own gets `command_timeout` seconds, and output over `max_output_size`
    bytes loses its middle. The sandbox's failures are results that start with `Sandbox error:`.
    """

    enable_capture_offload = True

    def __init__(
        self,
        sandbox: Sandbox | AsyncSandbox,
        *,
        working_dir: str | None = None,
        command_timeout: float = 150,
        max_output_size: int = MIB,
    ) -> None:
        if not command_timeout > 0:
            raise ValueError(f"command_timeout must be positive, not {command_timeout}")
        if not max_output_size > 0:
            raise ValueError(f"max_output_size must be positive, not {max_output_size}")
        self._sandbox = sandbox._blocking if isinstance(sandbox, AsyncSandbox) else sandbox
        self._cwd = posixpath.join(sandbox.state.working_dir, working_dir) if working_dir else None
        self._timeout = command_timeout
        self._max_output = max_output_size
        self._files = FileTools(self._sandbox, self._cwd)

    @property
    def id(self) -> str:
        return self._sandbox.id

    @property
    def working_dir(self) -> str:
        return self._cwd or self._sandbox.state.working_dir

    def describe(self) -> str:
        """A few sentences on the limits in force, for a system prompt."""
        state = self._sandbox.state
        return _bounds.describe(state, self.working_dir, self._timeout, self._max_output)

    def execute(self, command: str, *, timeout: float | None = None) -> tools.ExecuteResponse:
        timeout = self._timeout if timeout is None else timeout
        outcome = _commands.execute(self._sandbox, command, self._cwd, timeout, self._max_output)
        return outcome.response

    def execute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: float | None = None,
    ) -> tools.ExecuteOffloadResult:
        # A subclass that guards or logs `execute` must see every command.
        if not self.enable_capture_offload or type(self).execute is not SandgateBackend.execute:
            response = self.execute(command, timeout=timeout)
            return tools.ExecuteOffloadResult(offloaded=False, response=response)
        inline = min(max_inline_bytes, self._max_output)
        capture = processes_pb2.Capture(
            path=self._files.resolve(capture_path),
            max_inline_bytes=inline,
            max_capture_bytes=max_capture_bytes,
        )
        timeout = self._timeout if timeout is None else timeout
        outcome = _commands.execute(self._sandbox, command, self._cwd, timeout, inline, capture)
        marker = dict.fromkeys(_MARKER_FIELD, outcome.lines_omitted)
        return tools.ExecuteOffloadResult(outcome.captured, outcome.response, **marker)

    def ls(self, path: str) -> tools.LsResult:
        return self._files.ls(path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> tools.ReadResult:
        return self._files.read(file_path, offset, limit)

    def write(self, file_path: str, content: str) -> tools.WriteResult:
        return self._files.write(file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> tools.EditResult:
        return self._files.edit(file_path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> tools.DeleteResult:
        return self._files.delete(file_path)

    def glob(self, pattern: str, path: str | None = None) -> tools.GlobResult:
        return self._files.glob(pattern, path)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> tools.GrepResult:
        return self._files.grep(pattern, path, glob, max_count)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[tools.FileUploadResponse]:
        return self._files.upload(files)

    def download_files(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        return self._files.download(paths)

    aexecute = _awaitable(execute)
    aexecute_with_offload = _awaitable(execute_with_offload)
    als = _awaitable(ls)
    aread = _awaitable(read)
    awrite = _awaitable(write)
    aedit = _awaitable(edit)
    adelete = _awaitable(delete)
    aglob = _awaitable(glob)
    agrep = _awaitable(grep)
    aupload_files = _awaitable(upload_files)
    adownload_files = _awaitable(download_files)
