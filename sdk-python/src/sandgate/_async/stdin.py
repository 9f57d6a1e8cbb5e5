"""Writes to a command's input, so that a repeated request adds no byte twice."""

import math
import os
from collections.abc import Callable
from typing import Any

from sandgate._async import calls, concurrency
from sandgate._command import Stdin
from sandgate._connection import Connection
from sandgate._errors import SandboxError
from sandgate._limits import DISCONNECT_GRACE_SECONDS, STDIN_CHUNK_BYTES
from sandgate._retry import Retry
from sandgate.v1 import processes_pb2 as pb

_END = object()


class StdinWriter:
    """The sandbox counts each writer's bytes, and skips those that it already has."""

    def __init__(self, connection: Connection, sandbox_id: str, process_id: str) -> None:
        self._connection = connection
        self._address = pb.WriteStdinRequest(sandbox_id=sandbox_id, process_id=process_id)
        self._lock = concurrency.Lock()
        self._become_new_writer()

    async def write(self, data: bytes | str) -> None:
        data = data.encode() if isinstance(data, str) else data
        async with self._lock.held():
            try:
                for start in range(0, len(data), STDIN_CHUNK_BYTES):
                    piece = bytes(data[start : start + STDIN_CHUNK_BYTES])
                    request = pb.WriteStdinRequest(writer=self._id, offset=self._offset, data=piece)
                    await self._send(request)
                    self._offset += len(piece)
            except BaseException:
                # It is not known how much of the piece arrived.
                self._become_new_writer()
                raise

    async def close(self) -> None:
        async with self._lock.held():
            await self._send(pb.WriteStdinRequest(close=True))

    async def write_all(self, stdin: Stdin) -> None:
        """Sends a command's whole input, and ends it."""
        # Always as writer 0, so that a repeated `process_id` gets no input twice.
        self._id = 0
        stdin = [stdin] if isinstance(stdin, bytes) else stdin
        try:
            if isinstance(stdin, list | tuple):
                for chunk in stdin:
                    await self.write(chunk)
            else:
                read = _reader(stdin)
                while (data := await concurrency.run_callers_code(read)) is not _END:
                    await self.write(data)
            await self.close()
        except SandboxError as error:
            # As in a pipeline, a command need not read all of its input.
            if error.code != "STDIN_CLOSED":
                raise

    def _become_new_writer(self) -> None:
        self._id, self._offset = int.from_bytes(os.urandom(8)), 0

    async def _send(self, request: pb.WriteStdinRequest) -> None:
        request.MergeFrom(self._address)
        retry = Retry(self._connection, window=DISCONNECT_GRACE_SECONDS, resumes=True)
        await calls.unary(retry, lambda api: api.processes.WriteStdin, request, timeout=math.inf)


def _reader(stdin: Stdin) -> Callable[[], Any]:
    """A function that gives the next chunk, or `_END`."""
    # A file would iterate by lines, which may be tiny or endless.
    if read := getattr(stdin, "read1", None) or getattr(stdin, "read", None):
        return lambda: read(STDIN_CHUNK_BYTES) or _END
    chunks = iter(stdin)
    return lambda: next(chunks, _END)
