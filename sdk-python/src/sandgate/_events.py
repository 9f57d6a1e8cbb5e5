"""What a command gives back."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias

from sandgate._cells import CellError, CellResult, Formats, read_cell_error, read_result
from sandgate._errors import SandboxError, error_for
from sandgate._limits import MAX_IN_MEMORY_BYTES
from sandgate._wire import enum_name, timestamp
from sandgate.v1 import processes_pb2 as pb

# Counted for each gathered event, so that a flood of gaps or single bytes reaches the limit too.
_EVENT_OVERHEAD_BYTES = 64


@dataclass(frozen=True)
class Stdout:
    """An offset counts the bytes of stdout, stderr and gaps together."""

    data: bytes
    offset: int


@dataclass(frozen=True)
class Stderr:
    data: bytes
    offset: int


@dataclass(frozen=True)
class Gap:
    """Output that is left out."""

    offset: int
    length: int
    cause: str
    """`output_cap`, `dropped` (it has left the replay buffer) or `captured`."""
    lines: int = 0
    """For `captured`: how many whole lines."""
    note: str = field(default="", compare=False, repr=False)
    """A line that tells a model how much is left out."""


@dataclass(frozen=True, kw_only=True)
class Exit:
    """A command's last event."""

    exit_code: int
    """As a shell reports it: 128 + the signal if one ended the command."""
    signal: int | None
    timed_out: bool
    cancelled: bool
    out_of_memory: bool
    hit_process_limit: bool
    disk_full: bool
    truncated: bool
    duration: float
    """In seconds."""
    captured: bool = field(default=False, repr=False)
    """The output is in the file of a `Capture`, and only a preview was sent."""
    note: str = field(default="", compare=False, repr=False)
    """Lines that tell a model which limits the command hit. Empty if it hit none."""
    cell_number: int = field(default=0, repr=False)
    """Counts an interpreter's cells from 1. 0 for a command, and for a cell that never began."""
    state_lost: bool = field(default=False, repr=False)
    """The cell's interpreter ended, with its variables. The next cell gets a new one."""
    restarted: bool = field(default=False, repr=False)
    """The interpreter had ended since the context's last cell, so this cell got a new one."""

    @property
    def limits_hit(self) -> list[str]:
        """Which of `out_of_memory`, `hit_process_limit` and `disk_full` are true."""
        flags = ("out_of_memory", "hit_process_limit", "disk_full")
        return [flag for flag in flags if getattr(self, flag)]


@dataclass(frozen=True, kw_only=True)
class ExecResult(Exit):
    """A finished command with its output. If `truncated`, `gaps` says what is missing."""

    stdout: bytes
    stderr: bytes
    gaps: tuple[Gap, ...]

    @property
    def text(self) -> str:
        """`stdout` as UTF-8, with U+FFFD for what is not."""
        return self.stdout.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class CodeResult(Exit):
    """A finished cell. If `truncated`, some of its output or its results is left out."""

    stdout: str
    stderr: str
    results: list[Formats]
    """What the cell displayed, the value of its last expression, and then its open figures."""
    value: str | None
    """The `repr` of the last expression's value. None if the cell has none."""
    error: CellError | None
    gaps: tuple[Gap, ...]


@dataclass(frozen=True, kw_only=True)
class AnnotatedResult:
    """A command's outcome, for a model to read."""

    text: str
    """Stdout and stderr in the order written, with notes on gaps and on the limits it hit."""
    gaps: tuple[Gap, ...]
    exit: Exit | None
    """None only if `error` is set."""
    error: SandboxError | None
    """The sandbox failed after the command had written `text`."""
    results: tuple[CellResult, ...] = ()
    """A cell's. `text` has each as text, and the cell's traceback."""


@dataclass(frozen=True, kw_only=True)
class ProcessInfo:
    id: str
    pid: int
    command: str
    started_at: datetime | None
    exit: Exit | None
    """None while it runs."""
    output_bytes: int
    user: str | None = None
    """As the call named it. None for the sandbox's default user."""


Event: TypeAlias = Stdout | Stderr | Gap | CellResult | CellError | Exit


def read_gap(gap: pb.Gap, note: str = "") -> Gap:
    return Gap(gap.offset, gap.length, enum_name(pb.GapCause, gap.cause), gap.lines, note)


