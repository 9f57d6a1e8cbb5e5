"""Waiting, background work and clean-up, on asyncio."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar


class Closeable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closeable)
P = ParamSpec("P")
T = TypeVar("T")
Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

sleep = asyncio.sleep
# For short work, such as one read from a disk.
run_blocking = asyncio.to_thread

_CLEANUPS_PER_TURN = 100
# A loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


class Lock:
    """Unlike asyncio's lock, it can be used on one event loop after another."""

    _loop: asyncio.AbstractEventLoop | None = None

    def held(self) -> asyncio.Lock:
        if self._loop is not asyncio.get_running_loop():
            self._loop, self._lock = asyncio.get_running_loop(), asyncio.Lock()
        return self._lock


async def run_callers_code(function: Callable[[], T]) -> T:
    """It may block for ever, so it gets a thread that holds up neither a pool nor the exit."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


def start_background(work: Work) -> Callable[[], object]:
    """Gives a function that stops the work."""
    task = _keep(asyncio.create_task(work()))
    return lambda: task.done() or task.get_loop().call_soon_threadsafe(task.cancel)


async def for_each(function: Callable[[T], Awaitable[None]], items: Iterable[T]) -> None:
    """For clean-up, side by side."""
    for task in [start_uninterrupted(functools.partial(function, item)) for item in items]:
        await task


async def uninterrupted(work: Work) -> None:
    """For clean-up. It goes on if the waiting task is cancelled, and `asyncio.run` waits for it."""
    await asyncio.shield(start_uninterrupted(work))


def start_uninterrupted(work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    # If thousands of clean-ups began in one turn of the loop, they would stall its other tasks.
    turns_to_wait = len(_tasks) // _CLEANUPS_PER_TURN

    async def run() -> None:
        for _ in range(turns_to_wait):
            await asyncio.sleep(0)
        await work()

    return _keep(_UninterruptedTask(run()))


async def wait_for_uninterrupted_work() -> None:
    # Generators that the loop closes at the same time get their turn to start a clean-up.
    await asyncio.sleep(0)
    loop = asyncio.get_running_loop()
    tasks = [t for t in _tasks.copy() if isinstance(t, _UninterruptedTask) and t.get_loop() is loop]
    await asyncio.gather(*tasks, return_exceptions=True)


def closed_after_block(
    open_: Callable[P, Awaitable[C]],
) -> Callable[P, contextlib.AbstractAsyncContextManager[C]]:
    """Makes a method that gives a blocking resource usable with `async with`."""

    @contextlib.asynccontextmanager
    @functools.wraps(open_)
    async def manage(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[C]:
        with contextlib.closing(await open_(*args, **kwargs)) as resource:
            yield resource

    return manage


class _UninterruptedTask(asyncio.Task[None]):
    def cancel(self, msg: Any = None) -> bool:
        return False


def _keep(task: asyncio.Task[None]) -> asyncio.Task[None]:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
