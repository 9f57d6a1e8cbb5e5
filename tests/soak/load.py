"""One run of many callers, with or without faults, and the search for leaks after it."""

import collections
import contextlib
import functools
import itertools
import os
import random
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from bench.measure import resident_mib
from harness import eventually
from harness.link_proxy import LinkProxy
from soak.calls import CALLS, Caller
from soak.command_calls import CONTEXTS
from soak.cycles import CYCLES, LABEL, Cycle
from soak.faults import Faults
from soak.fleet import Fleet, Level, for_each
from soak.json_client import JsonClient
from soak.tally import Tally

HANG_SECONDS = 300
MAX_GROWTH_MIB = 32
MIN_RIGHT_SHARE = 0.8
# The release reads this too. The short timeout makes the upgrade cut the streams that are open.
CONFIG = """
shutdown.timeout = "1s"
[sandboxes]
retention = "20s"
sweep_interval = "2s"
"""


class Load:
    def __init__(self, size, seed, fault_count, engine, start_controller, images):
        self._size = size
        self._seed = seed
        self._fault_count = fault_count
        self._engine = engine
        self._start_controller = start_controller
        self._images = images
        self._ended = threading.Event()
        self._cycle_numbers = itertools.count()
        self._failed_cycles = set()
        self.calls = Tally(has_faults=fault_count > 0)
        self.cycles = Tally(has_faults=fault_count > 0)
        self.faults = collections.Counter()
        self.notes = []

    def run(self):
        descriptors = self._start()
        with LinkProxy(self._controller) as proxy:
            self._config = proxy.config if self._fault_count else self._controller.config
            self._client = self._controller.client(self._config)
            self._fleet = Fleet(self._client, self._images, self._size.sandboxes)
            if self._fault_count:
                self._fleet.create_on_release()
            else:
                self._fleet.create_on_current()
            chance = random.Random(self._seed)
            warm_mib = self._run_callers(
                Faults(chance, self._controller, proxy, self._engine, self._fleet)
            )
            assert self.calls.right() > MIN_RIGHT_SHARE * self.calls.total, self.calls.outcomes
            if not self._fault_count:
                grown = resident_mib(self._controller.pid) - warm_mib
                self.notes.append(
                    f"the controller grew by {grown:.1f} MiB in the last three quarters"
                )
                assert grown < MAX_GROWTH_MIB
            self._check_every_kind()
            for_each(self._retire, self._fleet.slots)
            self._remove_failed_cycles()
            self._check_nothing_is_left(descriptors)

    def _start(self):
        """Gives the number of descriptors that a new controller of the current build has."""
        # Of the two kinds of link, the bridge has more ways to fail.
        config = f"{CONFIG}shared_socket = {'false' if self._fault_count else 'true'}"
        self._controller = self._start_controller(config)
        self._controller.client().who_am_i()
        descriptors = self._descriptors()
        if self._fault_count:
            self._controller.close()
            release = os.environ["SANDGATE_RELEASE_BIN_DIR"]
            self._controller = self._start_controller(config, bin_dir=release)
        return descriptors

    def _run_callers(self, faults):
        began = time.monotonic()
        with ThreadPoolExecutor(self._size.callers + 2) as pool:
            callers = [pool.submit(self._call, number) for number in range(self._size.callers)]
            others = [pool.submit(self._keep_cycling), pool.submit(self._disturb, faults)]
            try:
                warm_mib = self._supervise(callers, others)
            except BaseException:
                # Or the pool would wait for the very call that hangs.
                self._controller.kill()
                self._client.close()
                raise
            finally:
                self._ended.set()
        for other in others:
            other.result()
        self.notes.append(f"{time.monotonic() - began:.0f} s")
        return warm_mib

    @contextlib.contextmanager
    def _caller(self, number):
        chance = random.Random(f"{self._seed} {number}")
        with contextlib.closing(JsonClient(self._config, HANG_SECONDS)) as json:
            yield Caller(number, chance, self._client, json, has_faults=self._fault_count > 0)

    def _call(self, number):
        with self._caller(number) as caller:
            while not self._ended.is_set() and (
                self.calls.total < self._size.calls or self.faults.total() < self._fault_count
            ):
                slot = caller.chance.choice(self._fleet.slots)
                sandbox = slot.sandbox
                call = caller.choose(self._fleet.level(slot, sandbox))
                make = functools.partial(caller.make, call, sandbox, slot.ledgers[sandbox.id])
                if not self.calls.attempt(call.__name__, make):
                    slot.mend()

    def _cycle(self, steps):
        name = f"cycle-{next(self._cycle_numbers)}"
        with contextlib.closing(JsonClient(self._config, HANG_SECONDS)) as json:
            cycle = Cycle(name, self._client, json, self._images.busybox)
            if not self.cycles.attempt(steps.__name__, lambda: cycle.run(steps)):
                self._failed_cycles.add(name)

    def _keep_cycling(self):
        """Keeps a slow call under way, for a fault to fall on."""
        order = itertools.cycle(random.Random(self._seed).sample(CYCLES, len(CYCLES)))
        while not self._ended.is_set():
            if self._fleet.is_current.wait(0.05):
                self._cycle(next(order))

    def _disturb(self, faults):
        for number, fault in enumerate(faults.plan(self._fault_count) if self._fault_count else ()):
            due = self._size.calls * (number + 1) // (self._fault_count + 1)
            while not self._ended.is_set() and self.calls.total < due:
                self._ended.wait(0.05)
            if self._ended.is_set():
                return
            fault()
            self.faults[fault.__name__] += 1

    def _supervise(self, callers, others):
        """Waits for the callers, and gives the controller's memory a quarter of the way in."""
        warm_mib = None
        while not all(caller.done() for caller in callers):
            wait([each for each in callers + others if not each.done()], 0.5, FIRST_EXCEPTION)
            for each in callers + others:
                if each.done():
                    each.result()
            longest = max(self.calls.longest_open(), self.cycles.longest_open())
            assert longest < HANG_SECONDS, "a call hangs"
            if not (warm_mib or self._fault_count) and self.calls.total > self._size.calls / 4:
                warm_mib = resident_mib(self._controller.pid)
        for caller in callers:
            caller.result()
        return warm_mib

    def _check_every_kind(self):
        """With the faults over, each sandbox must take each of its calls, and no error is excused.
        So must each cycle succeed that has not yet."""
        self.calls.has_faults = self.cycles.has_faults = False

        def check(number, slot):
            sandbox = slot.obtain()
            with self._caller(self._size.callers + number) as caller:
                for call in CALLS[self._fleet.level(slot, sandbox)]:
                    make = functools.partial(caller.make, call, sandbox, slot.ledgers[sandbox.id])
                    self.calls.attempt(call.__name__, make)

        for_each(lambda numbered: check(*numbered), enumerate(self._fleet.slots))
        for_each(self._cycle, [steps for steps in CYCLES if not self.cycles.right(steps.__name__)])

    def _retire(self, slot):
        sandbox = slot.obtain()
        slot.ledgers[sandbox.id].check(sandbox)
        if slot.level == Level.DEV_WITH_PYTHON:
            for context in CONTEXTS:
                sandbox.reset_context(context)
        # A command whose caller gave up ends with its grace.
        eventually(lambda: all(process.exit for process in sandbox.processes()), 120)
        names = sandbox.exec(["ps", "-A", "-o", "comm"]).text.split()[1:]
        others = set(names) - {"sandgate-guest", "ps"}
        assert not others, f"processes leaked: {others}"
        sandbox.destroy()

    def _remove_failed_cycles(self):
        """A caller that got an error may have to clean up. No other may."""
        for sandbox in self._client.list():
            assert sandbox.state.labels.get(LABEL) in self._failed_cycles, f"leaked: {sandbox}"
            sandbox.destroy()
        for snapshot in self._client.snapshots():
            assert snapshot.name in self._failed_cycles, f"leaked: {snapshot}"
            self._client.delete_snapshot(snapshot.name)

    def _descriptors(self):
        return len(os.listdir(f"/proc/{self._controller.pid}/fd"))

    def _check_nothing_is_left(self, descriptors):
        # What a fault left half made is swept.
        eventually(lambda: not self._controller.containers(), 240, message="no container is left")
        eventually(lambda: not self._controller.saved_images(), 240, message="no image is left")
        ours = {"label": f"sandgate.installation={self._controller.installation_id}"}
        with contextlib.closing(self._engine.client()) as engine:
            volumes = [volume.name for volume in engine.volumes.list(filters=ours)]
        assert all(".guest-" in name for name in volumes), f"volumes leaked: {volumes}"
        # Idle connections to the engine are kept for a while.
        eventually(
            lambda: self._descriptors() <= descriptors + 2, 240, message="no descriptor leaked"
        )
