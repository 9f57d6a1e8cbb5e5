# Generated from _async/commands.py by scripts/generate_blocking.py. Do not edit.
"""The calls of a sandbox that run commands."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Unpack

from sandgate._blocking import calls
from sandgate._blocking.cleanup import Cleanup
from sandgate._blocking.process import Process
from sandgate._command import (
    Capture,
    Cell,
    Command,
    CommandOptions,
    Stdin,
    cancel_request,
    exec_request,
)
from sandgate._errors import SandboxError
from sandgate._events import (
    AnnotatedResult,
    Event,
    EventBuffer,
    ExecResult,
    Exit,
    ProcessInfo,
    read_annotated,
    read_process,
)
from sandgate._handle import SandboxHandle
from sandgate._limits import DISCONNECT_GRACE_SECONDS, MAX_UNARY_BYTES, MIB
from sandgate._retry import AtMostOnce
from sandgate._wire import User
from sandgate.v1 import processes_pb2 as pb


class CommandCalls(SandboxHandle):
    def exec(self, command: Command, **options: Unpack[CommandOptions]) -> ExecResult:
        """Runs a shell string or an argv to its end. A failing command raises nothing."""
        request = exec_request(self.id, command, options)
        with self._cancelled_if_client_closes(request):
            with self._start(request, options.get("stdin")) as process:
                return process.wait()

    def exec_annotated(
        self,
        command: Command,
        *,
        timeout: float,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int = MIB,
        capture: Capture | None = None,
        answer_timeout: float = 7,
        user: User = None,
        prefer_bash: bool | None = None,
    ) -> AnnotatedResult:
        """Runs a command for a model, and gives its output with the controller's notes.

        Output over `max_output_bytes` loses its middle, or with `capture` stays in the sandbox.
        The call gives up `answer_timeout` seconds after the command's `timeout`. A failure is
        raised if there is no output, and otherwise is the result's `error`.
        """
        options = CommandOptions(
            cwd=cwd,
            env=env,
            timeout=timeout,
            merge_output=True,
            max_output_bytes=max_output_bytes,
            user=user,
            prefer_bash=prefer_bash,
        )
        request = exec_request(self.id, command, options)
        if capture is not None:
            request.ClearField("max_output_bytes")
            request.capture.path = capture.path
            request.capture.max_inline_bytes = max_output_bytes
            if capture.max_bytes is not None:
                request.capture.max_capture_bytes = capture.max_bytes
        deadline = time.monotonic() + timeout + answer_timeout
        request.annotate = True
        # Run's answer has less room for a cell's results than a stream has.
        if max_output_bytes <= MAX_UNARY_BYTES and not isinstance(command, Cell):
            return self._annotated_by_run(request, deadline)
        return self._annotated_by_stream(request, deadline)

    def stream(
        self, command: Command, **options: Unpack[CommandOptions]
    ) -> Generator[Event, None, None]:
        """Runs a command once iterated over: its output as it is written, then one `Exit`.

        Giving up the iterator cancels the command.
        """
        return self._stream(exec_request(self.id, command, options), options.get("stdin"))

    def spawn(
        self,
        command: Command,
        *,
        terminal: tuple[int, int] | None = None,
        detach: bool = False,
        process_id: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command. Unless `stdin` is given, its input stays open for `write`.

        `terminal` is rows and columns. With `detach` the command runs on when nobody follows it.
        Repeating a command with its `process_id` attaches to it, and runs nothing.
        A detached command has taken `stdin`, if that is bytes or text, when this returns.
        """
        request = exec_request(self.id, command, options)
        request.keep_stdin_open = not isinstance(command, Cell)
        request.detach = detach
        if detach:
            request.ClearField("disconnect_grace")
        if process_id:
            request.process_id = process_id
        if terminal is not None:
            request.terminal.rows, request.terminal.columns = terminal
        return self._start(request, options.get("stdin"))

    def attach(self, process_id: str, *, offset: int = 0) -> Process:
        """Follows a command from an offset in its output."""
        return self._start(
            pb.AttachRequest(sandbox_id=self.id, process_id=process_id, offset=offset)
        )

    def processes(self) -> list[ProcessInfo]:
        """The commands that run, and the finished ones that can still be attached to."""
        request = pb.ListProcessesRequest(sandbox_id=self.id)
        reply = calls.unary(
            self._connection, lambda api: api.processes.ListProcesses, request
        )
        return [read_process(info) for info in reply.processes]

    def _start(
        self,
        request: pb.ExecRequest | pb.AttachRequest,
        stdin: Stdin | None = None,
        deadline: float = math.inf,
    ) -> Process:
        return Process(self._ref, request, deadline)._start(stdin)

    def _stream(
        self, request: pb.ExecRequest, stdin: Stdin | None
    ) -> Generator[Event, None, None]:
        with self._cancelled_if_client_closes(request):
            with self._start(request, stdin) as process:
                for event in process:
                    yield event

    def _annotated_by_run(self, request: pb.ExecRequest, deadline: float) -> AnnotatedResult:
        retry = AtMostOnce(self._ref, request, deadline=deadline, resumes=True)

        def run() -> pb.RunResponse:
            try:
                return calls.unary_once(retry, lambda api: api.processes.Run, request)
            except SandboxError:
                # Run does not report the start, so a call that lasted is taken for a started one.
                if retry.was_connected():
                    retry.note_waiting()
                    retry.window = DISCONNECT_GRACE_SECONDS
                raise

        with Cleanup(self._connection, cancel_request(request)):
            return read_annotated(calls.retrying(retry, run))

    def _annotated_by_stream(
        self, request: pb.ExecRequest, deadline: float
    ) -> AnnotatedResult:
        buffer, ended = EventBuffer(), None
        try:
            with self._cancelled_if_client_closes(request):
                with self._start(request, deadline=deadline) as process:
                    for event in process:
                        buffer.add(event)
                        ended = event if isinstance(event, Exit) else None
        except SandboxError as error:
            if not buffer.events:
                raise
            return buffer.annotated(None, error)
        return buffer.annotated(ended, None)

    @contextlib.contextmanager
    def _cancelled_if_client_closes(self, request: pb.ExecRequest) -> Iterator[None]:
        cleanup = Cleanup(self._connection, cancel_request(request))
        try:
            yield
        finally:
            cleanup.dismiss()
