# Generated from _async/events.py by scripts/generate_blocking.py. Do not edit.
"""Reads one command's events across lost connections, so that each byte arrives once."""

import contextlib
import math

from sandgate._blocking import calls
from sandgate._errors import SandboxError, UnavailableError, error_for
from sandgate._events import Event, Exit, Gap, Stderr, Stdout, read_event
from sandgate._handle import SandboxRef
from sandgate._limits import DISCONNECT_GRACE_SECONDS
from sandgate._retry import AtMostOnce, Retry
from sandgate.v1 import processes_pb2 as pb


class EventReader:
    """For one reader at a time. To resume, it sends its request again with the offset."""

    def __init__(
        self,
        sandbox: SandboxRef,
        request: pb.ExecRequest | pb.AttachRequest,
        deadline: float = math.inf,
    ) -> None:
        self.pid = 0
        self.exit: Exit | None = None
        # The retries ran out, so a cancel would only wait in vain.
        self.unreachable = False
        self._request = request
        self._stream: calls.Stream[pb.ProcessEvent] | None = None
        self._reading = False
        if isinstance(request, pb.ExecRequest):
            self._offset = 0
            self._retry: Retry = AtMostOnce(sandbox, request, deadline=deadline, resumes=True)
        else:
            self._offset = request.offset
            self._retry = Retry(sandbox.connection, deadline=deadline, resumes=True)

    def wait_until_started(self) -> None:
        self.pid = (self._receive()).started.pid
        self._retry.window = DISCONNECT_GRACE_SECONDS

    def next_event(self) -> Event:
        while (event := read_event(self._receive())) is None:
            pass  # A resumed stream begins with `started` again.
        if isinstance(event, Exit):
            self.exit = event
            self.disconnect()
        elif event.offset != self._offset:
            raise error_for("UNSUPPORTED", "the controller cannot resume output: upgrade it")
        elif isinstance(event, Stdout | Stderr):
            self._offset += len(event.data)
        else:
            self._offset += event.length if isinstance(event, Gap) else 1
        return event

    def disconnect(self) -> None:
        """Ends the stream, unless a read is waiting on it. The next read opens a new stream."""
        if not self._reading:
            self._close_stream()

    def _receive(self) -> pb.ProcessEvent:
        self._reading, self.unreachable = True, False
        try:
            return calls.retrying(self._retry, self._receive_once)
        except UnavailableError:
            self.unreachable = True
            raise
        finally:
            self._reading = False

    def _receive_once(self) -> pb.ProcessEvent:
        stream = self._stream = self._stream or self._open()
        try:
            message = next(stream, None)
            if message is None:
                raise error_for("UNAVAILABLE", "the command's stream ended before its exit")
            if message.HasField("exit"):
                # Once the stream's end is read, the controller logs a success and no cancellation.
                with contextlib.suppress(SandboxError):
                    next(stream, None)
            return message
        except BaseException:
            self._close_stream()
            raise

    def _open(self) -> calls.Stream[pb.ProcessEvent]:
        if isinstance(self._request, pb.ExecRequest):
            self._request.output_offset = self._offset
            return calls.Stream(self._retry, lambda api: api.processes.Exec, self._request)
        self._request.offset = self._offset
        return calls.Stream(self._retry, lambda api: api.processes.Attach, self._request)

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
