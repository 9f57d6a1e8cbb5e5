"""A build that has been done before, beside the engine's own cached build."""

import os
import tempfile
from pathlib import Path

from bench.measure import MIB, Figure, growth, race
from bench.speed import OURS

ENGINE = "docker build"


def builds(stage):
    """A repeated build of 1,000 files, and the controller's memory for a large context."""
    folder = Path(stage.stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "Dockerfile").write_text(f"FROM {stage.image}\nCOPY . /task\nRUN touch /done\n")
    (folder / ".dockerignore").write_text("node_modules\n")
    for name, count in (("src", 1000), ("node_modules", 20_000)):
        (folder / name).mkdir()
        for number in range(count):
            (folder / name / str(number)).write_bytes(os.urandom(4096))

    def engines():
        return stage.host.engine.images.build(path=str(folder), rm=True)[0].id

    stage.client.build(folder)
    stage.stack.callback(stage.host.engine.images.remove, first := engines())
    contenders = {
        OURS: (lambda: stage.client.build(folder).cached, 15),
        ENGINE: (lambda: engines() == first, 15),
    }
    yield race("A repeated build of 1,000 files", True, contenders)

    with (folder / "large").open("wb") as file:
        file.truncate(512 * MIB)
    with growth({"controller": stage.controller.pid}) as rise:
        stage.client.build(folder)
    yield Figure("The controller's growth in a build of 512 MiB", rise["controller"], "MiB", 32)
