"""The Go example, built on stubs that are generated from the proto files."""

import os
import random
import shutil
import subprocess

import pytest

from harness import CACHE, ROOT

SOURCE = ROOT / "tests/polyglot/go"


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    gopath = tmp_path_factory.mktemp("go")
    package = shutil.copytree(SOURCE, gopath / "src/sandgate")
    generate = ["buf", "generate", ROOT / "proto", "--path", ROOT / "proto/sandgate/v1"]
    subprocess.run(generate, cwd=package, check=True)
    # Debian's Go libraries are sources in a GOPATH, not modules.
    go = {"GO111MODULE": "off", "GOPATH": f"{gopath}:/usr/share/gocode", "CGO_ENABLED": "0"}
    env = {**os.environ, **go, "GOCACHE": str(CACHE / "go")}
    subprocess.run(["go", "build", "-o", "example"], cwd=package, env=env, check=True)
    return package / "example"


@pytest.fixture
def example(binary, controller, pem, images, tmp_path):
    def run(command, content):
        (tmp_path / "in").write_bytes(content)
        flags = {**pem, "endpoint": controller.endpoint, "image": images.debian, "command": command}
        arguments = [f"-{name}={value}" for name, value in flags.items()]
        return subprocess.run([binary, *arguments, "in", "out"], cwd=tmp_path, capture_output=True)

    return run


def test_it_is_formatted():
    assert subprocess.check_output(["gofmt", "-d", SOURCE], text=True) == ""


@pytest.mark.parametrize("size", [0, 5_000_001])
def test_it_creates_uploads_streams_downloads_and_destroys(example, client, tmp_path, size):
    content = random.Random(1).randbytes(size)
    done = example("wc -c < input; echo aside >&2; tr a-z A-Z < input > output", content)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"%d\n" % size, b"aside\n")
    assert (tmp_path / "out").read_bytes() == content.upper()
    assert list(client.list()) == []


@pytest.mark.parametrize(("command", "cause"), [("exit 7", b"exited with 7"), ("true", b"output")])
def test_a_failure_is_reported_and_leaves_nothing(example, client, tmp_path, command, cause):
    done = example(command, b"text")
    assert done.returncode == 1
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()
    assert list(client.list()) == []
