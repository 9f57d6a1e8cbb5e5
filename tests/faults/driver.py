"""A driver is a small program around one client, so that every client meets the same scenarios.

It takes one request a line on stdin, with tabs between the words, and ends when stdin does.

    create IMAGE                     Creates a sandbox for the later requests. Gives its id
    open SANDBOX_ID                  Gets a handle on a sandbox for the later requests
    destroy
    run COMMAND OUT_FILE             Gathers a command's output. Gives the exit code
    stream COMMAND OUT_FILE IN_FILE  Writes the output as it arrives. Gives the exit code
    attach PROCESS_ID                Chooses the command that `signal` is for
    signal NUMBER
    edit PATH OLD NEW                Gives the number of occurrences
    remove PATH
    upload_dir LOCAL REMOTE          Also `upload`, for a file, except in the Go example
    download REMOTE LOCAL            Also `download_dir`, except in the Go example

It answers each request with one line: `ok`, `error` or `cancelled`, a tab, and the value or the
message. A gap in a command's output is an error. SIGINT cancels the request under way, in the way
that is usual for the language.
"""

import os
import select
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

from harness import ROOT, program

LIBRARIES = ("python-sync", "python-async", "rust", "typescript")
CLIENTS = (*LIBRARIES, "go")
ANSWER_SECONDS = 120
EXIT_SECONDS = 30


class CallFailed(Exception):
    """The client reported an error."""


class CallCancelled(Exception):
    """The client gave up the call, as `cancel` told it to."""


def command_line(client, config, retry_seconds):
    if client == "go":
        keys = tomllib.loads(config.read_text())
        files = [config.parent / keys[name] for name in ("ca", "cert", "key")]
        return [os.environ["SANDGATE_GO_EXAMPLE"], keys["endpoint"], *files, str(retry_seconds)]
    if client == "rust":
        return [program("examples/fault_driver"), config, str(retry_seconds)]
    if client == "typescript":
        return ["node", ROOT / "sdk-typescript/test/fault-driver.js", config, str(retry_seconds)]
    script = Path(__file__).with_name("python_driver.py")
    return [sys.executable, script, client.removeprefix("python-"), config, str(retry_seconds)]


class Driver:
    def __init__(self, client, config, retry_seconds=60):
        command = command_line(client, config, retry_seconds)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, **pipes, text=True)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self._process.communicate(timeout=EXIT_SECONDS)
                assert self._process.returncode == 0
        finally:
            self._process.kill()
            self._process.wait()

    def call(self, *words):
        self.send(*words)
        return self.answer()

    def send(self, *words):
        print(*words, sep="\t", file=self._process.stdin, flush=True)

    def cancel(self):
        self._process.send_signal(signal.SIGINT)

    def answer(self):
        assert self.has_answered(ANSWER_SECONDS), f"no answer within {ANSWER_SECONDS} s"
        line = self._process.stdout.readline()
        outcome, _, value = line.removesuffix("\n").partition("\t")
        if outcome == "error":
            raise CallFailed(value)
        if outcome == "cancelled":
            raise CallCancelled
        assert outcome == "ok", f"the driver printed {line!r}"
        return value

    def assert_still_waiting(self):
        """A fault tests nothing unless it meets a call that is under way."""
        assert not self.has_answered(), f"too early: {self._process.stdout.readline()!r}"

    def has_answered(self, seconds=0):
        return bool(select.select([self._process.stdout], [], [], seconds)[0])
