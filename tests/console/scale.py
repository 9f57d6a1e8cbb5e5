"""Times the console on many real sandboxes: `./tests/run console -- scale [COUNT]`.

It takes over five minutes, since it waits until the charts are full.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from bench.measure import cpu_seconds
from console.driver import WAIT_MS, Console, chromium, new_page
from harness import images
from harness.controller import Controllers
from harness.host import current_host
from sandgate import SandboxSpec

SECONDS = 10
CHART_SECONDS = 300
# Scrolls a row in each frame, and gives the times between the frames.
SCROLL = """async (seconds) => {
    const [grid, times] = [document.getElementById("grid"), []];
    let before = await new Promise(requestAnimationFrame);
    for (const end = before + seconds * 1000; before < end; ) {
        grid.scrollTop = (grid.scrollTop + 52) % (grid.scrollHeight - grid.clientHeight);
        const now = await new Promise(requestAnimationFrame);
        times.push(now - before);
        before = now;
    }
    return times;
}"""
SAMPLED = """async () => {
    const { sandboxes } = await import("/fleet.js");
    return [...sandboxes.values()].filter((sandbox) => sandbox.current).length;
}"""


def measure(controller, page, count):
    began = time.monotonic()
    with Console(controller.config) as console:
        page.goto(console.url)
        expect(page.locator("#running-count")).to_have_text(str(count), timeout=10 * WAIT_MS)
        print(f"From `sandgate ui` to {count} rows: {time.monotonic() - began:.1f} s")

        page.wait_for_timeout(CHART_SECONDS * 1000)
        began = time.monotonic()
        page.reload()
        expect(page.locator("#running-count")).to_have_text(str(count))
        print(f"A reload with full charts: {time.monotonic() - began:.1f} s")

        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def used():
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            [tasks] = [each["value"] for each in metrics if each["name"] == "TaskDuration"]
            return tasks, cpu_seconds(console.process.pid), cpu_seconds(controller.pid)

        before = used()
        page.wait_for_timeout(SECONDS * 1000)
        names = ("the page", "`sandgate ui`", "the controller")
        for name, first, last in zip(names, before, used(), strict=True):
            print(f"Share of a core at rest, {name}: {(last - first) / SECONDS:.1%}")
        print(f"Sandboxes with a current sample: {page.evaluate(SAMPLED)}")

        frames = page.evaluate(SCROLL, SECONDS)
        median, p99 = statistics.median(frames), statistics.quantiles(frames, n=100)[98]
        print(f"A frame while scrolling: median {median:.1f} ms, 99th percentile {p99:.1f} ms")


def main(count=500):
    host = current_host()
    spec = SandboxSpec(image=images.load(host).busybox, mem_limit="32m")
    with tempfile.TemporaryDirectory() as directory, Controllers(host, directory) as start:
        controller = start()
        client = controller.client()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(client.create, [spec] * count))
        with chromium() as browser, new_page(browser) as page:
            measure(controller, page, count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
