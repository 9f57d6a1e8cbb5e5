"""At its memory limit the controller resets the streams that nobody reads, and serves on."""

import hashlib
import sys

import pytest
from raw_calls import caller_of

from harness import eventually
from harness.controller import StartError
from harness.outcomes import output
from sandgate import SandboxSpec, Stdout

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limit is only held on Linux")

# Unread, they would fill about 100 MiB.
STREAMS, LINES = 50, 800_000
QUIET = "seq 100000; echo read; until [ -e go ]; do sleep 0.1; done"


def test_unread_streams_are_reset_and_resume_without_loss(start_controller, images):
    controller = start_controller('limits.memory = "48m"')
    spec = SandboxSpec(image=images.busybox)
    greedy = controller.client(controller.issue("greedy")).create(spec)
    other = controller.client(controller.issue("other")).create(spec)
    # With no grace, a reset would end it.
    quiet = caller_of(controller, "greedy").stream("Exec", sandbox_id=greedy.id, command=QUIET)
    assert any(event.stdout.data.endswith(b"read\n") for event in quiet)
    output(greedy, f"seq {LINES} >lines")

    unread = [greedy.spawn("cat lines") for _ in range(STREAMS)]
    eventually(lambda: "streams reset at the memory limit" in controller.log_text())
    assert output(other, "echo served") == "served\n"
    greedy.write_file("go", b"")
    assert list(quiet)[-1].exit.code == 0

    expected = hashlib.sha256(greedy.read_file("lines")).digest()
    for process in unread:
        received = b"".join(event.data for event in process if isinstance(event, Stdout))
        assert hashlib.sha256(received).digest() == expected
    resets = [line for line in controller.log_text().splitlines() if "streams reset" in line]
    assert all("greedy" in line for line in resets)


def test_a_limit_that_no_controller_fits_is_refused(start_controller):
    with pytest.raises(StartError, match='write at least "32m"'):
        start_controller('limits.memory = "1M"')
