"""Writes downloads to the local disk: never outside their destination, and never half a file.

An entry of a tree is written only into a directory that the same archive has named, and that is
no link. A directory is never replaced, so no link, old or new, can lead elsewhere. `tarfile`'s
filter checks each file's place a second time.
"""

import contextlib
import errno
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sandgate._errors import FileError, error_for, local_errors, raise_failures
from sandgate._limits import MAX_TREE_FAILURES

# Never set-user-id or set-group-id, which would lend the sandbox this user's rights.
_PERMISSIONS = 0o777
_OWNER = 0o700


def require_file_target(path: str) -> None:
    _refuse_link(path)
    is_directory = path.endswith(("/", "/.")) or Path(path).is_dir()
    if is_directory or (os.path.exists(path) and not os.path.isfile(path)):
        code = "IS_DIRECTORY" if is_directory else "NOT_A_FILE"
        message = f"{path!r} is not a regular file; name the file to write"
        raise FileError(message, code, {"path": path})


@contextlib.contextmanager
def replacing_file(path: str | Path, mode: int) -> Iterator[IO[bytes]]:
    """A private file that replaces `path` if the block succeeds."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with _staged(Path(path)) as staged:
        staged.touch(0o600, exist_ok=False)
        with staged.open("wb") as file:
            yield file
        staged.chmod(mode & _PERMISSIONS)


def temporary_archive(destination: str) -> IO[bytes]:
    """A nameless file, if possible on the destination's disk: /tmp may be small or in memory."""
    if os.name != "posix":
        raise error_for("UNSUPPORTED", "trees can be written safely only on Linux and macOS")
    _refuse_link(destination)
    root = Path(destination).absolute()
    for directory in (root, *root.parents):
        with contextlib.suppress(OSError):
            return tempfile.TemporaryFile(dir=directory)
    return tempfile.TemporaryFile()


def extract(file: IO[bytes], destination: str, left_out: dict[bytes, FileError]) -> None:
    """Raises the failures at the end. `left_out` has the entries that the sandbox failed on."""
    _refuse_link(destination)
    skipped = {PurePosixPath(os.fsdecode(name)) for name in left_out}
    tree = _Destination(Path(destination), list(left_out.values()))
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            # Python has these filters from 3.11.4. The filter `data` would refuse absolute links.
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            while len(tree.failures) < MAX_TREE_FAILURES and (member := archive.next()):
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                if member.isdir() or PurePosixPath(member.name) not in skipped:
                    tree.add(archive, member)
    except tarfile.TarError as error:
        raise error_for("GUEST_PROTOCOL", f"the sandbox sent a bad archive: {error}") from error
    finally:
        tree.set_late_modes()
    raise_failures(tree.failures)


class _Destination:
    def __init__(self, root: Path, failures: list[FileError]) -> None:
        self.failures = failures
        self._root = root
        self._directories: set[Path] = set()
        # Modes that would shut the owner out of a directory before its content is written.
        self._late_modes: dict[Path, int] = {}

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts or "\0" in member.name + member.linkname:
            raise tarfile.ExtractError(f"the name {member.name[:200]!r} is not safe")
        if not name.parts:
            self._add_root(member)
            return
        path = self._root / name
        with self._noting_failure(path):
            if path.parent not in self._directories:
                raise OSError("its directory could not be made, or is a link")
            if member.isdir():
                self._add_directory(path, member.mode)
            elif member.issym():
                with _staged(path) as staged:
                    staged.symlink_to(member.linkname)
            elif member.isreg():
                with _staged(path) as staged:
                    staged.touch(0o600, exist_ok=False)
                    member.name = str(name.with_name(staged.name))
                    archive.extract(member, self._root, set_attrs=False)
                    staged.chmod(member.mode & _PERMISSIONS)
            else:
                raise OSError("only files, directories and links are copied")

    def set_late_modes(self) -> None:
        # Each directory's content comes before the directory.
        for path in sorted(self._late_modes, reverse=True):
            with self._noting_failure(path):
                path.chmod(self._late_modes[path])

    def _add_root(self, member: tarfile.TarInfo) -> None:
        if not member.isdir() or self._directories:
            raise tarfile.ExtractError("its root is not one directory")
        # A caller who ends the path with a slash asks for a link there to be followed.
        if self._root.is_symlink():
            self._root = self._root.resolve()
        self._root.parent.mkdir(parents=True, exist_ok=True)
        self._add_directory(self._root, member.mode)

    def _add_directory(self, path: Path, mode: int) -> None:
        mode &= _PERMISSIONS
        read_only = mode & _OWNER != _OWNER
        try:
            path.mkdir(_OWNER)
            sets_mode = True
        except FileExistsError:
            existing = path.lstat().st_mode
            if not stat.S_ISDIR(existing):
                raise NotADirectoryError(errno.ENOTDIR, "Not a directory") from None
            # An existing directory keeps its mode, but an earlier read-only copy opens for a while.
            sets_mode = read_only and stat.S_IMODE(existing) == mode
        self._directories.add(path)
        if sets_mode:
            with self._noting_failure(path):
                path.chmod(mode | _OWNER)
                if read_only:
                    self._late_modes[path] = mode

    @contextlib.contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        try:
            with local_errors(path):
                yield
        except FileError as error:
            self.failures.append(error)


def _refuse_link(path: str) -> None:
    """An earlier download may have made the link. A path that ends in a slash names its target."""
    if os.path.islink(path):
        raise OSError("it is a link, and a download follows none; remove it or name its target")


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A fresh name that replaces `path`, even if that is a link, when the block succeeds."""
    staged = path.with_name(f".sandgate-{os.urandom(8).hex()}")
    try:
        yield staged
        staged.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            staged.unlink()
        raise
