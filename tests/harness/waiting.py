"""Waiting on a condition instead of sleeping."""

import os
import time

# How many times slower than real hardware the host is. It stretches every wait of the harness.
SLOWDOWN = float(os.environ.get("SANDGATE_TEST_SLOWDOWN") or 1)


def eventually(condition, timeout=60, *, interval=0.05, message=None):
    """Polls `condition` until it gives something true, and returns that."""
    timeout *= SLOWDOWN
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{message or condition}: still {result!r} after {timeout} s")
        time.sleep(interval)
    return result
