"""Lets an asyncio task interrupt the blocking call that works for it, as Ctrl-C would."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds a blocking call whose task was cancelled."""


class Scope:
    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self.abort: Callable[[], object] | None = None

    def cancel(self) -> None:
        self.cancelled.set()
        if abort := self.abort:
            abort()


current_scope: ContextVar[Scope | None] = ContextVar("sandgate_scope", default=None)


def abortable(
    abort: Callable[[], object], wait: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> T:
    """Calls `wait`. A cancellation, earlier or meanwhile, calls `abort`, which must end it."""
    scope = current_scope.get()
    if scope is None:
        return wait(*args, **kwargs)
    scope.abort = abort
    try:
        if scope.cancelled.is_set():
            abort()
        return wait(*args, **kwargs)
    finally:
        scope.abort = None


def raise_if_cancelled() -> None:
    scope = current_scope.get()
    if scope and scope.cancelled.is_set():
        raise Cancelled


def sleep(seconds: float) -> None:
    scope = current_scope.get()
    if scope is None:
        time.sleep(seconds)
    elif scope.cancelled.wait(seconds):
        raise Cancelled


@contextmanager
def shielded() -> Iterator[None]:
    """For clean-up, which must run although the task is cancelled."""
    token = current_scope.set(None)
    try:
        yield
    finally:
        current_scope.reset(token)
