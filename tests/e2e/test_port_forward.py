"""ForwardPort: connections from this machine to a server in a sandbox."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.client import connect

from harness import eventually
from harness.outcomes import refused
from sandgate import SandboxSpec
from sandgate.v1 import network_pb2 as pb
from sandgate.v1.network_pb2_grpc import NetworkStub

LARGE = random.Random(1).randbytes(8 << 20)

SERVERS = """
import base64, hashlib, socket, socketserver, threading
class WebSocketEcho(socketserver.StreamRequestHandler):
    def handle(self):
        head = dict(l.strip().partition(b": ")[::2] for l in iter(self.rfile.readline, b"\\r\\n"))
        key = head[b"Sec-WebSocket-Key"] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.wfile.write(
            b"HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n"
            b"Sec-WebSocket-Accept: %s\\r\\n\\r\\n" % base64.b64encode(hashlib.sha1(key).digest()))
        kind = 0
        while kind != 0x88:
            kind, length, *mask = self.rfile.read(6)
            data = bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(length & 127)))
            self.wfile.write(bytes([kind, len(data)]) + data)
class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])
class SpeakThenListen(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"over")
        self.connection.shutdown(socket.SHUT_WR)
        with open("heard", "wb") as heard:
            heard.write(self.rfile.read())
for port, handler in enumerate([WebSocketEcho, Reverse, SpeakThenListen], 8001):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", port), handler)
    threading.Thread(target=server.serve_forever).start()
print("ready", flush=True)
"""


@pytest.fixture(scope="module")
def serving(shared_sandbox):
    with shared_sandbox.spawn(["python3", "-c", SERVERS], merge_output=True) as servers:
        assert next(servers).data.startswith(b"ready")
        yield shared_sandbox


def test_a_websocket_passes_through_a_forwarded_port(serving):
    with (
        serving.forward_port(8001) as forward,
        connect(f"ws://127.0.0.1:{forward.port}", proxy=None) as websocket,
    ):
        for message in ("€", b"\0\xff"):
            websocket.send(message)
            assert websocket.recv(timeout=60) == message


def test_the_client_half_closes_and_still_reads_on_many_connections(serving):
    def reverse(data):
        with socket.create_connection(("127.0.0.1", forward.port), timeout=120) as peer:
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            return peer.makefile("rb").read()

    sent = [LARGE, b"", *(LARGE[n : 2 * n] for n in range(1000, 1008))]
    with serving.forward_port(8002) as forward, ThreadPoolExecutor(len(sent)) as pool:
        assert [data[::-1] for data in pool.map(reverse, sent)] == sent


def test_the_server_half_closes_and_still_reads(serving):
    with (
        serving.forward_port(8003) as forward,
        socket.create_connection(("127.0.0.1", forward.port), timeout=120) as peer,
    ):
        assert peer.makefile("rb").read() == b"over"
        peer.sendall(b"and out")
        peer.shutdown(socket.SHUT_WR)
        eventually(lambda: serving.get_files(["heard"]) == [b"and out"])


@pytest.mark.parametrize(
    ("port", "code"),
    [
        (8009, grpc.StatusCode.FAILED_PRECONDITION),
        (0, grpc.StatusCode.INVALID_ARGUMENT),
        (65536 + 8002, grpc.StatusCode.INVALID_ARGUMENT),
    ],
)
def test_a_port_without_a_server_is_refused(controller, serving, port, code):
    request = pb.ForwardPortRequest(sandbox_id=serving.id, port=port)
    with pytest.raises(grpc.RpcError) as raised:
        next(NetworkStub(controller.channel()).ForwardPort(iter([request]), timeout=60))
    assert raised.value.code() == code


def test_nothing_listens_for_a_sandbox_that_is_stopped_or_gone(controller, create, images):
    sandbox = create(image=images.busybox)
    # Its state says that it runs.
    stale = controller.client().get(sandbox.id)
    sandbox.stop()
    with refused("SANDBOX_NOT_RUNNING", stop_reason="requested"):
        stale.forward_port(8000)
    sandbox.destroy()
    with refused("SANDBOX_NOT_FOUND"):
        stale.forward_port(8000)


def test_forwarding_needs_no_right_to_inspect(start_controller, images):
    controller = start_controller(policy='identities.agent.capabilities = ["create", "forward"]')
    sandbox = controller.client(controller.issue("agent")).create(SandboxSpec(image=images.busybox))
    with (
        sandbox.forward_port(8009) as forward,
        pytest.raises(ConnectionResetError),
        socket.create_connection(("127.0.0.1", forward.port), timeout=120) as peer,
    ):
        peer.recv(1)
    assert forward.last_error.code == "PORT_UNREACHABLE"
