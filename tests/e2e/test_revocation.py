"""Ending a token, a certificate or an identity, on two controllers that share a state directory."""

import base64
import contextlib
import hashlib
import hmac
import http.client
import json
import re
import shutil
import socketserver
import time

import grpc
import pytest
from cli_runs import parsed, succeeded
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from loopback_servers import Server
from raw_calls import Caller, audit_lines, caller_of, error_of

from harness import eventually
from harness.controller import StartError
from harness.host import current_host
from harness.outcomes import refused
from sandgate import SandboxSpec
from sandgate._status import translate

IN_STATE_DIRECTORY = pytest.mark.not_on("kubernetes", reason="there the store is in ConfigMaps")
CONFIG = '[sandboxes.egress]\nupstream_proxy = ""'
POLICY = """
[default]
capabilities = ["create", "inspect", "destroy", "exec", "delegate"]
allow_hosts = ["*.localhost:*"]
private_addresses = ["127.0.0.1"]
[identities.security]
capabilities = ["delegate", "revoke"]
"""


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller(CONFIG, POLICY)


@pytest.fixture(scope="module")
def replica(gate, start_module_controller):
    return start_module_controller(CONFIG, POLICY, state_dir=gate.state_dir)


@pytest.fixture(scope="module")
def admin(gate):
    return caller_of(gate)


@pytest.fixture(scope="module")
def owner(gate):
    return caller_of(gate, "owner")


@pytest.fixture(scope="module")
def box(owner, images):
    return owner.create(images.busybox).id


@pytest.fixture
def revoke(cli, gate):
    return lambda *args, **options: cli("--config", gate.config, "revoke", *args, **options)


def is_answered(caller, expected):
    """At once, except on a cluster, where the calls alternate between two replicas."""

    def answer():
        try:
            return caller.call("WhoAmI").identity and "served"
        except grpc.RpcError as error:
            return translate(error, "the controller").metadata.get("cause")

    def check():
        return [answer(), answer()] == [expected] * 2

    return eventually(check, timeout=5) if current_host().name == "kubernetes" else check()


def works(caller):
    return is_answered(caller, "served")


def is_revoked(caller):
    return is_answered(caller, "revoked")


def test_a_token_ends_with_its_descendants_and_their_streams_on_every_replica(
    gate, replica, owner, box
):
    agent = caller_of(replica, "agent")
    parent, sibling = (owner.delegate(box, ["exec"]) for _ in range(2))
    token = agent.holding(parent).delegate(box, ["exec"])
    child = agent.holding(token).delegate(box, ["exec"])
    grandchild = agent.holding(child).delegate(box, ["exec"])
    command = agent.holding(grandchild).sleep(box)

    client = gate.client(gate.issue("owner"))
    for _ in range(2):
        client.revoke(f"{token}\n")
    assert is_revoked(owner.holding(token))
    # Well before the 30 s after which each call is checked again anyway.
    eventually(command.done, timeout=5)
    error = error_of(lambda: list(command))
    assert (error.code, error.metadata["cause"]) == ("INVALID_TOKEN", "revoked")
    assert is_revoked(agent.holding(child))
    assert works(agent.holding(parent)) and works(agent.holding(sibling))
    assert token.rsplit(".", 1)[1] not in gate.log_text()


def test_a_holder_revokes_only_what_it_gave(gate, owner, box):
    token, sibling = (owner.delegate(box, ["exec"]) for _ in range(2))
    holder = owner.holding(token)
    child = holder.delegate(box, ["exec"])
    for caller, target in [
        (holder, sibling),
        (holder, token),
        (owner.holding(child), token),
        (caller_of(gate, "neighbour"), token),
    ]:
        assert caller.refusal("RevokeToken", token=target).metadata["capability"] == "revoke"
    holder.call("RevokeToken", token=child)
    assert is_revoked(owner.holding(child)) and works(holder) and works(owner.holding(sibling))


def test_a_chain_of_tokens_has_a_limit(owner, box):
    first = last = owner.delegate(box, ["exec"])
    for _ in range(32):
        last = owner.holding(last).delegate(box, ["exec"])
    assert error_of(lambda: owner.holding(last).delegate(box, ["exec"])).code == "LIMIT_EXCEEDED"
    owner.call("RevokeToken", token=first)
    assert is_revoked(owner.holding(last))


