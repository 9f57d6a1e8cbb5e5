"""Follows one command's events across lost links, so that each byte arrives once."""

import contextlib
import re
import time
from collections.abc import Generator

from sandgate._connection import Connection
from sandgate._errors import SandboxError, UnavailableError, error_for, protocol_error
from sandgate._events import Event, Exit, Gap, Stderr, Stdout, read_exit
from sandgate._limits import DISCONNECT_GRACE_SECONDS
from sandgate._retry import Backoff, did_nothing
from sandgate._wire import enum_name
from sandgate.v1 import processes_pb2 as pb

# A stream that lasted this long was a success, even if its command was silent.
_HEALTHY_SECONDS = 1.0


class Follower:
    """For one reader at a time."""

    def __init__(
        self,
        connection: Connection,
        request: pb.ExecRequest | pb.AttachRequest,
        deadline: float | None = None,
    ) -> None:
        self.pid: int | None = None
        self.exit: Exit | None = None
        self.captured = False
        # The client gave up on the link, so a cancellation would only wait in vain.
        self.unreachable = False
        self._connection = connection
        self._request = request
        self._deadline = deadline
        self._offset = request.offset if isinstance(request, pb.AttachRequest) else 0
        self._stream: Generator[pb.ProcessEvent, None, None] | None = None
        self._opened_at = 0.0
        self._backoff: Backoff | None = None
        # By the wall clock, which goes on while this machine sleeps.
        self._exec_sent_at = 0.0
        # The last Exec may have run, although no start was heard.
        self._in_doubt = False

    def wait_until_started(self) -> None:
        message = self._receive()
        if not message.HasField("started"):
            raise protocol_error("a command's output before its start")
        self.pid = message.started.pid
        self._backoff, self._in_doubt = None, False

    def next_event(self) -> Event:
        while True:
            message = self._receive()
            kind = message.WhichOneof("event")
            if kind == "stdout" or kind == "stderr":
                output = message.stdout if kind == "stdout" else message.stderr
                data, offset = output.data, self._offset
                if new := self._advance(output.offset, len(data)):
                    return (Stdout if kind == "stdout" else Stderr)(data[-new:], offset)
            elif kind == "gap":
                gap, offset = message.gap, self._offset
                if new := self._advance(gap.offset, gap.length):
                    return Gap(offset, new, enum_name(pb.GapCause, gap.cause), gap.lines)
            elif kind == "exit":
                self.exit, self.captured = read_exit(message.exit), message.exit.captured
                self._finish()
                return self.exit

    def disconnect(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            # Raised if another thread is reading, which then drops the stream itself.
            with contextlib.suppress(ValueError):
                stream.close()

    def _advance(self, offset: int, length: int) -> int:
        """Gives how many of these bytes are new."""
        if offset > self._offset:
            raise protocol_error(f"output from byte {offset} where {self._offset} was due")
        new = max(offset + length - self._offset, 0)
        if new:
            self._offset += new
            self._backoff = None
        return new

    def _receive(self) -> pb.ProcessEvent:
        while True:
            try:
                # By a name of its own, since another thread may disconnect.
                stream = self._stream = self._stream or self._open()
                if (message := next(stream, None)) is not None:
                    return message
                raise error_for("UNAVAILABLE", "the command's stream ended before its exit")
            except SandboxError as error:
                self._stream = None
                try:
                    if self._in_doubt:
                        self._recover_in_doubt(error)
                    else:
                        self._recover(error)
                        self._in_doubt = self._may_have_run(error)
                except UnavailableError:
                    self.unreachable, self._backoff = True, None
                    raise
            except BaseException:
                self._stream = None
                raise

    def _open(self) -> Generator[pb.ProcessEvent, None, None]:
        self._opened_at = time.monotonic()
        self.unreachable = False
        request = self._request
        # A sandbox that has forgotten the id, as by a restart, would run it a second time.
        if self.pid is not None or self._in_doubt:
            request = pb.AttachRequest(
                sandbox_id=request.sandbox_id, process_id=request.process_id, offset=self._offset
            )
        method = "Processes/Attach"
        if isinstance(request, pb.ExecRequest):
            method, self._exec_sent_at = "Processes/Exec", time.time()
        return self._connection.stream(method, request, pb.ProcessEvent, self._deadline)

    def _recover(self, error: SandboxError) -> None:
        started = self.pid is not None
        was_served = started and error.code == "UNAVAILABLE" and error.request_id is not None
        if was_served and time.monotonic() - self._opened_at > _HEALTHY_SECONDS:
            self._backoff = None
        if self._backoff is None:
            patience = DISCONNECT_GRACE_SECONDS if started else self._connection.patience
            self._backoff = Backoff(patience, self._deadline)
        self._connection.recover(error, self._backoff)

    def _may_have_run(self, error: SandboxError) -> bool:
        was_exec = self.pid is None and isinstance(self._request, pb.ExecRequest)
        return was_exec and not did_nothing(error)

    def _recover_in_doubt(self, error: SandboxError) -> None:
        if _proves_never_run(error, self._exec_sent_at):
            self._in_doubt = False
            return
        try:
            self._recover(error)
        except SandboxError as last:
            _add_doubt(last)
            raise

    def _finish(self) -> None:
        """Reads the stream's end, so that the controller logs a success, not a cancellation."""
        if (stream := self._stream) is not None:
            with contextlib.suppress(SandboxError):
                next(stream, None)
        self.disconnect()


def _proves_never_run(error: SandboxError, sent_at: float) -> bool:
    remembered_ms = error.metadata.get("remembered_ms", "")
    if error.code != "PROCESS_NOT_FOUND" or not re.fullmatch(r"[0-9]{1,19}", remembered_ms):
        return False
    return 0 <= time.time() - sent_at < int(remembered_ms) / 1000


def _add_doubt(error: SandboxError) -> None:
    """By itself the last error could mean that nothing was done."""
    error.message = (
        "the command may have run, so check its effects before you run it again. "
        f"Its answer was lost, and then: {error.message}"
    )
    error.metadata.pop("sent", None)
    error.metadata["may_have_run"] = "true"
