"""The limits of connections, of a request's headers, and of the controller's configuration."""

import contextlib
import http.client
import select
import socket
import ssl

import pytest
from certificates import files_of

from harness.controller import StartError
from limits.edges import KIB, MIB, padded, times_out_after

WHO_AM_I = (
    b"POST /sandgate.v1.Access/WhoAmI HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: 2\r\n"
)
HTTP2_PREFACE_AND_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
HTTP2_PING_HEADER = b"\0\0\x08\6\0\0\0\0\0"


def connect(controller):
    host, port = controller.endpoint.split(":")
    return socket.create_connection((host, int(port)), timeout=120)


def with_tls(controller, peer):
    files = files_of(controller.config)
    tls = ssl.create_default_context(cafile=files["ca"])
    tls.load_cert_chain(files["cert"], files["key"])
    return tls.wrap_socket(peer, server_hostname="127.0.0.1")


def status(peer, head=WHO_AM_I):
    peer.sendall(head + b"\r\n{}")
    with http.client.HTTPResponse(peer) as response:
        response.begin()
        response.read()
        return response.status


def read_until_closed(peer):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while data := peer.recv(KIB):
            received += data
    return received


def test_a_tls_handshake(controller):
    with times_out_after(10), connect(controller) as peer:
        # The first byte of a handshake's record.
        peer.sendall(b"\x16")
        read_until_closed(peer)


def test_an_idle_http1_connection(controller):
    with with_tls(controller, connect(controller)) as peer, times_out_after(30):
        assert status(peer) == 200
        read_until_closed(peer)


def test_a_connection_that_answers_no_ping(controller):
    with with_tls(controller, connect(controller)) as peer, times_out_after(40):
        peer.sendall(HTTP2_PREFACE_AND_SETTINGS)
        assert HTTP2_PING_HEADER in read_until_closed(peer)


@pytest.mark.parametrize(("count", "closed"), [(1024, []), (1025, [0])])
def test_connections_that_have_proved_no_identity(start_controller, count, closed):
    controller = start_controller()
    with contextlib.ExitStack() as opened:
        peers = [opened.enter_context(connect(controller))]
        # A call in between makes the first clearly the oldest.
        controller.client().who_am_i()
        peers += [opened.enter_context(connect(controller)) for _ in range(count - 2)]
        # The last one's answer shows that the controller has accepted them all.
        assert status(opened.enter_context(with_tls(controller, connect(controller)))) == 200
        poll = select.poll()
        for peer in peers:
            poll.register(peer, select.POLLIN)
        ended = dict(poll.poll(1000))
        assert [number for number, peer in enumerate(peers) if peer.fileno() in ended] == closed


@pytest.mark.parametrize(("size", "expected"), [(32 * KIB, 200), (32 * KIB + 1, 431)])
def test_a_requests_headers(controller, size, expected):
    with with_tls(controller, connect(controller)) as peer:
        assert status(peer, (WHO_AM_I + b"X: ").ljust(size - 4, b"x") + b"\r\n") == expected


def test_the_config_file(start_controller):
    controller = start_controller()
    config = controller.config_file.read_text()
    controller.config_file.write_text(padded(config, 4 * MIB))
    controller.restart()
    assert controller.client().who_am_i().identity == "admin"
    controller.config_file.write_text(padded(config, 4 * MIB + 1))
    with pytest.raises(StartError, match="4 MiB"):
        controller.restart()
