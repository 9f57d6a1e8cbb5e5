"""`update`, the operator's secrets, and what the policy and a lost record take away."""

import contextlib
import dataclasses
import os
import socket

import pytest
from cli_runs import parsed, succeeded
from private_site import OPEN_LOOPBACK, Site, curl, new_value, run
from raw_calls import audit_lines, caller_of, reload

from harness import eventually
from harness.kubernetes import NAMESPACE, kubectl
from sandgate import SandboxError, SandboxSpec, Secret

# Sends a request for each line of its input, all on one connection.
KEPT_ALIVE = """
import http.client, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
connection.set_tunnel(sys.argv[1])
for _ in sys.stdin:
    connection.request("GET", "/hello", headers={"Authorization": "Bearer " + os.environ["TOKEN"]})
    response = connection.getresponse()
    os.write(1, b"%d %s" % (response.status, response.read()))
"""

# Opens a tunnel, and says how it ends.
WAITING = """
import os, socket, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
tunnel = socket.create_connection((proxy.hostname, proxy.port))
tunnel.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode())
os.write(1, tunnel.recv(1000).split()[1])
try:
    os.write(1, tunnel.recv(100) or b"closed")
except ConnectionResetError:
    os.write(1, b"reset")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        yield listener


@pytest.fixture(scope="module")
def peer_host(listener):
    return f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def policy(site, peer_host):
    return f"""
        allow_hosts = ["{peer_host}"]
        [secrets.site]
        file = "site-token"
        hosts = ["{site.host}"]
        [identities.plain]
        [identities.ci]
        capabilities = ["create", "inspect", "control", "exec", "delegate", "update"]
        secrets = ["site"]
    """


@pytest.fixture(scope="module")
def gate(site, policy, start_module_controller):
    controller = site.controller(start_module_controller, policy)
    (controller.directory / "site-token").write_text(new_value())
    return controller


@pytest.fixture(scope="module")
def ci(gate):
    return gate.client(gate.issue("ci"))


@pytest.fixture(scope="module")
def cis_box(ci, images):
    return ci.create(SandboxSpec(image=images.debian, secrets={"TOKEN": Secret(name="site")}))


@pytest.fixture
def change_policy(gate, policy):
    yield lambda old, new: reload(gate, OPEN_LOOPBACK + policy.replace(old, new))
    reload(gate, OPEN_LOOPBACK + policy)


@contextlib.contextmanager
def refused(code, words):
    with pytest.raises(SandboxError, match=words) as raised:
        yield
    assert raised.value.code == code


@contextlib.contextmanager
def kept_alive(sandbox, site):
    with sandbox.spawn(["python3", "-c", KEPT_ALIVE, site.host], timeout=120) as process:

        def request():
            process.write("\n")
            return next(process).data.decode()

        yield request


@contextlib.contextmanager
def open_tunnel(sandbox, listener, host):
    with sandbox.spawn(["python3", "-c", WAITING, host], timeout=120) as process:
        assert next(process).data == b"200"
        with listener.accept()[0] as peer:
            peer.settimeout(120)
            yield process, peer


def assert_reset(process, peer):
    assert next(process).data == b"reset"
    with pytest.raises(ConnectionResetError):
        peer.recv(1)


def test_a_rotation_through_any_controller_reaches_the_next_request(
    gate, site, policy, images, start_module_controller
):
    first, second, third = (new_value() for _ in range(3))
    spec = SandboxSpec(image=images.debian, name="rotated", secrets={"TOKEN": site.secret(first)})
    sandbox = gate.client().get_or_create(spec)
    with kept_alive(sandbox, site) as request:
        assert request() == "200 hello\n"
        sandbox.update(secrets={"TOKEN": Secret(value=second)})
        assert request() == "200 hello\n"
        replica = site.controller(start_module_controller, policy, state_dir=gate.state_dir)
        replica.client().get(sandbox.id).update(secrets={"TOKEN": Secret(value=third)})
        assert request() == "200 hello\n"
        assert [seen.credential for seen in site.requests[-3:]] == [first, second, third]
        assert len({seen.client_port for seen in site.requests[-3:]}) == 1

        sandbox.update(secrets={"TOKEN": None}, allow_hosts=[site.host])
        assert "a secret that was removed" in request()
    assert run(sandbox, 'echo "${TOKEN:-gone}"') == "gone\n"
    replica.stop()

    # A create's value is neither compared nor applied, so a stale caller undoes nothing.
    for value in (first, new_value()):
        again = SandboxSpec(
            image=images.debian, name="rotated", secrets={"TOKEN": site.secret(value)}
        )
        found = gate.client().get_or_create(again)
        assert (found.id, found.refresh().limits.secrets) == (sandbox.id, {})


def test_update_opens_and_closes_a_sandbox_that_had_no_network(
    gate, site, listener, peer_host, images
):
    sandbox, value = gate.client().create(SandboxSpec(image=images.debian)), new_value()
    state = sandbox.update(secrets={"TOKEN": site.secret(value)}, allow_hosts=[peer_host])
    assert state.limits.allow_hosts == (peer_host,) and "$TOKEN" in state.description
    assert state.limits.secrets == {"TOKEN": Secret(hosts=[site.host], headers=["authorization"])}

    with kept_alive(sandbox, site) as request, open_tunnel(sandbox, listener, peer_host) as tunnel:
        assert request() == "200 hello\n" and site.requests[-1].credential == value
        sandbox.update(allow_hosts=[])
        assert_reset(*tunnel)
        assert request() == "200 hello\n"
        assert len({seen.client_port for seen in site.requests[-2:]}) == 1
    eventually(lambda: audit_lines(gate, sandbox=sandbox.id, object=peer_host, outcome="REVOKED"))

    with sandbox.spawn(f'curl -sN -u "a:$TOKEN" {site.url}/events', timeout=120) as download:
        assert next(download).data == b"first\n"
        assert "no network" in sandbox.update(secrets={"TOKEN": None}).description
        assert download.wait().exit_code == 56
    site.proceed.release()
    assert "allow_hosts is empty" in curl(sandbox, f"http://{site.host}/", "--noproxy ''")


def ways_to_lose_the_record(host, controller, sandbox):
    """The first damages it, and the second removes it."""
    if host.name == "kubernetes":
        record = ("configmap", f"sandgate-{sandbox.id}", "-n", NAMESPACE)
        damage = '--patch={"data": {"mutable.json": "{"}}'
        return lambda: kubectl("patch", *record, damage), lambda: kubectl("delete", *record)
    records = controller.state_dir / "records/sandboxes.db"
    return lambda: records.write_bytes(os.urandom(4096)), records.unlink


def test_an_update_outlasts_restarts_and_a_lost_record_closes_everything(
    start_controller, site, peer_host, images, host
):
    controller, value = site.controller(start_controller), new_value()
    spec = SandboxSpec(
        image=images.debian, allow_hosts=[peer_host], secrets={"TOKEN": site.secret()}
    )
    sandbox = controller.client().create(spec)
    sandbox.update(secrets={"TOKEN": Secret(value=value)}, allow_hosts=[])
    controller.restart()
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"
    assert site.requests[-1].credential == value

    for lose in ways_to_lose_the_record(host, controller, sandbox):
        lose()
        for target in (site.host, peer_host):
            assert "lost or unreadable" in curl(sandbox, f"http://{target}/", "--noproxy ''")
        limits = sandbox.refresh().limits
        assert (limits.allow_hosts, limits.secrets) == ((), {})
    sandbox.update(secrets={"TOKEN": site.secret()})
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"


def test_an_operators_secret_is_read_again_when_its_file_changes(gate, site, cis_box):
    file = gate.directory / "site-token"
    with kept_alive(cis_box, site) as request:
        for saved in ("{}", "{}\n", "\ufeff{}\r\n\r\n"):
            value = new_value()
            file.write_bytes(saved.format(value).encode())
            assert request() == "200 hello\n" and site.requests[-1].credential == value
        file.unlink()
        shown = request()
    file.write_text(new_value())
    assert "missing or unusable" in shown and str(file) not in shown
    line = eventually(lambda: audit_lines(gate, verb="Secret", sandbox=cis_box.id, outcome="OK"))[0]
    assert (line["identity"], line["secret"], line["secret_name"]) == ("ci", "TOKEN", "site")


def test_a_secret_works_after_a_stop_and_a_start(site, cis_box):
    cis_box.stop()
    with refused("SANDBOX_NOT_RUNNING", "stopped"):
        cis_box.update(allow_hosts=[])
    cis_box.start()
    assert curl(cis_box, f"{site.url}/hello") == "hello\n200"


def test_a_create_and_an_update_stay_within_the_owners_policy(gate, ci, cis_box, site, images):
    as_admin = gate.client().get(cis_box.id)
    for secret, code, words in [
        (site.secret(), "POLICY_DENIED", "allow_hosts = "),
        (Secret(name="another"), "POLICY_DENIED", r'secrets = \["site", "another"\]'),
        (Secret(name="site", hosts=[site.host_of("other")]), "INVALID_ARGUMENT", "only for"),
        (Secret(name="site", headers=["Origin"]), "INVALID_ARGUMENT", "only for"),
    ]:
        with refused(code, words):
            ci.create(SandboxSpec(image=images.busybox, secrets={"T": secret}))
        for sandbox in (cis_box, as_admin):
            with refused(code, words):
                sandbox.update(secrets={"T": secret})
    with refused("POLICY_DENIED", "may not reach"):
        cis_box.update(allow_hosts=[site.host_of("other")])
    for variable in ("TOKEN", "ABSENT"):
        with refused("INVALID_ARGUMENT", "no such value to rotate"):
            cis_box.update(secrets={variable: Secret(value="a")})
    with refused("INVALID_ARGUMENT", "None to remove"):
        cis_box.update(secrets={})
    assert list(cis_box.refresh().limits.secrets) == ["TOKEN"]


def test_update_needs_its_own_capability_and_no_token_holds_it(gate, ci, cis_box, change_policy):
    plain = gate.client(gate.issue("plain"))
    assert "update" not in plain.who_am_i().capabilities
    with refused("INVALID_ARGUMENT", "no token can hold `update`"):
        cis_box.delegate(["update"], 60)
    holder = gate.client(token=cis_box.delegate(["exec", "control", "inspect"], 60))
    with refused("CAPABILITY_MISSING", "no token allows"):
        holder.get(cis_box.id).update(allow_hosts=[])

    change_policy("[identities.plain]", '[identities.plain]\ncapabilities = ["update"]')
    neighbour = caller_of(gate, "plain")
    error = neighbour.refusal("UpdateSandbox", id=cis_box.id, allow_hosts={})
    assert error.code == "SANDBOX_NOT_FOUND"


def test_an_edit_of_the_policy_does_not_make_a_mismatch(ci, site, images, change_policy):
    spec = SandboxSpec(image=images.busybox, name="same", secrets={"T": Secret(name="site")})
    first = ci.get_or_create(spec)
    change_policy(f'"{site.host}"', f'"{site.host}", "{site.host_of("other")}"')
    assert ci.get_or_create(spec).id == first.id
    assert (
        len(ci.create(dataclasses.replace(spec, name="new")).state.limits.secrets["T"].hosts) == 2
    )


def test_a_secret_that_the_policy_withdraws_stops_working(cis_box, site, change_policy):
    with kept_alive(cis_box, site) as request:
        assert request() == "200 hello\n"
        # The host stays allowed, so the connection stays open.
        change_policy('secrets = ["site"]', f'allow_hosts = ["{site.host}"]')
        assert "no longer allowed here" in request()


def test_a_removed_identity_loses_its_egress(gate, cis_box, listener, peer_host, change_policy):
    cis_box.update(allow_hosts=[peer_host])
    as_admin = gate.client().get(cis_box.id)
    with open_tunnel(as_admin, listener, peer_host) as tunnel:
        # `[default]` still lists the host.
        change_policy("[identities.ci]", "[identities.successor]")
        assert_reset(*tunnel)
    assert "policy no longer allows" in curl(as_admin, f"http://{peer_host}/", "")


@pytest.mark.not_on("kubernetes", reason="there all replicas share the records")
def test_a_replica_with_only_the_key_serves_named_secrets_and_refuses_the_rest(
    start_controller, site, policy, images, tmp_path
):
    (tmp_path / "key").write_text(os.urandom(32).hex())
    config = f'installation_key_file = "{tmp_path / "key"}"'
    controller, value = site.controller(start_controller, policy, config), new_value()
    (controller.directory / "site-token").write_text(value)
    client = controller.client()
    with refused("UNSUPPORTED", "installation_key_file"):
        client.create(SandboxSpec(image=images.debian, secrets={"TOKEN": site.secret()}))
    sandbox = client.create(
        SandboxSpec(image=images.debian, secrets={"TOKEN": Secret(name="site")})
    )
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"
    assert site.requests[-1].credential == value
    with refused("UNSUPPORTED", "`update` needs"):
        sandbox.update(allow_hosts=[])


def test_the_command_line_takes_a_value_from_a_variable_or_a_file(
    cli, gate, site, images, tmp_path
):
    first, second = new_value(), new_value()
    env = {"SANDGATE_CONFIG": str(gate.config), "TOKEN": first}
    flag = f"TOKEN,host={site.host}"
    box = succeeded(cli("create", "--secret", flag, images.debian, env=env)).strip()
    sandbox = gate.client().get(box)
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"

    (tmp_path / "token").write_text(f"{second}\n")
    flags = ["--secret", f"TOKEN,file={tmp_path / 'token'}", "--allow-host", "a.invalid"]
    limits = parsed(cli("update", "--json", box, *flags, env=env))["limits"]
    assert limits["allow_hosts"] == ["a.invalid"]
    assert limits["secrets"]["TOKEN"]["hosts"] == [site.host]
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"
    assert [seen.credential for seen in site.requests[-2:]] == [first, second]

    done = cli("update", box, "--secret", f"TOKEN={first}", env=env)
    assert b"never an argument" in done.stderr and first.encode() not in done.stderr
    flags = ["--remove-secret", "TOKEN", "--no-hosts"]
    limits = parsed(cli("update", "--json", box, *flags, env=env))["limits"]
    assert (limits["allow_hosts"], limits["secrets"]) == ([], {})
