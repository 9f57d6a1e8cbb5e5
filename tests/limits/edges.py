"""What the tests of limits share."""

import contextlib
import time

from harness.waiting import SLOWDOWN

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
# How late a busy machine may end a wait.
LATE_SECONDS = 15 * SLOWDOWN


def path_of(size):
    """An absolute path of `size` bytes, whose names are short enough for any filesystem."""
    directories = "/tmp" + ("/" + "d" * 199) * ((size - 6) // 200)
    return f"{directories}/".ljust(size, "f")


def padded(text, size):
    """`text`, filled up to `size` bytes with lines of `#` comments."""
    lines, rest = divmod(size - len(text), 100)
    return text + ("#" * 99 + "\n") * lines + "#" * rest


@contextlib.contextmanager
def times_out_after(seconds):
    """The block must start the product's timer, and end when that timer does."""
    began = time.monotonic()
    yield
    assert seconds - 0.1 <= time.monotonic() - began < seconds + LATE_SECONDS
