# Generated from _async/builds.py by scripts/generate_blocking.py. Do not edit.
"""The calls of a build: choose the context's files, send them, and follow the build."""

import functools
from collections.abc import Callable
from itertools import compress
from pathlib import Path

from sandgate import _build_context, _state
from sandgate._blocking import calls, concurrency
from sandgate._connection import Connection
from sandgate._errors import SandboxError
from sandgate._limits import MAX_CONTEXT_UPLOADS
from sandgate._retry import Retry
from sandgate._state import BuiltImage
from sandgate.v1 import builds_pb2 as pb
from sandgate.v1.files_pb2 import FILE_KIND_DIRECTORY, EntryHeader


def build(
    connection: Connection,
    context: Path,
    dockerfile: Path,
    request: pb.BuildImageRequest,
    progress: Callable[[str], object] | None,
) -> BuiltImage:
    request.dockerfile = concurrency.run_blocking(_build_context.read_file, dockerfile)
    ignore = concurrency.run_blocking(_build_context.read_dockerignore, context, dockerfile)
    headers = _wanted_entries(connection, context, ignore)
    uploads = 0
    while True:
        reply = calls.upload(
            connection,
            lambda api: api.builds.PutBuildContext,
            lambda: _build_context.messages(context, ignore, headers),
            from_disk=True,
        )
        uploads += 1
        request.context_id = reply.context_id
        retry = Retry(connection)
        try:
            return calls.retrying(retry, functools.partial(_follow, retry, request, progress))
        except SandboxError as error:
            if error.code != "BUILD_CONTEXT_NOT_FOUND" or uploads == MAX_CONTEXT_UPLOADS:
                raise


def _wanted_entries(
    connection: Connection, context: Path, dockerignore: bytes
) -> list[EntryHeader]:
    """Goes down a level at a time, and never opens a directory that is ignored."""
    headers: list[EntryHeader] = []
    directories = [b""]
    while directories:
        level: list[EntryHeader] = []
        batches = concurrency.run_blocking(
            _build_context.list_directories, context, directories
        )
        for paths in batches:
            request = pb.FilterBuildContextRequest(dockerignore=dockerignore, paths=paths)
            reply = calls.unary(
                connection, lambda api: api.builds.FilterBuildContext, request
            )
            wanted = compress(paths, reply.wanted)
            level += concurrency.run_blocking(_build_context.describe, context, wanted)
        headers += level
        directories = [each.relative_path for each in level if each.kind == FILE_KIND_DIRECTORY]
    return headers


def _follow(
    retry: Retry, request: pb.BuildImageRequest, progress: Callable[[str], object] | None
) -> BuiltImage:
    built = pb.BuiltImage()
    with calls.Stream(retry, lambda api: api.builds.BuildImage, request) as events:
        for event in events:
            if event.HasField("built"):
                built = event.built
            elif event.log and progress is not None:
                concurrency.run_callers_code(functools.partial(progress, event.log))
    return BuiltImage(**vars(_state.read_snapshot(built.snapshot)), cached=built.cached)
