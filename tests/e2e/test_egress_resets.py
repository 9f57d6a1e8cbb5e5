"""A connection through a sandbox's proxy that breaks on one side is reset on the other."""

import socket
import struct

import pytest

from sandgate import SandboxSpec

NO_UPSTREAM = '[sandboxes.egress]\nupstream_proxy = ""'
OPEN_LOOPBACK = '[identities.admin]\nprivate_addresses = ["127.0.0.0/8"]'
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

# Opens a tunnel, and sends a word. Then it reads to the end, or closes in the way that it is told.
WORKLOAD = """
import os, socket, struct, sys, urllib.parse
port, action = sys.argv[1:]
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
tunnel = socket.create_connection((proxy.hostname, proxy.port))
tunnel.sendall(f"CONNECT peer.localhost:{port} HTTP/1.1\\r\\n\\r\\n".encode())
assert b" 200 " in tunnel.recv(1000)
tunnel.sendall(b"ping")
print(tunnel.recv(4).decode())
if action == "read":
    try:
        print("closed" if tunnel.recv(1) == b"" else "data")
    except ConnectionResetError:
        print("reset")
elif action == "reset":
    tunnel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
tunnel.close()
"""


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        yield listener


@pytest.fixture(scope="module")
def connect(start_module_controller, listener, images):
    """Starts the workload, and returns it with the host's end of its connection."""
    port = listener.getsockname()[1]
    client = start_module_controller(NO_UPSTREAM, OPEN_LOOPBACK).client()
    sandbox = client.create(
        SandboxSpec(image=images.debian, allow_hosts=[f"peer.localhost:{port}"])
    )

    def connect(action):
        workload = sandbox.spawn(["python3", "-c", WORKLOAD, str(port), action], timeout=120)
        peer, _ = listener.accept()
        peer.settimeout(120)
        assert peer.recv(4) == b"ping"
        peer.sendall(b"pong")
        return workload, peer

    return connect


@pytest.mark.parametrize("ending", ["closed", "reset"])
def test_the_workload_sees_how_the_host_ended(connect, ending):
    workload, peer = connect("read")
    with peer:
        if ending == "reset":
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    with workload:
        assert workload.wait().stdout.decode().split() == ["pong", ending]


def test_the_host_sees_how_the_workload_ended(connect):
    workload, peer = connect("close")
    with workload, peer:
        assert peer.recv(1) == b""
    workload, peer = connect("reset")
    with workload, peer, pytest.raises(ConnectionResetError):
        peer.recv(1)
