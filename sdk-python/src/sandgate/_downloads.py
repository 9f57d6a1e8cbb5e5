"""Reads the stream of GetFiles, into memory or a file. Nothing in it is trusted."""

import contextlib
import io
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from sandgate._connection import Connection
from sandgate._errors import FileError, local_error, protocol_error
from sandgate._file_info import entry_error, entry_path
from sandgate._limits import MAX_IN_MEMORY_BYTES
from sandgate.v1 import files_pb2 as pb

Entries = Generator[tuple[pb.EntryHeader, Iterator[bytes]], None, None]


def entries(connection: Connection, request: pb.GetFilesRequest) -> Entries:
    """Each entry with its data, whose iterator raises FileError if the entry failed."""
    stream = connection.stream("Files/GetFiles", request, pb.GetFilesResponse)
    with contextlib.closing(stream):
        parts = (part for message in stream for part in message.parts)
        for first in parts:
            if not first.HasField("header"):
                raise protocol_error("file data without a header")
            data = _data(first, parts)
            yield first.header, data
            with contextlib.suppress(FileError):
                skip(data)


def skip(data: Iterator[bytes]) -> None:
    for _ in data:
        pass


def _data(first: pb.EntryPart, rest: Iterator[pb.EntryPart]) -> Iterator[bytes]:
    part = first
    while True:
        if part.HasField("error") and part.last:
            raise entry_error(part.error, entry_path(first.header))
        yield part.data
        if part.last:
            return
        following = next(rest, None)
        if following is None or following.HasField("header"):
            raise protocol_error("a file without its end")
        part = following


def _files(connection: Connection, sandbox_id: str, paths: Sequence[str]) -> Entries:
    """Exactly one entry for each path, in order."""
    request = pb.GetFilesRequest(sandbox_id=sandbox_id, paths=paths)
    count = 0
    with contextlib.closing(entries(connection, request)) as stream:
        for header, data in stream:
            if count == len(paths) or header.index != count or header.relative_path:
                raise protocol_error("a file that was not asked for")
            count += 1
            yield header, data
    if count != len(paths):
        raise protocol_error("fewer files than were asked for")


def to_memory(
    connection: Connection, sandbox_id: str, paths: Sequence[str]
) -> list[bytes | FileError]:
    results: list[bytes | FileError] = []
    room = MAX_IN_MEMORY_BYTES
    while len(results) < len(paths):
        with contextlib.closing(_files(connection, sandbox_id, paths[len(results) :])) as files:
            for header, data in files:
                try:
                    content = _read_within(room, header, data)
                except FileError as error:
                    results.append(error)
                    continue
                if content is None:
                    # A stream cannot skip a file, so the rest are asked for anew.
                    results.append(_too_large(paths[len(results)]))
                    break
                results.append(content)
                room -= len(content)
    return results


def _read_within(room: int, header: pb.EntryHeader, data: Iterator[bytes]) -> bytes | None:
    # Its `getvalue` hands the buffer over, where a join would hold everything twice.
    content = io.BytesIO()
    for chunk in data:
        content.write(chunk)
        if max(content.tell(), header.size) > room:
            return None
    return content.getvalue()


def _too_large(path: str) -> FileError:
    message = (
        f"{path!r} takes this call past the {MAX_IN_MEMORY_BYTES} bytes that it may hold in "
        "memory; use `download`, which writes to disk"
    )
    return FileError(message, "FILE_TOO_LARGE", {"path": path})


def to_file(connection: Connection, sandbox_id: str, remote: str, path: str) -> None:
    local = Path(path)
    try:
        refuse_link(path)
        is_directory = path.endswith(("/", "/.")) or local.is_dir()
        if is_directory or (local.exists() and not local.is_file()):
            code = "IS_DIRECTORY" if is_directory else "NOT_A_FILE"
            message = f"{path!r} is not a regular file; name the file to write"
            raise FileError(message, code, {"path": path})
        with contextlib.closing(_files(connection, sandbox_id, [remote])) as files:
            for header, data in files:
                first = next(data)
                local.parent.mkdir(parents=True, exist_ok=True)
                with replacing(os.fsencode(local), permissions(header, 0o644)) as file:
                    file.write(first)
                    file.writelines(data)
    except OSError as error:
        raise local_error(error, local) from error


def refuse_link(path: str) -> None:
    """An earlier download may have made it. With a closing slash, a path names the target."""
    if os.path.islink(path):
        raise OSError("it is a link, and a download follows none; remove it or name its target")


def permissions(header: pb.EntryHeader, default: int) -> int:
    """Never set-user-id or set-group-id, which would lend the sandbox this user's rights."""
    return header.mode & 0o777 if header.HasField("mode") else default


@contextlib.contextmanager
def staged(path: bytes, dir_fd: int | None) -> Iterator[bytes]:
    """A fresh name that replaces `path`, even a link, if the block succeeds."""
    name = f".sandgate-{os.urandom(8).hex()}".encode()
    temporary = os.path.join(os.path.dirname(path), name)
    try:
        yield temporary
        os.replace(temporary, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=dir_fd)
        raise


@contextlib.contextmanager
def replacing(path: bytes, mode: int, dir_fd: int | None = None) -> Iterator[io.BufferedWriter]:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600, dir_fd=dir_fd)

    with staged(path, dir_fd) as temporary:
        with open(temporary, "xb", opener=opener) as file:
            yield file
        os.chmod(temporary, mode, dir_fd=dir_fd)
