"""Starts `sandgate ui` and Chromium, for the tests and the scripts beside them."""

import contextlib
import json
import os
import shutil
import subprocess
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from harness import program
from harness.waiting import SLOWDOWN

WAIT_MS = 30_000 * SLOWDOWN
# So that Chromium's own background requests lead nowhere.
LOOPBACK_ONLY = [
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Console:
    """A running `sandgate ui`."""

    def __init__(self, config, *flags, env=None):
        command = [program("sandgate"), "ui", "--json", "--config", config, *flags]
        env = {**os.environ, "BROWSER": "true", **(env or {})}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=env)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.origin, _, self.token = self.url.partition("/#token=")
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        options = {"executable_path": shutil.which("chromium"), "args": LOOPBACK_ONLY}
        with playwright.chromium.launch(**options) as browser:
            yield browser


@contextlib.contextmanager
def new_page(browser, **options):
    """Fails if the page's scripts did."""
    options = {"viewport": {"width": 1280, "height": 800}, "locale": "en-GB", **options}
    with browser.new_context(**options) as context:
        context.set_default_timeout(WAIT_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def rows(page):
    return page.locator("#grid .rows [role=row]")


def part(page, name):
    return page.locator(f"[data-part={name}]")


def open_sandbox(page, console, sandbox):
    page.goto(console.url)
    expect(page.locator("#connection")).to_have_text("Live")
    page.goto(f"{console.origin}/#/{sandbox.id}")
