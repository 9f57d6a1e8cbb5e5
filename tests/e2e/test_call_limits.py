"""The limits on calls never prevent ending work, and each refusal says when to retry."""

import asyncio
import json
import os
import socket

import grpc
import pytest
from certificates import files_of, who_am_i
from raw_calls import Requests, caller_of, error_of, request

from harness import eventually
from sandgate.v1 import processes_pb2_grpc

STREAMS, CALLS = 3, 2
TIGHT = f"[limits]\nstreams_per_identity = {STREAMS}\ncalls_per_identity = {CALLS}"


@pytest.fixture(scope="module")
def tight(start_module_controller):
    return start_module_controller(TIGHT)


def has_retry_info(call):
    return b"/google.rpc.RetryInfo" in dict(call.trailing_metadata())["grpc-status-details-bin"]


def reason_of(call):
    return error_of(lambda: list(call)).code


class StuckCalls:
    """Calls that hold their place in the limiter, since their request never arrives."""

    def __init__(self):
        self._unsent = []
        self._calls = []

    def open(self, caller, rpc, count):
        unsent = [Requests() for _ in range(count)]
        calls = [caller.open(rpc, requests) for requests in unsent]
        self._unsent += unsent
        self._calls += calls
        return calls

    def fill(self, caller, rpc, limit):
        """Opens one call more than `limit`, and returns the error of the call that is refused."""
        calls = self.open(caller, rpc, limit + 1)
        [refused] = eventually(lambda: [call for call in calls if call.done()])
        assert has_retry_info(refused)
        return error_of(lambda: list(refused))

    def close(self):
        for call, requests in zip(self._calls, self._unsent, strict=True):
            call.cancel()
            requests.end()


@pytest.fixture
def stuck():
    calls = StuckCalls()
    yield calls
    calls.close()


def test_work_can_be_ended_when_every_other_limit_is_reached(tight, stuck, images):
    owner = caller_of(tight, "full")
    box = owner.create(images.busybox).id
    command = owner.stream("Exec", sandbox_id=box, command="sleep 600", process_id="long")
    next(command)
    for rpc, limit in [
        ("Run", STREAMS - 1),
        ("WriteStdin", STREAMS),
        ("CreateSandbox", CALLS),
        ("Stat", CALLS),
    ]:
        assert stuck.fill(owner, rpc, limit).code == "OVERLOADED"

    owner.call("Signal", sandbox_id=box, process_id="long", cancel=True)
    assert list(command)[-1].exit.cancelled
    stuck.fill(owner, "Signal", STREAMS)
    owner.call("StopSandbox", sandbox_id=box)
    owner.call("Destroy", sandbox_id=box)


def test_each_token_has_its_own_limit_within_a_total(tight, stuck, images):
    owner, agent = caller_of(tight, "orchestrator"), caller_of(tight, "agent")
    box = owner.create(images.busybox).id
    *busy, last = [agent.holding(owner.delegate(box, ["files.read"])) for _ in range(5)]
    for holder in busy:
        assert stuck.fill(holder, "Stat", CALLS).code == "OVERLOADED"
        assert agent.call("WhoAmI").identity == "agent"
    error = last.refusal("Stat", sandbox_id=box, path="/")
    assert error.code == "OVERLOADED" and "all its tokens" in error.message


def test_a_holder_gains_no_calls_by_delegating_to_itself(tight, stuck, images):
    owner, agent = caller_of(tight, "issuer"), caller_of(tight, "greedy")
    box = owner.create(images.busybox).id
    holder = agent.holding(owner.delegate(box, ["files.read"]))
    child = agent.holding(holder.delegate(box, ["files.read"]))
    stuck.fill(holder, "Stat", CALLS)
    assert child.refusal("Stat", sandbox_id=box, path="/").code == "OVERLOADED"


