"""What goes wrong, to a controller, a proxy and an engine that the run started itself."""

import contextlib
import time

from harness.host import remove_container
from sandgate import SandboxError
from soak.fleet import for_each

KILL_BRIDGES = """kill -9 $(ps -A -o pid,args | awk '$3 == "bridge" { print $1 }')"""
WAITING_COMMAND = 'echo before; read -r line; echo "after $line"'


class Faults:
    def __init__(self, chance, controller, proxy, engine, fleet):
        self._chance = chance
        self._controller = controller
        self._proxy = proxy
        self._engine = engine
        self._fleet = fleet

    def plan(self, count):
        """The upgrade, then each other kind at least once, and the engine's slow restart seldom."""
        weights = {
            self.controller_killed: 25,
            self.link_cut: 21,
            self.bridge_killed: 10,
            self.link_stalled: 15,
            self.container_removed: 15,
            self.disk_filled: 13,
            self.engine_restarted: 1,
        }
        more = count - 1 - len(weights)
        rest = [*weights, *self._chance.choices(list(weights), list(weights.values()), k=more)]
        return [self.controller_upgraded, *self._chance.sample(rest, len(rest))]

    def controller_upgraded(self):
        """The current controller takes over from the release's, and no command may notice."""
        waiting = []
        for number, slot in enumerate(self._fleet.slots):
            with slot.ledgers[slot.sandbox.id].marking("upgrade") as leave_mark:
                command = f"{leave_mark}; {WAITING_COMMAND}"
                waiting.append((slot.sandbox, slot.sandbox.spawn(command, detach=number % 2 == 1)))
        assert self._controller.stop() == 0
        self._controller.bin_dir = None
        self._controller.start()

        def finish(started):
            sandbox, first = started
            # The release ends a stream with no RetryInfo, so the current client does not resume it.
            with first, sandbox.attach(first.id) as process:
                process.write("the upgrade\n")
                assert (done := process.wait()).text == "before\nafter the upgrade\n", done

        for_each(finish, waiting)
        for_each(lambda slot: slot.ledgers[slot.sandbox.id].check(slot.sandbox), self._fleet.slots)
        self._fleet.create_on_current()

    def controller_killed(self):
        self._controller.kill()
        self._controller.start()

    def link_cut(self):
        self._proxy.cut()

    def link_stalled(self):
        self._proxy.stall()
        time.sleep(self._chance.uniform(0.1, 2))
        self._proxy.resume()

    def bridge_killed(self):
        with contextlib.suppress(SandboxError):
            self._chance.choice(self._fleet.slots).sandbox.exec(KILL_BRIDGES)

    def container_removed(self):
        slot = self._chance.choice(self._fleet.slots)
        sandbox = slot.sandbox
        with contextlib.suppress(SandboxError):
            slot.ledgers[sandbox.id].check(sandbox)
        with contextlib.closing(self._engine.client()) as engine:
            remove_container(engine, sandbox.container_id)

    def disk_filled(self):
        with self._engine.full_disk():
            time.sleep(self._chance.uniform(0.5, 2))

    def engine_restarted(self):
        self._engine.restart()
