"""Cells of Python, beside ipykernel."""

import itertools
from pathlib import Path

from bench.measure import BLOCKS, Row, timed
from bench.speed import OURS
from harness.paths import CACHE
from sandgate import SandboxSpec

JUPYTER = "ipykernel"


def cells(stage):
    """`run_code` beside ipykernel with jupyter_client."""
    volumes = {str(CACHE / "jupyter"): {"bind": "/opt/jupyter", "mode": "ro"}}
    sandbox = stage.client.create(SandboxSpec(image=stage.image, volumes=volumes))
    script = Path(__file__).with_name("jupyter_timer.py").read_text()
    names = (f"first-{number}" for number in itertools.count())

    def rival(mode, count):
        argv = ["python3", "-c", script, mode, str(count)]
        result = sandbox.exec(argv, env={"PYTHONPATH": "/opt/jupyter"})
        if result.exit_code:
            raise AssertionError(result.stderr.decode())
        return list(map(float, result.text.split()))

    def ours(context):
        return timed(lambda: sandbox.run_code("1 + 1", context).value, "2")

    def our_first():
        took = ours(name := next(names))
        sandbox.reset_context(name)
        return took

    ours("default")
    for work, mode, measure, count, goal in (
        ("A trivial cell", "warm", lambda: ours("default"), 1000, 3),
        ("The first cell, with the interpreter's start", "first", our_first, 15, 5),
    ):
        times = {OURS: [], JUPYTER: []}
        for _ in range(BLOCKS):
            times[OURS] += [measure() for _ in range(count // BLOCKS)]
            times[JUPYTER] += rival(mode, count // BLOCKS)
        yield Row(work, times, {JUPYTER: goal})
