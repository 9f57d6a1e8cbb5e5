"""The sandboxes under load, and the ledger of the commands that each was asked to run."""

import collections
import contextlib
import re
import threading

from sandgate import NotRunningError, SandboxError, SandboxSpec


def run(sandbox, command, **options):
    done = sandbox.exec(command, **options)
    if done.signal:
        raise SandboxError("its sandbox was stopped under it", "ENDED_BY_SIGNAL")
    return done


class Ledger:
    """Each run of a command leaves its mark: an empty file, which a full disk still takes. One
    that succeeded must be there once; one that ended in an error, once or not at all."""

    def __init__(self):
        self.confirmed = set()
        self.doubtful = set()

    @staticmethod
    def command(mark):
        return f": >mark.{mark}.$$"

    def check(self, sandbox):
        confirmed = self.confirmed.copy()
        listing = run(sandbox, ["ls"])
        found = collections.Counter(re.findall(r"^mark\.(.+)\.\d+$", listing.text, re.MULTILINE))
        assert not (lost := confirmed - found.keys()), f"lost: {sorted(lost)[:5]}"
        assert not (doubled := [m for m, n in found.items() if n > 1]), f"doubled: {doubled[:5]}"
        assert not (strays := found.keys() - self.doubtful.copy()), f"strays: {strays}"


class Slot:
    """A named sandbox, started or created again when a fault has taken it."""

    def __init__(self, client, image, number):
        self._client = client
        self._spec = SandboxSpec(image=image, name=f"soak-{number}", mem_limit="256m")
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
