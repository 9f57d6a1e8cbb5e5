"""What several scenarios do."""

import random
import time

from harness import eventually

MIB = 1 << 20
BLOCK = random.Random(1).randbytes(MIB)
# The retry window of the scenarios that outlast it, and the time between their two faults.
SHORT_WINDOW_SECONDS = 10
FAULT_INTERVAL_SECONDS = 12


def noise(mebibytes):
    """Bytes in which a lost or repeated stretch shows."""
    return b"".join(b"%d\n%b" % (number, BLOCK) for number in range(1, mebibytes + 1))


def noise_command(sandbox, mebibytes):
    """A command that prints `noise(mebibytes)`, and takes hardly any memory."""
    sandbox.write_file("block", BLOCK)
    return f"for number in $(seq {mebibytes}); do echo $number; cat block; done"


def assert_same(received, expected):
    """As `assert ==`, without a diff of megabytes."""
    same = received == expected
    assert same, f"{len(received)} bytes arrived, which differ from the {len(expected)} expected"


def counted(name, command):
    """The command, with each of its runs recorded for `runs`."""
    return f"echo >>{name}.runs; {command}"


def runs(sandbox, name):
    return len(sandbox.exec(["cat", f"{name}.runs"]).stdout)


def start_command(driver, verb, command, out, stdin="/dev/null"):
    """Sends `run` or `stream`."""
    driver.send(verb, command, out, *([stdin] if verb == "stream" else []))


def settled(measure):
    """Waits until `measure` gives something true, and the same twice in a row."""

    def is_settled():
        before = measure()
        time.sleep(0.3)
        return before and before == measure()

    eventually(is_settled)


def output_sizes(sandbox):
    return {each.id: each.output_bytes for each in sandbox.processes()}


def wait_until_held(link_proxy, driver):
    def is_held():
        driver.assert_still_waiting()
        return link_proxy.holding.is_set()

    eventually(is_held, interval=0.02)
