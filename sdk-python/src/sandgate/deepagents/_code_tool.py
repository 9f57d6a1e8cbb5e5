"""The tool `run_python`, whose charts reach the model as images."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from langchain_core.tools import BaseTool, StructuredTool

from sandgate import AnnotatedResult, AsyncSandbox, Cell, Sandbox, SandboxError
from sandgate.deepagents import _results as results

Content: TypeAlias = str | list[dict[str, str]]

_DESCRIPTION = (
    "Runs Python in the sandbox, like a notebook's cell: variables and imports are kept between "
    "calls, so load data once. Returns what the code prints, the value of its last expression, "
    "whatever it passes to display(), and each matplotlib figure as an image. A figure is closed "
    "once it is shown, so draw and save it in one call, before plt.show(). Top-level await "
    "works. After `timeout`, by default {timeout:g} seconds, the code is interrupted."
)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Providers refuse a request with many images, and the message stays in every later request.
_MAX_IMAGES = 10
_MAX_TIMEOUT_SECONDS = 366 * 24 * 3600


@dataclass(frozen=True)
class CodeSettings:
    context: str
    interpreter: str | None
    cwd: str | None
    timeout: float
    max_output_bytes: int

    def arguments(self, code: str, timeout: float | None) -> dict[str, Any]:
        """For `exec_annotated`."""
        return {
            "command": Cell(code, self.context, self.interpreter),
            "timeout": min(timeout or self.timeout, _MAX_TIMEOUT_SECONDS),
            "cwd": self.cwd,
            "max_output_bytes": self.max_output_bytes,
            # A cell that ignores its interrupt has 5 s before it is killed.
            "answer_timeout": 5 + results.ANSWER_TIMEOUT_SECONDS,
        }


def code_tool(
    get_sandbox: Callable[[], Sandbox],
    get_async_sandbox: Callable[[], Awaitable[AsyncSandbox]],
    settings: CodeSettings,
) -> BaseTool:
    def run(
        code: Annotated[str, "The Python code."],
        timeout: Annotated[float | None, "In seconds."] = None,
    ) -> Content:
        try:
            return _content(get_sandbox().exec_annotated(**settings.arguments(code, timeout)))
        except (SandboxError, ValueError) as error:
            return f"Sandbox error: {error}"

    async def arun(code: str, timeout: float | None = None) -> Content:
        try:
            sandbox = await get_async_sandbox()
            return _content(await sandbox.exec_annotated(**settings.arguments(code, timeout)))
        except (SandboxError, ValueError) as error:
            return f"Sandbox error: {error}"

    description = _DESCRIPTION.format(timeout=settings.timeout)
    return StructuredTool.from_function(run, arun, name="run_python", description=description)


def _content(result: AnnotatedResult) -> Content:
    text = result.text.rstrip() or "[The code ran, and showed nothing.]"
    if result.error:
        text = f"Sandbox error: {result.error}\n\nOutput so far:\n{result.text}"
    images = []
    for shown in result.results:
        for mime_type in _IMAGE_TYPES:
            if isinstance(data := shown.formats.get(mime_type), bytes):
                encoded = base64.b64encode(data).decode()
                images.append({"type": "image", "base64": encoded, "mime_type": mime_type})
                break
    if len(images) > _MAX_IMAGES:
        text += f"\n[Only the first {_MAX_IMAGES} of {len(images)} images are shown.]"
    return [{"type": "text", "text": text}, *images[:_MAX_IMAGES]] if images else text
