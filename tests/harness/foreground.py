"""Running a command on behalf of a script that must clean up after it."""

import signal
import subprocess
import sys


def exit_with(command, env):
    """Exits as `command` does, and only after it has ended, whatever signals come."""
    child = subprocess.Popen(command, env=env)
    # The terminal gives Ctrl-C to the child as well.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: child.send_signal(number))
    code = child.wait()
    sys.exit(code if code >= 0 else 128 - code)
