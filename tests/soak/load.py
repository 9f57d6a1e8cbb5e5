"""One run of many callers, with or without faults, and the search for leaks after it."""

import collections
import contextlib
import os
import random
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from bench.measure import resident_mib
from harness import eventually
from harness.link_proxy import LinkProxy
from sandgate import SandboxError, SandboxSpec
from soak.calls import Caller
from soak.faults import Faults
from soak.fleet import Slot

HANG_SECONDS = 300
MAX_GROWTH_MIB = 32
MIN_RIGHT_SHARE = 0.8
CONFIG = '[sandboxes]\nretention = "20s"\nsweep_interval = "2s"'
# An error that no fault explains is Sandgate's own.
NEVER = {
    "INTERNAL",
    "UNKNOWN",
    "GUEST_PROTOCOL",
    "INVALID_ARGUMENT",
    "SPEC_MISMATCH",
    "TEXT_AMBIGUOUS",
}


class Load:
    def __init__(self, size, seed, fault_count, engine, start_controller, image):
        self._size = size
        self._seed = seed
        self._fault_count = fault_count
        self._engine = engine
        self._image = image
        # Of the two kinds of link, the bridge has more ways to fail.
        link = f"\nshared_socket = {'false' if fault_count else 'true'}"
        self._controller = start_controller(CONFIG + link)
        self._ended = threading.Event()
        self._lock = threading.Lock()
        self._busy_since = {}
        self.outcomes = collections.Counter()
        self.faults = collections.Counter()
        self.notes = []

    def run(self):
        with (
            LinkProxy(self._controller) as proxy,
            ThreadPoolExecutor(self._size.callers + 2) as pool,
        ):
            client = self._controller.client(proxy.config if self._fault_count else None)
            client.who_am_i()
            descriptors = self._descriptors()
            slots = [Slot(client, self._image, number) for number in range(self._size.sandboxes)]
            list(pool.map(Slot.obtain, slots))
            faults = Faults(random.Random(self._seed), self._controller, proxy, self._engine, slots)

            began = time.monotonic()
            callers = [
                pool.submit(self._call, number, slots) for number in range(self._size.callers)
            ]
            others = [pool.submit(self._churn, client), pool.submit(self._disturb, faults)]
            try:
                warm_mib = self._supervise(callers, others)
            except BaseException:
                # Or the pool would wait for the very call that hangs.
                client.close()
                raise
            finally:
                self._ended.set()
            for other in others:
                other.result()
            self.notes.append(f"{time.monotonic() - began:.0f} s")
            if self._fault_count:
                self._check_recovery(pool, slots)
            else:
                grown = resident_mib(self._controller.pid) - warm_mib
                self.notes.append(
                    f"the controller grew by {grown:.1f} MiB in the last three quarters"
                )
                assert grown < MAX_GROWTH_MIB
            list(pool.map(self._retire, slots))
            self._check_nothing_is_left(client, descriptors)

    def _attempt(self, kind, call):
        """True if it succeeded. Only a fault excuses an error, and only a typed one."""
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            call()
            outcome = "right"
        except SandboxError as error:
            if not self._fault_count or error.code in NEVER:
                raise
            outcome = error.code
        finally:
            del self._busy_since[threading.get_ident()]
        with self._lock:
            self.outcomes[kind, outcome] += 1
        return outcome == "right"

    def _calls_made(self):
        with self._lock:
            return sum(count for (kind, _), count in self.outcomes.items() if kind == "call")

    def _call(self, number, slots):
        chance = random.Random(f"{self._seed} {number}")
        caller = Caller(number, chance)
        while not self._ended.is_set() and (
            self._calls_made() < self._size.calls or self.faults.total() < self._fault_count
        ):
            slot = chance.choice(slots)
            if not self._attempt("call", lambda slot=slot: caller.call(slot)):
                slot.mend()

    def _churn(self, client):
        """Keeps a create, an upload or a destroy under way, for a fault to fall on."""
        data = random.Random(self._seed).randbytes(2 << 20)
        spec = SandboxSpec(image=self._image, max_lifetime_seconds=60, read_only_root=True)

        def cycle():
            with client.managed(spec) as sandbox:
                sandbox.write_file("data", data)
                assert sandbox.read_file("data") == data

        while not self._ended.is_set():
            self._attempt("create, upload and destroy", cycle)

    def _disturb(self, faults):
        for number, fault in enumerate(faults.plan(self._fault_count) if self._fault_count else ()):
            due = self._size.calls * number // self._fault_count
            while self._calls_made() < due:
                if self._ended.wait(0.05):
                    return
            fault()
            self.faults[fault.__name__.replace("_", " ")] += 1

    def _supervise(self, callers, others):
        """Waits for the callers, and gives the controller's memory a quarter of the way in."""
        warm_mib = None
        while not all(caller.done() for caller in callers):
            wait([each for each in callers + others if not each.done()], 0.5, FIRST_EXCEPTION)
            for each in callers + others:
                if each.done():
                    each.result()
            oldest = min(list(self._busy_since.values()), default=time.monotonic())
            assert time.monotonic() - oldest < HANG_SECONDS, "a call hangs"
            if not (warm_mib or self._fault_count) and self._calls_made() > self._size.calls / 4:
                warm_mib = resident_mib(self._controller.pid)
        for caller in callers:
            caller.result()
        return warm_mib

    def _check_recovery(self, pool, slots):
        """Most calls must get through the faults, and every call must once they are over."""
        assert self.outcomes["call", "right"] > MIN_RIGHT_SHARE * self._calls_made(), self.outcomes
        list(pool.map(Slot.obtain, slots))
        caller = Caller(self._size.callers, random.Random(self._seed))
        for slot in slots * 20:
            caller.call(slot)

    def _retire(self, slot):
        sandbox = slot.obtain()
        slot.ledgers[sandbox.id].check(sandbox)
        # A command whose caller gave up ends with its grace.
        eventually(lambda: all(process.exit for process in sandbox.processes()), 120)
        names = sandbox.exec(["ps", "-o", "comm"]).text.split()[1:]
        others = set(names) - {"sandgate-guest", "ps"}
        assert not others, f"processes leaked: {others}"
        sandbox.destroy()

    def _descriptors(self):
        return len(os.listdir(f"/proc/{self._controller.pid}/fd"))

    def _check_nothing_is_left(self, client, descriptors):
        # What a fault cut off ends with its lifetime, and is then swept.
        eventually(lambda: not self._controller.containers(), 240, message="no container is left")
        assert not list(client.list())
        ours = {"label": f"sandgate.installation={self._controller.installation_id}"}
        with contextlib.closing(self._engine.client()) as engine:
            volumes = [volume.name for volume in engine.volumes.list(filters=ours)]
        assert all(".guest-" in name for name in volumes), f"volumes leaked: {volumes}"
        # Idle connections to the engine are kept for a while.
        eventually(
            lambda: self._descriptors() <= descriptors + 2, 240, message="no descriptor leaked"
        )
