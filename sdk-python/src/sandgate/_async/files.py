"""The file calls of a sandbox."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from sandgate import _file_info
from sandgate._async import calls, transfers
from sandgate._errors import FileError, error_for, invalid
from sandgate._file_info import FileInfo, GlobResult, GrepMatch, GrepResult, TextPage
from sandgate._handle import SandboxHandle
from sandgate._limits import MAX_LISTED_ENTRIES, MAX_UNARY_BYTES
from sandgate._retry import AtMostOnce
from sandgate._wire import User, new_id, user_name
from sandgate.v1 import files_pb2 as pb

LocalPath: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = bytes | str


class FileCalls(SandboxHandle):
    """Relative paths start at the sandbox's working directory.

    The kernel checks each access as `user`. Any but the sandbox's own needs the profile `dev`.
    """

    async def write_file(
        self, path: str, data: Content, *, mode: int | None = None, user: User = None
    ) -> None:
        """Writes a file and its parents. By default an existing file keeps its mode."""
        content = _encoded(data)
        if len(content) <= MAX_UNARY_BYTES:
            request = pb.WriteFileRequest(
                sandbox_id=self.id, user=user_name(user), path=path, data=content, mode=mode
            )
            await calls.unary(
                self._connection, lambda api: api.files.WriteFile, request, timeout=math.inf
            )
            return
        (failure,) = await transfers.put_bytes(self._ref, user_name(user), [(path, content)], mode)
        if failure:
            raise failure

    async def read_file(
        self, path: str, *, offset: int = 0, length: int | None = None, user: User = None
    ) -> bytes:
        """Reads a file into memory: from `offset` to its end, or at most `length` bytes."""
        for name, value in (("offset", offset), ("length", length or 0)):
            if value < 0:
                raise invalid(name, f"must be 0 or more, not {value}")
        if length is None or length <= MAX_UNARY_BYTES:
            request = pb.ReadFileRequest(
                sandbox_id=self.id, user=user_name(user), path=path, offset=offset, length=length
            )
            try:
                reply = await calls.unary(
                    self._connection, lambda api: api.files.ReadFile, request, timeout=math.inf
                )
                return reply.data
            except FileError as error:
                if error.code != "FILE_TOO_LARGE":
                    raise
        (result,) = await transfers.get_bytes(self._ref, user_name(user), [path], offset, length)
        if isinstance(result, FileError):
            raise result
        return result

    async def put_files(
        self, files: Mapping[str, Content] | Iterable[tuple[str, Content]], *, user: User = None
    ) -> list[FileError | None]:
        """Writes many files in one call. Gives None or the error for each, in order."""
        pairs = files.items() if isinstance(files, Mapping) else files
        return await transfers.put_bytes(
            self._ref, user_name(user), [(path, _encoded(data)) for path, data in pairs]
        )

    async def get_files(
        self, paths: Iterable[str], *, user: User = None
    ) -> list[bytes | FileError]:
        """Reads many files in one call. Gives the content or the error for each, in order."""
        if isinstance(paths, str):
            raise invalid("paths", f"must be a list of strings, such as [{paths!r}]")
        return await transfers.get_bytes(self._ref, user_name(user), list(paths))

    async def upload(self, local: LocalPath, remote: str, *, user: User = None) -> None:
        """Streams a file from disk, with its mode."""
        await transfers.put_file(self._ref, user_name(user), os.fspath(local), remote)

    async def download(self, remote: str, local: LocalPath, *, user: User = None) -> None:
        """Streams a file to disk, with its mode. `local` changes only once all has arrived."""
        await transfers.get_file(self._ref, user_name(user), remote, os.fspath(local))

    async def upload_dir(self, local: LocalPath, remote: str, *, user: User = None) -> None:
        """Copies what is in `local` into `remote`, with modes, and links as links.

        If entries fail, the others still arrive, and then TransferError is raised.
        """
        await transfers.put_tree(self._ref, user_name(user), os.fspath(local), remote)

    async def download_dir(self, remote: str, local: LocalPath, *, user: User = None) -> None:
        """The reverse of `upload_dir`. Nothing that the sandbox sends can land outside `local`."""
        # GetArchive would also pack a file, however large.
        if (await self.stat(remote, user=user)).kind != "directory":
            message = f"{remote!r} is not a directory; use `download`"
            raise FileError(message, "NOT_A_DIRECTORY", {"path": remote})
        await transfers.get_tree(self._ref, user_name(user), remote, os.fspath(local))

    async def stat(self, path: str, *, follow_links: bool = True, user: User = None) -> FileInfo:
        """Describes a path. Like `os.stat`, by default it describes a link's target."""
        request = pb.StatRequest(
            sandbox_id=self.id, user=user_name(user), path=path, follow_links=follow_links
        )
        reply = await calls.unary(self._connection, lambda api: api.files.Stat, request)
        return _file_info.read_info(reply.info)

    async def list_dir(self, path: str = ".", *, user: User = None) -> list[FileInfo]:
        """All of a directory's entries, sorted by name."""
        request = pb.ListDirRequest(sandbox_id=self.id, user=user_name(user), path=path)
        entries: list[FileInfo] = []
        # Every page but the last has an entry, which bounds the pages too.
        for _ in range(MAX_LISTED_ENTRIES):
            page = await calls.unary(self._connection, lambda api: api.files.ListDir, request)
            entries += map(_file_info.read_info, page.entries)
            if not page.next_page_token:
                return entries
            if len(entries) > MAX_LISTED_ENTRIES:
                break
            request.page_token = page.next_page_token
        message = f"{path!r} has more than {MAX_LISTED_ENTRIES} entries; use `glob`"
        raise error_for("LIMIT_EXCEEDED", message, {"path": path})

    async def read_text(
        self,
        path: str,
        *,
        offset: int = 0,
        limit: int = 2000,
        latin1_fallback: bool = False,
        user: User = None,
    ) -> TextPage:
        """Reads up to `limit` lines, after skipping `offset` lines.

        With `latin1_fallback`, a byte that is not UTF-8 is shown as its Latin-1 character.
        """
        content = await self.view_file(
            path, offset=offset, limit=limit, latin1_fallback=latin1_fallback, user=user
        )
        if isinstance(content, TextPage):
            return content
        if content:
            raise FileError(f"{path!r} is not text; use `read_file`", "NOT_TEXT", {"path": path})
        return _file_info.EMPTY_FILE

    async def view_file(
        self,
        path: str,
        *,
        offset: int = 0,
        limit: int = 2000,
        cut_notice: str = "",
        latin1_fallback: bool = False,
        user: User = None,
    ) -> TextPage | bytes:
        """Like `read_text`, but gives the bytes of an empty or a small binary file.

        `cut_notice` is appended to a page that reaches its size limit.
        """
        request = pb.ReadTextRequest(
            sandbox_id=self.id,
            user=user_name(user),
            path=path,
            offset=offset,
            limit=limit,
            cut_notice=cut_notice,
            latin1_fallback=latin1_fallback,
        )
        reply = await calls.unary(self._connection, lambda api: api.files.ReadText, request)
        return _file_info.read_page(reply.text) if reply.HasField("text") else reply.binary

    async def glob(self, pattern: str, path: str = "", *, user: User = None) -> GlobResult:
        """Finds regular files below `path`. A pattern without a slash matches at any depth."""
        request = pb.GlobRequest(
            sandbox_id=self.id, user=user_name(user), pattern=pattern, path=path
        )
        reply = await calls.unary(self._connection, lambda api: api.files.Glob, request)
        matches = [_file_info.read_info(match) for match in reply.matches]
        return GlobResult(matches, _file_info.read_truncation(reply.truncation))

    async def grep(
        self,
        pattern: str,
        path: str = "",
        *,
        glob: str | None = None,
        max_count: int | None = None,
        exclude_dirs: str | Iterable[str] = (),
        include_git: bool = False,
        user: User = None,
    ) -> GrepResult:
        """Finds the lines that hold a literal string.

        It leaves out directories whose name is in `exclude_dirs`, where `*` and `?` are wildcards,
        and those named `.git` unless `include_git` is set.
        """
        request = pb.GrepRequest(
            sandbox_id=self.id,
            user=user_name(user),
            pattern=pattern,
            path=path,
            glob=glob,
            max_count=max_count,
            exclude_dirs=[exclude_dirs] if isinstance(exclude_dirs, str) else exclude_dirs,
            include_git=include_git,
        )
        reply = await calls.unary(self._connection, lambda api: api.files.Grep, request)
        matches = [GrepMatch(m.path, m.line, m.text, m.cut) for m in reply.matches]
        return GrepResult(matches, _file_info.read_truncation(reply.truncation))

    async def edit_file(
        self,
        path: str,
        old: str,
        new: str,
        *,
        replace_all: bool = False,
        latin1_fallback: bool = False,
        user: User = None,
    ) -> int:
        """Replaces literal text, and gives how often it occurred.

        With `latin1_fallback`, it also edits text that is not UTF-8, and changes no other byte.
        """
        request = pb.EditFileRequest(
            sandbox_id=self.id,
            user=user_name(user),
            path=path,
            old_text=old,
            new_text=new,
            replace_all=replace_all,
            latin1_fallback=latin1_fallback,
            request_id=new_id(),
        )
        retry = AtMostOnce(self._ref, request)
        reply = await calls.unary(retry, lambda api: api.files.EditFile, request)
        return reply.occurrences

    async def make_dir(self, path: str, *, mode: int | None = None, user: User = None) -> None:
        """Makes a directory with its missing parents, unless it exists. Default mode: 0o755."""
        request = pb.MakeDirRequest(sandbox_id=self.id, user=user_name(user), path=path, mode=mode)
        await calls.unary(self._connection, lambda api: api.files.MakeDir, request)

    async def move(self, source: str, target: str, *, user: User = None) -> None:
        """Renames atomically, within one filesystem, and makes the target's missing parents.

        It replaces a file or an empty directory at `target`.
        """
        request = pb.MovePathRequest(
            sandbox_id=self.id,
            user=user_name(user),
            source=source,
            target=target,
            request_id=new_id(),
        )
        await calls.unary(AtMostOnce(self._ref, request), lambda api: api.files.MovePath, request)

    async def remove(self, path: str, *, recursive: bool = False, user: User = None) -> None:
        """Removes a file, a link or an empty directory; with `recursive`, a tree."""
        request = pb.RemovePathRequest(
            sandbox_id=self.id,
            user=user_name(user),
            path=path,
            recursive=recursive,
            request_id=new_id(),
        )
        await calls.unary(AtMostOnce(self._ref, request), lambda api: api.files.RemovePath, request)


def _encoded(content: Content) -> bytes:
    if isinstance(content, str):
        return content.encode()
    # `bytes(content)` would turn a number into that many zeros.
    return content if isinstance(content, bytes) else memoryview(content).tobytes()
