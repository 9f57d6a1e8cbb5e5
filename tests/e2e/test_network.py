"""`allow_hosts`: what a sandbox reaches through its proxy, and what it is refused.

Every host here is a name in `localhost`, which the controller takes for its own loopback without
asking a resolver. So nothing leaves this machine, whatever is allowed or refused.
"""

import json
import random
import socket
import ssl
from types import SimpleNamespace

import pytest
from certificates import sign
from cryptography import x509
from loopback_servers import Reverse, Server, Upstream, file_server, write_repository, write_wheel

from harness import eventually
from harness.controller import StartError
from sandgate import PermissionDeniedError, SandboxSpec

NO_UPSTREAM = '[sandboxes.egress]\nupstream_proxy = ""'
OPEN_LOOPBACK = '[identities.admin]\nprivate_addresses = ["127.0.0.1/32"]'
CLOSED = "version = 1"
# A sandbox keeps `localhost` to itself, unless told otherwise.
THROUGH_PROXY = {"no_proxy": "", "NO_PROXY": ""}
LARGE = random.Random(1).randbytes(8 << 20)

TUNNEL = """
import os, socket, sys, urllib.parse
def tunnel(target):
    proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
    peer = socket.create_connection((proxy.hostname, proxy.port))
    peer.sendall(f"CONNECT {target} HTTP/1.1\\r\\n\\r\\n".encode())
    reader = peer.makefile("rb")
    head = list(iter(reader.readline, b"\\r\\n"))
    return peer, reader, int(head[0].split()[1])
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    (root / "hello").write_text("hello\n")
    (root / "large").write_bytes(LARGE)
    write_wheel(root / "simple/greeter")
    write_repository(root / "project")
    ca = sign("test ca", ca=True)
    leaf = ca.sign("site", names=[x509.DNSName("files.localhost")])
    (root / "site.pem").write_bytes(leaf.cert + leaf.key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(root / "site.pem")
    with (
        file_server(root) as plain,
        file_server(root, tls) as secure,
        file_server(root) as other,
        Server(Reverse) as reverse,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        deaf_port = deaf.getsockname()[1]
        yield SimpleNamespace(
            http=f"http://files.localhost:{plain.port}",
            https=f"https://files.localhost:{secure.port}",
            allowed=[
                f"files.localhost:{plain.port}",
                f"files.localhost:{secure.port}",
                f"*.wild.localhost:{plain.port}",
                f"127.0.0.1:{reverse.port}",
                f"deaf.localhost:{deaf_port}",
            ],
            ca=ca.cert,
            plain=plain,
            other=other,
            reverse=reverse,
            deaf_port=deaf_port,
        )


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller(NO_UPSTREAM, OPEN_LOOPBACK)


@pytest.fixture(scope="module")
def fence(images, site):
    """Makes a sandbox that may reach the site. Its controller's clean-up removes it."""

    def create(controller):
        spec = SandboxSpec(image=images.debian, allow_hosts=site.allowed)
        sandbox = controller.client().create(spec)
        sandbox.write_file("ca.pem", site.ca)
        return sandbox

    return create


@pytest.fixture(scope="module")
def fenced(fence, gate):
    return fence(gate)


def run(sandbox, command):
    return sandbox.exec(command, env=THROUGH_PROXY, merge_output=True, timeout=120).text


def curl(sandbox, url):
    return run(sandbox, f"curl -sS --cacert ca.pem -w '%{{http_code}}' {url}")


def audited(controller, target):
    def lines():
        parsed = (
            json.loads(line)
            for line in controller.log_text().split("\n")[:-1]
            if '"Egress"' in line
        )
        return [line for line in parsed if line["object"] == target]

    return eventually(lines)[-1]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_curl_git_and_pip_reach_an_allowed_host(fenced, site, scheme):
    url = getattr(site, scheme)
    assert curl(fenced, f"{url}/hello") == "hello\n200"
    assert run(fenced, f"curl -sS --cacert ca.pem -o large {url}/large") == ""
    assert fenced.read_file("large") == LARGE

    clone = f"GIT_SSL_CAINFO=$PWD/ca.pem git clone -q {url}/project/.git {scheme}"
    assert run(fenced, f"{clone} && cat {scheme}/README") == "hello from git\n"

    trust = "--cert ca.pem" if scheme == "https" else "--trusted-host files.localhost"
    pip = f"python3 -m pip install --disable-pip-version-check {trust} --index-url {url}/simple"
    shown = run(fenced, f"{pip} --target {scheme} greeter && cd {scheme} && python3 -m greeter")
    assert shown.endswith("hello from a wheel\n")


