"""Makes calls on the generated stubs, with typed errors and retries.

An RPC is named by a function that picks it from the stubs, as in `lambda api: api.files.Stat`.
So each attempt can take another channel, and mypy checks the request against the RPC.
"""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

import grpc

from sandgate import _status, _tls
from sandgate._async import concurrency, transport
from sandgate._channel import Stubs
from sandgate._connection import Connection
from sandgate._errors import SandboxError, error_for
from sandgate._limits import CALL_SECONDS
from sandgate._retry import Retry

Request = TypeVar("Request")
Response = TypeVar("Response")
T = TypeVar("T")


async def unary(
    over: Connection | Retry,
    rpc: Callable[[Stubs], grpc.UnaryUnaryMultiCallable[Request, Response]],
    request: Request,
    *,
    timeout: float = CALL_SECONDS,
) -> Response:
    """Gives the response. `over` is the connection, or a `Retry` with settings of its own."""
    retry = over if isinstance(over, Retry) else Retry(over)
    return await retrying(retry, lambda: unary_once(retry, rpc, request, timeout=timeout))


async def unary_once(
    retry: Retry,
    rpc: Callable[[Stubs], grpc.UnaryUnaryMultiCallable[Request, Response]],
    request: Request,
    *,
    timeout: float = math.inf,
) -> Response:
    with Attempt(retry, timeout) as attempt:
        response: Response = await attempt.answer(rpc, request)
        return response


async def upload(
    connection: Connection,
    rpc: Callable[[Stubs], grpc.StreamUnaryMultiCallable[Request, Response]],
    messages: Callable[[], Iterable[Request]],
    *,
    from_disk: bool,
) -> Response:
    """Streams requests. Each attempt sends `messages()` from the start."""
    retry = Retry(connection)

    async def send() -> Response:
        failures: list[Exception] = []

        def until_failure() -> Iterator[Request]:
            # gRPC would only log the exception. A stream that ends early leaves no partial file.
            try:
                for message in messages():
                    yield message
                    retry.note_progress()
            except Exception as error:
                failures.append(error)

        requests = transport.request_stream(until_failure(), from_disk=from_disk)
        try:
            with Attempt(retry) as attempt:
                response: Response = await attempt.answer(rpc, requests, upload=True)
        except SandboxError:
            if not failures:
                raise
        if failures:
            raise failures[0]
        return response

    return await retrying(retry, send)


async def retrying(retry: Retry, attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await attempt()
        except SandboxError as error:
            await recover(retry, error)


async def recover(retry: Retry, error: SandboxError) -> None:
    """Returns when the next attempt is due, or raises the error that ends the call."""
    connection = retry.connection
    if (delay := retry.delay_after(error)) is not None:
        await concurrency.sleep(delay)
        if connection.closed:
            raise retry.explain(_closed()) from None
        if time.monotonic() < retry.deadline:
            return
        if retry.was_served:
            error = _too_late(connection, error)
    elif error.code == "UNAVAILABLE" and not connection.use_proxy:
        tls_error = await concurrency.run_blocking(_tls.diagnose, connection.config)
        error = tls_error or error
    raise retry.explain(error)


class Attempt:
    """One gRPC call. Its channel stays open for it, even after the certificate is renewed."""

    def __init__(self, retry: Retry, timeout: float = math.inf) -> None:
        retry.begin_attempt()
        self._retry = retry
        self._connection = retry.connection
        self._deadline = min(retry.deadline, time.monotonic() + timeout)
        self._channel = self._connection.channel_for(self, transport.Channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.calls.discard(self)

    def start(self, rpc: Callable[[Stubs], Any], request: object) -> Any:
        timeout = None if self._deadline == math.inf else max(self._deadline - time.monotonic(), 0)
        headers = self._connection.headers()
        try:
            return rpc(self._channel.stubs)(request, timeout=timeout, metadata=headers)
        except (ValueError, grpc.aio.UsageError):
            # Another thread may have closed the channel a moment ago.
            self._connection.require_open()
            raise

    async def answer(
        self, rpc: Callable[[Stubs], Any], request: object, *, upload: bool = False
    ) -> Any:
        wait = self._channel.answer_to_upload if upload else self._channel.answer
        try:
            response = await wait(self.start(rpc, request))
        except grpc.RpcError as error:
            raise self.translate(error) from None
        self._connection.has_answered = True
        return response

    def translate(self, failure: grpc.RpcError) -> SandboxError:
        if self._connection.closed:
            return _closed()
        error = _status.translate(failure, self._connection.config.endpoint)
        if error.request_id:
            self._connection.has_answered = True
        # The controller knows the deadline too, and may end the call first.
        late = error.code == "UNAVAILABLE" and time.monotonic() >= self._deadline
        if late or failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            return _too_late(self._connection, error)
        return error


class Stream(Attempt, Generic[Response]):
    """One attempt at a call that streams responses. Each response counts as progress."""

    def __init__(
        self,
        retry: Retry,
        rpc: Callable[[Stubs], grpc.UnaryStreamMultiCallable[Request, Response]],
        request: Request,
    ) -> None:
        super().__init__(retry)
        self._call = self.start(rpc, request)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Response:
        try:
            response: Response | None = await self._channel.read(self._call)
        except grpc.RpcError as error:
            raise self.translate(error) from None
        if response is None:
            raise StopAsyncIteration
        self._connection.has_answered = True
        self._retry.note_progress()
        return response

    def close(self) -> None:
        # A forked child must not write to its parent's connection.
        if not self._connection.is_forked():
            self._channel.cancel(self._call)
        super().close()


def _too_late(connection: Connection, last: SandboxError) -> SandboxError:
    message = f"no answer in time from the controller at {connection.config.endpoint}"
    return error_for("DEADLINE_EXCEEDED", message, request_id=last.request_id)


def _closed() -> SandboxError:
    return error_for("CLIENT_CLOSED", "the client was closed during the call")
