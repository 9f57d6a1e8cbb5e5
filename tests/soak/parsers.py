"""Runs each property test with new seeds until its time is used up."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT

CASES_A_ROUND = 500


def property_tests():
    build = ["cargo", "test", "--locked", "--workspace", "--no-run", "--message-format=json"]
    for line in subprocess.check_output(build, cwd=ROOT, stderr=subprocess.DEVNULL).splitlines():
        artifact = json.loads(line)
        if artifact.get("executable") and artifact["profile"]["test"]:
            listing = subprocess.check_output(
                [artifact["executable"], "--list", "prop_"], text=True
            )
            names = [
                line.removesuffix(": test") for line in listing.splitlines() if ": test" in line
            ]
            yield from ((artifact["executable"], name) for name in names)


def exercise(executable, name, seed, seconds):
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds == 0 or time.monotonic() < deadline:
        rounds += 1
        chosen = {"PROPTEST_CASES": str(CASES_A_ROUND), "PROPTEST_RNG_SEED": f"{seed}{rounds:06}"}
        command = [executable, "--exact", name]
        done = subprocess.run(command, env=os.environ | chosen, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} fails with {chosen}:\n{done.stdout}{done.stderr}")
    return rounds * CASES_A_ROUND


def run(seed, seconds):
    tests = list(property_tests())
    assert tests, "no property test was found"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(pool.map(lambda test: exercise(*test, seed, seconds), tests))
    print(
        f"parsers: {len(tests)} properties, {seconds:g} s each, {sum(cases):,} cases, none failed"
    )
