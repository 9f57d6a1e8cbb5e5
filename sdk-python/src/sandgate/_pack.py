"""Turns bytes, local files and local trees into the messages of an upload."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sandgate._errors import FileError, local_errors
from sandgate._limits import CHUNK_BYTES
from sandgate.v1 import files_pb2 as pb

# What a part costs beyond its name and data, so that empty files fill a message too.
_PART_OVERHEAD_BYTES = 64


def split(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def read_chunks(path: str) -> Iterator[bytes]:
    with local_errors(path), open(path, "rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def file_mode(path: str) -> int:
    """Raises unless the path is a regular file."""
    with local_errors(path):
        mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        message = f"{path!r} is a directory; use `upload_dir`"
        raise FileError(message, "IS_DIRECTORY", {"path": path})
    if not stat.S_ISREG(mode):
        raise _not_a_file(path)
    return mode & 0o777


def file_messages(
    sandbox_id: str,
    user: str,
    headers: Iterable[pb.EntryHeader],
    contents: Iterable[Iterable[bytes]],
) -> Iterator[pb.PutFilesRequest]:
    """Small files share a message, and each further chunk of a file begins a new message."""
    message, size = pb.PutFilesRequest(sandbox_id=sandbox_id, user=user), 0
    for header, chunks in zip(headers, contents, strict=True):
        if size >= CHUNK_BYTES:
            yield message
            message, size = pb.PutFilesRequest(), 0
        part = message.parts.add(header=header)
        size += header.ByteSize() + _PART_OVERHEAD_BYTES
        for position, chunk in enumerate(chunks):
            if position:
                yield message
                message, size = pb.PutFilesRequest(), 0
                part = message.parts.add()
            part.data = chunk
            size += len(chunk)
        part.last = True
    yield message


class EntryCutShort(Exception):
    """A file failed after its size was sent. An archive cannot say so, and must be sent anew."""


class Tree:
    """A local directory as a tar archive. Entries in `failures` are left out of the archive."""

    def __init__(self, root: str) -> None:
        self.failures: dict[Path, FileError] = {}
        self._root = Path(root)
        with local_errors(root):
            os.scandir(self._root).close()

    def messages(
        self, sandbox_id: str, remote: str, user: str = ""
    ) -> Iterator[pb.PutArchiveRequest]:
        message = pb.PutArchiveRequest(sandbox_id=sandbox_id, path=remote, user=user)
        data = bytearray()
        for piece in self._archive():
            data += piece
            if len(data) >= CHUNK_BYTES:
                message.data = bytes(data)
                yield message
                message, data = pb.PutArchiveRequest(), bytearray()
        message.data = bytes(data)
        yield message

    def _archive(self) -> Iterator[bytes]:
        pending = [self._root]
        while pending:
            path = pending.pop()
            if path in self.failures and not path.is_dir():
                continue
            try:
                with local_errors(path):
                    yield from self._entry(path, pending)
            except FileError as error:
                self.failures[path] = error
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _entry(self, path: Path, pending: list[Path]) -> Iterator[bytes]:
        status = path.stat(follow_symlinks=path is self._root)
        header = tarfile.TarInfo(path.relative_to(self._root).as_posix())
        header.mode = status.st_mode & 0o777
        if stat.S_ISLNK(status.st_mode):
            header.type, header.linkname = tarfile.SYMTYPE, os.readlink(path)
            yield header.tobuf(tarfile.GNU_FORMAT)
        elif stat.S_ISDIR(status.st_mode):
            header.type = tarfile.DIRTYPE
            yield header.tobuf(tarfile.GNU_FORMAT)
            pending += sorted(path.iterdir(), reverse=True)
        elif stat.S_ISREG(status.st_mode):
            yield from self._file(path, header, status.st_size)
        else:
            raise _not_a_file(str(path))

    def _file(self, path: Path, header: tarfile.TarInfo, size: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            first = file.read(CHUNK_BYTES)
            # A small file has the size that was read, even if it changes or lies in /proc.
            header.size = len(first) if len(first) < CHUNK_BYTES else max(size, CHUNK_BYTES)
            yield header.tobuf(tarfile.GNU_FORMAT) + first
            left = header.size - len(first)
            try:
                with local_errors(path):
                    while left:
                        if not (chunk := file.read(min(left, CHUNK_BYTES))):
                            raise OSError("it became shorter while it was read")
                        left -= len(chunk)
                        yield chunk
            except FileError as error:
                self.failures[path] = error
                raise EntryCutShort from error
        yield bytes(-header.size % tarfile.BLOCKSIZE)


def _not_a_file(path: str) -> FileError:
    return FileError(f"{path!r} is a device, pipe or socket", "NOT_A_FILE", {"path": path})
