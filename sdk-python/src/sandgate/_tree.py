"""Writes a downloaded tree, and never outside its destination.

Every name is checked to be one plain component, and is opened relative to its parent's
descriptor without following links. So neither a crafted name nor a link, whether the sandbox
sent it or it was there before, leads anywhere else.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sandgate._connection import Connection
from sandgate._downloads import entries, permissions, refuse_link, replacing, skip, staged
from sandgate._errors import FileError, error_for, local_error, protocol_error, raise_failures
from sandgate._limits import MAX_TREE_DEPTH, MAX_TREE_FAILURES
from sandgate.v1 import files_pb2 as pb

Names = tuple[bytes, ...]


def download_tree(connection: Connection, sandbox_id: str, remote: str, local: str) -> None:
    if os.open not in os.supports_dir_fd:
        raise error_for("UNSUPPORTED", "trees can be written safely only on Linux and macOS")
    # Outlives an attempt, whose directories the next one finds in place.
    late_modes: dict[Names, int] = {}
    connection.retrying(lambda: _attempt(connection, sandbox_id, remote, local, late_modes))


def _attempt(
    connection: Connection, sandbox_id: str, remote: str, local: str, late_modes: dict[Names, int]
) -> None:
    request = pb.GetFilesRequest(sandbox_id=sandbox_id, paths=[remote], recursive=True)
    with contextlib.closing(entries(connection, request)) as stream:
        root, data = next(stream, (None, iter(())))
        if root is None or root.relative_path:
            raise protocol_error("a tree without its root")
        next(data)  # Raises if the root failed.
        if root.kind != pb.FILE_KIND_DIRECTORY:
            message = f"{remote!r} is not a directory; use `download`"
            raise FileError(message, "NOT_A_DIRECTORY", {"path": remote})
        mode = permissions(root, 0o755)
        with contextlib.closing(Destination(local, mode, late_modes)) as destination:
            for header, data in stream:
                destination.write(header, data)
            destination.finish()


def _open_directory(path: str | bytes, parent: int | None = None) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


class Destination:
    def __init__(self, root: str, mode: int, late_modes: dict[Names, int]) -> None:
        self._root = root
        self._failures: list[FileError] = []
        self._late_modes = late_modes
        # The directories from the root down to the last one used.
        self._names: list[bytes] = []
        try:
            refuse_link(root)
            is_new = False
            with contextlib.suppress(FileExistsError):
                Path(root).mkdir(parents=True)
                is_new = True
            self._descriptors = [_open_directory(root or ".")]
        except OSError as error:
            raise local_error(error, root) from error
        with self._noting_failure(()):
            self._set_mode((), mode, is_new=is_new)

    def write(self, header: pb.EntryHeader, data: Iterator[bytes]) -> None:
        if len(self._failures) >= MAX_TREE_FAILURES:
            raise_failures(self._failures)
        names = tuple(header.relative_path.split(b"/"))
        with self._noting_failure(names):
            first = next(data)  # Raises if the entry failed.
            if any(name in (b"", b".", b"..") or b"\0" in name for name in names):
                raise protocol_error(f"the unsafe name {header.relative_path[:200]!r}")
            if len(names) > MAX_TREE_DEPTH:
                raise OSError(f"it lies more than {MAX_TREE_DEPTH} levels deep")
            parent, name = self._enter(names[:-1]), names[-1]
            if header.kind == pb.FILE_KIND_FILE:
                with replacing(name, permissions(header, 0o644), parent) as file:
                    file.write(first)
                    file.writelines(data)
                return
            skip(data)
            if header.kind == pb.FILE_KIND_DIRECTORY:
                self._make_directory(parent, names, permissions(header, 0o755))
            elif header.kind == pb.FILE_KIND_SYMLINK and b"\0" not in header.link_target:
                with staged(name, parent) as temporary:
                    os.symlink(header.link_target, temporary, dir_fd=parent)
            else:
                raise OSError("only files, directories and links are copied")

    def finish(self) -> None:
        # Last and deepest first, since these modes shut out their owner.
        for names in sorted(self._late_modes, reverse=True):
            with self._noting_failure(names):
                os.fchmod(self._enter(names), self._late_modes[names])
        raise_failures(self._failures)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _make_directory(self, parent: int, names: Names, mode: int) -> None:
        try:
            os.mkdir(names[-1], 0o700, dir_fd=parent)
        except FileExistsError:
            self._set_mode(names, mode, is_new=False)
        else:
            self._set_mode(names, mode, is_new=True)

    def _set_mode(self, names: Names, mode: int, *, is_new: bool) -> None:
        directory, read_only = self._enter(names), mode & 0o700 != 0o700
        # An old one keeps its mode. A read-only one from an earlier copy is opened for a while.
        if is_new or (read_only and os.fstat(directory).st_mode & 0o7777 == mode):
            os.fchmod(directory, mode | 0o700)
            if read_only:
                self._late_modes[names] = mode

    def _enter(self, names: Names) -> int:
        while tuple(self._names) != names[: len(self._names)]:
            self._names.pop()
            os.close(self._descriptors.pop())
        for name in names[len(self._names) :]:
            self._descriptors.append(_open_directory(name, self._descriptors[-1]))
            self._names.append(name)
        return self._descriptors[-1]

    @contextlib.contextmanager
    def _noting_failure(self, names: Names) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self._failures.append(error)
        except OSError as error:
            self._failures.append(local_error(error, os.path.join(os.fsencode(self._root), *names)))
