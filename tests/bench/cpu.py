"""The section that shows where the time goes."""

import os
from pathlib import Path

from bench.measure import Figure, cpu_seconds, timed
from bench.speed import STREAM_BYTES, echo, streamed
from sandgate.deepagents import SandgateBackend


def busy_seconds():
    """Of the whole machine."""
    user, nice, system, _, _, irq, softirq = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, irq, softirq))) / os.sysconf("SC_CLK_TCK")


def split(work, call, expected, count, controller, guest):
    def used():
        seconds = {
            "client": cpu_seconds(os.getpid()),
            "controller": cpu_seconds(controller),
            "guest": cpu_seconds(guest),
            "command": cpu_seconds(guest, of_children=True),
        }
        return {**seconds, "all else": busy_seconds() - sum(seconds.values())}

    before = used()
    took = sum(timed(call, expected) for _ in range(count))
    yield Figure(f"{work}: mean time", took / count * 1000, "ms")
    for name, seconds in used().items():
        yield Figure(f"{work}: CPU of {name}", (seconds - before[name]) / count * 1000, "ms")


def cpu(stage):
    """The CPU time that each process takes for a command, a write and long output."""
    for link, shared_socket in (("socket", "true"), ("bridge", "false")):
        controller = stage.start_controller(f"sandboxes.shared_socket = {shared_socket}")
        sandbox = controller.client().create(stage.spec)
        backend = SandgateBackend(sandbox, prefer_bash=False)
        pids = controller.pid, stage.pid_of(sandbox.container_id)

        def write(backend=backend):
            return backend.write("small.txt", "x" * 1024).error

        yield from split(f"`execute`, {link}", echo(backend), "hi\n", 3000, *pids)
        yield from split(f"`write`, {link}", write, None, 3000, *pids)
        yield from split(f"256 MiB of stdout, {link}", streamed(sandbox), STREAM_BYTES, 5, *pids)
