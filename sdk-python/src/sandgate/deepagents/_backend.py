"""The backend for one sandbox."""

import posixpath

from sandgate import AsyncSandbox, Sandbox
from sandgate.deepagents._base import DEFAULT_COMMAND_TIMEOUT, DEFAULT_MAX_OUTPUT_SIZE, BaseBackend


class SandgateBackend(BaseBackend):
    """Runs an agent's commands and file tools in a sandbox, which it never creates or destroys.

    It needs the capabilities `exec`, `files.read` and `files.write`. Commands start in
    `working_dir`, by default the sandbox's, and relative paths resolve against it. A command
    without a timeout of its own gets `command_timeout` seconds, and output over `max_output_size`
    bytes loses its middle. The sandbox's failures are results that start with `Sandbox error:`.
    With `prefer_bash`, commands run under bash if the image has it and the spec names no shell.
    """

    def __init__(
        self,
        sandbox: Sandbox | AsyncSandbox,
        *,
        working_dir: str | None = None,
        command_timeout: float = DEFAULT_COMMAND_TIMEOUT,
        max_output_size: int = DEFAULT_MAX_OUTPUT_SIZE,
        prefer_bash: bool = True,
    ) -> None:
        async def get_async_sandbox() -> AsyncSandbox:
            return AsyncSandbox.from_handle(sandbox)

        self._sandbox = sandbox
        cwd = posixpath.join(sandbox.state.working_dir, working_dir) if working_dir else None
        super().__init__(
            lambda: Sandbox.from_handle(sandbox),
            get_async_sandbox,
            working_dir=cwd,
            command_timeout=command_timeout,
            max_output_size=max_output_size,
            prefer_bash=prefer_bash,
        )

    @property
    def id(self) -> str:
        return self._sandbox.id

    @property
    def working_dir(self) -> str:
        return self._cwd or self._sandbox.state.working_dir

    def describe(self) -> str:
        """A few sentences on the shell, the user and the limits in force, for a system prompt."""
        return self._describe(self._sandbox.state)