def read_exit(ended: pb.Exit, note: str = "") -> Exit:
    return Exit(
        exit_code=ended.code,
        signal=ended.signal or None,
        timed_out=ended.timed_out,
        cancelled=ended.cancelled,
        out_of_memory=ended.out_of_memory,
        hit_process_limit=ended.hit_process_limit,
        disk_full=ended.disk_full,
        truncated=ended.truncated,
        duration=ended.duration.seconds + ended.duration.nanos / 1e9,
        captured=ended.captured,
        note=note,
        cell_number=ended.cell.number,
        state_lost=ended.cell.state_lost,
        restarted=ended.cell.restarted,
    )


def read_process(info: pb.ProcessInfo) -> ProcessInfo:
    return ProcessInfo(
        id=info.process_id,
        pid=info.pid,
        command=info.command,
        started_at=timestamp(info, "started_at"),
        exit=read_exit(info.exit) if info.HasField("exit") else None,
        output_bytes=info.output_bytes,
        user=info.user or None,
    )


def read_event(message: pb.ProcessEvent) -> Event | None:
    """None for `started`, and for an event of a later release."""
    match message.WhichOneof("event"):
        case "stdout":
            return Stdout(message.stdout.data, message.stdout.offset)
        case "stderr":
            return Stderr(message.stderr.data, message.stderr.offset)
        case "gap":
            return read_gap(message.gap, message.note)
        case "result":
            return read_result(message.result, message.note)
        case "cell_error":
            return read_cell_error(message.cell_error, message.note)
        case "exit":
            return read_exit(message.exit, message.note)
    return None


def read_annotated(reply: pb.RunResponse) -> AnnotatedResult:
    return AnnotatedResult(
        text=reply.stdout.decode(errors="replace"),
        gaps=tuple(map(read_gap, reply.gaps)),
        exit=read_exit(reply.exit) if reply.HasField("exit") else None,
        error=SandboxError(reply.error) if reply.error else None,
        results=tuple(map(read_result, reply.results)),
    )


class EventBuffer:
    """Gathers events within a limit, so that a command such as `yes` cannot fill this machine."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._bytes = 0

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._bytes += _EVENT_OVERHEAD_BYTES + len(getattr(event, "data", b""))
        if self._bytes > MAX_IN_MEMORY_BYTES and not isinstance(event, Exit):
            message = (
                f"the output takes more than {MAX_IN_MEMORY_BYTES} bytes of memory; set "
                "`max_output_bytes`, or read the events as a stream"
            )
            raise error_for("LIMIT_EXCEEDED", message)

    def result(self, ended: Exit) -> ExecResult:
        gaps = self._gaps()
        fields: dict[str, Any] = {**vars(ended), "truncated": ended.truncated or bool(gaps)}
        return ExecResult(
            stdout=b"".join(event.data for event in self.events if isinstance(event, Stdout)),
            stderr=b"".join(event.data for event in self.events if isinstance(event, Stderr)),
            gaps=gaps,
            **fields,
        )

    def code_result(self, ended: Exit) -> CodeResult:
        output, results = self.result(ended), self._results()
        fields: dict[str, Any] = {
            **vars(output),
            "stdout": output.text,
            "stderr": output.stderr.decode(errors="replace"),
        }
        return CodeResult(
            results=[result.formats for result in results],
            value=next((result.text for result in results if result.is_value), None),
            error=next((event for event in self.events if isinstance(event, CellError)), None),
            **fields,
        )

    def annotated(self, ended: Exit | None, error: SandboxError | None) -> AnnotatedResult:
        """What Run's `annotate` gives: the output, with each note on lines of its own."""
        text = bytearray()
        for event in self.events:
            if isinstance(event, Stdout | Stderr):
                text += event.data
            elif event.note:
                text += b"\n" if text and not text.endswith(b"\n") else b""
                text += event.note.encode()
        output = text.decode(errors="replace")
        return AnnotatedResult(
            text=output, gaps=self._gaps(), exit=ended, error=error, results=self._results()
        )

    def _results(self) -> tuple[CellResult, ...]:
        return tuple(event for event in self.events if isinstance(event, CellResult))

    def _gaps(self) -> tuple[Gap, ...]:
        return tuple(event for event in self.events if isinstance(event, Gap))
