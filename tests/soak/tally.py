"""Counts how calls end, and decides which errors a fault excuses."""

import collections
import threading
import time
import traceback

from sandgate import SandboxError

# No fault explains these. A missing file or text means that a change was lost or made twice.
NEVER = {
    *("INTERNAL", "UNKNOWN", "GUEST_PROTOCOL", "UNSUPPORTED", "INVALID_ARGUMENT", "LIMIT_EXCEEDED"),
    *("SPEC_MISMATCH", "NAME_IN_USE", "QUOTA_EXCEEDED", "REVOCATIONS_UNREADABLE", "INVALID_TOKEN"),
    *("CAPABILITY_MISSING", "POLICY_DENIED", "USER_NOT_ALLOWED", "FILE_PERMISSION_DENIED"),
    *("FILE_NOT_FOUND", "TEXT_NOT_FOUND", "TEXT_AMBIGUOUS"),
}
# A long run goes on after a wrong result, so that it also shows the others.
MAX_WRONG = 20


class Tally:
    def __init__(self, has_faults):
        self.has_faults = has_faults
        self.total = 0
        self.wrong = 0
        self.outcomes = collections.Counter()
        self._lock = threading.Lock()
        self._open_since = {}

    def attempt(self, kind, call):
        """True if it succeeded. Only a fault excuses an error, and only a typed one."""
        self._open_since[threading.get_ident()] = time.monotonic()
        try:
            call()
            outcome = "right"
        except (AssertionError, SandboxError) as error:
            if isinstance(error, SandboxError) and self.has_faults and error.code not in NEVER:
                outcome = error.code
            else:
                traceback.print_exc()
                outcome = "WRONG"
        finally:
            del self._open_since[threading.get_ident()]
        with self._lock:
            self.total += 1
            self.wrong += outcome == "WRONG"
            self.outcomes[kind, outcome] += 1
        assert self.wrong < MAX_WRONG, "too many wrong results"
        return outcome == "right"

    def longest_open(self):
        now = time.monotonic()
        return now - min(self._open_since.copy().values(), default=now)

    def right(self, kind=None):
        with self._lock:
            counts = self.outcomes.items()
            return sum(n for (each, end), n in counts if end == "right" and kind in (None, each))

    def report(self, what):
        print(f"  {self.total:9,} {what}, of which {self.right():,} were right")
        by_kind, by_error = collections.Counter(), collections.Counter()
        for (kind, outcome), count in self.outcomes.items():
            by_kind[kind] += count
            if outcome != "right":
                by_error[outcome] += count
        for name, count in [*by_kind.most_common(), *by_error.most_common()]:
            print(f"  {count:9,}   {name}")
