"""Turns bytes, files and trees into the messages of PutFiles."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sandgate._connection import Connection
from sandgate._errors import FileError, local_error, protocol_error
from sandgate._file_info import entry_error, entry_path
from sandgate._limits import CHUNK_BYTES
from sandgate.v1 import errors_pb2
from sandgate.v1 import files_pb2 as pb

# What a part costs beyond its names and data, so that empty files fill a message too.
_PART_OVERHEAD_BYTES = 64


@dataclass
class Entry:
    """`chunks` gives at most CHUNK_BYTES at a time, and may raise FileError."""

    header: pb.EntryHeader
    chunks: Iterable[bytes] = ()


def bytes_entry(path: str, data: bytes, mode: int | None = None) -> Entry:
    chunks = (bytes(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))
    return Entry(pb.EntryHeader(path=path, mode=mode), chunks)


def file_entry(local: Path, remote: str) -> Entry:
    try:
        status = local.stat()
    except OSError as error:
        raise local_error(error, local) from error
    if stat.S_ISDIR(status.st_mode):
        message = f"{str(local)!r} is a directory; use `upload_dir`"
        raise FileError(message, "IS_DIRECTORY", {"path": str(local)})
    if not stat.S_ISREG(status.st_mode):
        raise _not_a_file(local)
    return Entry(pb.EntryHeader(path=remote, mode=status.st_mode & 0o777), _read(local))


def directory_mode(local: Path) -> int:
    """Raises unless it is a directory that can be listed."""
    try:
        os.scandir(local).close()
        return local.stat().st_mode & 0o777
    except OSError as error:
        raise local_error(error, local) from error


def tree_entries(
    local: Path, remote: str, top_mode: int, failures: list[FileError]
) -> Iterator[Entry]:
    """Directories come before their content. What cannot be sent goes to `failures`."""
    yield Entry(pb.EntryHeader(path=remote, kind=pb.FILE_KIND_DIRECTORY, mode=top_mode))
    pending = _children(local, failures)
    while pending:
        path = pending.pop()
        below = os.fsencode(path.relative_to(local).as_posix())
        header = pb.EntryHeader(path=remote, relative_path=below)
        try:
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                header.kind = pb.FILE_KIND_SYMLINK
                header.link_target = os.fsencode(os.readlink(path))
                yield Entry(header)
                continue
        except OSError as error:
            failures.append(local_error(error, path))
            continue
        header.mode = mode & 0o777
        if stat.S_ISDIR(mode):
            header.kind = pb.FILE_KIND_DIRECTORY
            yield Entry(header)
            pending.extend(_children(path, failures))
        elif stat.S_ISREG(mode):
            yield Entry(header, _read(path))
        else:
            failures.append(_not_a_file(path))


def _children(directory: Path, failures: list[FileError]) -> list[Path]:
    try:
        return sorted(directory.iterdir(), reverse=True)
    except OSError as error:
        failures.append(local_error(error, directory))
        return []


def _not_a_file(path: Path) -> FileError:
    return FileError(
        f"{str(path)!r} is a device, pipe or socket", "NOT_A_FILE", {"path": str(path)}
    )


def _read(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise local_error(error, path) from error


def put(
    connection: Connection, sandbox_id: str, entries: Callable[[], Iterable[Entry]]
) -> dict[int, FileError]:
    """Gives the failures by their entry's position. A lost link sends `entries()` again."""
    return connection.retrying(lambda: _Upload(sandbox_id).send(connection, entries()))


class _Upload:
    def __init__(self, sandbox_id: str) -> None:
        self._sandbox_id = sandbox_id
        self._paths: list[str] = []
        self._local_failures: dict[int, FileError] = {}

    def send(self, connection: Connection, entries: Iterable[Entry]) -> dict[int, FileError]:
        messages = self._messages(entries)
        first, second = next(messages), next(messages, None)
        if second is None:
            # One message needs no thread to feed it.
            reply = connection.call_once("Files/PutFiles", first, pb.PutFilesResponse)
        else:
            stream = itertools.chain((first, second), messages)
            reply = connection.send("Files/PutFiles", stream, pb.PutFilesResponse)

        failed = {failure.index: failure.error for failure in reply.failures}
        count = len(self._paths)
        if reply.written + len(failed) != count or max(failed, default=-1) >= count:
            raise protocol_error("an answer that does not match the files of the upload")
        failures = {at: entry_error(error, self._paths[at]) for at, error in failed.items()}
        return failures | self._local_failures

    def _messages(self, entries: Iterable[Entry]) -> Iterator[pb.PutFilesRequest]:
        message, size = pb.PutFilesRequest(sandbox_id=self._sandbox_id), 0
        for index, entry in enumerate(entries):
            if size >= CHUNK_BYTES:
                yield message
                message, size = pb.PutFilesRequest(), 0
            self._paths.append(entry_path(entry.header))
            part = message.parts.add(header=entry.header)
            size += entry.header.ByteSize() + _PART_OVERHEAD_BYTES
            try:
                for position, chunk in enumerate(entry.chunks):
                    if position:
                        yield message
                        message, size = pb.PutFilesRequest(), 0
                        part = message.parts.add()
                    part.data = chunk
                    size += len(chunk)
            except FileError as error:
                # This makes the guest drop the entry, and keep what was there.
                part.error.reason = errors_pb2.ERROR_REASON_FILE_IO
                part.error.message = "the client could not read it"
                self._local_failures[index] = error
            part.last = True
        yield message
