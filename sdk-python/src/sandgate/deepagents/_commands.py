"""Runs a command for a model: one text, an exit code, and never an exception."""

import time
from dataclasses import dataclass

from deepagents.backends.protocol import ExecuteResponse

from sandgate._errors import SandboxError, UnavailableError, protocol_error
from sandgate._events import Exit, Gap
from sandgate._limits import TIMEOUT_SLACK_SECONDS
from sandgate._process import CommandOptions, Process, exec_request
from sandgate._sandbox import Sandbox
from sandgate.deepagents import _bounds
from sandgate.v1 import processes_pb2 as pb

_TIMED_OUT = 124
_MAX_TIMEOUT_SECONDS = 366 * 24 * 3600
# A capture's preview has this size whatever the inline limit is.
_PREVIEW_BYTES = 4096


@dataclass
class Outcome:
    response: ExecuteResponse
    captured: bool = False
    lines_omitted: bool = False


def sandbox_error(error: Exception) -> str:
    return f"Sandbox error: {error}"


def execute(
    sandbox: Sandbox,
    command: str,
    cwd: str | None,
    timeout: float,
    max_output_bytes: int,
    capture: pb.Capture | None = None,
) -> Outcome:
    if not timeout > 0:
        message = f"Error: timeout must be a positive number of seconds, not {timeout}."
        return Outcome(ExecuteResponse(message, 1))
    timeout = min(timeout, _MAX_TIMEOUT_SECONDS)
    options: CommandOptions = {"cwd": cwd, "timeout": timeout, "merge_output": True}
    transcript = _Transcript(max(max_output_bytes, _PREVIEW_BYTES))
    deadline = time.monotonic() + timeout + TIMEOUT_SLACK_SECONDS
    process = None
    try:
        request = exec_request(sandbox.id, command, options)
        if capture is None:
            request.max_output_bytes = max_output_bytes
        else:
            request.capture.CopyFrom(capture)
        with Process(sandbox._connection, request, deadline=deadline) as process:
            ended = transcript.read(process)
    except (SandboxError, ValueError) as error:
        late = isinstance(error, UnavailableError) and time.monotonic() >= deadline
        if (late and process) or getattr(error, "code", None) == "DEADLINE_EXCEEDED":
            return Outcome(_unanswered(transcript, timeout))
        return Outcome(_failed(error, transcript))

    captured = process._follower.captured
    # A preview's gap is not a loss: the file holds it.
    truncated = ended.truncated or (transcript.has_gap and not captured)
    output = _with_notes(transcript.text(), _bounds.notes(ended, sandbox.state.limits, timeout))
    response = ExecuteResponse(
        output, _TIMED_OUT if ended.timed_out else ended.exit_code, truncated
    )
    return Outcome(response, captured, transcript.lines_omitted)


def _unanswered(transcript: "_Transcript", timeout: float) -> ExecuteResponse:
    note = (
        f"The command timed out after {timeout:g} s, and the sandbox did not answer in "
        f"{TIMEOUT_SLACK_SECONDS} s more. The command's state is unknown: it may still run."
    )
    return ExecuteResponse(_with_notes(transcript.text(), [note]), _TIMED_OUT, transcript.has_gap)


def _failed(error: Exception, transcript: "_Transcript") -> ExecuteResponse:
    output = transcript.text()
    so_far = f"\n\nOutput so far:\n{output}" if output else ""
    return ExecuteResponse(sandbox_error(error) + so_far, 1, transcript.has_gap)


def _with_notes(output: str, notes: list[str]) -> str:
    if not notes:
        return output
    return _ending_a_line(output) + "\n".join(f"[{note}]" for note in notes)


def _ending_a_line(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


class _Transcript:
    """Decodes each run of output whole, since a character may span two events."""

    def __init__(self, max_bytes: int) -> None:
        self.has_gap = False
        self.lines_omitted = False
        self._room = max_bytes
        self._text = ""
        self._run = bytearray()

    def read(self, process: Process) -> Exit:
        while not isinstance(event := next(process), Exit):
            if isinstance(event, Gap):
                self._mark(event)
            else:
                self._room -= len(event.data)
                self._run += event.data
            if self._room < 0:
                raise protocol_error("more output than was asked for")
        return event

    def text(self) -> str:
        return self._text + self._run.decode(errors="replace")

    def _mark(self, gap: Gap) -> None:
        # Deep Agents tells the model to look for the marker with lines in a preview.
        amount = f"{gap.lines} lines" if gap.lines else f"{gap.length} bytes"
        marker = f"... [{amount} truncated] ...\n"
        if self.has_gap:
            self._room -= len(marker)
        self._text = _ending_a_line(self.text()) + marker
        self._run.clear()
        self.has_gap = True
        self.lines_omitted |= gap.lines > 0