def test_a_connection_is_audited_with_the_address_that_was_dialled(gate, fenced, site):
    target = f"a.b.wild.localhost:{site.plain.port}"
    assert curl(fenced, f"http://{target}/hello") == "hello\n200"
    line = audited(gate, target)
    assert (line["identity"], line["sandbox"]) == ("admin", fenced.id)
    assert (line["allowed"], line["outcome"], line["dialed"]) == (True, "OK", "127.0.0.1")


def test_another_port_or_name_is_refused_with_its_reason_and_audited(gate, fenced, site):
    for target in (f"files.localhost:{site.other.port}", f"wild.localhost:{site.plain.port}"):
        shown = curl(fenced, f"http://{target}/hello")
        assert f"refused {target}" in shown and "allow_hosts" in shown and shown.endswith("403")
        assert "403" in curl(fenced, f"https://{target}/hello")
        line = audited(gate, target)
        assert (line["allowed"], line["outcome"]) == (False, "HOST_NOT_ALLOWED")
    assert site.other.connections == 0


def test_an_entry_can_allow_every_port_of_one_host(gate, images, site):
    spec = SandboxSpec(image=images.debian, allow_hosts=["files.localhost:*"])
    with gate.client().managed(spec) as sandbox:
        assert sandbox.exec(["curl", "-sS", f"{site.http}/hello"]).text == "hello\n"
        refused = sandbox.exec(["curl", "-sS", f"http://other.localhost:{site.plain.port}/hello"])
        assert "allow_hosts" in refused.text


def test_a_kept_connection_does_not_carry_a_request_to_another_host(fenced, site):
    shown = curl(fenced, f"{site.http}/hello http://files.localhost:{site.other.port}/hello")
    assert shown.startswith("hello\n200") and shown.endswith("403")


def test_an_allowed_host_that_does_not_answer_is_a_bad_gateway(fenced, site):
    shown = curl(fenced, f"http://deaf.localhost:{site.deaf_port}/")
    assert "could not reach" in shown and shown.endswith("502")


def test_a_program_that_ignores_the_proxy_reaches_nothing(fenced, host, site):
    before = site.plain.connections
    direct = fenced.exec(f"curl -sS --noproxy '*' http://127.0.0.1:{site.plain.port}/hello")
    assert (direct.exit_code, site.plain.connections) == (7, before)
    # A pod has routes, which its policy closes: tests/kubernetes tries them.
    if host.name != "kubernetes":
        assert fenced.read_file("/proc/net/route").splitlines()[1:] == []


def test_a_tunnel_passes_a_half_close_on(fenced, site):
    script = f"""{TUNNEL}
peer, reader, _ = tunnel("127.0.0.1:{site.reverse.port}")
peer.sendall(sys.stdin.buffer.read())
peer.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(reader.read())
"""
    assert fenced.exec(["python3", "-c", script], stdin=LARGE).stdout == LARGE[::-1]


def test_open_connections_are_bounded_and_closed_ones_count_no_more(fence, gate, site):
    sandbox = fence(gate)
    script = f"""{TUNNEL}
held = [tunnel("127.0.0.1:{site.reverse.port}") for _ in range(129)]
print([status for _, _, status in held].count(200), held[-1][1].read())
"""
    shown = run(sandbox, ["python3", "-c", script])
    assert shown.startswith("128 ") and "128 connections open" in shown
    eventually(lambda: curl(sandbox, f"{site.http}/hello") == "hello\n200")


