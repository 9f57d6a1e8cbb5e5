"""The methods that Deep Agents calls, for any way of choosing the sandbox."""

import functools
import re
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from deepagents.backends import protocol as tools
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.tools import BaseTool

from sandgate import AsyncSandbox, Capture, Sandbox, SandboxState
from sandgate.deepagents._async_tools import AsyncTools
from sandgate.deepagents._blocking_tools import Tools
from sandgate.deepagents._code_tool import CodeSettings, code_tool
from sandgate.deepagents._overrides import AsyncCaller, async_caller

DEFAULT_COMMAND_TIMEOUT = 150
DEFAULT_MAX_OUTPUT_SIZE = 1 << 20

P = ParamSpec("P")
T = TypeVar("T")
AsyncMethod: TypeAlias = Callable[Concatenate["BaseBackend", P], Coroutine[Any, Any, T]]


def _honours_override(method: AsyncMethod[P, T]) -> AsyncMethod[P, T]:
    """If a subclass overrides the blocking twin of this method, async calls go there too."""
    name = method.__name__.removeprefix("a")

    @functools.wraps(method)
    async def dispatch(self: "BaseBackend", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._is_overridden(name):
            override: Callable[[], T] = functools.partial(getattr(self, name), *args, **kwargs)
            return await AsyncCaller().run_override(override)
        return await method(self, *args, **kwargs)

    return dispatch


class BaseBackend(BaseSandbox):
    """The two functions give the sandbox for a blocking call and for an async call."""

    enable_capture_offload = True
    # Older releases of Deep Agents lack this attribute.
    grep_exclude_dirs: tuple[str, ...] = (".git",)

    def __init__(
        self,
        get_sandbox: Callable[[], Sandbox],
        get_async_sandbox: Callable[[], Awaitable[AsyncSandbox]],
        *,
        working_dir: str | None,
        command_timeout: float,
        max_output_size: int,
        prefer_bash: bool,
    ) -> None:
        if not command_timeout > 0:
            raise ValueError(f"command_timeout must be positive, not {command_timeout}")
        if not max_output_size > 0:
            raise ValueError(f"max_output_size must be positive, not {max_output_size}")
        self._cwd = working_dir
        self._timeout = command_timeout
        self._max_output = max_output_size
        self._prefer_bash = prefer_bash
        self._get_sandbox = get_sandbox
        self._get_async_sandbox = get_async_sandbox
        self._tools = Tools(get_sandbox, working_dir, prefer_bash)
        self._async_tools = AsyncTools(get_async_sandbox, working_dir, prefer_bash)

    def execute(self, command: str, *, timeout: float | None = None) -> tools.ExecuteResponse:
        return self._execute(command, timeout, self._max_output, None).response

    @_honours_override
    async def aexecute(
        self, command: str, *, timeout: float | None = None
    ) -> tools.ExecuteResponse:
        return (await self._aexecute(command, timeout, self._max_output, None)).response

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
        if not self.enable_capture_offload or self._is_overridden("execute"):
            return tools.ExecuteOffloadResult(False, self.execute(command, timeout=timeout))
        capture = Capture(self._tools.resolve(capture_path), max_capture_bytes)
        return self._execute(command, timeout, min(max_inline_bytes, self._max_output), capture)

    @_honours_override
    async def aexecute_with_offload(
        self,
        command: str,
        capture_path: str,
        *,
        max_inline_bytes: int,
        max_capture_bytes: int | None = None,
        timeout: float | None = None,
    ) -> tools.ExecuteOffloadResult:
        guarded = self._is_overridden("execute") or self._is_overridden("aexecute")
        if not self.enable_capture_offload or guarded:
            return tools.ExecuteOffloadResult(False, await self.aexecute(command, timeout=timeout))
        capture = Capture(self._tools.resolve(capture_path), max_capture_bytes)
        inline_bytes = min(max_inline_bytes, self._max_output)
        return await self._aexecute(command, timeout, inline_bytes, capture)

    def ls(self, path: str) -> tools.LsResult:
        return self._tools.ls(path)

    @_honours_override
    async def als(self, path: str) -> tools.LsResult:
        return await self._async_tools.ls(path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> tools.ReadResult:
        return self._tools.read(file_path, offset, limit)

    @_honours_override
    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> tools.ReadResult:
        return await self._async_tools.read(file_path, offset, limit)

    def write(self, file_path: str, content: str) -> tools.WriteResult:
        return self._tools.write(file_path, content)

    @_honours_override
    async def awrite(self, file_path: str, content: str) -> tools.WriteResult:
        return await self._async_tools.write(file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> tools.EditResult:
        return self._tools.edit(file_path, old_string, new_string, replace_all)

    @_honours_override
    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> tools.EditResult:
        return await self._async_tools.edit(file_path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> tools.DeleteResult:
        return self._tools.delete(file_path)

    @_honours_override
    async def adelete(self, file_path: str) -> tools.DeleteResult:
        return await self._async_tools.delete(file_path)

    def glob(self, pattern: str, path: str | None = None) -> tools.GlobResult:
        return self._tools.glob(pattern, path)

    @_honours_override
    async def aglob(self, pattern: str, path: str | None = None) -> tools.GlobResult:
        return await self._async_tools.glob(pattern, path)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> tools.GrepResult:
        return self._tools.grep(pattern, path, glob, max_count, self.grep_exclude_dirs)

    @_honours_override
    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> tools.GrepResult:
        return await self._async_tools.grep(pattern, path, glob, max_count, self.grep_exclude_dirs)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[tools.FileUploadResponse]:
        return self._tools.upload(files)

    @_honours_override
    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[tools.FileUploadResponse]:
        return await self._async_tools.upload(files)

    def download_files(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        return self._tools.download(paths)

    @_honours_override
    async def adownload_files(self, paths: list[str]) -> list[tools.FileDownloadResponse]:
        return await self._async_tools.download(paths)

    def code_tool(self, *, context: str = "default", interpreter: str | None = None) -> BaseTool:
        """The tool `run_python`, for an agent's `tools`: cells that keep their variables.

        It has this backend's sandbox, working directory, timeout and output limit. It does not go
        through `execute`, so a subclass's guard there does not see it.
        """
        settings = CodeSettings(context, interpreter, self._cwd, self._timeout, self._max_output)
        return code_tool(self._get_sandbox, self._get_async_sandbox, settings)

    def _describe(self, state: SandboxState) -> str:
        # The controller describes a command that asks for bash.
        text = state.description
        if not self._prefer_bash:
            text = re.sub(r", under bash\b[^.]*", ", under sh", text, count=1)
        start = f" Your commands start in {self._cwd}." if self._cwd else ""
        return (
            f"{text}{start} By default a command is ended after {self._timeout:g} seconds. "
            f"Output over {self._max_output:,} bytes loses its middle."
        )

    def _is_overridden(self, name: str) -> bool:
        """By a subclass, or by an assignment to this instance or this class."""
        return getattr(getattr(self, name), "__func__", None) is not _OWN_METHODS[name]

    def _execute(
        self, command: str, timeout: float | None, max_bytes: int, capture: Capture | None
    ) -> tools.ExecuteOffloadResult:
        if caller := async_caller.get():
            return caller.wait_for(lambda: self._aexecute(command, timeout, max_bytes, capture))
        timeout = self._timeout if timeout is None else timeout
        return self._tools.execute(command, timeout, max_bytes, capture)

    async def _aexecute(
        self, command: str, timeout: float | None, max_bytes: int, capture: Capture | None
    ) -> tools.ExecuteOffloadResult:
        timeout = self._timeout if timeout is None else timeout
        return await self._async_tools.execute(command, timeout, max_bytes, capture)


_OWN_METHODS = dict(vars(BaseBackend))
