"""The handle of one command."""

import math
from collections import deque
from collections.abc import Callable
from typing import Self

from sandgate._async import calls, concurrency
from sandgate._async.cleanup import Cleanup
from sandgate._async.events import EventReader
from sandgate._async.stdin import StdinWriter
from sandgate._command import Stdin, cancel_request
from sandgate._errors import SandboxError, error_for
from sandgate._events import Event, EventBuffer, ExecResult, Exit
from sandgate._handle import SandboxRef
from sandgate._limits import STDIN_CHUNK_BYTES
from sandgate._retry import AtMostOnce
from sandgate._wire import new_id
from sandgate.v1 import processes_pb2 as pb


class AsyncProcess:
    """A running command. Iterate over it for its events, or `wait` for its result.

    One thread or task may read while others write and signal. Leaving its block cancels the
    command, unless the command was detached or attached to.
    """

    def __init__(
        self,
        sandbox: SandboxRef,
        request: pb.ExecRequest | pb.AttachRequest,
        deadline: float = math.inf,
    ) -> None:
        self.id: str = request.process_id
        self._sandbox = sandbox
        self._request = request
        self._cancels_on_close = isinstance(request, pb.ExecRequest) and not request.detach
        self._events = EventReader(sandbox, request, deadline)
        self._unread_events: deque[Event] = deque()
        self._result: ExecResult | None = None
        self._stdin = StdinWriter(sandbox.connection, sandbox.id, self.id)
        self._has_whole_input = False
        self._stdin_failure: Exception | None = None
        self._stop_feeding: Callable[[], object] = lambda: None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._unread_events:
            return self._unread_events.popleft()
        if self._events.exit is not None:
            raise StopAsyncIteration
        event = await self._events.next_event()
        if isinstance(event, Exit):
            self._stop_feeding()
            if self._stdin_failure is not None:
                raise self._stdin_failure
        return event

    @property
    def pid(self) -> int:
        """As seen in the sandbox; 0 if the program could not be run."""
        return self._events.pid

    async def wait(self) -> ExecResult:
        """Waits for the end. The result holds the output that has not been iterated over."""
        if self._result is None:
            buffer = EventBuffer()
            try:
                async for event in self:
                    buffer.add(event)
            except BaseException:
                self._unread_events.extendleft(reversed(buffer.events))
                raise
            assert self._events.exit is not None
            self._result = buffer.result(self._events.exit)
        return self._result

    async def write(self, data: bytes | str) -> None:
        """Writes to the command's input, and returns once the command can read it all."""
        if self._has_whole_input:
            raise error_for("STDIN_CLOSED", "this command's whole input was given as `stdin`")
        await self._stdin.write(data)

    async def close_stdin(self) -> None:
        """Ends the command's input."""
        await self._stdin.close()

    async def signal(self, number: int) -> None:
        """Sends a signal, by Linux's number, to the command and all that it started."""
        request = pb.SignalRequest(
            sandbox_id=self._sandbox.id, process_id=self.id, signal=number, request_id=new_id()
        )
        retry = AtMostOnce(self._sandbox, request)
        await calls.unary(retry, lambda api: api.processes.Signal, request)

    async def cancel(self) -> None:
        """Ends the command and all that it started: TERM, then KILL 2 s later."""
        request = cancel_request(self._request)
        await calls.unary(self._sandbox.connection, lambda api: api.processes.Signal, request)

    async def resize(self, rows: int, columns: int) -> None:
        """Sets the size of the command's terminal."""
        size = pb.TerminalSize(rows=rows, columns=columns)
        request = pb.ResizeRequest(sandbox_id=self._sandbox.id, process_id=self.id, size=size)
        await calls.unary(self._sandbox.connection, lambda api: api.processes.Resize, request)

    async def close(self) -> None:
        """Stops following the command, and cancels it unless it was detached or attached to."""
        cancels, self._cancels_on_close = self._cancels_on_close, False
        # First, so that the stream no longer counts against the caller's limits.
        self._events.disconnect()
        if cancels and self._events.exit is None and not self._events.unreachable:
            await self._abandon()

    async def _start(self, stdin: Stdin | None = None) -> Self:
        request = self._request
        if stdin is not None and isinstance(request, pb.ExecRequest):
            self._has_whole_input = True
            stdin = _move_small_input(stdin, request)
        try:
            await self._events.wait_until_started()
        except SandboxError:
            raise
        except BaseException:
            await self.close()
            raise
        detached = isinstance(request, pb.ExecRequest) and request.detach
        if detached:
            # An unread stream would hold the command up.
            self._events.disconnect()
        if detached and isinstance(stdin, bytes):
            # Background work ends with this program, and would leave the command waiting.
            try:
                await self._stdin.write_all(stdin)
            except BaseException:
                await self._abandon()
                raise
        elif stdin is not None:
            self._stop_feeding = concurrency.start_background(lambda: self._feed(stdin))
        return self

    async def _feed(self, stdin: Stdin) -> None:
        """Cancels the command if its input fails, so that part of it never passes for all."""
        failure: Exception | None = RuntimeError("the sending of the command's input was stopped")
        try:
            await self._stdin.write_all(stdin)
            failure = None
        except Exception as error:
            failure = error
        finally:
            if failure is not None and self._events.exit is None:
                self._stdin_failure = failure
                await self._abandon()

    async def _abandon(self) -> None:
        await Cleanup(self._sandbox.connection, cancel_request(self._request)).run()


def _move_small_input(stdin: Stdin, request: pb.ExecRequest) -> Stdin | None:
    """Puts the input into the request if it fits. Otherwise gives it back, to be sent later."""
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    stdin = bytes(stdin) if isinstance(stdin, bytearray | memoryview) else stdin
    if isinstance(stdin, bytes) and len(stdin) <= STDIN_CHUNK_BYTES:
        request.stdin, request.keep_stdin_open = stdin, False
        return None
    request.keep_stdin_open = True
    return stdin