def test_an_operator_revokes_a_token_that_the_audit_log_names(gate, revoke, owner, box, unique):
    thief = caller_of(gate, unique).holding(owner.delegate(box, ["exec"]))
    assert works(thief)
    line, *_ = eventually(lambda: audit_lines(gate, identity=unique))
    assert owner.refusal("RevokeToken", token=line["token_id"]).code == "CAPABILITY_MISSING"
    assert b"copy the whole" in revoke(line["token_id"][:-1]).stderr

    made = parsed(revoke("--json", "-", input=line["token_id"] + "\r\n"))
    assert is_revoked(thief)
    assert made in parsed(revoke("--list", "--json")) and made["expires_at"]
    assert line["token_id"] in succeeded(revoke("--list"))
    assert caller_of(gate, "security").refusal("DeleteRevocation", id=made["id"]).code == (
        "POLICY_DENIED"
    )
    succeeded(revoke("--undo", made["id"]))
    assert works(thief) and revoke("--undo", made["id"]).returncode == 1


def token_of_the_first_release(gate, sandbox, seconds):
    """It has that release's claims, and no others."""

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    key = hashlib.sha256((gate.state_dir / "installation-key").read_bytes().strip()).digest()
    key = hmac.digest(key, (5).to_bytes(8) + b"token", "sha256")
    claims = {"ver": 1, "jti": f"{time.time_ns():024x}", "iss": "owner", "sub": sandbox}
    claims |= {"scope": "exec", "exp": seconds}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (signed + b"." + encoded(hmac.digest(key, signed, "sha256"))).decode()


def test_an_old_token_ends_the_old_tokens_that_may_descend_from_it(gate, owner, box):
    end = int(time.time()) + 900
    shorter, token, same, longer = (
        token_of_the_first_release(gate, box, end + more) for more in (-1, 0, 0, 1)
    )
    child, other = (owner.holding(each).delegate(box, ["exec"]) for each in (shorter, longer))
    new = owner.delegate(box, ["exec"])
    owner.call("RevokeToken", token=token)
    assert all(is_revoked(owner.holding(each)) for each in (shorter, token, same, child))
    assert all(works(owner.holding(each)) for each in (longer, other, new))


@pytest.mark.parametrize("named_by", ["file", "key"])
def test_a_certificate_ends_with_the_tokens_that_it_gave(gate, revoke, owner, box, named_by):
    config = gate.issue("owner")
    leaked = Caller(gate.channel(config))
    minted, own = leaked.delegate(box, ["exec"]), owner.delegate(box, ["exec"])
    command = leaked.sleep(box)
    pem = config.with_name("cert.pem").read_bytes()
    key = x509.load_pem_x509_certificate(pem).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    assert leaked.call("WhoAmI").key_id == digest.hexdigest()[:32]
    eventually(lambda: audit_lines(gate, verb="WhoAmI", key_id=digest.hexdigest()[:32]))

    if named_by == "file":
        saved = config.with_name("both.pem")
        both = config.with_name("key.pem").read_bytes() + pem
        saved.write_bytes(b"\xef\xbb\xbf" + both.replace(b"\n", b"\r\n"))
        succeeded(revoke("--certificate", saved))
    else:
        succeeded(revoke("--identity", "owner", "--key", digest.hexdigest().upper()))
    assert error_of(lambda: list(command)).code == "UNAUTHENTICATED"
    assert is_revoked(Caller(gate.channel(config))) and is_revoked(owner.holding(minted))
    assert is_revoked(Caller(gate.channel(config), own))
    assert works(owner) and works(owner.holding(own))


class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"hello\n")
        self.rfile.read()


FETCH = """
import os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
peer = socket.create_connection((proxy.hostname, proxy.port))
peer.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode())
for line in peer.makefile():
    print(line.strip(), flush=True)
    if line.startswith(tuple(sys.argv[2:])):
        break
"""


