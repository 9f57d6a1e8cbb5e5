import datetime
import errno
import pickle
import socket
import subprocess
import sys
import time

import grpc
import pytest
from opentelemetry import trace

import sandgate
from sandgate import AuthenticationError, SandboxError, SandboxSpec, UnavailableError, _errors
from sandgate.v1 import errors_pb2, files_pb2, network_pb2, processes_pb2, sandboxes_pb2

CREATED = [sandboxes_pb2.CreateSandboxResponse(sandbox={"id": "box"})]
YESTERDAY = -datetime.timedelta(days=1)


def test_an_error_is_typed_and_carries_its_details(server):
    mismatch = {"name": "報告", "sandbox_id": "box", "mismatch": "drifted", "fields": "cpus,env"}
    server.on("CreateSandbox", server.failing("SPEC_MISMATCH", **mismatch))
    with pytest.raises(sandgate.SpecMismatchError) as raised:
        server.client().get_or_create(SandboxSpec(image="i", name="n"))
    assert raised.value.sandbox.id == "box"

    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert type(error) is sandgate.SpecMismatchError
        assert (error.code, error.request_id) == ("SPEC_MISMATCH", "r-1")
        assert (error.name, error.reason, error.fields) == ("報告", "drifted", ("cpus", "env"))
        assert str(error) == "cause of SPEC_MISMATCH (request r-1)"


def test_each_mapped_code_is_the_protos_or_the_clients_own():
    reasons = {name.removeprefix("ERROR_REASON_") for name, _ in errors_pb2.ErrorReason.items()}
    assert set(_errors._CLASSES) - reasons == {"UNAVAILABLE", "DEADLINE_EXCEEDED", "INVALID_CONFIG"}


def test_a_full_disk_is_a_files_error_only_in_the_sandbox(server, box):
    for details, kind in (({"path": "x"}, sandgate.FileError), ({"disk": "engine"}, SandboxError)):
        server.on("Stat", server.failing("NO_SPACE", **details))
        with pytest.raises(SandboxError) as raised:
            box.stat("x")
        assert (type(raised.value), raised.value.code) == (kind, "NO_SPACE")


def test_a_reason_of_a_later_release_keeps_its_code(server, box):
    server.on("Stat", server.failing("BRAND_NEW"))
    with pytest.raises(SandboxError) as raised:
        box.stat("x")
    assert raised.value.code == "BRAND_NEW"


def test_prop_garbage_in_the_details_is_still_a_typed_error(server, box, cases):
    for rng in cases:
        garbage = b"\x1a" + rng.randbytes(rng.randrange(40))

        def refuse(_, context, garbage=garbage):
            context.set_trailing_metadata([("grpc-status-details-bin", garbage)])
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no")

        server.on("Stat", refuse)
        with pytest.raises(sandgate.InvalidArgumentError):
            box.stat("x")


def test_a_retried_create_keeps_its_key(server):
    server.on("CreateSandbox", server.failing("ENGINE_UNAVAILABLE"), CREATED)
    client = server.client()
    client.create(SandboxSpec(image="i"))
    client.create(SandboxSpec(image="i"))
    first, retried, other = (r.idempotency_key for r in server.requests("CreateSandbox"))
    assert first == retried != other


def test_an_overloaded_controller_is_given_the_delay_that_it_asks_for(server):
    server.on("CreateSandbox", server.failing("OVERLOADED", retry_ms=300), CREATED)
    began = time.monotonic()
    server.client(retry_timeout=0).create(SandboxSpec(image="i"))
    assert time.monotonic() - began >= 0.3


def test_a_guests_metadata_sets_no_delay(server, box):
    busy = server.failing("OVERLOADED", retry_after_ms="never")
    server.on("Stat", busy, [files_pb2.StatResponse(info={"size": 3})])
    assert box.stat("x").size == 3


def test_an_edit_is_repeated_only_if_it_cannot_have_happened(server, box):
    done = [files_pb2.EditFileResponse(occurrences=1)]
    server.on("EditFile", server.failing("OVERLOADED"), server.failing("GUEST_UNREACHABLE"), done)
    with pytest.raises(UnavailableError, match="GUEST_UNREACHABLE"):
        box.edit_file("f", "a", "aa")
    assert len(server.requests("EditFile")) == 2


def test_retries_end(server):
    server.on("Stat", server.failing("GUEST_UNREACHABLE"))
    with pytest.raises(UnavailableError, match="GUEST_UNREACHABLE"):
        server.client(retry_timeout=0.2).get("box").stat("x")
    assert len(server.requests("Stat")) > 1


