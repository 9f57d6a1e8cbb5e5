"""Runs each module's property tests with new seeds until its time is used up."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from harness import CACHE, ROOT

CASES_A_ROUND = 500


class Module(NamedTuple):
    name: str
    command: list


def rust_modules():
    build = ["cargo", "test", "--locked", "--workspace", "--no-run", "--message-format=json"]
    for line in subprocess.check_output(build, cwd=ROOT).splitlines():
        artifact = json.loads(line)
        if (executable := artifact.get("executable")) and artifact["profile"]["test"]:
            listing = subprocess.check_output([executable, "--list", "::prop_"], text=True)
            for path in sorted(set(re.findall(r"^(\S+)::prop_", listing, re.MULTILINE))):
                tests = re.findall(rf"^{path}::prop_\w+", listing, re.MULTILINE)
                command = [executable, "--test-threads=1", "--exact", *tests]
                yield Module(f"{artifact['target']['name']} {path}", command)


def python_modules():
    folders = {
        "sdk-python/tests": "pytest",
        "tests/frameworks": CACHE / "frameworks-venv/bin/pytest",
    }
    for folder, pytest in folders.items():
        for path in sorted((ROOT / folder).glob("test_*.py")):
            if "def test_prop_" in path.read_text():
                yield Module(f"{folder} {path.stem}", [pytest, "-q", "-k", "test_prop_", path])


def exercise(module, seed, seconds):
    deadline, rounds, cases = time.monotonic() + seconds, 0, 0
    while rounds == 0 or time.monotonic() < deadline:
        rounds += 1
        chosen = {"PROPTEST_CASES": str(CASES_A_ROUND), "PROPTEST_RNG_SEED": f"{seed}{rounds:06}"}
        done = subprocess.run(
            module.command, cwd=ROOT, env=os.environ | chosen, capture_output=True, text=True
        )
        passed = re.search(r"\b([1-9]\d*) passed", done.stdout)
        if done.returncode or not passed:
            print(f"{module.name} fails with {chosen}:\n{done.stdout}{done.stderr}", flush=True)
            return None
        cases += int(passed[1]) * CASES_A_ROUND
    print(f"  {cases:11,} cases: {module.name}", flush=True)
    return cases


def run(seed, seconds, jobs):
    rust, python = list(rust_modules()), list(python_modules())
    assert rust and python, "no property test was found"
    with ThreadPoolExecutor(jobs) as pool:
        cases = list(pool.map(lambda module: exercise(module, seed, seconds), rust + python))
    if None in cases:
        sys.exit(f"parsers: {cases.count(None)} modules failed, see above")
    print(f"parsers: {len(cases)} modules, {seconds:g} s each, {sum(cases):,} cases, none failed")
