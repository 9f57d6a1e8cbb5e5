"""Reads a build's folder. The controller decides what a .dockerignore leaves out."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from sandgate import _pack
from sandgate._errors import local_errors
from sandgate._limits import CHUNK_BYTES, MAX_BUILD_FILE_BYTES
from sandgate.v1 import builds_pb2, files_pb2

# What a path costs in a request beyond its length.
_PATH_OVERHEAD_BYTES = 8


def read_file(path: Path) -> bytes:
    with local_errors(path), path.open("rb") as file:
        return file.read(MAX_BUILD_FILE_BYTES)


def read_dockerignore(context: Path, dockerfile: Path) -> bytes:
    candidates = (Path(f"{dockerfile}.dockerignore"), context / ".dockerignore")
    return next((read_file(path) for path in candidates if os.path.exists(path)), b"")


def list_directories(context: Path, directories: Iterable[bytes]) -> list[list[bytes]]:
    """The paths in these directories, in batches that each fit a request."""
    batches: list[list[bytes]] = []
    room = 0
    for directory in directories:
        with local_errors(local := context / os.fsdecode(directory)):
            names = os.listdir(bytes(local))
        for name in names:
            if room <= 0:
                batches.append([])
                room = CHUNK_BYTES
            batches[-1].append(path := directory + b"/" + name if directory else name)
            room -= len(path) + _PATH_OVERHEAD_BYTES
    return batches


def describe(context: Path, paths: Iterable[bytes]) -> list[files_pb2.EntryHeader]:
    """Sockets, pipes and devices are left out."""
    headers = []
    for path in paths:
        with local_errors(local := context / os.fsdecode(path)):
            mode = local.lstat().st_mode
            header = files_pb2.EntryHeader(relative_path=path, mode=stat.S_IMODE(mode))
            if stat.S_ISLNK(mode):
                header.kind = files_pb2.FILE_KIND_SYMLINK
                header.link_target = os.readlink(bytes(local))
            elif stat.S_ISDIR(mode):
                header.kind = files_pb2.FILE_KIND_DIRECTORY
            elif stat.S_ISREG(mode):
                header.kind = files_pb2.FILE_KIND_FILE
            else:
                continue
        headers.append(header)
    return headers


def messages(
    context: Path, dockerignore: bytes, headers: list[files_pb2.EntryHeader]
) -> Iterator[builds_pb2.PutBuildContextRequest]:
    contents = (
        _pack.read_chunks(str(context / os.fsdecode(header.relative_path)))
        if header.kind == files_pb2.FILE_KIND_FILE
        else ()
        for header in headers
    )
    yield builds_pb2.PutBuildContextRequest(dockerignore=dockerignore)
    for message in _pack.file_messages("", "", headers, contents):
        yield builds_pb2.PutBuildContextRequest(parts=message.parts)
