"""Who gets a connection, what the others are told, and how certificates change."""

import ipaddress
import json
import os
import shutil
import socket
import ssl
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection

import grpc
import pytest
from certificates import channel, files_of, sign, who_am_i
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness import eventually, program
from harness.controller import StartError
from sandgate import Client, SandboxError
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

LOOPBACK = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]


class Operator:
    """Mounts a CA and a server certificate as Kubernetes does: behind one link that is swapped."""

    def __init__(self, directory):
        self.directory = directory
        self.ca = sign("Operator CA", ca=True)
        self.server = self.ca.sign("server", names=LOOPBACK)
        self.mount()
        self.config = "[tls]\n" + "".join(
            f'{name} = "{directory}/current/{name}"\n' for name in ("ca", "cert", "key")
        )

    def mount(self, **changes):
        version = self.directory / os.urandom(8).hex()
        version.mkdir()
        files = {"ca": self.ca.cert, "cert": self.server.cert, "key": self.server.key, **changes}
        for name, content in files.items():
            (version / name).write_bytes(content)
        (self.directory / "next").symlink_to(version)
        (self.directory / "next").replace(self.directory / "current")

    def ask(self, controller, signed):
        with channel(controller.endpoint, self.ca.cert, signed) as over:
            return who_am_i(over)


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    return Operator(tmp_path_factory.mktemp("operator"))


@pytest.fixture(scope="module")
def operated(operator, start_module_controller):
    return start_module_controller(operator.config)


def assert_refused(error, words):
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED
    assert words in error.details()


def issue(*args):
    command = [program("sandgate-controller"), "issue", *args]
    return subprocess.run(command, capture_output=True, text=True)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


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


def test_certificates_reload_and_a_bad_reload_keeps_the_old(start_controller, tmp_path):
    operator = Operator(tmp_path)
    controller = start_controller(operator.config)
    old_ca, old_client = operator.ca, operator.ca.sign("old")

    expired = old_ca.sign("server", names=LOOPBACK, days=(-2, -1))
    for files, complaint in [
        ({"key": sign("other").key}, "it is not the key of"),
        ({"ca": b""}, "it holds no certificate"),
        ({"cert": expired.cert, "key": expired.key}, "it expired at"),
    ]:
        operator.mount(**files)
        eventually(lambda words=complaint: words in controller.log_text())
        assert operator.ask(controller, old_client) == "old"

    with channel(controller.endpoint, old_ca.cert, old_client) as open_all_along:
        stub = sandboxes_pb2_grpc.SandboxesStub(open_all_along)
        watch = stub.WatchSandboxes(sandboxes_pb2.WatchSandboxesRequest(), timeout=120)
        assert who_am_i(open_all_along) == "old"

        operator.ca = sign("Next CA", ca=True)
        operator.server = operator.ca.sign("server", names=LOOPBACK)
        operator.mount(ca=b"\xef\xbb\xbf" + operator.ca.cert.replace(b"\n", b"\r\n"))
        with pytest.raises(grpc.RpcError) as cut:
            list(watch)
    assert cut.value.code() == grpc.StatusCode.UNAVAILABLE
    assert operator.ask(controller, operator.ca.sign("new")) == "new"
    assert_refused(operator.ask(controller, old_client), "does not trust")


def test_an_unusable_certificate_stops_the_start(start_controller, tmp_path):
    operator = Operator(tmp_path)
    operator.mount(key=b"not a key")
    with pytest.raises(StartError, match="current/key: it holds no unencrypted private key"):
        start_controller(operator.config)


def test_built_in_certificates_renew_before_they_expire(start_controller, tmp_path):
    folder = tmp_path / "shared"
    controller = start_controller(
        f"""
        tls.valid_for = "6s"
        client_folders = [{{ identity = "agent", dir = "{folder}", readable_by = "everyone" }}]
        """
    )
    modes = {path.name: mode(path) for path in [folder, *folder.iterdir()]}
    files = dict.fromkeys(["ca.pem", "cert.pem", "client.toml", "key.pem"], 0o644)
    assert modes == {"shared": 0o755, **files}

    first = (folder / "cert.pem").read_bytes()
    stale = shutil.copytree(folder, tmp_path / "stale") / "client.toml"
    with controller.channel(stale) as held:
        eventually(lambda: "expired" in str(who_am_i(held)))

    assert (folder / "cert.pem").read_bytes() != first
    assert who_am_i(controller.channel(folder / "client.toml")) == "agent"
    assert who_am_i(controller.channel()) == "admin"


def test_keys_are_private_and_survive_a_restart(start_controller):
    controller = start_controller()
    files = [path for path in controller.state_dir.rglob("*") if path.is_file()]
    keys = [path for path in files if "key" in path.name]
    assert sorted(path.name for path in keys) == ["ca.key", "installation-key", "key.pem"]
    assert {mode(path) for path in keys} == {0o600}
    assert mode(controller.state_dir) == 0o700

    kept = [*keys, *files_of(controller.config).values()]
    before = [path.read_bytes() for path in kept]
    assert controller.stop() == 0
    controller.start()
    assert [path.read_bytes() for path in kept] == before


def test_controllers_that_start_together_share_one_ca(start_controller, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        started = list(pool.map(lambda _: start_controller(state_dir=tmp_path), range(4)))
    assert [who_am_i(each.channel()) for each in started] == ["admin"] * 4


def test_an_issued_folder_works_elsewhere_under_the_servers_name(start_controller, tmp_path):
    controller = start_controller(args=["--san", "gate.test"])
    out = tmp_path / "out"
    issued = issue("ci", "--state-dir", controller.state_dir, "--out", out)
    assert issued.stdout == f"{out}/client.toml\n"
    assert (mode(out), mode(out / "key.pem")) == (0o700, 0o600)

    config = out.rename(tmp_path / "moved") / "client.toml"
    assert who_am_i(controller.channel(config)) == "ci"
    text = config.read_text()
    config.write_text(f'{text}server_name = "gate.test"')
    assert who_am_i(controller.channel(config)) == "ci"
    config.write_text(f'{text}server_name = "other.test"')
    assert who_am_i(controller.channel(config)).code() == grpc.StatusCode.UNAVAILABLE


def test_issue_makes_no_administrator_and_replaces_no_identity_by_accident(controller, tmp_path):
    where = ["--state-dir", controller.state_dir, "--out", tmp_path]
    assert "confirm with --administrator" in issue("admin", *where).stderr
    assert list(tmp_path.iterdir()) == []

    assert issue("admin", "--administrator", *where).returncode == 0
    assert "holds the certificate of admin" in issue("ci", *where).stderr
    assert who_am_i(controller.channel(tmp_path / "client.toml")) == "admin"
    assert "is the state directory" in issue("ci", *where[:3], controller.state_dir).stderr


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
