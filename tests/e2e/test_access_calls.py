"""What holds for every call: its audit line, its limits, and how its streams end."""

import subprocess

import grpc
import pytest
from raw_calls import Caller, Requests, audit_lines, caller_of, error_of, request

from harness import eventually, program
from harness.link_proxy import LinkProxy

CONFIG = """
[log]
format = "json"
level = "debug"
[limits]
streams_per_identity = 3
calls_per_identity = 2
"""
MAX_REQUEST_BYTES = 16 << 20

# Says how each connection to it ended.
LISTENER = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
while True:
    peer, _ = server.accept()
    try:
        while data := peer.recv(100):
            peer.sendall(data)
        print("half-closed", flush=True)
    except ConnectionError:
        print("reset", flush=True)
    peer.close()
"""


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller(config=CONFIG)


@pytest.fixture(scope="module")
def admin(gate):
    return caller_of(gate)


@pytest.fixture(scope="module")
def box(admin, images):
    return admin.create(images.debian, env={"KEY": "secret-spec"}).id


def request_id(call):
    return dict(call.initial_metadata())["x-request-id"]


def line_of(gate, request_id):
    [line] = eventually(lambda: audit_lines(gate, request_id=request_id))
    return line


def test_a_call_leaves_one_line_however_it_ends(gate, admin, box, images):
    [create] = eventually(lambda: audit_lines(gate, verb="CreateSandbox", sandbox=box))
    assert (create["identity"], create["object"]) == ("admin", images.debian)

    whole = admin.stream("Exec", sandbox_id=box, command="exit 3")
    list(whole)
    left = admin.sleep(box)
    left.cancel()
    failed = admin.refusal("Stat", sandbox_id=box, path="absent")
    for call_id, verb, outcome in [
        (request_id(whole), "Exec", "OK"),
        (request_id(left), "Exec", "CANCELLED"),
        (failed.request_id, "Stat", "FILE_NOT_FOUND"),
    ]:
        line = line_of(gate, call_id)
        assert (line["verb"], line["outcome"]) == (verb, outcome)
        assert (line["identity"], line["sandbox"], line["allowed"]) == ("admin", box, True)


def test_no_log_holds_a_command_a_value_or_a_files_content(gate, admin, box):
    fields = {"command": "echo secret-command", "env": {"A": "secret-env"}, "stdin": b"secret-in"}
    admin.call("Exec", sandbox_id=box, **fields)
    part = {"header": {"path": "file"}, "data": b"secret-content", "last": True}
    admin.call("PutFiles", sandbox_id=box, parts=[part])
    error = admin.refusal("EditFile", sandbox_id=box, path="file", old_text="secret-old")
    assert line_of(gate, error.request_id)["outcome"] == "TEXT_NOT_FOUND"
    assert "secret-" not in gate.log_text()


def test_a_callers_text_cannot_forge_or_flood_a_line(gate, admin):
    forged = 'x"}\n{"target":"audit","verb":"Forged"}\x1b[2J' + "€" * 10_000
    line = line_of(gate, admin.refusal("GetSandbox", sandbox_id=forged).request_id)
    assert forged.startswith(line["sandbox"]) and len(line["sandbox"].encode()) <= 256
    assert not audit_lines(gate, verb="Forged")


def test_the_callers_trace_context_is_on_the_line_and_the_span(gate, admin):
    trace, parent = "a1" * 16, "b2" * 8
    traced = Caller(admin.channel, headers=[("traceparent", f"00-{trace}-{parent}-01")])
    call = traced.stream("WhoAmI")
    assert line_of(gate, request_id(call))["trace_id"] == trace
    eventually(lambda: f'"parent_span_id":"{parent}"' in gate.log_text())


def test_an_unknown_rpc_is_named_and_audited(gate, admin):
    call = admin.channel.unary_unary("/sandgate.guest.v1.Guest/Release")
    error = error_of(lambda: call(b""))
    assert error.code == "UNSUPPORTED" and "Guest/Release" in error.message
    assert line_of(gate, error.request_id)["verb"] == "unknown"


def test_an_oversized_request_is_told_the_limit(admin, box):
    data = bytes(MAX_REQUEST_BYTES + 1)
    late = [request("PutFiles", sandbox_id=box), request("PutFiles", parts=[{"data": data}])]
    for error in (
        admin.refusal("Exec", sandbox_id=box, command="cat", stdin=data),
        admin.refusal("PutFiles", sandbox_id=box, parts=[{"data": data}]),
        error_of(lambda: list(admin.open("PutFiles", late))),
    ):
        assert error.code == "LIMIT_EXCEEDED"
        assert error.metadata["limit_bytes"] == str(MAX_REQUEST_BYTES)

    error = admin.refusal("CreateSandbox", spec={"image": "x" * (1 << 20)})
    assert (error.code, error.metadata["limit_bytes"]) == ("LIMIT_EXCEEDED", str(1 << 20))


def test_a_small_request_that_would_be_huge_in_memory_is_refused(admin):
    empty_parts = b"\x12\x00" * 1_000_000
    error = error_of(lambda: list(admin.open("PutFiles", [empty_parts])))
    assert error.code == "LIMIT_EXCEEDED" and "131072 items" in error.message


@pytest.mark.parametrize("rpc", ["Stat", "Exec", "PutFiles", "ForwardPort"])
@pytest.mark.parametrize("messages", [[], [b"\xff\xff"]], ids=["missing", "garbage"])
def test_an_unreadable_request_is_the_callers_error(admin, rpc, messages):
    assert error_of(lambda: list(admin.open(rpc, messages))).code == "INVALID_ARGUMENT"


def test_one_identitys_streams_starve_no_one(gate, admin, box):
    busy = caller_of(gate, "busy")
    watches = [busy.stream("WatchSandboxes") for _ in range(3)]
    assert all(next(watch).synced for watch in watches)
    error = busy.refusal("WatchSandboxes")
    assert (error.code, error.metadata["limit"]) == ("OVERLOADED", "streams_per_identity")
    assert busy.call("WhoAmI").identity == "busy"
    assert admin.run(box, "echo served") == "served\n"

    watches[0].cancel()
    line_of(gate, request_id(watches[0]))
    assert next(busy.stream("WatchSandboxes")).synced


def test_one_identitys_calls_starve_no_one(gate, admin):
    busy, unsent = caller_of(gate, "stuck"), [Requests(), Requests(), Requests()]
    calls = [busy.open("WhoAmI", requests) for requests in unsent]
    [refused] = eventually(lambda: [call for call in calls if call.done()])
    assert error_of(lambda: list(refused)).metadata["limit"] == "calls_per_identity"
    assert admin.call("WhoAmI").identity == "admin"
    for requests in unsent:
        requests.end()


def test_a_caller_past_its_rate_is_slowed_and_the_sdk_waits(start_controller):
    gate = start_controller(config="[limits]\ncalls_per_second_per_identity = 1")
    client = gate.client()
    eventually(lambda: client.who_am_i() and audit_lines(gate, outcome="OVERLOADED"))


def cut_ways(gate):
    """Callers, each with a way to break its call off."""
    yield caller_of(gate), lambda call: call.cancel()
    with LinkProxy(gate) as proxy:
        yield Caller(gate.channel(proxy.config)), lambda _: proxy.cut()


def test_a_cut_upload_leaves_the_old_file(gate, admin, box):
    admin.run(box, "mkdir up; echo old > up/file")
    for caller, cut in cut_ways(gate):
        mark = {"header": {"path": "mark"}, "last": True}
        half = {"header": {"path": "up/file"}, "data": b"new"}
        parts = Requests(request("PutFiles", sandbox_id=box, parts=[mark, half]))
        before = len(audit_lines(gate, verb="PutFiles", outcome="CANCELLED"))
        call = caller.open("PutFiles", parts)
        eventually(lambda: admin.run(box, "rm mark && echo begun"))
        cut(call)
        eventually(
            lambda n=before: len(audit_lines(gate, verb="PutFiles", outcome="CANCELLED")) > n
        )
        eventually(lambda: admin.run(box, "ls -A up") == "file\n")
        assert admin.run(box, "cat up/file") == "old\n"
        parts.end()


def test_a_cut_connection_is_not_a_half_close(gate, admin, box):
    listener = admin.stream("Exec", sandbox_id=box, argv=["python3", "-c", LISTENER])
    said = (word for event in listener for word in event.stdout.data.decode().split())
    assert next(said) == "ready"

    def connect(caller):
        data = Requests(request("ForwardPort", sandbox_id=box, port=8000, data=b"ping"))
        call = caller.open("ForwardPort", data)
        assert [next(call).data, next(call).data] == [b"", b"ping"]
        return data, call

    data, call = connect(admin)
    data.end()
    assert [response.eof for response in call] == [True] and next(said) == "half-closed"
    for caller, cut in cut_ways(gate):
        data, call = connect(caller)
        cut(call)
        assert next(said) == "reset"
        data.end()
    listener.cancel()


def test_a_stream_ends_when_its_certificate_does(gate, tmp_path):
    command = [program("sandgate-controller"), "issue", "brief", "--valid-for", "5s"]
    command += ["--state-dir", gate.state_dir, "--out", tmp_path, "--endpoint", gate.endpoint]
    subprocess.run(command, check=True, capture_output=True)
    watch = Caller(gate.channel(tmp_path / "client.toml")).stream("WatchSandboxes")
    error = error_of(lambda: list(watch))
    assert error.code == "UNAUTHENTICATED" and "expired" in error.message


def test_a_shutdown_ends_open_streams_with_its_reason(start_controller):
    gate = start_controller()
    watch = caller_of(gate).stream("WatchSandboxes")
    assert next(watch).synced
    assert gate.stop() == 0
    assert error_of(lambda: list(watch)).code == "SHUTTING_DOWN"
    assert watch.code() == grpc.StatusCode.UNAVAILABLE
    assert audit_lines(gate, verb="WatchSandboxes", outcome="SHUTTING_DOWN")
