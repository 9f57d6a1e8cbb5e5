"""Clocks and gauges."""

import contextlib
import os
import statistics
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

MIB = 1 << 20
BLOCKS = 5


@dataclass
class Row:
    """One kind of work: each contender's times in seconds, and how much faster Sandgate must be."""

    work: str
    times: dict[str, list[float]]
    goals: dict[str, float] = field(default_factory=dict)

    def p50(self, contender):
        return statistics.median(self.times[contender])

    def p99(self, contender):
        ordered = sorted(self.times[contender])
        return ordered[len(ordered) * 99 // 100]

    def ratio(self, contender):
        return self.p50(contender) / self.p50("Sandgate")


@dataclass
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None


def timed(call, expected):
    began = time.perf_counter()
    result = call()
    took = time.perf_counter() - began
    if result != expected:
        raise AssertionError(f"wrong result: {result!r:.200}")
    return took


def race(work, expected, contenders, goals=None):
    """`contenders` maps a name to a call and a count. They take turns, so that a slow minute of
    the machine's falls on all alike."""
    times = {name: [] for name in contenders}
    for call, _ in contenders.values():
        timed(call, expected)
    for _ in range(BLOCKS):
        for name, (call, count) in contenders.items():
            times[name] += [timed(call, expected) for _ in range(count // BLOCKS)]
    return Row(work, times, goals or {})


def resident_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def cpu_seconds(pid, of_children=False):
    """A child counts once it has been reaped."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks = fields[13:15] if of_children else fields[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def growth(pids):
    """Gives a dictionary that ends with each process's highest rise of resident memory, in MiB."""
    before = {name: resident_mib(pid) for name, pid in pids.items()}
    rise = dict.fromkeys(pids, 0.0)
    done = threading.Event()

    def sample():
        while not done.wait(0.005):
            for name, pid in pids.items():
                rise[name] = max(rise[name], resident_mib(pid) - before[name])

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield rise
    finally:
        done.set()
        sampler.join()
