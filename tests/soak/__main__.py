"""Sandgate under load and under faults, on a private engine. Bounded, and seeded."""

import argparse
import os
import tempfile
from typing import NamedTuple

from harness import images
from harness.controller import Controllers
from harness.host import EngineHost
from hosts.engines import PrivateDocker, SmallDiskDocker
from soak import parsers
from soak.load import Load


class Size(NamedTuple):
    calls: int
    callers: int
    sandboxes: int
    faults: int
    parser_seconds: float


FULL = Size(calls=100_000, callers=64, sandboxes=50, faults=200, parser_seconds=600)
SHORT = Size(calls=3000, callers=16, sandboxes=6, faults=12, parser_seconds=0)
STAGES = ("load", "faults", "parsers")

parser = argparse.ArgumentParser(prog="./tests/run soak --", description=__doc__)
parser.add_argument("--short", action="store_true", help="a few minutes, as in CI")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
parser.add_argument("--parser-seconds", type=float, help="for each parser")
parser.add_argument("--parser-jobs", type=int, default=os.cpu_count(), help="parsers at once")
options = parser.parse_args()
size = SHORT if options.short else FULL


def endure(stage, fault_count):
    private_engine = SmallDiskDocker if fault_count else PrivateDocker
    with private_engine() as engine, tempfile.TemporaryDirectory() as directory:
        environment = engine.env
        os.environ.clear()
        os.environ.update(environment)
        host = EngineHost("docker")
        with Controllers(host, directory) as start:
            load = Load(size, options.seed, fault_count, engine, start, images.load(host).busybox)
            load.run()
    print(f"{stage}: {'; '.join(load.notes)}; nothing lost, doubled or leaked")
    for (kind, outcome), count in sorted(load.outcomes.items()):
        print(f"  {count:7,} {kind}: {outcome}")
    for fault, count in sorted(load.faults.items()):
        print(f"  {count:7,} fault: {fault}")


if "load" in options.only:
    endure("load", 0)
if "faults" in options.only:
    endure("faults", size.faults)
if "parsers" in options.only:
    parsers.run(options.seed, options.parser_seconds or size.parser_seconds, options.parser_jobs)
