"""The streaming file calls: batches, large files and trees."""

import contextlib
import io
from collections.abc import Sequence

from sandgate import _pack, _unpack
from sandgate._async import calls, concurrency
from sandgate._errors import FileError, local_errors, raise_failures
from sandgate._file_info import archive_error, entry_error
from sandgate._handle import SandboxRef
from sandgate._limits import MAX_IN_MEMORY_BYTES, MAX_TREE_FAILURES
from sandgate._retry import Retry
from sandgate.v1 import files_pb2 as pb


async def put_bytes(
    sandbox: SandboxRef, user: str, files: Sequence[tuple[str, bytes]], mode: int | None = None
) -> list[FileError | None]:
    headers = [pb.EntryHeader(path=path, mode=mode) for path, _ in files]
    reply = await calls.upload(
        sandbox.connection,
        lambda api: api.files.PutFiles,
        lambda: _pack.file_messages(
            sandbox.id, user, headers, (_pack.split(data) for _, data in files)
        ),
        from_disk=False,
    )
    errors = {failure.index: failure.error for failure in reply.failures}
    return [
        entry_error(errors[index], path) if index in errors else None
        for index, (path, _) in enumerate(files)
    ]


async def put_file(sandbox: SandboxRef, user: str, local: str, remote: str) -> None:
    header = pb.EntryHeader(path=remote, mode=_pack.file_mode(local))
    reply = await calls.upload(
        sandbox.connection,
        lambda api: api.files.PutFiles,
        lambda: _pack.file_messages(sandbox.id, user, [header], [_pack.read_chunks(local)]),
        from_disk=True,
    )
    if reply.failures:
        raise entry_error(reply.failures[0].error, remote)


async def put_tree(sandbox: SandboxRef, user: str, local: str, remote: str) -> None:
    tree = _pack.Tree(local)
    reply = None
    while reply is None:
        with contextlib.suppress(_pack.EntryCutShort):
            reply = await calls.upload(
                sandbox.connection,
                lambda api: api.files.PutArchive,
                lambda: tree.messages(sandbox.id, remote, user),
                from_disk=True,
            )
    refused = [archive_error(failure, remote) for failure in reply.failures]
    raise_failures([*refused, *tree.failures.values()])


async def get_bytes(
    sandbox: SandboxRef, user: str, paths: Sequence[str], offset: int = 0, length: int | None = None
) -> list[bytes | FileError]:
    retry = Retry(sandbox.connection)
    results: list[bytes | FileError] = []
    room = MAX_IN_MEMORY_BYTES

    async def get_remaining() -> None:
        nonlocal room
        request = pb.GetFilesRequest(
            sandbox_id=sandbox.id,
            user=user,
            paths=paths[len(results) :],
            offset=offset,
            length=length,
        )
        # Its `getvalue` hands the buffer over, where a join would hold everything twice.
        content = io.BytesIO()
        with calls.Stream(retry, lambda api: api.files.GetFiles, request) as stream:
            async for message in stream:
                for part in message.parts:
                    content.write(part.data)
                    expected = part.header.size - offset if length is None else 0
                    if max(content.tell(), expected) > room:
                        # A stream cannot skip a file, so the next call asks for the rest.
                        results.append(_too_large(paths[len(results)]))
                        return
                    if part.HasField("error"):
                        results.append(entry_error(part.error, paths[len(results)]))
                    elif part.last:
                        results.append(content.getvalue())
                        room -= content.tell()
                    if part.last:
                        content = io.BytesIO()

    while len(results) < len(paths):
        await calls.retrying(retry, get_remaining)
    return results


async def get_file(sandbox: SandboxRef, user: str, remote: str, local: str) -> None:
    retry = Retry(sandbox.connection)
    request = pb.GetFilesRequest(sandbox_id=sandbox.id, user=user, paths=[remote])

    async def download() -> None:
        with (
            contextlib.ExitStack() as staging,
            calls.Stream(retry, lambda api: api.files.GetFiles, request) as stream,
        ):
            async for message in stream:
                for part in message.parts:
                    if part.HasField("error"):
                        raise entry_error(part.error, remote)
                    if part.HasField("header"):
                        mode = part.header.mode if part.header.HasField("mode") else 0o644
                        file = staging.enter_context(_unpack.replacing_file(local, mode))
                    await concurrency.run_blocking(file.write, part.data)

    with local_errors(local):
        _unpack.require_file_target(local)
        await calls.retrying(retry, download)


async def get_tree(sandbox: SandboxRef, user: str, remote: str, local: str) -> None:
    """`tarfile` blocks while it reads, so the whole archive goes to a temporary file first."""
    retry = Retry(sandbox.connection)
    request = pb.GetArchiveRequest(sandbox_id=sandbox.id, user=user, path=remote)

    async def download() -> dict[bytes, FileError]:
        failures: dict[bytes, FileError] = {}
        archive.seek(0)
        archive.truncate()
        with calls.Stream(retry, lambda api: api.files.GetArchive, request) as stream:
            async for message in stream:
                failures |= {each.name: archive_error(each, remote) for each in message.failures}
                if len(failures) > MAX_TREE_FAILURES:
                    raise_failures(list(failures.values()))
                await concurrency.run_blocking(archive.write, message.data)
        return failures

    with local_errors(local), _unpack.temporary_archive(local) as archive:
        failures = await calls.retrying(retry, download)
        await concurrency.run_blocking(_unpack.extract, archive, local, failures)


def _too_large(path: str) -> FileError:
    message = (
        f"{path!r} takes this call past the {MAX_IN_MEMORY_BYTES} bytes that it may hold in "
        "memory; use `download`, which writes to disk"
    )
    return FileError(message, "FILE_TOO_LARGE", {"path": path})
