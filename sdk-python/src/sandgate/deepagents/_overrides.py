"""Lets an async tool call pass through a subclass's blocking override, such as of `execute`."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class AsyncCaller:
    """The task that waits for an override. Cancelling it cancels the override's commands."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._cancelled = False
        self._calls: list[Future[Any]] = []

    async def run_override(self, override: Callable[[], T]) -> T:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            async_caller.set(self)
            try:
                outcome.set_result(override())
            except BaseException as error:
                outcome.set_exception(error)

        # In the loop's pool, long commands would hold up other calls and the program's exit.
        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            self._cancelled = True
            for call in self._calls:
                call.cancel()

    def wait_for(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """On the override's thread: makes an async call on the caller's loop."""
        if self._cancelled:
            raise asyncio.CancelledError
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        self._calls.append(future)
        if self._cancelled:
            future.cancel()
        return future.result()


async_caller: contextvars.ContextVar[AsyncCaller | None] = contextvars.ContextVar(
    "sandgate_async_caller", default=None
)
