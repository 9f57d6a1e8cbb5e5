"""The rule of recovery: whether to send a failed request again, and when."""

import math
import random
import time
from typing import Protocol

from sandgate import _limits as limits
from sandgate._connection import Connection
from sandgate._errors import SandboxError
from sandgate._handle import UNKNOWN_BOOT_ID, SandboxRef

_FIRST_DELAY_SECONDS = 0.02
_MAX_DELAY_SECONDS = 1.0
# A sandbox that keeps naming new boot ids must not hold a call for ever.
_MAX_BOOT_ID_CHANGES = 3
# A generator of its own, so that a retry does not disturb a program's seeded generator.
_jitter = random.SystemRandom()


def is_retryable(error: SandboxError) -> bool:
    """The controller sent a RetryInfo, or the connection failed."""
    return "retry_after_ms" in error.metadata or error.code == "UNAVAILABLE"


class Retry:
    """The attempts at one request.

    They go on for `window` seconds after a failure, and progress starts the window anew. Unless
    the call `resumes` where it failed, that happens only MAX_RESTARTS times. No attempt goes past
    `deadline`, a monotonic time.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        window: float | None = None,
        deadline: float = math.inf,
        resumes: bool = False,
    ) -> None:
        self.connection = connection
        self.window = window
        self.deadline = deadline
        self._restarts_left = math.inf if resumes else limits.MAX_RESTARTS
        self._failing_since: float | None = None
        self._backoff = _FIRST_DELAY_SECONDS
        # Whether there has been progress at all, and whether since the last failure.
        self.was_served = self._progressed = False
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._attempt_began = time.monotonic()
        self._attempt_credentials = self.connection.credentials

    def note_progress(self) -> None:
        self.was_served = self._progressed = True

    def was_connected(self) -> bool:
        return time.monotonic() - self._attempt_began > limits.CONNECTED_SECONDS

    def delay_after(self, error: SandboxError) -> float | None:
        """How many seconds to wait before the next attempt. None if there should be none."""
        now = time.monotonic()
        if self.connection.closed:
            return None
        self.connection.reload_credentials()
        if self.connection.credentials != self._attempt_credentials:
            return 0
        if not is_retryable(error):
            return None

        progressed = self._progressed or (error.code == "UNAVAILABLE" and self.was_connected())
        self._progressed = False
        if self._failing_since is None or (progressed and self._restarts_left > 0):
            self._restarts_left -= 1
            self._failing_since, self._backoff = now, _FIRST_DELAY_SECONDS
        time_left = self._failing_since + self._window_for(error) - now
        if time_left <= 0:
            self._failing_since = None
            return None
        asked_ms = error.metadata.get("retry_after_ms")
        if progressed and asked_ms == "0":
            return 0  # The controller only wants to learn how much has arrived.
        delay = int(asked_ms or 0) / 1000 + self._backoff * _jitter.uniform(0.5, 1)
        self._backoff = min(self._backoff * 2, _MAX_DELAY_SECONDS)
        return min(delay, time_left, max(self.deadline - now, 0))

    def explain(self, error: SandboxError) -> SandboxError:
        """Gives the error to raise, once there will be no further attempt."""
        return error

    def _window_for(self, error: SandboxError) -> float:
        if error.code == "OVERLOADED":
            return limits.OVERLOAD_SECONDS
        if self.window is not None:
            return self.window
        if self.connection.has_answered:
            return self.connection.retry_timeout
        return min(self.connection.retry_timeout, limits.FIRST_CONTACT_SECONDS)


class HasBootId(Protocol):
    boot_id: str


class AtMostOnce(Retry):
    """The attempts at a request that must not take effect twice, and so carries a boot id."""

    def __init__(
        self,
        sandbox: SandboxRef,
        request: HasBootId,
        *,
        deadline: float = math.inf,
        resumes: bool = False,
    ) -> None:
        super().__init__(sandbox.connection, deadline=deadline, resumes=resumes)
        request.boot_id = sandbox.boot_id
        self._sandbox = sandbox
        self._request = request
        self._boot_id_changes = 0
        self._may_have_arrived = False
        self._answered = False

    def note_progress(self) -> None:
        super().note_progress()
        self._may_have_arrived = self._answered = True

    def note_waiting(self) -> None:
        """The attempt seemed to be served, although no message says so."""
        super().note_progress()

    def delay_after(self, error: SandboxError) -> float | None:
        if boot_id := error.metadata.get("boot_id"):
            self._sandbox.boot_id = boot_id
            self._boot_id_changes += 1
            is_new = boot_id != self._request.boot_id
            if self._may_have_arrived or not is_new or self._boot_id_changes > _MAX_BOOT_ID_CHANGES:
                return None
            self._request.boot_id = boot_id
            return 0
        delay = super().delay_after(error)
        # With a delay of 0, OVERLOADED is the request of a running command for an acknowledgement.
        refused = error.code == "OVERLOADED" and error.metadata.get("retry_after_ms") != "0"
        did_nothing = refused or self._request.boot_id == UNKNOWN_BOOT_ID
        if (delay is not None or is_retryable(error)) and not did_nothing:
            self._may_have_arrived = True
        return delay

    def explain(self, error: SandboxError) -> SandboxError:
        """By itself, the last attempt's error could read as if nothing was done."""
        if self._may_have_arrived and not self._answered:
            error.metadata["may_have_run"] = "true"
            # A refusal that names a boot id says this already.
            if "boot_id" not in error.metadata:
                error.message = (
                    "the request may have run, so check its effects before you repeat it. "
                    f"No answer to it arrived, and then: {error.message}"
                )
        return error
