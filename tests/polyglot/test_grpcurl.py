"""grpcurl, which has no proto files and learns the API through reflection."""

import base64
import json
import os
import subprocess

import pytest

from harness import ROOT
from harness.markdown import code_blocks


@pytest.fixture
def grpcurl(controller, pem):
    def run(*words, request=None):
        command = ["grpcurl", "-cacert", pem["ca"], "-cert", pem["cert"], "-key", pem["key"]]
        command += [] if request is None else ["-d", json.dumps(request)]
        command += [controller.endpoint, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return run


def messages(done):
    assert done.returncode == 0, done.stderr
    found, text = [], done.stdout
    while text := text.lstrip():
        message, end = json.JSONDecoder().raw_decode(text)
        found.append(message)
        text = text[end:]
    return found


def test_reflection_lists_the_public_services_only(grpcurl):
    ours = {name for name in grpcurl("list").stdout.split() if name.startswith("sandgate.")}
    services = ("Access", "Builds", "Files", "History", "Network", "Processes", "Sandboxes")
    assert ours == {f"sandgate.v1.{name}" for name in services}


def test_reflection_carries_the_api_reference(grpcurl):
    assert "leaves nothing behind" in grpcurl("describe", "sandgate.v1.Sandboxes").stdout


def test_health(grpcurl):
    assert messages(grpcurl("grpc.health.v1.Health/Check")) == [{"status": "SERVING"}]


def test_a_spec_with_only_an_image_is_hardened(grpcurl, images):
    create = {"spec": {"image": images.busybox}}
    [created] = messages(grpcurl("sandgate.v1.Sandboxes/CreateSandbox", request=create))
    sandbox = {"sandbox_id": created["sandbox"]["id"]}

    command = "grep -E 'CapEff|NoNewPrivs' /proc/self/status; exit 3"
    events = messages(grpcurl("sandgate.v1.Processes/Exec", request=sandbox | {"command": command}))
    started, *output, ended = events
    assert "started" in started
    text = b"".join(base64.b64decode(event["stdout"]["data"]) for event in output)
    assert text == b"CapEff:\t0000000000000000\nNoNewPrivs:\t1\n"
    assert ended["exit"]["code"] == 3

    assert messages(grpcurl("sandgate.v1.Sandboxes/Destroy", request=sandbox)) == [{}]
    gone = grpcurl("sandgate.v1.Sandboxes/GetSandbox", request=sandbox)
    assert "Code: NotFound" in gone.stderr
    assert "SANDBOX_NOT_FOUND" in gone.stderr


def test_the_documented_session(controller, client, images):
    page = ROOT / "docs/other-languages.md"
    [script] = (block.code for block in code_blocks(page) if "grpcurl -cacert" in block.code)
    script = script.replace("python:3.13-slim", images.debian)
    env = {**os.environ, "SANDGATE_CONFIG": str(controller.config)}
    output = subprocess.check_output(["sh", "-eu", "-c", script], env=env, text=True)
    assert base64.b64encode(b"5\n").decode() in output
    assert base64.b64encode(b"HELLO").decode() in output
    assert list(client.list()) == []
