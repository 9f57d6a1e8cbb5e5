"""What goes wrong, to a controller, a proxy and an engine that the run started itself."""

import contextlib
import time

from harness.host import remove_container
from sandgate import SandboxError

KILL_BRIDGES = """kill -9 $(ps -o pid,args | awk '$3 == "bridge" { print $1 }')"""


class Faults:
    def __init__(self, chance, controller, proxy, engine, slots):
        self._chance = chance
        self._controller = controller
        self._proxy = proxy
        self._engine = engine
        self._slots = slots

    def plan(self, count):
        """Every kind at least once, and the engine's slow restart seldom."""
        weights = {
            self.controller_killed: 25,
            self.link_cut: 20,
            self.bridge_killed: 10,
            self.link_stalled: 15,
            self.container_removed: 15,
            self.disk_filled: 13,
            self.engine_restarted: 2,
        }
        rest = self._chance.choices(list(weights), list(weights.values()), k=count - len(weights))
        return self._chance.sample([*weights, *rest], count)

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
            self._chance.choice(self._slots).sandbox.exec(KILL_BRIDGES)

    def container_removed(self):
        slot = self._chance.choice(self._slots)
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
