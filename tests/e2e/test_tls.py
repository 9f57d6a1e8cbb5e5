"""Who gets a connection, and what the others are told."""

import json
import socket
import ssl
from http.client import HTTPConnection, HTTPSConnection

import grpc
import pytest
from certificates import Operator, assert_refused, channel, files_of, sign, who_am_i
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness import eventually
from sandgate import Client, SandboxError


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    return Operator(tmp_path_factory.mktemp("operator"))


@pytest.fixture(scope="module")
def operated(operator, start_module_controller):
    return start_module_controller(operator.config)


REFUSED = {
    "no_certificate": (lambda _: None, "presented no certificate"),
    "expired": (lambda own: own.ca.sign("admin", days=(-2, -1)), "expired at 20"),
    "not_yet_valid": (lambda own: own.ca.sign("admin", days=(1, 2)), "not valid before"),
    "unknown_issuer": (lambda _: sign("Other", ca=True).sign("admin"), '"CN=Other", a CA that'),
    "unknown_issuer of the same name": (
        lambda _: sign("Operator CA", ca=True).sign("admin"),
        "does not trust",
    ),
    "unknown_issuer that is the client": (lambda _: sign("admin"), "does not trust"),
    "wrong_purpose": (
        lambda own: own.ca.sign("admin", purpose=ExtendedKeyUsageOID.SERVER_AUTH),
        "is a server's",
    ),
    "wrong_purpose of the server itself": (lambda own: own.server, "is a server's"),
    "no_identity": (lambda own: own.ca.sign(None), "no URI SAN, DNS SAN or CN"),
    "bad_certificate": (lambda own: own.ca, "not a CA's"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_certificate_is_told_why_and_logged(case, operator, operated):
    make, words = REFUSED[case]
    logged = f'cause="{case.split()[0]}"'
    before = operated.log_text().count(logged)

    def refused_and_logged():
        assert_refused(operator.ask(operated, make(operator)), words)
        return operated.log_text().count(logged) > before

    # Repeated, since the log takes only so many refusals a second.
    eventually(refused_and_logged)


def test_a_client_that_signs_a_certificate_of_its_own_is_no_ca(operator, operated):
    forged = operator.ca.sign("agent").sign("admin")
    assert_refused(operator.ask(operated, forged), "cannot be verified")


@pytest.mark.parametrize("path", ["grpc.health.v1.Health/Check", "sandgate.v1.Sandboxes/Destroy"])
def test_a_refused_connection_reaches_no_service(path, operator, operated):
    with channel(operated.endpoint, operator.ca.cert) as over, pytest.raises(grpc.RpcError) as sent:
        over.unary_unary(f"/{path}")(b"\0" * (1 << 20), timeout=60)
    assert_refused(sent.value, "presented no certificate")


def test_plaintext_is_told_why(controller):
    with grpc.insecure_channel(controller.endpoint, [("grpc.enable_http_proxy", 0)]) as over:
        assert_refused(who_am_i(over), "the client spoke plaintext")


def test_a_web_client_is_told_why(controller):
    context = ssl.create_default_context(cafile=files_of(controller.config)["ca"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    for connection, words in [
        (HTTPConnection(controller.endpoint), b"spoke plaintext"),
        (HTTPSConnection(controller.endpoint, context=context), b"presented no certificate"),
    ]:
        connection.request("GET", "/")
        with connection.getresponse() as response:
            assert response.status == 403
            assert words in response.read()


def test_both_clients_show_the_cause(operator, operated, cli, tmp_path):
    expired = operator.ca.sign("agent", days=(-2, -1))
    config = tmp_path / "client.toml"
    lines = [f'endpoint = "{operated.endpoint}"']
    for name, pem in {"ca": operator.ca.cert, "cert": expired.cert, "key": expired.key}.items():
        (tmp_path / name).write_bytes(pem)
        lines.append(f'{name} = "{name}"')
    config.write_text("\n".join(lines))

    with pytest.raises(SandboxError, match="expired"), Client(config) as client:
        client.who_am_i()
    listed = cli("ls", env={"SANDGATE_CONFIG": str(config)})
    assert listed.returncode != 0
    assert b"expired" in listed.stderr


def test_an_operators_ca_names_its_clients(operator, operated):
    uri, dns = x509.UniformResourceIdentifier("spiffe://test/agent"), x509.DNSName("agent.test")
    intermediate = operator.ca.sign("Team CA", ca=True)
    for identity, signed in {
        "spiffe://test/agent": operator.ca.sign("cn", names=[dns, uri]),
        "agent.test": operator.ca.sign("cn", names=[dns]),
        "rsa": operator.ca.sign("rsa", key=rsa.generate_private_key(65537, 2048)),
        "lasting": operator.ca.sign("lasting", days=(-1, 2_900_000)),
        "chained": intermediate.sign("chained"),
    }.items():
        assert operator.ask(operated, signed) == identity
    assert not (operated.state_dir / "ca.key").exists()


def test_one_identitys_connections_leave_room_for_others(start_controller):
    controller = start_controller("limits.connections_per_identity = 2")
    busy = controller.issue("busy")
    first, second, third = (controller.channel(busy) for _ in range(3))
    assert [who_am_i(first), who_am_i(second)] == ["busy", "busy"]

    refused = who_am_i(third)
    assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "limits.connections_per_identity" in refused.details()
    assert who_am_i(controller.channel()) == "admin"

    first.close()
    eventually(lambda: who_am_i(third) == "busy")


def test_unfinished_handshakes_hold_up_nobody(start_controller):
    controller = start_controller('log.format = "json"')
    host, port = controller.endpoint.split(":")
    with socket.create_connection((host, port)) as silent:
        with socket.create_connection((host, port)) as stuck:
            stuck.sendall(b"\x16\x03\x01")
            assert who_am_i(controller.channel()) == "admin"
        eventually(lambda: "connection refused" in controller.log_text())
        assert controller.stop() == 0
        assert silent.recv(1) == b""
    lines = [json.loads(line) for line in controller.log_text().splitlines()]
    assert [line["cause"] for line in lines if "cause" in line] == ["handshake"]
