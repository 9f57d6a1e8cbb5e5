"""The `sandgate` program, run to its end, in the background, or on a terminal."""

import contextlib
import fcntl
import json
import os
import select
import struct
import subprocess
import termios

from harness import eventually, program


def succeeded(done):
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def parsed(done):
    return json.loads(succeeded(done))


@contextlib.contextmanager
def running(config, *args, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, "SANDGATE_CONFIG": str(config), "TERM": "xterm-256color"}
    command = [*options.pop("under", ()), program("sandgate"), *map(str, args)]
    with subprocess.Popen(command, env=env, **{**pipes, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """A pseudo-terminal that is the controlling one of what runs on it."""

    def __init__(self, rows=24, columns=80):
        self._near, self._far = os.openpty()
        self.screen = b""
        self.resize(rows, columns)

    def run(self, config, *args):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._far)
        return running(config, *args, under=("setsid", "--ctty"), **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def settings(self):
        return termios.tcgetattr(self._far)

    def type(self, keys):
        os.write(self._near, keys)

    def shows(self, text):
        while select.select([self._near], [], [], 0)[0]:
            self.screen += os.read(self._near, 1 << 16)
        return text in self.screen

    def expect(self, text):
        """Waits for the text, and forgets all up to its end."""
        try:
            eventually(lambda: self.shows(text))
        except BaseException as error:
            error.add_note(f"no {text!r} in {self.screen!r}")
            raise
        self.screen = self.screen.partition(text)[2]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._near)
        os.close(self._far)