def test_one_connection_carries_more_calls_than_the_limit_and_can_cancel_them_all(
    start_controller, images
):
    controller = start_controller('log.format = "json"')
    admin = caller_of(controller)
    box = admin.create(images.busybox).id
    watch = admin.channel.unary_stream("/sandgate.v1.Sandboxes/WatchSandboxes")
    watches = [watch(b"", timeout=300) for _ in range(2048 + 1)]
    [refused] = eventually(lambda: [call for call in watches if call.done()])
    assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and has_retry_info(refused)

    for call in watches:
        call.cancel()
    signal = processes_pb2_grpc.ProcessesStub(admin.channel).Signal
    cancels = [
        signal.future(request("Signal", sandbox_id=box, process_id=f"p{n}", cancel=True), 300)
        for n in range(2000)
    ]
    assert {cancel.code() for cancel in cancels} == {grpc.StatusCode.OK}
    assert controller.stop() == 0
    lines = map(json.loads, controller.log_text().splitlines())
    assert len({line["address"] for line in lines if "verb" in line}) == 1


def test_uploads_cannot_take_a_connections_whole_window(start_controller):
    controller = start_controller()
    files = files_of(controller.config)
    credentials = grpc.ssl_channel_credentials(
        *(files[k].read_bytes() for k in ("ca", "key", "cert"))
    )

    async def refusals_of(count):
        options = [("grpc.enable_http_proxy", 0)]
        async with grpc.aio.secure_channel(controller.endpoint, credentials, options) as channel:
            put_files = channel.stream_unary("/sandgate.v1.Files/PutFiles")
            uploads = [put_files(timeout=120) for _ in range(count)]
            endings = [asyncio.create_task(upload.details()) for upload in uploads]
            ended, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            return [ending.result() for ending in ended]

    [refusal] = asyncio.run(refusals_of(2000 + 1))
    assert "limit of 2000 uploads" in refusal


def test_a_drain_ends_waiting_calls_and_says_which_can_be_sent_again(
    start_controller, stuck, images
):
    controller = start_controller('shutdown.timeout = "10m"')
    admin = caller_of(controller)
    resumable = [
        stuck.open(admin, rpc, 1)[0] for rpc in ("Run", "Exec", "WriteStdin", "WatchSandboxes")
    ]
    [forward] = stuck.open(admin, "ForwardPort", 1)
    # Its answer shows that the calls before it on the connection have arrived.
    admin.create(images.busybox)

    assert controller.stop() == 0
    assert {reason_of(call) for call in [*resumable, forward]} == {"SHUTTING_DOWN"}
    assert all(map(has_retry_info, resumable)) and not has_retry_info(forward)


def test_a_stalled_audit_reader_refuses_calls_and_loses_no_line(start_controller, tmp_path):
    fifo = tmp_path / "audit"
    os.mkfifo(fifo)
    # Open for writing too, so that reading never meets the end between two batches.
    with open(os.open(fifo, os.O_RDWR)) as reader:
        config = f'log = {{ audit_file = "{fifo}", format = "json" }}\n'
        controller = start_controller(config + 'monitoring.listen = "127.0.0.1:0"')
        admin = caller_of(controller)
        get = admin.channel.unary_unary("/sandgate.v1.Sandboxes/GetSandbox")
        # Each control character takes six bytes in an audit line.
        long_line = request("GetSandbox", sandbox_id="\1" * 256).SerializeToString()
        audited = 0
        while (call := get.future(long_line, 60)).code() == grpc.StatusCode.INVALID_ARGUMENT:
            audited += 1
        assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and has_retry_info(call)
        assert "audit log" in call.details()

        admin.call("Destroy", sandbox_id="absent")
        assert b" 200 " in probe(controller, "/healthz")

        verbs = [json.loads(reader.readline())["verb"] for _ in range(audited + 1)]
        assert verbs == ["GetSandbox"] * audited + ["Destroy"]
        assert who_am_i(admin.channel) == "admin"
        assert controller.stop() == 0


def probe(controller, path):
    lines = map(json.loads, controller.log_text().splitlines())
    [address] = [line["address"] for line in lines if line["message"] == "monitoring"]
    host, port = address.split(":")
    with socket.create_connection((host, port), timeout=60) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return connection.recv(100)
