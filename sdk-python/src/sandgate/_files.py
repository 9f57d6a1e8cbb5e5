"""The file calls of a sandbox."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from sandgate import _downloads, _file_info, _tree, _uploads
from sandgate._connection import Connection
from sandgate._errors import FileError, error_for, invalid, protocol_error, raise_failures
from sandgate._file_info import FileInfo, GlobResult, GrepMatch, GrepResult, TextPage
from sandgate._limits import MAX_LISTED_ENTRIES
from sandgate.v1 import files_pb2 as pb

LocalPath: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = bytes | str


def _encoded(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    # Checked now, since later it would fail in the middle of a stream.
    return content if isinstance(content, bytes) else memoryview(content).tobytes()


class FileCalls:
    """Done by the guest, as the sandbox's user. Relative paths start at its working directory."""

    id: str
    _connection: Connection

    def write_file(self, path: str, data: Content, *, mode: int | None = None) -> None:
        """Writes a file and its parents, atomically. By default an old file keeps its mode."""
        content = _encoded(data)
        if failures := _uploads.put(
            self._connection, self.id, lambda: [_uploads.bytes_entry(path, content, mode)]
        ):
            raise failures[0]

    def read_file(self, path: str) -> bytes:
        """Reads a file into memory."""
        (result,) = self.get_files([path])
        if isinstance(result, FileError):
            raise result
        return result

    def put_files(
        self, files: Mapping[str, Content] | Iterable[tuple[str, Content]]
    ) -> list[FileError | None]:
        """Writes many files in one call. Gives None or the error for each, in order."""
        pairs = files.items() if isinstance(files, Mapping) else files
        contents = [(path, _encoded(data)) for path, data in pairs]
        failures = _uploads.put(
            self._connection, self.id, lambda: [_uploads.bytes_entry(*pair) for pair in contents]
        )
        return [failures.get(index) for index in range(len(contents))]

    def get_files(self, paths: Iterable[str]) -> list[bytes | FileError]:
        """Reads many files in one call. Gives the content or the error for each, in order."""
        if isinstance(paths, str):
            raise invalid("paths", f"must be a list of strings, such as [{paths!r}]")
        wanted = list(paths)
        return self._connection.retrying(
            lambda: _downloads.to_memory(self._connection, self.id, wanted)
        )

    def upload(self, local: LocalPath, remote: str) -> None:
        """Streams a file from disk, with its mode."""
        if failures := _uploads.put(
            self._connection, self.id, lambda: [_uploads.file_entry(Path(local), remote)]
        ):
            raise failures[0]

    def download(self, remote: str, local: LocalPath) -> None:
        """Streams a file to disk, with its mode. `local` changes only once all has arrived."""
        self._connection.retrying(
            lambda: _downloads.to_file(self._connection, self.id, remote, os.fspath(local))
        )

    def upload_dir(self, local: LocalPath, remote: str) -> None:
        """Copies what is in `local` into `remote`, with modes, and links as links.

        If entries fail, the others still arrive, and then TransferError is raised.
        """
        mode = _uploads.directory_mode(Path(local))
        unsent: list[FileError] = []

        def entries() -> Iterable[_uploads.Entry]:
            nonlocal unsent
            unsent = []
            return _uploads.tree_entries(Path(local), remote, mode, unsent)

        failures = _uploads.put(self._connection, self.id, entries)
        raise_failures([*failures.values(), *unsent])

    def download_dir(self, remote: str, local: LocalPath) -> None:
        """The reverse of `upload_dir`. Nothing that the sandbox sends can land outside `local`."""
        _tree.download_tree(self._connection, self.id, remote, os.fspath(local))

    def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        """Describes a path: as `os.stat` does, by default what a link points to."""
        request = pb.StatRequest(sandbox_id=self.id, path=path, follow_links=follow_links)
        reply = self._connection.call("Files/Stat", request, pb.StatResponse)
        return _file_info.read_info(reply.info)

    def list_dir(self, path: str = ".") -> list[FileInfo]:
        """All of a directory's entries, sorted by name."""
        return [_file_info.read_info(entry) for entry in self._list_dir(path)]

    def read_text(self, path: str, *, offset: int = 0, limit: int = 2000) -> TextPage:
        """Reads up to `limit` lines, after skipping `offset`."""
        request = pb.ReadTextRequest(sandbox_id=self.id, path=path, offset=offset, limit=limit)
        reply = self._connection.call("Files/ReadText", request, pb.ReadTextResponse)
        if reply.HasField("binary"):
            raise FileError(f"{path!r} is not text; use `read_file`", "NOT_TEXT", {"path": path})
        return _file_info.read_page(reply)

    def glob(self, pattern: str, path: str = "") -> GlobResult:
        """Finds regular files below `path`. A pattern without a slash matches at any depth."""
        request = pb.GlobRequest(sandbox_id=self.id, pattern=pattern, path=path)
        reply = self._connection.call("Files/Glob", request, pb.GlobResponse)
        matches = [_file_info.read_info(match) for match in reply.matches]
        return GlobResult(matches, _file_info.read_truncation(reply.truncation))

    def grep(
        self, pattern: str, path: str = "", *, glob: str | None = None, max_count: int | None = None
    ) -> GrepResult:
        """Finds the lines that hold a literal string."""
        request = pb.GrepRequest(
            sandbox_id=self.id, pattern=pattern, path=path, glob=glob, max_count=max_count
        )
        reply = self._connection.call("Files/Grep", request, pb.GrepResponse)
        matches = [GrepMatch(m.path, m.line, m.text, m.cut) for m in reply.matches]
        return GrepResult(matches, _file_info.read_truncation(reply.truncation))

    def edit_file(self, path: str, old: str, new: str, *, replace_all: bool = False) -> int:
        """Replaces literal text, and gives how often it occurred."""
        request = pb.EditFileRequest(
            sandbox_id=self.id, path=path, old_text=old, new_text=new, replace_all=replace_all
        )
        reply = self._connection.call(
            "Files/EditFile", request, pb.EditFileResponse, repeatable=False
        )
        return reply.occurrences

    def remove(self, path: str, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty directory; with `recursive`, a tree."""
        request = pb.RemovePathRequest(sandbox_id=self.id, path=path, recursive=recursive)
        self._connection.call("Files/RemovePath", request, pb.RemovePathResponse, repeatable=False)

    def _list_dir(self, path: str) -> list[pb.FileInfo]:
        request = pb.ListDirRequest(sandbox_id=self.id, path=path)
        entries: list[pb.FileInfo] = []
        while len(entries) <= MAX_LISTED_ENTRIES:
            reply = self._connection.call("Files/ListDir", request, pb.ListDirResponse)
            entries.extend(reply.entries)
            if not reply.next_page_token:
                return entries
            if reply.next_page_token == request.page_token:
                raise protocol_error("the same page of a directory twice")
            request.page_token = reply.next_page_token
        message = f"{path!r} has more than {MAX_LISTED_ENTRIES} entries; use `glob`"
        raise error_for("LIMIT_EXCEEDED", message, {"path": path})
