"""Sandgate under load, faults and bad input, on a private engine. Bounded, and seeded."""

import argparse
import contextlib
import os
import sys
import tempfile
from typing import NamedTuple

from harness import images
from harness.controller import Controllers
from harness.host import EngineHost
from hosts.engines import PrivateDocker, SmallDiskDocker
from soak import bad_json, parsers
from soak.load import Load


class Size(NamedTuple):
    calls: int
    """In each of the stages `load` and `faults`."""
    callers: int
    sandboxes: int
    faults: int
    bad_requests: int
    parser_seconds: float


FULL = Size(500_000, callers=64, sandboxes=50, faults=1000, bad_requests=50_000, parser_seconds=15)
SHORT = Size(3000, callers=16, sandboxes=6, faults=12, bad_requests=400, parser_seconds=0)
STAGES = ("load", "faults", "json", "parsers")

parser = argparse.ArgumentParser(prog="./tests/run soak --", description=__doc__)
parser.add_argument("--short", action="store_true", help="a few minutes")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
parser.add_argument("--calls", type=int, help="in each of `load` and `faults`")
parser.add_argument("--faults", type=int, help="at least 8, which is one of each kind")
parser.add_argument("--bad-requests", type=int, help="at least 52, which is one of each kind")
parser.add_argument("--parser-seconds", type=float, help="for each parser")
parser.add_argument("--parser-jobs", type=int, default=os.cpu_count(), help="parsers at once")
options = parser.parse_args()
given = {name: value for name in Size._fields if (value := vars(options).get(name)) is not None}
size = (SHORT if options.short else FULL)._replace(**given)
sys.stdout.reconfigure(line_buffering=True)


@contextlib.contextmanager
def private(engine_kind):
    """Gives the engine, its host, and the function that starts a controller."""
    with engine_kind() as engine, tempfile.TemporaryDirectory() as directory:
        environment = engine.env
        os.environ.clear()
        os.environ.update(environment)
        host = EngineHost("docker")
        with Controllers(host, directory) as start:
            yield engine, host, start


def endure(stage, fault_count):
    with private(SmallDiskDocker if fault_count else PrivateDocker) as (engine, host, start):
        load = Load(size, options.seed, fault_count, engine, start, images.load(host))
        load.run()
    print(f"{stage}: {'; '.join(load.notes)}; no command lost or run twice, nothing leaked")
    load.calls.report("calls")
    load.cycles.report("cycles")
    for fault, count in load.faults.most_common():
        print(f"  {count:9,} fault: {fault}")
    if wrong := load.calls.wrong + load.cycles.wrong:
        sys.exit(f"{stage}: {wrong} results were wrong, see above")


def send_bad_json():
    with private(PrivateDocker) as (_, host, start):
        _, busybox, _ = images.recipes()
        host.load_image(busybox)
        bad_json.run(options.seed, size.bad_requests, start(), busybox.tag)


if "load" in options.only:
    endure("load", 0)
if "faults" in options.only:
    endure("faults", size.faults)
if "json" in options.only:
    send_bad_json()
if "parsers" in options.only:
    parsers.run(options.seed, size.parser_seconds, options.parser_jobs)