def test_an_absent_controller_gets_a_remedy(server):
    server.stop()
    with pytest.raises(UnavailableError, match="cannot reach the controller.*sandgate doctor"):
        server.client(retry_timeout=0).get("box")


def test_a_request_past_the_limit_is_refused_here(server, box):
    with pytest.raises(sandgate.InvalidArgumentError, match="16777216 bytes; send less") as raised:
        box.edit_file("f", "a" * (17 << 20), "b")
    assert (raised.value.code, server.requests("EditFile")) == ("LIMIT_EXCEEDED", [])


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        (lambda ours, theirs: theirs.issue(), "another CA.*client.toml"),
        (lambda ours, theirs: ours.issue(valid_for=YESTERDAY), "has expired.*Renew"),
        (lambda ours, theirs: ours.issue("127.0.0.9"), "--san 127.0.0.1"),
    ],
)
def test_a_controller_that_cannot_be_trusted_is_explained(server, stranger, identity, cause):
    server.listen(identity(server.authority, stranger))
    with pytest.raises(AuthenticationError, match=cause):
        server.client(retry_timeout=0).get("box")


def test_a_key_that_is_not_the_certificates_is_explained(server):
    server.write_identity((server.authority.issue()[0], server.authority.issue()[1]))
    with pytest.raises(sandgate.ConfigError, match="do not load as a set"):
        server.client(retry_timeout=0).get("box")


def test_renewed_certificates_are_taken_up(server, box):
    server.on("Stat", server.failing("UNAUTHENTICATED"), [files_pb2.StatResponse(info={"size": 3})])
    server.write_identity(server.authority.issue())
    assert box.stat("x").size == 3


def test_proxy_variables_do_not_catch_loopback(server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert server.client(use_proxy=True).get("box").id == "box"


@pytest.mark.parametrize("token", ["", "two words", "a\r\nb"])
def test_a_malformed_token_never_passes_for_none(server, token):
    with pytest.raises(sandgate.InvalidArgumentError, match="token"):
        server.client(token=token)


def test_the_token_and_the_current_span_travel_with_a_call(server):
    span = trace.NonRecordingSpan(trace.SpanContext(0xAB, 0xCD, False, trace.TraceFlags(1)))
    with trace.use_span(span):
        server.client(token="t0ken\n").find("named")
    assert server.headers["authorization"] == "Bearer t0ken"
    assert server.headers["traceparent"] == f"00-{0xAB:032x}-{0xCD:016x}-01"


def test_a_closed_client_says_so(server):
    with server.client() as client:
        sandbox = client.get("box")
    for call in (sandbox.refresh, sandbox.stats):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_failed_and_abandoned_calls_are_freed(server, box):
    server.on("GetFiles", server.failing("FILE_NOT_FOUND"))
    chatter = [processes_pb2.ProcessEvent(stdout={"offset": i, "data": b"x"}) for i in range(9)]
    server.on("Exec", [processes_pb2.ProcessEvent(started={"pid": 1}), *chatter])
    calls = []
    begin = box._connection._begin
    box._connection._begin = lambda *args: calls.append(begin(*args)) or calls[-1]
    with pytest.raises(sandgate.FileError):
        box.read_file("x")
    next(box.stream("chatter"))
    failed, abandoned, _cancellation = calls
    assert failed._state.due == abandoned._state.due == set()


FORKING = """
import os, sys
from sandgate import Client

def in_child(work):
    if not (pid := os.fork()):
        try:
            print(work(), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        client.close()
        os._exit(0)
    os.waitpid(pid, 0)

client = Client(sys.argv[1])
in_child(lambda: client.get("box").name)
sandbox = client.get("box")
in_child(sandbox.refresh)
print(sandbox.refresh().name)
"""


def test_a_fork_can_use_an_unused_client_and_is_refused_a_used_one(server):
    command = [sys.executable, "-c", FORKING, server.config]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    unused, used, parent = done.stdout.splitlines()
    assert (unused, parent) == ("named", "named")
    assert "forked" in used and "spawn" in used


def test_a_forwarded_port_outlasts_a_lack_of_descriptors(server, box, monkeypatch):
    def accept_none(_):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket.socket, "accept", accept_none)
    server.on("ForwardPort", [network_pb2.ForwardPortResponse(data=b"hi", eof=True)])
    with (
        box.forward_port(80) as forward,
        socket.create_connection(("127.0.0.1", forward.port), 60) as peer,
    ):
        peer.shutdown(socket.SHUT_WR)
        assert peer.recv(2) == b"hi"
