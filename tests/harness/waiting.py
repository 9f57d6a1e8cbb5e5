"""Waiting on a condition instead of sleeping."""

import time


def eventually(condition, timeout=60, *, interval=0.05, message=None):
    """Polls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{message or condition}: still {result!r} after {timeout} s")
        time.sleep(interval)
    return result
