"""Snapshots and forks of a 500 MB image, beside the engine's own ways to save a container."""

import os
import subprocess
import time
import uuid

from bench.measure import Figure, Row
from bench.speed import OURS
from harness import images
from sandgate import SandboxSpec

IMAGE_BYTES = 500_000_000
FILE_BYTES = 100_000
COMMIT, EXPORT, BY_HAND = "docker commit", "export and import", "a commit and two creates"


def forks(stage):
    """A snapshot of a small change, a fork of one, and the disk of ten forks."""
    engine, client = stage.host.engine, stage.client
    info = engine.info()
    spec = SandboxSpec(image=large_image(stage))
    parent = client.create(spec)
    times = {name: [] for name in (OURS, COMMIT, EXPORT)}
    fork_times = {OURS: [], BY_HAND: []}

    def changed_then_timed(into, call):
        """A new change each time, so that no engine finds that it has the layer."""
        parent.write_file("change", mark := uuid.uuid4().bytes)
        began = time.perf_counter()
        result = call()
        into.append(time.perf_counter() - began)
        return result, mark

    def check(sandbox, mark):
        if sandbox.read_file("/workspace/change") != mark:
            raise AssertionError("the copy lacks the change")
        sandbox.destroy()

    def commit():
        return engine.api.commit(parent.container_id)["Id"]

    def export_and_import():
        tag = f"localhost/sandgate-bench:{uuid.uuid4().hex}"
        files = engine.api.export(parent.container_id)
        engine.api.import_image_from_data(files, *tag.split(":"))
        return tag

    for run in range(15):
        snapshot, mark = changed_then_timed(times[OURS], parent.snapshot)
        check(client.create(SandboxSpec(image=snapshot.image)), mark)
        client.delete_snapshot(snapshot.name)
        engine.api.remove_image(changed_then_timed(times[COMMIT], commit)[0])
        if run % 5 == 0:
            engine.api.remove_image(changed_then_timed(times[EXPORT], export_and_import)[0])

        [fork], mark = changed_then_timed(fork_times[OURS], parent.fork)
        check(fork, mark)
        (image, *cold), _ = changed_then_timed(
            fork_times[BY_HAND], lambda: (commit(), client.create(spec), client.create(spec))
        )
        for sandbox in cold:
            sandbox.destroy()
        engine.api.remove_image(image)
    on = f"500 MB image, {info['Driver']}"
    yield Row(f"A snapshot of a small change ({on})", times, {EXPORT: 10, COMMIT: 0.67})
    yield Row(f"A fork of one ({on})", fork_times, {BY_HAND: 1})

    before = used_bytes(info["DockerRootDir"])
    copies = parent.fork(10)
    added = used_bytes(info["DockerRootDir"]) - before
    yield Figure("New disk of ten forks", 100 * added / IMAGE_BYTES, "% of the image", at_most=5)
    for sandbox in (parent, *copies):
        sandbox.destroy()


def large_image(stage):
    """Busybox, and random files that no store can compress."""
    tag = f"localhost/sandgate-bench:{uuid.uuid4().hex}"
    count = IMAGE_BYTES // FILE_BYTES
    files = {f"/opt/{n // 100}/{n}": os.urandom(FILE_BYTES) for n in range(count)}
    api = stage.host.engine.api
    changes = [f"ENV {images.SEARCH_PATH}"]
    api.import_image_from_data(images.busybox_with(files), *tag.split(":"), changes=changes)
    stage.stack.callback(api.remove_image, tag, force=True)
    return tag


def used_bytes(directory):
    """Leaves out the containers' mounted roots, which show the same layers again."""
    printed = subprocess.check_output(["du", "--one-file-system", "-s", "-B1", directory])
    return int(printed.split()[0])
