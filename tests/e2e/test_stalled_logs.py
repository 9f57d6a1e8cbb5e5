"""Nobody reads the controller's stderr. test_call_limits.py does the same to its audit file."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import urllib.request

import grpc
import pytest
from raw_calls import caller_of, request

from harness import eventually
from harness.controller import STOP_SECONDS
from harness.outcomes import output
from sandgate import SandboxSpec

# Each control character takes six bytes in an audit line.
LONG_AUDIT_LINE = request("GetSandbox", sandbox_id="\1" * 256).SerializeToString()


class Stderr:
    """A pipe that is read only after `resume`."""

    def __init__(self, is_blocking):
        reading, self.writing = os.pipe()
        os.set_blocking(self.writing, is_blocking)
        self.reader = open(reading, "rb")  # noqa: SIM115
        self.lines = []

    def resume(self):
        self.thread = threading.Thread(target=lambda: [*map(self.lines.append, self.reader)])
        self.thread.start()

    def until_its_end(self):
        self.thread.join()
        return [json.loads(line) for line in self.lines]


@pytest.fixture
def start_stalled(start_controller, monkeypatch):
    def start(config, is_blocking=True):
        stderr, popen = Stderr(is_blocking), subprocess.Popen
        stack.callback(stderr.reader.close)
        with monkeypatch.context() as patch:
            patch.setattr(
                subprocess, "Popen", lambda *a, **k: popen(*a, **k | {"stderr": stderr.writing})
            )
            controller = start_controller(
                f'log.format = "json"\n{config}', "version = 1", alone=True
            )
        os.close(stderr.writing)
        stack.callback(controller.kill)
        return controller, stderr

    with contextlib.ExitStack() as stack:
        yield start


def flood(caller, count):
    """Gives the status codes of calls that the handler refuses."""
    get = caller.channel.unary_unary("/sandgate.v1.Sandboxes/GetSandbox")
    return [call.code() for call in [get.future(LONG_AUDIT_LINE, 60) for _ in range(count)]]


def log_long_lines(controller, caller, count):
    """Each refused policy leaves a line of 900 kB, which quotes its unknown key."""
    for number in range(count):
        controller.write_policy(f"key{number}{'x' * 900_000} = 1")
        controller.send_signal(signal.SIGHUP)

        def was_refused(key=f"key{number}"):
            return any(key in check.detail for check in caller.call("CheckHost").checks)

        eventually(was_refused)


def test_log_lines_are_dropped_and_counted_while_calls_go_on(start_stalled, tmp_path):
    controller, stderr = start_stalled(f'log.audit_file = "{tmp_path}/audit"')
    caller = caller_of(controller)
    log_long_lines(controller, caller, 6)
    assert set(flood(caller, 20)) == {grpc.StatusCode.INVALID_ARGUMENT}

    stderr.resume()
    assert controller.stop() == 0
    lines = stderr.until_its_end()
    dropped = sum(line.get("dropped_lines", 0) for line in lines)
    written = sum("policy not reloaded" in line["message"] for line in lines)
    assert 0 < written < 6 <= written + dropped
    assert (tmp_path / "audit").read_text().count("GetSandbox") == 20


def test_audit_lines_are_kept_and_open_commands_go_on(start_stalled, images):
    # Some programs hand their children a pipe that does not block.
    controller, stderr = start_stalled("", is_blocking=False)
    box, caller = (
        controller.client().create(SandboxSpec(image=images.busybox)),
        caller_of(controller),
    )
    process = box.spawn("trap 'echo alive; exit' USR1; echo ready; sleep 600 & wait")
    next(process)
    # They share the queue, so fewer calls fill it.
    log_long_lines(controller, caller, 4)
    codes = []
    while grpc.StatusCode.RESOURCE_EXHAUSTED not in codes and len(codes) < 10_000:
        codes += flood(caller, 100)
    assert grpc.StatusCode.RESOURCE_EXHAUSTED in codes
    process.signal(10)
    assert b"alive" in process.wait().stdout

    stderr.resume()
    assert output(box, "echo again") == "again\n"
    assert controller.stop() == 0
    audited = [line for line in stderr.until_its_end() if line.get("verb") == "GetSandbox"]
    assert len(audited) == codes.count(grpc.StatusCode.INVALID_ARGUMENT)


def test_a_controller_that_must_leave_audit_lines_unwritten_exits_with_1(start_stalled):
    controller, _ = start_stalled("")
    flood(caller_of(controller), 100)
    controller.process.terminate()
    assert controller.process.wait(STOP_SECONDS) == 1


def test_audit_lines_that_a_closed_stderr_loses_are_reported(start_stalled):
    controller, stderr = start_stalled('monitoring.listen = "127.0.0.1:0"')
    address = next(
        line for line in map(json.loads, stderr.reader) if line["message"] == "monitoring"
    )
    stderr.reader.close()
    flood(caller_of(controller), 10)

    def lost():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(f"http://{address['address']}/metrics").read().decode()
        return int(re.search(r"^sandgate_lost_audit_lines_total (\d+)", page, re.M)[1])

    eventually(lambda: lost() == 10)
    assert "audit log" in [check.name for check in caller_of(controller).call("CheckHost").checks]
    assert controller.stop() == 1
