"""The limits of a request's headers, and of the controller's configuration."""

import http.client
import ssl

import pytest
from certificates import files_of

from harness.controller import StartError
from limits.edges import KIB, MIB, padded


@pytest.mark.parametrize(("size", "status"), [(32 * KIB, 200), (32 * KIB + 1, 431)])
def test_a_requests_headers(controller, size, status):
    files = files_of(controller.config)
    tls = ssl.create_default_context(cafile=files["ca"])
    tls.load_cert_chain(files["cert"], files["key"])
    head = (
        b"POST /sandgate.v1.Access/WhoAmI HTTP/1.1\r\nHost: localhost\r\n"
        b"Content-Type: application/json\r\nContent-Length: 2\r\nX: "
    )
    connection = http.client.HTTPSConnection(controller.endpoint, context=tls)
    connection.send(head.ljust(size - 4, b"x") + b"\r\n\r\n{}")
    with connection.sock as peer:
        assert int(peer.recv(100).split()[1]) == status


def test_the_config_file(start_controller):
    controller = start_controller()
    config = controller.config_file.read_text()
    controller.config_file.write_text(padded(config, 4 * MIB))
    controller.restart()
    assert controller.client().who_am_i().identity == "admin"
    controller.config_file.write_text(padded(config, 4 * MIB + 1))
    with pytest.raises(StartError, match="4 MiB"):
        controller.restart()
