"""Runs each property test with new seeds until its time is used up."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT

CASES_A_ROUND = 500


def rust_properties():
    build = ["cargo", "test", "--locked", "--workspace", "--no-run", "--message-format=json"]
    for line in subprocess.check_output(build, cwd=ROOT).splitlines():
        artifact = json.loads(line)
        if (executable := artifact.get("executable")) and artifact["profile"]["test"]:
            listing = subprocess.check_output([executable, "--list", "prop_"], text=True)
            for name in re.findall(r"^(\S+): test$", listing, re.MULTILINE):
                yield [executable, "--exact", name]


def python_properties():
    collect = ["pytest", "--collect-only", "-q", "-k", "prop_", "sdk-python/tests"]
    listing = subprocess.check_output(collect, cwd=ROOT, text=True)
    return [["pytest", "-q", name] for name in re.findall(r"^\S+::\S+$", listing, re.MULTILINE)]


def exercise(command, seed, seconds):
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds == 0 or time.monotonic() < deadline:
        rounds += 1
        chosen = {"PROPTEST_CASES": str(CASES_A_ROUND), "PROPTEST_RNG_SEED": f"{seed}{rounds:06}"}
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | chosen, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{command[-1]} fails with {chosen}:\n{done.stdout}{done.stderr}")
    return rounds * CASES_A_ROUND


def run(seed, seconds):
    rust, python = list(rust_properties()), python_properties()
    assert rust and python, "no property test was found"
    tests = rust + python
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(pool.map(lambda test: exercise(test, seed, seconds), tests))
    print(
        f"parsers: {len(tests)} properties, {seconds:g} s each, {sum(cases):,} cases, none failed"
    )