def test_an_identity_loses_its_egress_and_starts_anew_when_issued_again(
    gate, replica, revoke, owner, images, unique
):
    def fetch(sandbox, *until):
        return ["python3", "-c", FETCH, sandbox.state.labels["host"], *until]

    with Server(Greeter) as server:
        host = f"site.localhost:{server.port}"
        spec = SandboxSpec(image=images.debian, allow_hosts=[host], labels={"host": host})
        departed = replica.client(replica.issue(unique))
        old = gate.client().get(departed.create(spec).id)
        token = departed.get(old.id).delegate(["exec"], ttl=600)
        connection = old.spawn(fetch(old))
        eventually(lambda: server.connections)

        succeeded(revoke("--identity", unique))
        new = gate.client(gate.issue(unique)).create(spec)
        assert "hello" in new.exec(fetch(new, "hello", "Sandgate")).text
        assert b"ConnectionResetError" in connection.wait().stderr
        assert "owner was revoked" in old.exec(fetch(old, "hello", "Sandgate")).text
    with refused("UNAUTHENTICATED", cause="revoked"):
        departed.list()
    assert is_revoked(owner.holding(token))


def test_no_administrator_is_locked_out_by_mistake(gate, admin, revoke):
    own_key = admin.call("WhoAmI").key_id
    own_file = gate.state_dir / "admin/cert.pem"
    for what in (["--identity", "admin"], ["--certificate", own_file]):
        assert b"lock you out" in revoke(*what).stderr
    assert b"it is empty" in revoke("--identity", "owner", "--key", "").stderr
    security = caller_of(gate, "security")
    error = security.refusal("RevokeCertificates", identity="admin", key_id=own_key, force=True)
    assert error.code == "POLICY_DENIED" and works(admin)

    key_id = security.call("WhoAmI").key_id
    security.call("RevokeCertificates", identity="security", key_id=key_id, force=True)
    assert is_revoked(security)


def test_a_bad_request_is_refused_by_its_field(gate, admin):
    for rpc, field, fields in [
        ("RevokeToken", "token", {"token": ""}),
        ("RevokeToken", "token", {"token": "x.y.z"}),
        ("RevokeToken", "token", {"token": "ab" * 12}),
        ("RevokeToken", "token", {"token": "ab" * 8 + "-9999999999"}),
        ("RevokeCertificates", "identity", {"key_id": "ab" * 16}),
        ("RevokeCertificates", "key_id", {"identity": "ci", "key_id": "ab"}),
        ("RevokeCertificates", "certificate", {"certificate": "junk"}),
        ("RevokeCertificates", "certificate", {"certificate": "junk", "identity": "ci"}),
        (
            "RevokeCertificates",
            "certificate",
            {"certificate": (gate.state_dir / "ca.pem").read_text()},
        ),
    ]:
        error = admin.refusal(rpc, **fields)
        assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", field), fields


@IN_STATE_DIRECTORY
def test_a_revocation_outlasts_a_restart_and_its_loss_stops_all_calls(start_controller):
    gate = start_controller('monitoring.listen = "127.0.0.1:0"')
    config = gate.issue("ci")
    caller_of(gate).call("RevokeCertificates", certificate=config.with_name("cert.pem").read_text())
    gate.restart()
    assert is_revoked(Caller(gate.channel(config)))

    watch = caller_of(gate).stream("WatchSandboxes")
    next(watch)
    shutil.rmtree(gate.state_dir / "records")
    assert error_of(lambda: list(watch)).code == "REVOCATIONS_UNREADABLE"
    assert Caller(gate.channel(config)).refusal("WhoAmI").code == "REVOCATIONS_UNREADABLE"
    address = re.findall(r"monitoring address=(\S+)", gate.log_text())[-1]
    with contextlib.closing(http.client.HTTPConnection(address)) as probe:
        probe.request("GET", "/readyz")
        assert probe.getresponse().status == 503
    gate.stop()
    with pytest.raises(StartError, match=r"revocations\.db is missing.*revocation-markers"):
        gate.start()
    shutil.rmtree(gate.state_dir / "revocation-markers")
    assert works(caller_of(gate.start()))


@IN_STATE_DIRECTORY
def test_a_replica_that_shares_only_the_key_refuses(gate, owner, box, start_controller):
    alone = start_controller(f'installation_key_file = "{gate.state_dir}/installation-key"')
    token = owner.delegate(box, ["exec"])
    assert caller_of(alone).refusal("RevokeToken", token=token).code == "UNSUPPORTED"
    assert caller_of(alone).refusal("RevokeCertificates", identity="ci").code == "UNSUPPORTED"
