"""Calls on `grpc.aio`, whose channels and calls each belong to one event loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import grpc

from sandgate._async import concurrency
from sandgate._channel import BaseChannel

T = TypeVar("T")

# grpcio reports the end of a cancelled call to its loop a moment later, and logs an error if
# the loop has closed by then. It offers nothing to wait on.
_SETTLE_SECONDS = 0.05


class Channel(BaseChannel):
    def _open(self, target: str, tls: grpc.ChannelCredentials, options: Any) -> Any:
        self._loop = asyncio.get_running_loop()
        self._channel = grpc.aio.secure_channel(target, tls, options)
        self._closed = False
        self._released = False
        self._had_cancellation = False
        # A loop has no hook for its end, except that it closes the generators that have begun.
        self._finalizer = self._close_with_loop()
        _result_now(self._finalizer.asend(None))
        return self._channel

    def usable_here(self) -> bool:
        return not self._closed and self._is_own_loop()

    def is_closed(self) -> bool:
        return self._closed or self._loop.is_closed()

    def close(self) -> None:
        self._closed = True
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(concurrency.start_uninterrupted, self.close_here)

    async def close_here(self) -> None:
        self._closed = True
        self._had_cancellation |= bool(self.calls)
        for call in list(self.calls):
            call.close()
        await self._channel.close()
        if self._had_cancellation:
            await asyncio.sleep(_SETTLE_SECONDS)
        self._released = True
        if not self._finalizer.ag_running:  # type: ignore[attr-defined]
            await self._finalizer.aclose()

    def cancel(self, call: Any) -> None:
        if self._is_own_loop():
            self._had_cancellation |= call.cancel()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.cancel, call)

    async def answer(self, call: Awaitable[T]) -> T:
        """Waits for a call. Raises CancelledError only if the waiting task was cancelled."""
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            return await call
        except asyncio.CancelledError:
            self._had_cancellation = True
            if task.cancelling() > cancellations:
                raise
            raise _cancelled("the call was cancelled") from None

    async def answer_to_upload(self, call: Any) -> Any:
        """When a refusal cuts a write short, grpcio may replace its status with a bare INTERNAL."""
        refusals: list[grpc.RpcError] = []

        def keep_status(_: object) -> None:
            if trailers := _result_now(call.trailing_metadata()):
                code, details = _result_now(call.code()), _result_now(call.details())
                headers = _result_now(call.initial_metadata())
                refusals.append(grpc.aio.AioRpcError(code, headers, trailers, details, None))

        call.add_done_callback(keep_status)
        try:
            return await self.answer(call)
        except grpc.RpcError as error:
            raise (refusals[0] if refusals else error) from None

    async def read(self, call: Any) -> Any:
        """A stream's next message, or None at its end."""
        if not self.usable_here():
            raise _cancelled("the stream was opened on another event loop")
        message = await self.answer(call.read())
        return None if message is grpc.aio.EOF else message

    def _is_own_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if not self._released:
                await concurrency.wait_for_uninterrupted_work()
                await self.close_here()


async def close(channel: BaseChannel) -> None:
    if isinstance(channel, Channel) and channel.usable_here():
        await channel.close_here()
    else:
        channel.close()


async def request_stream(messages: Iterator[T], *, from_disk: bool) -> AsyncIterator[T]:
    while True:
        if from_disk:
            message = await concurrency.run_blocking(lambda: next(messages, None))
        else:
            message = next(messages, None)
        if message is None:
            return
        yield message


def _result_now(ready: Awaitable[T]) -> T:
    """The result of an awaitable that has nothing to wait for."""
    try:
        ready.__await__().send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("the awaitable was not ready")


def _cancelled(details: str) -> grpc.RpcError:
    no_headers = grpc.aio.Metadata()
    return grpc.aio.AioRpcError(grpc.StatusCode.CANCELLED, no_headers, no_headers, details, None)
