"""Decides whether a failed call is tried again, and when."""

import random
import time

from sandgate import _cancel
from sandgate._errors import SandboxError, UnavailableError
from sandgate._limits import OVERLOAD_SECONDS

_FIRST_DELAY_SECONDS = 0.02
_MAX_DELAY_SECONDS = 1.0
# Its own generator, so that a retry does not disturb a program's seeded one.
_jitter = random.SystemRandom()


def did_nothing(error: SandboxError) -> bool:
    """The call was turned away or never sent, so it cannot have taken effect."""
    return error.code == "OVERLOADED" or error.metadata.get("sent") == "false"


class Backoff:
    """One run of failures. `patience` counts from the first; `deadline` is monotonic."""

    def __init__(self, patience: float, deadline: float | None = None) -> None:
        self._patience = patience
        self._deadline = deadline
        self._since = time.monotonic()
        self._delay = _FIRST_DELAY_SECONDS

    def wait(self, error: SandboxError, *, repeatable: bool) -> bool:
        """Sleeps until the next attempt is due. False if there should be none."""
        if not isinstance(error, UnavailableError) or error.code == "DEADLINE_EXCEEDED":
            return False
        if not (repeatable or did_nothing(error)):
            return False
        overloaded = error.code == "OVERLOADED"
        now = time.monotonic()
        left = self._since + (OVERLOAD_SECONDS if overloaded else self._patience) - now
        if left <= 0:
            return False
        if self._deadline is not None:
            left = min(left, self._deadline - now)
        asked = int(error.metadata.get("retry_after_ms", 0)) / 1000
        _cancel.sleep(max(0, min(left, asked + self._delay * _jitter.uniform(0.5, 1))))
        self._delay = min(self._delay * 2, _MAX_DELAY_SECONDS)
        return self._deadline is None or time.monotonic() < self._deadline
