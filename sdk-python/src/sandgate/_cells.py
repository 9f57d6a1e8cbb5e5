"""What a cell of Python gives beside its output."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

from sandgate._wire import timestamp
from sandgate.v1 import code_pb2 as pb

Formats: TypeAlias = dict[str, str | bytes]


@dataclass(frozen=True)
class CellResult:
    """Something that a cell shows: an argument of `display()`, a figure, or its last value."""

    formats: Formats
    """By MIME type: bytes for PNG, JPEG, GIF, WebP and PDF, and text for the rest."""
    is_value: bool
    left_out: tuple[str, ...]
    """The MIME types that were too large."""
    offset: int
    note: str = field(default="", compare=False, repr=False)

    @property
    def text(self) -> str:
        return str(self.formats.get("text/plain", ""))


@dataclass(frozen=True)
class CellError:
    """Why a cell failed. It is a value, and is never raised."""

    name: str
    """The exception's class, `StateLost` if the interpreter ended, or `NotRun`."""
    message: str
    traceback: str
    offset: int = field(default=0, compare=False, repr=False)
    note: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class ContextInfo:
    name: str
    user: str | None
    """As its cells name it. None for the sandbox's default user."""
    interpreter: str
    pid: int | None
    """None if the interpreter has ended."""
    pending_cells: int
    """How many cells run or wait."""
    created_at: datetime | None


def read_result(result: pb.CellResult, note: str = "") -> CellResult:
    formats: Formats = {**result.text, **result.binary}
    return CellResult(formats, result.is_value, tuple(result.left_out), result.offset, note)


def read_cell_error(error: pb.CellError, note: str) -> CellError:
    return CellError(error.name, error.message, error.traceback, error.offset, note)


def read_context(info: pb.ContextInfo) -> ContextInfo:
    return ContextInfo(
        name=info.name,
        user=info.user or None,
        interpreter=info.interpreter,
        pid=info.pid or None,
        pending_cells=info.pending_cells,
        created_at=timestamp(info, "created_at"),
    )
