"""An HTTP/1.1 connection has the same protections as an HTTP/2 one."""

import contextlib
import datetime
import json
import ssl
from http.client import HTTPSConnection

import pytest
from certificates import Operator, files_of, sign
from curl_calls import JSON, CurlCaller, path_of
from raw_calls import caller_of

from harness import eventually


@contextlib.contextmanager
def connect(controller, files):
    """Python's own client, which sends no ALPN here, and a whole request before it reads."""
    context = ssl.create_default_context(cafile=files["ca"])
    if "cert" in files:
        context.load_cert_chain(files["cert"], files["key"])
    connection = HTTPSConnection(controller.endpoint, context=context, timeout=20)
    with contextlib.closing(connection):
        yield connection


def post(connection, rpc="WhoAmI", body="{}", **headers):
    connection.request("POST", path_of(rpc), body, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        return response.status, json.load(response)


def is_closed(connection):
    """Waits for less time than an idle connection is kept."""
    try:
        return connection.sock.recv(1) == b""
    except (ConnectionError, ssl.SSLEOFError):
        return True


@pytest.mark.parametrize(
    "options", [["--http1.0"], ["--http1.1", "--no-alpn"], ["--http1.1", "--tls-max", "1.2"]]
)
def test_an_older_client_is_served(options, controller):
    [me] = CurlCaller(controller.config, options[0]).post("WhoAmI", {}, "-H", JSON, *options)
    assert me["identity"] == "admin"


def test_http2_needs_no_alpn(controller):
    settings = b"\0\0\0\4\0\0\0\0\0"
    with connect(controller, files_of(controller.config)) as connection:
        connection.connect()
        connection.sock.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings)
        assert connection.sock.recv(9)[3:] == settings[3:]


def test_a_connection_serves_many_calls_and_outlives_their_errors(controller):
    with connect(controller, files_of(controller.config)) as connection:
        assert post(connection)[0] == 200
        first = connection.sock
        assert post(connection, "GetSandbox", '{"sandbox_id": "absent"}')[0] == 404
        assert post(connection, body="?")[0] == 400
        assert post(connection)[0] == 200 and connection.sock is first


def test_a_refusal_reaches_a_client_that_is_still_sending(controller):
    with connect(controller, files_of(controller.config)) as connection:
        status, error = post(connection, body=b" " * (16 << 20))
        assert status == 400 and "at most 2097152 bytes" in error["message"]
        assert post(connection, Origin="null")[0] == 403
        assert post(connection)[0] == 200


def test_a_refused_connection_gets_an_error_in_json(controller):
    with connect(controller, {"ca": files_of(controller.config)["ca"]}) as connection:
        status, error = post(connection)
    assert (status, error["code"]) == (401, "unauthenticated")
    assert error["details"][0]["debug"]["metadata"] == {"cause": "no_certificate"}


def test_limits_count_all_protocols_together(start_controller):
    limits = "[limits]\nconnections_per_identity = 2\nstreams_per_identity = 1"
    controller = start_controller(limits)
    watch = caller_of(controller).stream("WatchSandboxes")
    assert next(watch).synced
    curl = CurlCaller(controller.config, "--http1.1")
    busy = curl.refusal("Run", sandbox_id="absent")
    assert (busy.status, busy.metadata) == (429, {"limit": "streams_per_identity"})
    assert busy.details["RetryInfo"] == {"retryDelay": "0.250s"}
    assert busy.headers["retry-after"] == "1"

    with connect(controller, files_of(controller.config)) as second:
        eventually(lambda: post(second)[0] == 200)
        for rpc in ("WhoAmI", "WatchSandboxes"):
            error = curl.refusal(rpc)
            assert (error.code, error.metadata) == ("OVERLOADED", {"cause": "too_many_connections"})
    watch.cancel()


def test_a_connection_ends_with_its_certificate_or_its_ca(start_controller, tmp_path):
    operator = Operator(tmp_path)
    other = sign("Other", ca=True)
    operator.mount(ca=operator.ca.cert + other.cert)
    controller = start_controller(operator.config)

    def files(signed):
        pems = {"ca": operator.ca.cert, "cert": signed.cert, "key": signed.key}
        for name, pem in pems.items():
            (tmp_path / name).write_bytes(pem)
        return {name: tmp_path / name for name in pems}

    seconds = datetime.timedelta(seconds=6) / datetime.timedelta(days=1)
    with (
        connect(controller, files(other.sign("dropped"))) as dropped,
        connect(controller, files(operator.ca.sign("kept"))) as kept,
        connect(controller, files(operator.ca.sign("brief", days=(-1, seconds)))) as brief,
    ):
        assert [post(each)[0] for each in (brief, dropped, kept)] == [200] * 3
        operator.mount()
        assert is_closed(dropped) and is_closed(brief)
        assert post(kept)[0] == 200


def test_a_drain_ends_streams_and_idle_connections_and_lets_a_call_finish(start_controller):
    controller = start_controller()
    files = files_of(controller.config)
    watch = CurlCaller(controller.config, "--http1.1").stream("WatchSandboxes")
    assert next(watch).synced
    with connect(controller, files) as idle, connect(controller, files) as slow:
        assert post(idle)[0] == 200
        headers = {"Content-Type": "application/json", "Content-Length": "2"}
        slow.request("POST", path_of("WhoAmI"), headers=headers | {"Expect": "100-continue"})
        assert slow.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"

        controller.process.terminate()
        error = watch.error()
        assert error.code == "SHUTTING_DOWN" and "RetryInfo" in error.details
        assert is_closed(idle)
        slow.send(b"{}")
        assert json.load(slow.getresponse())["identity"] == "admin"
    assert controller.process.wait(60) == 0
    assert "calls cut" not in controller.log_text()
