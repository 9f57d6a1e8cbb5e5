"""The Go example on a sound link. tests/faults runs it on broken ones."""

import random
import subprocess

import pytest

from faults.driver import CallCancelled, CallFailed, Driver
from harness import ROOT, eventually


@pytest.fixture
def example(controller, client, images):
    with Driver("go", controller.config) as driver:
        driver.call("create", images.debian)
        yield driver
        driver.call("destroy")
    assert client.list() == []


def test_it_is_formatted():
    assert subprocess.check_output(["gofmt", "-d", ROOT / "tests/polyglot/go"], text=True) == ""


@pytest.mark.parametrize("size", [0, 1 << 20, 5_000_001])
def test_it_uploads_runs_and_downloads(example, tmp_path, size):
    content = random.Random(1).randbytes(size)
    (tmp_path / "input").write_bytes(content)
    example.call("upload_dir", tmp_path, ".")
    assert example.call("run", "wc -c <input; tr a-z A-Z <input >output", tmp_path / "count") == "0"
    example.call("download", "output", tmp_path / "output")
    assert (tmp_path / "count").read_text() == f"{size}\n"
    assert (tmp_path / "output").read_bytes() == content.upper()


def test_a_command_need_not_read_all_of_its_input(example, tmp_path):
    assert example.call("stream", "head -c 3; exit 7", tmp_path / "out", "/dev/zero") == "7"
    assert (tmp_path / "out").read_bytes() == bytes(3)


def test_input_that_cannot_be_read_fails_the_command(example, tmp_path):
    with pytest.raises(CallFailed, match="is a directory"):
        example.call("stream", "cat", tmp_path / "out", tmp_path)


def test_an_error_that_will_not_pass_is_reported(example, tmp_path):
    with pytest.raises(CallFailed, match="absent"):
        example.call("download", "absent", tmp_path / "out")


@pytest.mark.parametrize("request_", [["run", "/dev/null"], ["stream", "/dev/null", "/dev/null"]])
def test_a_cancelled_call_ends_its_command(example, client, request_):
    [sandbox] = client.list()
    example.send(request_[0], "sleep 600", *request_[1:])
    eventually(sandbox.processes)
    example.cancel()
    with pytest.raises(CallCancelled):
        example.answer()
    # Sooner than the command's grace would end it.
    assert eventually(lambda: sandbox.processes()[0].exit, timeout=40).cancelled
