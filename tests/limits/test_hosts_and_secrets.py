"""The limits of a request through a sandbox's proxy. The host is a server on loopback."""

import socket
import socketserver
import time

import pytest
from loopback_servers import Server
from private_site import Site

from harness.outcomes import output
from limits.edges import KIB, MIB, times_out_after
from sandgate import SandboxSpec, Secret

# Sends its input to the proxy, or with an argument through TLS to that host. Prints the status.
SEND = """
import os, socket, ssl, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
peer = socket.create_connection((proxy.hostname, proxy.port))
for host in sys.argv[1:]:
    peer.sendall(f"CONNECT {host} HTTP/1.1\\r\\n\\r\\n".encode())
    peer.recv(1000)
    peer = ssl.create_default_context().wrap_socket(peer, server_hostname=host.split(":")[0])
peer.sendall(sys.stdin.buffer.read())
print(peer.recv(1000).split()[1].decode())
"""
# Sends its input to the proxy many times, each time on a new connection. Prints the statuses.
REPEAT = """
import os, socket, sys, urllib.parse
proxy, head = urllib.parse.urlsplit(os.environ["https_proxy"]), sys.stdin.buffer.read()
for _ in range(int(sys.argv[1])):
    with socket.create_connection((proxy.hostname, proxy.port)) as peer:
        peer.sendall(head)
        print(peer.recv(1000).split()[1].decode())
"""
VALUES = {f"S{number}": f"{number}:".ljust(8 * KIB, "v") for number in range(16)}


class AnyHead(socketserver.StreamRequestHandler):
    """`http.server` has lower limits than the proxy."""

    def handle(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line.decode())
        self.server.requests.append("".join(lines))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.RequestHandlerClass = AnyHead
        yield site


@pytest.fixture(scope="module")
def plain_host():
    with Server(AnyHead) as server:
        yield f"plain.localhost:{server.port}"


@pytest.fixture(scope="module")
def box(start_module_controller, site, plain_host, images):
    secrets = {name: site.secret(value) for name, value in VALUES.items()}
    spec = SandboxSpec(image=images.debian, allow_hosts=[plain_host], secrets=secrets)
    return site.controller(start_module_controller).client().create(spec)


def status(box, head, *tunnel):
    return int(output(box, ["python3", "-c", SEND, *tunnel], stdin=head + "\r\n\r\n"))


def with_headers(start, count):
    return start + "".join(f"\r\nX-{number}: x" for number in range(count - 1))


def with_size(start, size):
    return f"{start}\r\nX: ".ljust(size - len("\r\n\r\n"), "x")


@pytest.mark.parametrize(("head", "limit"), [(with_size, 64 * KIB), (with_headers, 128)])
def test_a_head_for_the_proxy(box, plain_host, head, limit):
    start = f"GET http://{plain_host}/ HTTP/1.1\r\nHost: {plain_host}"
    assert [status(box, head(start, each)) for each in (limit, limit + 1)] == [200, 431]


@pytest.mark.parametrize(
    ("head", "size", "expected"),
    [
        (with_size, 128 * KIB, 200),
        (with_size, 128 * KIB + 1, 431),
        (with_headers, 100, 200),
        (with_headers, 101, 431),
    ],
)
def test_a_head_for_a_secrets_host(box, site, head, size, expected):
    assert status(box, head(f"GET / HTTP/1.1\r\nHost: {site.host}", size), site.host) == expected


def test_all_of_the_largest_secrets_in_one_request(box, site):
    placeholders = output(box, ["printenv", *VALUES]).split()
    head = f"GET / HTTP/1.1\r\nHost: {site.host}\r\nAuthorization: {' '.join(placeholders)}"
    assert status(box, head, site.host) == 200
    assert " ".join(VALUES.values()) in site.requests[-1]
    assert status(box, f"{head} {placeholders[0]}", site.host) == 403


@pytest.mark.parametrize(("size", "trusted"), [(4 * MIB, True), (4 * MIB + 1, False)])
def test_an_images_root_certificates(make_image, create, size, trusted):
    roots = b"# the image's own".ljust(size, b"\n")
    image = make_image({"/etc/ssl/cert.pem": roots})
    box = create(image=image, secrets={"TOKEN": Secret(value="v", hosts=["api.localhost"])})
    assert (roots in box.exec('cat "$SSL_CERT_FILE"').stdout) == trusted


def test_the_rate_of_new_connections(box, plain_host):
    head = f"GET http://{plain_host}/ HTTP/1.1\r\nHost: {plain_host}\r\n\r\n"
    count, began = 256 + 1000, time.monotonic()
    assert output(box, ["python3", "-c", REPEAT, str(count)], stdin=head) == "200\n" * count
    assert time.monotonic() - began > 9.9


def test_the_rate_of_placeholders(box, site):
    # Each request makes 16 uses, so that the rate of connections does not slow them.
    count = (256 + 4000) // 16
    script = f"""
import os, ssl, urllib.request
tls, headers = ssl.create_default_context(), dict(Authorization=" ".join([os.environ["S0"]] * 16))
for _ in range({count}):
    request = urllib.request.Request("{site.url}", headers=headers)
    print(urllib.request.urlopen(request, context=tls).status)
"""
    began = time.monotonic()
    assert output(box, ["python3", "-c", script]) == "200\n" * count
    assert time.monotonic() - began > 7.9


def test_the_time_to_connect(start_controller, site, images):
    # Once its backlog is full, a listener answers no further attempt.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        host = f"127.0.0.1:{full.getsockname()[1]}"
        spec = SandboxSpec(image=images.debian, allow_hosts=[host])
        box = site.controller(start_controller).client().create(spec)
        with times_out_after(20):
            assert status(box, f"CONNECT {host} HTTP/1.1") == 502


@pytest.mark.not_on("kubernetes", reason="it enters the container through the engine")
def test_the_wait_for_a_controller(start_controller, site, plain_host, images, engine):
    controller = site.controller(start_controller)
    box = controller.client().create(SandboxSpec(image=images.debian, allow_hosts=[plain_host]))
    proxy = output(box, "printenv http_proxy").strip()
    curl = ["curl", "-so", "/dev/null", "-w", "%{http_code}", "--noproxy", "", "-x", proxy]
    container = engine.containers.get(box.container_id)
    assert container.exec_run([*curl, plain_host]).output == b"200"
    controller.stop()
    with times_out_after(5):
        assert container.exec_run([*curl, plain_host]).output == b"503"
