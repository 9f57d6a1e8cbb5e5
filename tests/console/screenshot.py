"""Takes the manual's picture of the console, from real sandboxes with made-up work.

`./tests/run console -- screenshot [FOLDER]`. With a folder, it saves every view there instead.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from console.driver import Console, chromium, new_page, part, rows
from harness import ROOT, images
from harness.controller import Controllers
from harness.host import current_host
from sandgate import SandboxSpec

CHART_SECONDS = 62
IMAGE = "localhost/agent:3.13"
# Arguments: the mean share of a CPU, the most memory in MiB, and the seconds that a cycle takes.
WORK = """
import math, sys, time
share, most, period = map(float, sys.argv[1:])
held, began = [], time.monotonic()
for step in range(1, 10**6):
    phase = (time.monotonic() - began) / period
    until = time.monotonic() + share * (1 - math.cos(2 * math.pi * phase)) / 2
    size = int(most * (1 - 0.7 * 0.35**phase))
    held += [b"x" * 2**20 for _ in range(size - len(held))]
    while time.monotonic() < until:
        pass
    print(f"batch {step:3}: {step * 512} rows done, {len(held)} MiB cached", flush=True)
    time.sleep(0.5 - share / 2)
"""
# The owner, the name, the memory limit, the minutes to live, and WORK's arguments.
SANDBOXES = [
    ("evals", "swe-task-0412", "512m", 60, None),
    ("support-bot", "thread-81f2", "256m", 5, "0.02 30 9"),
    ("evals", "swe-task-0413", "512m", 60, "0.12 150 17"),
    ("ci", "docs-preview", "256m", 480, ""),
    ("evals", "swe-task-0414", "256m", 45, "0.08 218 11"),
    ("support-bot", "sales-report", "512m", 120, "0.28 190 26"),
]


def populate(controller, image):
    for owner, name, memory, minutes, work in SANDBOXES:
        limits = {"mem_limit": memory, "cpus": 1, "max_lifetime_seconds": minutes * 60}
        spec = SandboxSpec(image=image, name=name, labels={"team": owner}, **limits)
        box = controller.client(controller.issue(owner)).create(spec)
        box.write_file("process.py", WORK.encode())
        box.exec("python3 -c 'import pandas'")
        box.exec("python3 -m http.server 8000 >/dev/null 2>&1 &")
        if work is None:
            box.stop()
        elif work:
            box.spawn(["python3", "process.py", *work.split()], detach=True).close()


@contextlib.contextmanager
def showcase():
    """A console on the sandboxes above."""
    host = current_host()
    with contextlib.ExitStack() as stack:
        host.engine.images.get(images.load(host).debian).tag(IMAGE)
        stack.callback(host.engine.images.remove, IMAGE)
        start = stack.enter_context(
            Controllers(host, stack.enter_context(tempfile.TemporaryDirectory()))
        )
        controller = start("history.command_text = true")
        populate(controller, IMAGE)
        yield stack.enter_context(Console(controller.config))


def save_views(browser, console, folder):
    for scheme in ("light", "dark"):
        with new_page(
            browser, color_scheme=scheme, viewport={"width": 1280, "height": 1000}
        ) as page:
            page.goto(console.url)
            expect(rows(page)).to_have_count(len(SANDBOXES))
            page.screenshot(path=folder / f"list-{scheme}.png")
            rows(page).first.click()
            expect(part(page, "output")).to_contain_text("batch")
            page.screenshot(path=folder / f"sandbox-{scheme}.png")


def main(folder=None):
    with showcase() as console, chromium() as browser:
        time.sleep(CHART_SECONDS)
        if folder:
            return save_views(browser, console, Path(folder))
        with new_page(browser, viewport={"width": 1180, "height": 680}) as page:
            page.goto(console.url)
            expect(rows(page)).to_have_count(len(SANDBOXES))
            page.screenshot(path=ROOT / "docs/console.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
