"""The limits of the server of `sandgate ui`."""

import contextlib
import json
import select
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from harness import program
from limits.edges import KIB


@pytest.fixture
def url(controller):
    command = [program("sandgate"), "ui", "--json", "--no-open", "--config", controller.config]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as console:
        yield urlsplit(json.loads(console.stdout.readline())["url"])
        console.terminate()


def test_connections(url):
    with contextlib.ExitStack() as opened:

        def ask():
            connection = HTTPConnection(url.netloc, timeout=20)
            opened.callback(connection.close)
            connection.request("GET", "/")
            return connection

        served = [ask() for _ in range(256)]
        for connection in served:
            assert b"<html" in connection.getresponse().read()
        waiting = ask()
        assert not select.select([waiting.sock], [], [], 1)[0]
        served[0].close()
        assert waiting.getresponse().status == 200


@pytest.mark.parametrize(("size", "status"), [(4 * KIB, 200), (4 * KIB + 1, 413)])
def test_a_call(url, sandbox, size, status):
    token = url.fragment.removeprefix("token=")
    headers = {"Origin": f"http://{url.netloc}", "Authorization": f"Bearer {token}"}
    body = json.dumps({"call": "stop", "id": sandbox.id}).ljust(size)
    with contextlib.closing(HTTPConnection(url.netloc)) as connection:
        connection.request("POST", "/api", body, headers)
        assert connection.getresponse().status == status
