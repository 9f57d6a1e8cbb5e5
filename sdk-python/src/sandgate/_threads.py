"""Awaits the blocking client, so that each behaviour is written once.

A call runs on a thread of the package's own pool, which has no upper bound: a long command must
not keep another call waiting. Nothing belongs to an event loop, so any loop may use any client.
"""

import asyncio
import contextvars
import functools
import os
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from sandgate._cancel import Scope, current_scope

B = TypeVar("B")
P = ParamSpec("P")
T = TypeVar("T")


@functools.cache
def _pool(_pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(sys.maxsize, "sandgate")


async def run(work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """If the task is cancelled, so is `work`; and if that came too late, `undo` gets its result."""
    scope = Scope()
    context = contextvars.copy_context()
    context.run(current_scope.set, scope)
    future = _pool(os.getpid()).submit(context.run, work)
    try:
        await _finished(future)
    except asyncio.CancelledError:
        scope.cancel()
        # The clean-up is bounded, and the program may end as soon as this task does.
        await _finished(_pool(os.getpid()).submit(_settle, future, undo))
        raise
    return future.result()


def _finished(future: Future[Any]) -> asyncio.Future[None]:
    """Unlike `asyncio.wrap_future`, cancelling this never keeps queued work from running."""
    loop = asyncio.get_running_loop()
    waiter: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def notify(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(wake)

    future.add_done_callback(notify)
    return waiter


def _settle(future: Future[T], undo: Callable[[T], object] | None) -> None:
    if future.exception() is None and undo is not None:
        undo(future.result())


async def iterate(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    try:
        while (item := await run(lambda: next(items, None))) is not None:
            yield item
    finally:
        # It still runs if the task was cancelled twice, and is then unwinding by itself.
        if not getattr(items, "gi_running", False):
            await run(items.close)


class Twin(Generic[B]):
    """The async face of a blocking object."""

    def __init__(self, blocking: B) -> None:
        self._blocking = blocking

    def __repr__(self) -> str:
        return f"<Async{repr(self._blocking).removeprefix('<')}"


def awaitable(
    method: Callable[Concatenate[B, P], T],
) -> Callable[Concatenate[Twin[B], P], Coroutine[Any, Any, T]]:
    """A blocking method as its twin's, with the same signature and documentation."""

    @functools.wraps(method)
    async def twin(self: Twin[B], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run(lambda: method(self._blocking, *args, **kwargs))

    return twin
