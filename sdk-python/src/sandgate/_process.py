"""A command in a sandbox: its start, its input and its end."""

import contextlib
import logging
import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict

from sandgate import _cancel
from sandgate._connection import Connection
from sandgate._errors import SandboxError, UnavailableError, error_for, invalid
from sandgate._events import Event, ExecResult, Exit, collect, within_memory
from sandgate._follower import Follower
from sandgate._limits import CANCEL_SECONDS, DISCONNECT_GRACE_SECONDS, STDIN_CHUNK_BYTES
from sandgate._retry import Backoff
from sandgate._wire import duration
from sandgate.v1 import processes_pb2 as pb

logger = logging.getLogger("sandgate")

Command: TypeAlias = str | Sequence[str]
Stdin: TypeAlias = bytes | str | Iterable[bytes] | Iterable[str]


class CommandOptions(TypedDict, total=False):
    cwd: str | None
    """Default: the sandbox's working directory."""
    env: Mapping[str, str] | None
    """Added to the image's and the spec's variables."""
    timeout: float | timedelta | None
    """In seconds. Then all that the command started gets TERM, and KILL 2 s later."""
    stdin: Stdin | None
    """Bytes, text, an open file or an iterable of chunks. The input ends after it."""
    merge_output: bool
    """Send stderr as stdout, in the order written."""
    max_output_bytes: int | None
    """Keep the head and the tail, with a `Gap` between them."""


def exec_request(sandbox_id: str, command: Command, options: CommandOptions) -> pb.ExecRequest:
    """The request for a command, but for its input."""
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    timeout, cap, env = options.get("timeout"), options.get("max_output_bytes"), options.get("env")
    if cap is not None and cap < 0:
        raise invalid("max_output_bytes", f"cannot be negative, as {cap} is")
    request = pb.ExecRequest(
        sandbox_id=sandbox_id,
        process_id=os.urandom(16).hex(),
        cwd=options.get("cwd"),
        env=dict(env) if env else None,
        timeout=None if timeout is None else duration("timeout", timeout),
        merge_output=options.get("merge_output", False),
        max_output_bytes=cap,
    )
    request.disconnect_grace.seconds = DISCONNECT_GRACE_SECONDS
    if isinstance(command, str):
        # On the wire an empty command is an absent one; to a shell, a blank is the same.
        request.command = command or " "
    else:
        request.argv.extend(map(os.fspath, command))
    return request


class _Writer(NamedTuple):
    """One source of a command's input, and how much it has sent."""

    id: int
    offset: int = 0

    @classmethod
    def fresh(cls) -> Self:
        return cls(int.from_bytes(os.urandom(8)))


