"""Calls to the controller: one channel, typed errors, retries and cancellation."""

import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from sandgate import _cancel, _channel, _status, _tls
from sandgate._config import Config
from sandgate._errors import ConfigError, SandboxError, error_for, invalid, protocol_error
from sandgate._limits import CALL_SECONDS, FIRST_CONTACT_SECONDS
from sandgate._retry import Backoff

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


class Connection:
    """Safe to share between threads. A `method` is a name such as `Files/Stat`."""

    def __init__(
        self, config: Config, token: str | None, retry_timeout: float, use_proxy: bool
    ) -> None:
        # An empty token must not pass for none, which has the certificate's rights.
        if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
            raise invalid("token", "must be a string that `Sandbox.delegate` gave")
        self.config = config
        self.has_token = token is not None
        self.on_close: Callable[[], None] | None = None
        self._headers = [("authorization", f"Bearer {token.strip()}")] if token else []
        self._retry_timeout = retry_timeout
        self._use_proxy = use_proxy
        self._credentials = config.read_credentials()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._callables: dict[tuple[str, str], Any] = {}
        self._pid: int | None = None
        self._answered = False
        self._closed = False

    def close(self) -> None:
        self._closed = True
        if self._pid == os.getpid():
            with self._lock:
                if self._channel:
                    self._channel.close()
        if self.on_close:
            self.on_close()

    def call(
        self,
        method: str,
        request: Message,
        response: type[M],
        *,
        repeatable: bool = True,
        timeout: float | None = CALL_SECONDS,
    ) -> M:
        """One request and one response. `repeatable`: doing it twice is as good as once."""
        deadline = None if timeout is None else time.monotonic() + timeout
        return self.retrying(
            lambda: self.call_once(method, request, response, deadline),
            repeatable=repeatable,
            deadline=deadline,
        )

    def call_once(
        self, method: str, request: Message, response: type[M], deadline: float | None = None
    ) -> M:
        """One attempt. It also serves a call that streams requests, if there is just one."""
        if _cancel.current_scope.get() is None:
            try:
                answer: M = self._begin("unary_unary", method, request, response, deadline)
            except grpc.RpcError as error:
                raise self.failure(cast(grpc.Call, error), deadline) from None
            self._answered = True
            return answer
        # As a stream it is the same on the wire and a little slower, but a task can cancel it.
        replies = self.stream(method, request, response, deadline)
        reply = next(replies, None)
        if reply is None or next(replies, None) is not None:
            replies.close()
            raise protocol_error(f"other than one reply to {method}")
        return reply

    def stream(
        self, method: str, request: Message, response: type[M], deadline: float | None = None
    ) -> Generator[M, None, None]:
        """One attempt at a call that streams responses."""
        call = self._begin("unary_stream", method, request, response, deadline)
        # A signal that interrupts grpcio's wait frees the call, which must then be left alone.
        waiting = False
        try:
            while True:
                waiting = True
                message = _cancel.abortable(call.cancel, _next_or_none, call)
                waiting = False
                if message is None:
                    return
                self._answered = True
                yield message
        except grpc.RpcError:
            waiting = False
            raise self.failure(call, deadline) from None
        finally:
            if self._pid == os.getpid():
                call.cancel()
                if not waiting:
                    _channel.release(call)

    def send(self, method: str, requests: Iterator[Message], response: type[M]) -> M:
        """One attempt at a call that streams requests. Another thread reads `requests`."""
        call = self._begin("stream_unary", method, requests, response, None)
        try:
            reply: M = _cancel.abortable(call.cancel, call.result)
        except (grpc.RpcError, grpc.FutureCancelledError):
            raise self.failure(call) from None
        finally:
            call.cancel()
        self._answered = True
        return reply

    def duplex(self, method: str, requests: Iterator[Message], response: type[Message]) -> Any:
        """grpcio's own call, whose errors the caller gives to `failure`."""
        return self._begin("stream_stream", method, requests, response, None)

    def retrying(
        self, attempt: Callable[[], T], *, repeatable: bool = True, deadline: float | None = None
    ) -> T:
        backoff = None
        while True:
            try:
                return attempt()
            except SandboxError as error:
                backoff = backoff or Backoff(self.patience, deadline)
                self.recover(error, backoff, repeatable=repeatable)

    @property
    def patience(self) -> float:
        """For how many seconds a failing call is tried again."""
        return min(self._retry_timeout, float("inf") if self._answered else FIRST_CONTACT_SECONDS)

    def recover(self, error: SandboxError, backoff: Backoff, *, repeatable: bool = True) -> None:
        """Returns when the call should be tried again, and otherwise raises why not."""
        if error.code in ("UNAVAILABLE", "UNAUTHENTICATED"):
            renewed = self._reload_credentials()
            if renewed and error.code == "UNAUTHENTICATED":
                return
        if backoff.wait(error, repeatable=repeatable):
            return
        if error.code == "UNAVAILABLE" and not self._use_proxy:
            raise (_tls.diagnose(self.config) or error) from None
        raise error

    def failure(self, call: grpc.Call, deadline: float | None = None) -> SandboxError:
        _cancel.raise_if_cancelled()
        if self._closed:
            return error_for("CLIENT_CLOSED", "the client was closed during the call")
        error = _status.translate(call, self.config.endpoint)
        if error.request_id:
            self._answered = True
        late = deadline is not None and time.monotonic() >= deadline
        if call.code() is grpc.StatusCode.DEADLINE_EXCEEDED or (
            late and error.code in ("UNAVAILABLE", "OVERLOADED")
        ):
            message = f"no answer in time from the controller at {self.config.endpoint}"
            return error_for("DEADLINE_EXCEEDED", message, request_id=error.request_id)
        return error

    def _begin(
        self, kind: str, method: str, request: object, response: type[M], deadline: float | None
    ) -> Any:
        _cancel.raise_if_cancelled()
        if self._pid not in (None, os.getpid()):
            raise RuntimeError(
                "this client was in use before the process forked, and its connection cannot be "
                "shared. Use multiprocessing's `spawn` or `forkserver`, and a new Client there"
            )
        begin = self._callables.get((kind, method)) or self._prepare(kind, method, response)
        timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
        try:
            return begin(request, timeout, self._headers + _channel.trace_headers())
        except ValueError:
            self._require_open()
            raise

    def _prepare(self, kind: str, method: str, response: type[Message]) -> Any:
        with self._lock:
            self._require_open()
            if self._channel is None:
                self._pid = os.getpid()
                self._channel = _channel.open_channel(
                    self.config, self._credentials, use_proxy=self._use_proxy
                )
            make = getattr(self._channel, kind)
            begin = make(f"/sandgate.v1.{method}", _serialize, response.FromString)
            self._callables[kind, method] = begin.future if kind == "stream_unary" else begin
            return self._callables[kind, method]

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("the client is closed") from None

    def _reload_credentials(self) -> bool:
        """Takes up renewed certificates. Calls under way keep the old channel alive."""
        try:
            credentials = self.config.read_credentials()
        except ConfigError:
            return False
        with self._lock:
            if credentials == self._credentials:
                return False
            self._credentials, self._channel, self._callables = credentials, None, {}
            return True


def _next_or_none(call: Iterator[Any]) -> Any:
    return next(call, None)
