"""Waiting, background work and clean-up, on threads. The twin of `_async.concurrency`."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

sleep = time.sleep


def run_blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return function(*args, **kwargs)


run_callers_code = run_blocking
uninterrupted = run_blocking


class Lock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def held(self) -> threading.Lock:
        return self._lock


def start_background(work: Callable[[], None]) -> Callable[[], object]:
    """A thread cannot be stopped, but this one does not hold up the program's exit."""
    threading.Thread(target=work, daemon=True).start()
    return lambda: None


def for_each(function: Callable[[T], None], items: Iterable[T]) -> None:
    for item in items:
        function(item)


def closed_after_block(open_: Callable[P, T]) -> Callable[P, T]:
    """The resource is a context manager already."""
    return open_