class Process:
    """A command that runs. Iterate over it for its events, or `wait` for its result.

    One thread may read while others write and signal. Leaving a `with` block cancels the
    command, unless it was detached or attached to.
    """

    def __init__(
        self,
        connection: Connection,
        request: pb.ExecRequest | pb.AttachRequest,
        stdin: Stdin | None = None,
        deadline: float | None = None,
    ) -> None:
        self.id: str = request.process_id
        self._connection = connection
        self._address: dict[str, Any] = {"sandbox_id": request.sandbox_id, "process_id": self.id}
        self._owned = isinstance(request, pb.ExecRequest) and not request.detach
        self._has_input = stdin is not None
        self._stdin_lock = threading.Lock()
        self._writer = _Writer.fresh()
        self._stdin_failure: Exception | None = None
        self._unread_events: deque[Event] = deque()
        self._result: ExecResult | None = None
        self._follower = Follower(connection, request, deadline)

        if stdin is not None and isinstance(request, pb.ExecRequest):
            stdin = stdin.encode() if isinstance(stdin, str) else stdin
            stdin = bytes(stdin) if isinstance(stdin, bytearray | memoryview) else stdin
            if isinstance(stdin, bytes) and len(stdin) <= STDIN_CHUNK_BYTES:
                request.stdin, stdin = stdin, None
            request.keep_stdin_open = stdin is not None
        try:
            self._follower.wait_until_started()
        except SandboxError:
            raise
        except BaseException:
            self.close()
            raise
        detached = isinstance(request, pb.ExecRequest) and request.detach
        if detached:
            # An unread stream would hold the command up.
            self._follower.disconnect()
        if detached and isinstance(stdin, bytes):
            # A thread would end with this program, and leave the command waiting for the rest.
            try:
                self._send_all(stdin)
            except BaseException:
                self._owned = True
                self.close()
                raise
        elif stdin is not None:
            threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()

    def __repr__(self) -> str:
        return f"<Process {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        if self._unread_events:
            return self._unread_events.popleft()
        if self._follower.exit is not None:
            raise StopIteration
        event = self._follower.next_event()
        if self._stdin_failure is not None and isinstance(event, Exit):
            raise self._stdin_failure
        return event

    @property
    def pid(self) -> int:
        """As seen in the sandbox; 0 if the program could not be run."""
        return self._follower.pid or 0

    def wait(self) -> ExecResult:
        """Waits for the end. The result holds the output that has not been iterated over."""
        if self._result is not None:
            return self._result
        events: list[Event] = []
        try:
            events.extend(within_memory(self))
        except BaseException:
            self._unread_events.extendleft(reversed(events))
            raise
        assert self._follower.exit is not None
        self._result = collect([*events, self._follower.exit])
        return self._result

    def write(self, data: bytes | str) -> None:
        """Writes to the command's input, and returns once the command can read it all."""
        if self._has_input:
            raise error_for("STDIN_CLOSED", "this command's whole input was given as `stdin`")
        with self._stdin_lock:
            # A write that fails leaves its count unknown, so a new writer follows it.
            writer, self._writer = self._writer, _Writer.fresh()
            self._writer = self._write_as(writer, data)

    def close_stdin(self) -> None:
        """Ends the command's input."""
        with self._stdin_lock:
            self._write_stdin(pb.WriteStdinRequest(**self._address, close=True))

    def signal(self, number: int) -> None:
        """Sends a signal, by Linux's number, to the command and all that it started."""
        request = pb.SignalRequest(**self._address, signal=number)
        self._connection.call("Processes/Signal", request, pb.SignalResponse, repeatable=False)

    def cancel(self) -> None:
        """Ends the command and all that it started: TERM, then KILL 2 s later."""
        request = pb.SignalRequest(**self._address, cancel=True)
        self._connection.call("Processes/Signal", request, pb.SignalResponse)

    def resize(self, rows: int, columns: int) -> None:
        """Sets the size of the command's terminal."""
        size = pb.TerminalSize(rows=rows, columns=columns)
        request = pb.ResizeRequest(**self._address, size=size)
        self._connection.call("Processes/Resize", request, pb.ResizeResponse)

    def close(self) -> None:
        """Lets go of the command, and cancels it unless it was detached or attached to."""
        owned, self._owned = self._owned, False
        try:
            if owned and self._follower.exit is None and not self._follower.unreachable:
                with _cancel.shielded():
                    self._cancel_briefly()
        finally:
            self._follower.disconnect()

    def _unread(self, event: Event | None) -> None:
        if event is not None:
            self._unread_events.appendleft(event)

    def _cancel_briefly(self) -> None:
        """Works even if it overtakes the command, since the guest remembers the id."""
        request = pb.SignalRequest(**self._address, cancel=True)
        try:
            self._connection.call(
                "Processes/Signal", request, pb.SignalResponse, timeout=CANCEL_SECONDS
            )
        except UnavailableError as error:
            logger.warning("could not cancel command %s: %s", self.id, error)
        except (SandboxError, RuntimeError):
            pass  # Its sandbox has ended, or the client is closed and it ends with its grace.

    def _write_as(self, writer: _Writer, data: bytes | str) -> _Writer:
        """Gives the writer after it, whose offset is what makes a retry double nothing."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), STDIN_CHUNK_BYTES):
            piece = bytes(data[start : start + STDIN_CHUNK_BYTES])
            self._write_stdin(
                pb.WriteStdinRequest(
                    **self._address, writer=writer.id, offset=writer.offset, data=piece
                )
            )
            writer = _Writer(writer.id, writer.offset + len(piece))
        return writer

    def _write_stdin(self, request: pb.WriteStdinRequest) -> None:
        backoff = None
        while True:
            try:
                self._connection.call_once("Processes/WriteStdin", request, pb.WriteStdinResponse)
                return
            except SandboxError as error:
                backoff = backoff or Backoff(DISCONNECT_GRACE_SECONDS)
                self._connection.recover(error, backoff)

    def _send_all(self, stdin: Stdin) -> None:
        # Always as writer 0, so that a repeated `process_id` gets no input twice.
        writer = _Writer(0)
        try:
            for chunk in _chunks(stdin):
                with self._stdin_lock:
                    writer = self._write_as(writer, chunk)
            self.close_stdin()
        except SandboxError as error:
            # As in a pipeline, a command need not read all of its input.
            if error.code != "STDIN_CLOSED":
                raise

    def _feed(self, stdin: Stdin) -> None:
        try:
            self._send_all(stdin)
        except Exception as error:
            self._stdin_failure = error
            with contextlib.suppress(SandboxError, RuntimeError):
                self.cancel()


def _chunks(stdin: Stdin) -> Iterable[bytes | str]:
    if isinstance(stdin, bytes | str):
        return [stdin]
    # A file iterates by lines, which may be tiny or endless.
    if read := getattr(stdin, "read1", None) or getattr(stdin, "read", None):
        return iter(lambda: read(STDIN_CHUNK_BYTES) or b"", b"")
    return stdin


def run(
    connection: Connection, request: pb.ExecRequest, stdin: Stdin | None
) -> Generator[Event, None, None]:
    """A command's events. Giving them up, or an interrupt, cancels it."""
    with Process(connection, request, stdin) as process:
        yield from process
