"""The sandboxes under load, and the ledger of the commands that each was asked to run."""

import collections
import contextlib
import enum
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from sandgate import NotRunningError, SandboxError, SandboxSpec
from soak.checks import run

LIFETIME_SECONDS = 24 * 3600


class Level(enum.IntEnum):
    """Which calls a sandbox can take. Each level has those of the levels before it."""

    RELEASED_CONTROLLER = 0
    RELEASED_GUEST = 1
    CURRENT = 2
    DEV_WITH_PYTHON = 3


class Ledger:
    """Each run of a command leaves its mark: an empty file, which a full disk still takes. One
    that succeeded must be there once; one that ended in an error, once or not at all."""

    def __init__(self):
        self.confirmed = set()
        self.doubtful = set()

    @contextlib.contextmanager
    def marking(self, mark):
        """Gives the shell command that leaves the mark, which the block must run."""
        self.doubtful.add(mark)
        yield f": >mark.{mark}.$$"
        self.confirmed.add(mark)

    def check(self, sandbox):
        confirmed = self.confirmed.copy()
        listing = run(sandbox, ["ls"])
        found = collections.Counter(re.findall(r"^mark\.(.+)\.\d+$", listing.text, re.MULTILINE))
        assert not (lost := confirmed - found.keys()), f"lost: {sorted(lost)[:5]}"
        assert not (doubled := [m for m, n in found.items() if n > 1]), f"doubled: {doubled[:5]}"
        assert not (strays := found.keys() - self.doubtful.copy()), f"strays: {strays}"


class Slot:
    """A named sandbox, started or created again when a fault has taken it."""

    def __init__(self, client, number, level, **spec):
        self._client = client
        self._spec = SandboxSpec(
            name=f"soak-{number}", mem_limit="256m", max_lifetime_seconds=LIFETIME_SECONDS, **spec
        )
        self._mending = threading.Lock()
        self.level = level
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


class Fleet:
    """Every third slot has Python and the profile `dev`. The release can create only the others."""

    def __init__(self, client, images, count):
        self._plain, self._dev = [], []
        for number in range(count):
            if number % 3 == 2:
                spec = {"image": images.debian, "profile": "dev"}
                self._dev.append(Slot(client, number, Level.DEV_WITH_PYTHON, **spec))
            else:
                self._plain.append(Slot(client, number, Level.CURRENT, image=images.busybox))
        self._released_ids = set()
        self.slots = []
        self.is_current = threading.Event()

    def create_on_release(self):
        self.slots = self._plain
        self._released_ids = {sandbox.id for sandbox in for_each(Slot.obtain, self.slots)}

    def create_on_current(self):
        slots = self._plain + self._dev
        for_each(Slot.obtain, slots)
        self.slots = slots
        self.is_current.set()

    def level(self, slot, sandbox):
        if sandbox.id not in self._released_ids:
            return slot.level
        return Level.RELEASED_GUEST if self.is_current.is_set() else Level.RELEASED_CONTROLLER


def for_each(work, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(work, items))
