"""The mix of calls on the fleet. Each checks its own result."""

import itertools
import time

from soak import command_calls as commands
from soak import file_calls as files
from soak.fleet import LIFETIME_SECONDS, Level


def inspect(caller):
    assert caller.sandbox.refresh().name == caller.sandbox.name


def stats(caller):
    assert 0 < caller.sandbox.stats().memory_bytes <= caller.sandbox.state.limits.memory_bytes


def extend(caller):
    # All callers ask for the same time, so another's call cannot bring the deadline nearer.
    earliest = time.time() + 2 * LIFETIME_SECONDS - 60
    state = caller.sandbox.extend(2 * LIFETIME_SECONDS)
    assert state.expires_at.timestamp() > earliest, state


# The weights, by the level that a call needs. Cheap calls are the most frequent.
WEIGHTS = {
    Level.RELEASED_CONTROLLER: {
        commands.command: 100,
        commands.pipe: 30,
        commands.long_output: 6,
        files.streamed_write: 20,
        files.streamed_read: 20,
        files.grep: 40,
        inspect: 10,
    },
    Level.RELEASED_GUEST: {
        commands.unary_command: 50,
        commands.json_command: 50,
        commands.history: 3,
        files.write: 120,
        files.json_write: 70,
        files.read: 170,
        files.json_read: 120,
        files.read_range: 50,
        files.stat: 60,
        files.edit: 50,
        files.archive: 3,
        files.with_token: 8,
        stats: 5,
    },
    Level.CURRENT: {files.move: 10, extend: 5},
    Level.DEV_WITH_PYTHON: {commands.cell: 100, commands.as_user: 20},
}
CALLS = {
    level: [call for needed in Level if needed <= level for call in WEIGHTS[needed]]
    for level in Level
}
CUMULATIVE_WEIGHTS = list(
    itertools.accumulate(weight for level in Level for weight in WEIGHTS[level].values())
)


class Caller:
    """Has files and variables of its own in every sandbox, and remembers what each may hold."""

    def __init__(self, number, chance, client, json, has_faults):
        self.number = number
        self.chance = chance
        self.client = client
        self.json = json
        self.has_faults = has_faults
        self._count = 0
        self._may_hold = {}

    def choose(self, level):
        calls = CALLS[level]
        return self.chance.choices(calls, cum_weights=CUMULATIVE_WEIGHTS[: len(calls)])[0]

    def make(self, call, sandbox, ledger):
        self._count += 1
        self.mark = f"{self.number}-{self._count}"
        self.sandbox, self.ledger = sandbox, ledger
        call(self)

    def may_hold(self, name):
        """The possible values of a file or a variable in this call's sandbox. None is absent."""
        return self._may_hold.setdefault((self.sandbox.id, name), {None})
