"""What a command gives back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from sandgate._errors import error_for
from sandgate._limits import MAX_IN_MEMORY_BYTES
from sandgate._wire import moment
from sandgate.v1 import processes_pb2 as pb

# So that a flood of gaps or of single bytes counts too.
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
class ProcessInfo:
    id: str
    pid: int
    command: str
    started_at: datetime | None
    exit: Exit | None
    """None while it runs."""
    output_bytes: int


Event: TypeAlias = Stdout | Stderr | Gap | Exit


def read_exit(ended: pb.Exit) -> Exit:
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
    )


def read_process(info: pb.ProcessInfo) -> ProcessInfo:
    return ProcessInfo(
        id=info.process_id,
        pid=info.pid,
        command=info.command,
        started_at=moment(info, "started_at"),
        exit=read_exit(info.exit) if info.HasField("exit") else None,
        output_bytes=info.output_bytes,
    )


def within_memory(events: Iterable[Event]) -> Iterator[Event]:
    """For events that are gathered, so that a command such as `yes` cannot fill this machine."""
    held = 0
    for event in events:
        yield event
        held += _EVENT_OVERHEAD_BYTES + len(getattr(event, "data", b""))
        if held > MAX_IN_MEMORY_BYTES and not isinstance(event, Exit):
            message = (
                f"the output takes more than {MAX_IN_MEMORY_BYTES} bytes of memory; set "
                "`max_output_bytes`, or read the events as a stream"
            )
            raise error_for("LIMIT_EXCEEDED", message)


def collect(events: Iterable[Event]) -> ExecResult:
    stdout, stderr, gaps = [], [], []
    for event in events:
        if isinstance(event, Stdout):
            stdout.append(event.data)
        elif isinstance(event, Stderr):
            stderr.append(event.data)
        elif isinstance(event, Gap):
            gaps.append(event)
        else:
            ended = vars(event) | {"truncated": event.truncated or bool(gaps)}
            out, err = b"".join(stdout), b"".join(stderr)
            return ExecResult(stdout=out, stderr=err, gaps=tuple(gaps), **ended)
    raise RuntimeError("the events must end with an exit")
