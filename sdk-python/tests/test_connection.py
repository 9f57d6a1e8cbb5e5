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
STARTED = processes_pb2.ProcessEvent(started={"pid": 7})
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
    server.on("CreateSandbox", server.failing("ENGINE_UNAVAILABLE", retry_ms=1), CREATED)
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
    busy = server.failing("OVERLOADED", retry_ms=1, retry_after_ms="never")
    server.on("Stat", busy, [files_pb2.StatResponse(info={"size": 3})])
    assert box.stat("x").size == 3


def test_the_controller_decides_what_is_retried_and_no_table_of_reasons(server, box):
    found = [files_pb2.StatResponse(info={"size": 3})]
    server.on("Stat", server.failing("BRAND_NEW", retry_ms=1), found)
    assert box.stat("x").size == 3
    server.on("Stat", server.failing("GUEST_UNREACHABLE"), found)
    with pytest.raises(UnavailableError):
        box.stat("x")


CHANGES = {
    "EditFile": (lambda box: box.edit_file("f", "a", "aa"), [files_pb2.EditFileResponse()]),
    "RemovePath": (lambda box: box.remove("f"), [files_pb2.RemovePathResponse()]),
    "Signal": (lambda box: box.attach("p").signal(10), [processes_pb2.SignalResponse()]),
    "Exec": (lambda box: box.exec("x"), [STARTED, processes_pb2.ProcessEvent(exit={})]),
    "Run": (lambda box: box.exec_annotated("x", timeout=60), [processes_pb2.RunResponse(exit={})]),
}


@pytest.fixture(params=CHANGES)
def change(request, server):
    """An RPC that must not take effect twice, a call of it, and its answer."""
    server.on("Attach", [STARTED])
    return request.param, *CHANGES[request.param]


def test_a_change_is_sent_again_unaltered(server, box, change):
    rpc, call, done = change
    server.on(rpc, server.unreachable(), done)
    call(box)
    call(box)
    first, again, other = server.requests(rpc)
    assert first == again != other and first.boot_id == "b1"


def test_a_change_that_cannot_have_arrived_takes_the_new_boot_id(server, box, change):
    rpc, call, done = change
    restarted = server.failing("OUTCOME_UNKNOWN", boot_id="b2")
    server.on(rpc, server.failing("OVERLOADED", retry_ms=1), restarted, done)
    call(box)
    call(box)
    assert [request.boot_id for request in server.requests(rpc)] == ["b1", "b1", "b2", "b2"]


@pytest.mark.parametrize(("reason", "retry_ms"), [("SHUTTING_DOWN", 1), ("OVERLOADED", 0)])
def test_a_change_that_may_have_arrived_never_does(server, box, change, reason, retry_ms):
    rpc, call, done = change
    restarted = server.failing("OUTCOME_UNKNOWN", boot_id="b2")
    server.on(rpc, server.failing(reason, retry_ms=retry_ms), restarted, done)
    with pytest.raises(SandboxError, match="OUTCOME_UNKNOWN"):
        call(box)
    call(box)
    assert [request.boot_id for request in server.requests(rpc)] == ["b1", "b1", "b2"]


def test_the_last_error_does_not_hide_that_a_change_may_have_run(server, box, change):
    rpc, call, _ = change
    server.on(rpc, server.unreachable(), server.failing("SANDBOX_NOT_RUNNING"))
    with pytest.raises(sandgate.NotRunningError, match="may have run") as raised:
        call(box)
    assert raised.value.metadata["may_have_run"] == "true"


def test_a_handle_without_a_boot_id_learns_it_even_after_a_lost_attempt(server):
    server.on("GetSandbox", [sandboxes_pb2.GetSandboxResponse(sandbox={"id": "box"})])
    refusal = server.failing("OUTCOME_UNKNOWN", boot_id="b1")
    server.on("RemovePath", server.unreachable(), refusal, [files_pb2.RemovePathResponse()])
    server.client().get("box").remove("f")
    assert [r.boot_id for r in server.requests("RemovePath")] == ["unknown", "unknown", "b1"]


def test_a_sandbox_that_keeps_changing_its_boot_id_gives_an_error(server, box):
    def refuse(request, context):
        return server.failing("OUTCOME_UNKNOWN", boot_id=request.boot_id + "x")(request, context)

    server.on("RemovePath", refuse)
    with pytest.raises(SandboxError, match="OUTCOME_UNKNOWN"):
        box.remove("f")


def test_file_work_is_given_all_the_time_that_the_controller_allows(server, box):
    def remove(_, context):
        assert context.time_remaining() > 300
        yield files_pb2.RemovePathResponse()

    server.on("RemovePath", remove)
    box.remove("tree", recursive=True)
    assert len(server.requests("RemovePath")) == 1


def test_retries_end(server):
    server.on("Stat", server.unreachable())
    with pytest.raises(UnavailableError, match="GUEST_UNREACHABLE"):
        server.client(retry_timeout=0.2).get("box").stat("x")
    assert len(server.requests("Stat")) > 1


def test_an_absent_controller_gets_a_remedy(server):
    server.stop()
    with pytest.raises(UnavailableError, match="cannot reach the controller.*sandgate doctor"):
        server.client(retry_timeout=0).get("box")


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


def test_a_forwarded_port_outlasts_a_lack_of_descriptors(server, blocking_box, monkeypatch):
    def accept_none(_):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket.socket, "accept", accept_none)
    server.on("ForwardPort", [network_pb2.ForwardPortResponse(data=b"hi", eof=True)])
    with (
        blocking_box.forward_port(80) as forward,
        socket.create_connection(("127.0.0.1", forward.port), 60) as peer,
    ):
        peer.shutdown(socket.SHUT_WR)
        assert peer.recv(2) == b"hi"
