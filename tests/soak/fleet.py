"""The sandboxes under load, and the ledger of the commands that each was asked to run."""

import collections
import contextlib
import threading

from sandgate import NotRunningError, SandboxError, SandboxSpec


class Ledger:
    """Each command appends its own mark to a file. One that succeeded must be there once; one
    that ended in an error may be there once or not at all."""

    def __init__(self):
        self.confirmed = set()
        self.doubtful = set()

    def check(self, sandbox):
        confirmed = self.confirmed.copy()
        found = collections.Counter(sandbox.exec("touch ledger; cat ledger").text.split("\n")[:-1])
        assert not (lost := confirmed - found.keys()), f"lost: {sorted(lost)[:5]}"
        assert not (doubled := [m for m, n in found.items() if n > 1]), f"doubled: {doubled[:5]}"
        assert not (strays := found.keys() - self.doubtful.copy()), f"strays: {strays}"


class Slot:
    """A named sandbox, started or created again when a fault has taken it."""

    def __init__(self, client, image, number):
        self._client = client
        self._spec = SandboxSpec(
            image=image, name=f"soak-{number}", shm_size="1m", mem_limit="256m"
        )
        self._mending = threading.Lock()
        self.sandbox = None
        self.ledgers = collections.defaultdict(Ledger)

    def obtain(self):
        try:
            self.sandbox = self._client.get_or_create(self._spec)
        except NotRunningError as error:
            if error.sandbox is None:
                raise
            error.sandbox.start()
            self.sandbox = error.sandbox
        return self.sandbox

    def mend(self):
        with self._mending, contextlib.suppress(SandboxError):
            self.obtain()
