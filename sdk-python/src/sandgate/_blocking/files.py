# Generated from _async/files.py by scripts/generate_blocking.py. Do not edit.
"""The file calls of a sandbox."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from sandgate import _file_info
from sandgate._blocking import calls, transfers
from sandgate._errors import FileError, error_for, invalid
from sandgate._file_info import FileInfo, GlobResult, GrepMatch, GrepResult, TextPage
from sandgate._handle import SandboxHandle
from sandgate._limits import MAX_LISTED_ENTRIES, MAX_UNARY_BYTES
from sandgate._retry import AtMostOnce
from sandgate._wire import new_id
from sandgate.v1 import files_pb2 as pb

LocalPath: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = bytes | str


class FileCalls(SandboxHandle):
    """The guest does these as the sandbox's user. Relative paths start at its working directory."""

    def write_file(self, path: str, data: Content, *, mode: int | None = None) -> None:
        """Writes a file and its parents. By default an existing file keeps its mode."""
        content = _encoded(data)
        if len(content) <= MAX_UNARY_BYTES:
            request = pb.WriteFileRequest(sandbox_id=self.id, path=path, data=content, mode=mode)
            calls.unary(
                self._connection, lambda api: api.files.WriteFile, request, timeout=math.inf
            )
            return
        (failure,) = transfers.put_bytes(self._ref, [(path, content)], mode)
        if failure:
            raise failure

    def read_file(self, path: str, *, offset: int = 0, length: int | None = None) -> bytes:
        """Reads a file into memory: from `offset` to its end, or at most `length` bytes."""
        for name, value in (("offset", offset), ("length", length or 0)):
            if value < 0:
                raise invalid(name, f"must be 0 or more, not {value}")
        if length is None or length <= MAX_UNARY_BYTES:
            request = pb.ReadFileRequest(
                sandbox_id=self.id, path=path, offset=offset, length=length
            )
            try:
                reply = calls.unary(
                    self._connection, lambda api: api.files.ReadFile, request, timeout=math.inf
                )
                return reply.data
            except FileError as error:
                if error.code != "FILE_TOO_LARGE":
                    raise
        (result,) = transfers.get_bytes(self._ref, [path], offset, length)
        if isinstance(result, FileError):
            raise result
        return result

    def put_files(
        self, files: Mapping[str, Content] | Iterable[tuple[str, Content]]
    ) -> list[FileError | None]:
        """Writes many files in one call. Gives None or the error for each, in order."""
        pairs = files.items() if isinstance(files, Mapping) else files
        return transfers.put_bytes(
            self._ref, [(path, _encoded(data)) for path, data in pairs]
        )

    def get_files(self, paths: Iterable[str]) -> list[bytes | FileError]:
        """Reads many files in one call. Gives the content or the error for each, in order."""
        if isinstance(paths, str):
            raise invalid("paths", f"must be a list of strings, such as [{paths!r}]")
        return transfers.get_bytes(self._ref, list(paths))

    def upload(self, local: LocalPath, remote: str) -> None:
        """Streams a file from disk, with its mode."""
        transfers.put_file(self._ref, os.fspath(local), remote)

    def download(self, remote: str, local: LocalPath) -> None:
        """Streams a file to disk, with its mode. `local` changes only once all has arrived."""
        transfers.get_file(self._ref, remote, os.fspath(local))

    def upload_dir(self, local: LocalPath, remote: str) -> None:
        """Copies what is in `local` into `remote`, with modes, and links as links.

        If entries fail, the others still arrive, and then TransferError is raised.
        """
        transfers.put_tree(self._ref, os.fspath(local), remote)

    def download_dir(self, remote: str, local: LocalPath) -> None:
        """The reverse of `upload_dir`. Nothing that the sandbox sends can land outside `local`."""
        # GetArchive would also pack a file, however large.
        if (self.stat(remote)).kind != "directory":
            message = f"{remote!r} is not a directory; use `download`"
            raise FileError(message, "NOT_A_DIRECTORY", {"path": remote})
        transfers.get_tree(self._ref, remote, os.fspath(local))

    def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        """Describes a path. Like `os.stat`, by default it describes a link's target."""
        request = pb.StatRequest(sandbox_id=self.id, path=path, follow_links=follow_links)
        reply = calls.unary(self._connection, lambda api: api.files.Stat, request)
        return _file_info.read_info(reply.info)

    def list_dir(self, path: str = ".") -> list[FileInfo]:
        """All of a directory's entries, sorted by name."""
        request = pb.ListDirRequest(sandbox_id=self.id, path=path)
        entries: list[FileInfo] = []
        # Every page but the last has an entry, which bounds the pages too.
        for _ in range(MAX_LISTED_ENTRIES):
            page = calls.unary(self._connection, lambda api: api.files.ListDir, request)
            entries += map(_file_info.read_info, page.entries)
            if not page.next_page_token:
                return entries
            if len(entries) > MAX_LISTED_ENTRIES:
                break
            request.page_token = page.next_page_token
        message = f"{path!r} has more than {MAX_LISTED_ENTRIES} entries; use `glob`"
        raise error_for("LIMIT_EXCEEDED", message, {"path": path})

    def read_text(self, path: str, *, offset: int = 0, limit: int = 2000) -> TextPage:
        """Reads up to `limit` lines, after skipping `offset` lines."""
        content = self.view_file(path, offset=offset, limit=limit)
        if isinstance(content, TextPage):
            return content
        if content:
            raise FileError(f"{path!r} is not text; use `read_file`", "NOT_TEXT", {"path": path})
        return _file_info.EMPTY_FILE

    def view_file(
        self, path: str, *, offset: int = 0, limit: int = 2000, cut_notice: str = ""
    ) -> TextPage | bytes:
        """Like `read_text`, but gives the bytes of an empty or a small binary file.

        `cut_notice` is appended to a page that reaches its size limit.
        """
        request = pb.ReadTextRequest(
            sandbox_id=self.id, path=path, offset=offset, limit=limit, cut_notice=cut_notice
        )
        reply = calls.unary(self._connection, lambda api: api.files.ReadText, request)
        return _file_info.read_page(reply.text) if reply.HasField("text") else reply.binary

    def glob(self, pattern: str, path: str = "") -> GlobResult:
        """Finds regular files below `path`. A pattern without a slash matches at any depth."""
        request = pb.GlobRequest(sandbox_id=self.id, pattern=pattern, path=path)
        reply = calls.unary(self._connection, lambda api: api.files.Glob, request)
        matches = [_file_info.read_info(match) for match in reply.matches]
        return GlobResult(matches, _file_info.read_truncation(reply.truncation))

    def grep(
        self, pattern: str, path: str = "", *, glob: str | None = None, max_count: int | None = None
    ) -> GrepResult:
        """Finds the lines that hold a literal string."""
        request = pb.GrepRequest(
            sandbox_id=self.id, pattern=pattern, path=path, glob=glob, max_count=max_count
        )
        reply = calls.unary(self._connection, lambda api: api.files.Grep, request)
        matches = [GrepMatch(m.path, m.line, m.text, m.cut) for m in reply.matches]
        return GrepResult(matches, _file_info.read_truncation(reply.truncation))

    def edit_file(self, path: str, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replaces literal text, and gives how often it occurred."""
        request = pb.EditFileRequest(
            sandbox_id=self.id,
            path=path,
            old_text=old,
            new_text=new,
            replace_all=replace_all,
            request_id=new_id(),
        )
        retry = AtMostOnce(self._ref, request)
        reply = calls.unary(retry, lambda api: api.files.EditFile, request)
        return reply.occurrences

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty directory; with `recursive`, a tree."""
        request = pb.RemovePathRequest(
            sandbox_id=self.id, path=path, recursive=recursive, request_id=new_id()
        )
        calls.unary(AtMostOnce(self._ref, request), lambda api: api.files.RemovePath, request)


def _encoded(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    # `bytes(content)` would turn a number into that many zeros.
    return content if isinstance(content, bytes) else memoryview(content).tobytes()
