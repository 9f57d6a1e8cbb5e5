"""What the file calls give back."""

import posixpath
from dataclasses import dataclass
from datetime import datetime

from sandgate._errors import FileError
from sandgate._wire import enum_name, optional, timestamp
from sandgate.v1 import errors_pb2
from sandgate.v1 import files_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    path: str
    kind: str
    """`file`, `directory`, `symlink` or `other`."""
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime | None
    link_target: str | None
    target_kind: str | None = None
    """For a link, the kind of what it finally points to. None if that does not exist."""


@dataclass(frozen=True, kw_only=True)
class TextPage:
    """Some lines of a text file."""

    text: str
    """The lines joined with LF, with no LF at the end."""
    start_line: int
    """Lines count from 1. In an empty page, this and `end_line` are 0."""
    end_line: int
    next_offset: int | None
    """None at the end of the file."""
    total_lines: int | None
    """None if the file is large and the page does not reach its end."""
    cut: bool
    """The page reached its size limit."""


@dataclass(frozen=True)
class GlobResult:
    matches: list[FileInfo]
    truncation: str | None
    """None if the result is whole, else `budget` or `unreadable`."""


@dataclass(frozen=True)
class GrepMatch:
    path: str
    line: int
    text: str
    cut: bool
    """The line is too long, and `text` is the part around the match."""


@dataclass(frozen=True)
class GrepResult:
    matches: list[GrepMatch]
    truncation: str | None
    """None if the result is whole, else `budget` or `unreadable`."""


EMPTY_FILE = TextPage(text="", start_line=0, end_line=0, next_offset=None, total_lines=0, cut=False)


def read_info(info: pb.FileInfo) -> FileInfo:
    return FileInfo(
        path=info.path,
        kind=enum_name(pb.FileKind, info.kind),
        size=info.size,
        mode=info.mode,
        uid=info.uid,
        gid=info.gid,
        modified_at=timestamp(info, "modified_at"),
        link_target=info.link_target or None,
        target_kind=enum_name(pb.FileKind, info.target_kind) if info.target_kind else None,
    )


def read_page(page: pb.TextPage) -> TextPage:
    return TextPage(
        text=page.text,
        start_line=page.start_line,
        end_line=page.end_line,
        next_offset=optional(page, "next_offset"),
        total_lines=optional(page, "total_lines"),
        cut=page.cut,
    )


def read_truncation(truncation: int) -> str | None:
    return enum_name(pb.Truncation, truncation) if truncation else None


def entry_error(error: pb.FileError, path: str) -> FileError:
    return FileError(
        error.message, enum_name(errors_pb2.ErrorReason, error.reason).upper(), {"path": path}
    )


def archive_error(failure: pb.ArchiveFailure, root: str) -> FileError:
    name = posixpath.normpath(failure.name.decode(errors="replace"))
    return entry_error(failure.error, root if name == "." else f"{root.rstrip('/')}/{name}")
