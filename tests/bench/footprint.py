"""The sections that weigh Sandgate. Each yields figures."""

import contextlib
import dataclasses
import hashlib
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.measure import MIB, Figure, cpu_seconds, growth, race, resident_mib
from bench.speed import echo
from harness.outcomes import stop_reason
from sandgate import NotRunningError, Stdout
from sandgate.deepagents import SandgateBackend


def memory(stage):
    """An idle guest, and a gibibyte through each path."""
    sandbox = stage.client.create(stage.spec)
    sandbox.exec("true")
    guest = stage.pid_of(sandbox.container_id)
    yield Figure("Idle guest", resident_mib(guest), "MiB", 4)
    yield Figure(
        "Idle SWE-ReX server", resident_mib(stage.pid_of(stage.swe_rex.container.id)), "MiB"
    )

    directory = Path(stage.stack.enter_context(tempfile.TemporaryDirectory()))
    chance, expected = random.Random(1), hashlib.sha256()
    with (directory / "sent").open("wb") as file:
        for _ in range(1024):
            expected.update(piece := chance.randbytes(MIB))
            file.write(piece)

    def up():
        sandbox.upload(directory / "sent", "large")
        return sandbox.exec("sha256sum large").text.split()[0]

    def down():
        sandbox.download("large", directory / "received")
        with (directory / "received").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def output():
        digest = hashlib.sha256()
        for event in sandbox.stream("cat large"):
            if isinstance(event, Stdout):
                digest.update(event.data)
        return digest.hexdigest()

    pids = {"guest": guest, "controller": stage.controller.pid, "client": os.getpid()}
    for work, move in (("upload", up), ("download", down), ("output", output)):
        with growth(pids) as rise:
            if move() != expected.hexdigest():
                raise AssertionError(f"the {work} changed the bytes")
        for name, mib in rise.items():
            yield Figure(f"Growth of the {name} in 1 GiB of {work}", mib, "MiB", 32)
    sandbox.destroy()


def unread(stage):
    """Streams of `yes` that nobody reads, under the memory limit of the sidecar's controller."""
    controller = stage.start_controller('limits.memory = "192m"')
    client = controller.client()
    sandboxes = [client.create(stage.spec) for _ in range(5)]
    before = resident_mib(controller.pid)
    with growth({"controller": controller.pid}) as rise:
        processes = [sandbox.spawn("yes") for sandbox in sandboxes for _ in range(100)]
        time.sleep(5)
    peak = before + rise["controller"]
    yield Figure("Controller with 500 unread streams, and a limit of 192 MiB", peak, "MiB", 256)
    for process in processes:
        process.close()
    time.sleep(10)
    yield Figure("The same once they are closed", resident_mib(controller.pid), "MiB", 64)


def overshoot(stage):
    """How far a sandbox that writes as fast as it can gets past a watched `disk_limit`."""
    sandbox = stage.client.create(dataclasses.replace(stage.spec, disk_limit="64m"))
    with contextlib.suppress(NotRunningError):
        sandbox.exec("dd if=/dev/zero of=filler bs=1M count=8192")
    stop_reason(sandbox)
    ours = {"id": sandbox.container_id}
    (container,) = stage.host.engine.api.containers(all=True, size=True, filters=ours)
    yield Figure(
        "Written past a watched `disk_limit` of 64 MiB", container["SizeRw"] / MIB - 64, "MiB"
    )


def crowd(stage):
    """A controller with 200 live sandboxes, beside one with a single sandbox."""
    alone = SandgateBackend(stage.start_controller().client().create(stage.spec))
    crowded = stage.start_controller()
    client = crowded.client()
    with ThreadPoolExecutor(8) as pool:
        sandboxes = list(pool.map(lambda _: client.create(stage.spec), range(200)))
        for sandbox in sandboxes:
            echo(SandgateBackend(sandbox))()
        # A whole minute, so that it holds a sweep.
        before = cpu_seconds(crowded.pid)
        time.sleep(60)
        idle = (cpu_seconds(crowded.pid) - before) / 60 * 100
        contenders = {
            "Sandgate": (echo(alone), 1000),
            "crowded": (echo(SandgateBackend(sandboxes[0])), 1000),
        }
        ratio = race("", "hi\n", contenders).ratio("crowded")
        yield Figure("Controller with 200 sandboxes", resident_mib(crowded.pid), "MiB", 64)
        yield Figure("Its idle CPU", idle, "% of a core", 1)
        yield Figure("Its exec p50 over that with one sandbox", ratio, "x", 1.2)
        list(pool.map(lambda sandbox: sandbox.destroy(), sandboxes))