def test_a_private_address_needs_the_policy_and_follows_its_changes(start_controller, fence, site):
    controller = start_controller(NO_UPSTREAM, CLOSED)
    sandbox, before = fence(controller), site.plain.connections
    shown = curl(sandbox, f"{site.http}/hello")
    assert "loopback address" in shown and "private_addresses" in shown and shown.endswith("403")
    assert audited(controller, site.allowed[0])["outcome"] == "ADDRESS_NOT_ALLOWED"
    assert site.plain.connections == before
    controller.write_policy(OPEN_LOOPBACK)
    eventually(lambda: curl(sandbox, f"{site.http}/hello") == "hello\n200")


def test_an_allowed_loopback_address_is_reached_or_refused_at_the_create(
    gate, client, images, site
):
    target = f"127.0.0.1:{site.plain.port}"
    spec = SandboxSpec(image=images.debian, allow_hosts=[target])
    with pytest.raises(PermissionDeniedError, match=r'private_addresses = \["127.0.0.1"\]'):
        client.create(spec)

    with gate.client().managed(spec) as sandbox:
        assert sandbox.exec(f"curl -sS http://{target}/hello").text == "hello\n"
        # The address's other ports are still the sandbox's own.
        sandbox.write_file("own", "inside\n")
        with sandbox.spawn("python3 -m http.server --bind 127.0.0.1 8000") as server:
            next(server)
            for option in ("", "--proxytunnel"):
                assert sandbox.exec(f"curl -sS {option} 127.0.0.1:8000/own").text == "inside\n"


def test_a_background_program_reaches_its_host_after_a_restart(start_controller, fence, site):
    controller = start_controller(NO_UPSTREAM, OPEN_LOOPBACK)
    sandbox = fence(controller)
    run(sandbox, f"while :; do curl -s -m 5 {site.http}/hello?again; sleep 0.2; done >log 2>&1 &")
    eventually(lambda: any("again" in line for line in site.plain.requests))
    controller.kill()
    controller.start()
    # No call names the sandbox: the controller must find it by itself.
    seen = len(site.plain.requests)
    eventually(lambda: len(site.plain.requests) > seen + 1)
    assert "403" in curl(sandbox, f"http://files.localhost:{site.other.port}/hello")


@pytest.mark.parametrize("resolves", [False, True])
def test_an_upstream_proxy_gets_the_checked_address_or_the_name(
    start_controller, fence, site, resolves
):
    with Server(Upstream) as upstream:
        config = f"""[sandboxes.egress]
            upstream_proxy = "http://{Upstream.CREDENTIALS}@127.0.0.1:{upstream.port}"
            no_proxy = ["wild.localhost"]
            upstream_resolves = {str(resolves).lower()}"""
        controller = start_controller(config, OPEN_LOOPBACK)
        sandbox = fence(controller)
        assert curl(sandbox, f"{site.https}/hello") == "hello\n200"
        assert curl(sandbox, f"http://a.wild.localhost:{site.plain.port}/hello") == "hello\n200"
        assert curl(sandbox, f"http://files.localhost:{site.other.port}/").endswith("403")
    host = "files.localhost" if resolves else "127.0.0.1"
    assert upstream.requests == [f"{host}:{site.https.rpartition(':')[2]}"]
    assert "cret" not in controller.log_text().replace("secret", "")


def test_a_proxy_in_the_environment_is_used_and_never_gone_around(start_controller, fence, site):
    with Server(Upstream) as upstream:
        env = {"https_proxy": f"http://127.0.0.1:{upstream.port}", "no_proxy": "none.localhost"}
        sandbox = fence(start_controller(policy=OPEN_LOOPBACK, env=env))
        before = site.plain.connections
        shown = curl(sandbox, f"{site.http}/hello")
    assert "status 407" in shown and shown.endswith("502")
    assert site.plain.connections == before


def test_a_bad_upstream_proxy_stops_the_start_and_is_not_quoted(start_controller):
    with pytest.raises(StartError, match="upstream_proxy") as raised:
        start_controller('[sandboxes.egress]\nupstream_proxy = "socks5://me:hunter2@127.0.0.1:1"')
    assert "hunter2" not in str(raised.value)
