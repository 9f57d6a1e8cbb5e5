"""An HTTPS site on loopback that wants a token, and a controller that trusts it.

Its names are in `localhost`, so nothing leaves this machine.
"""

import base64
import hashlib
import http.server
import os
import socket
import ssl
import struct
import subprocess
import threading
import uuid
from typing import NamedTuple

from certificates import LOOPBACK, sign
from cryptography import x509
from loopback_servers import Server

from sandgate import Secret

NO_UPSTREAM = '[sandboxes.egress]\nupstream_proxy = ""'
OPEN_LOOPBACK = '[default]\nprivate_addresses = ["127.0.0.0/8"]\n'
BLOCK = bytes(range(256)) * 4096
BEARER = '-H "Authorization: Bearer $TOKEN"'


def new_value():
    return f"real-{uuid.uuid4().hex}"


def run(sandbox, command, **options):
    return sandbox.exec(command, merge_output=True, timeout=120, **options).text


def curl(sandbox, url, options=BEARER):
    """The response's body, and then its status."""
    return run(sandbox, f"curl -sS -w '%{{http_code}}' {options} {url}")


def server_context(directory, signed):
    path = directory / f"{uuid.uuid4().hex}.pem"
    path.write_bytes(signed.cert + signed.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


class Seen(NamedTuple):
    path: str
    headers: str
    credential: str | None
    client_port: int


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.site.root)

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True

    def credential(self):
        scheme, _, text = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            return base64.b64decode(text).decode().partition(":")[2]
        return text or self.headers.get("X-Api-Key")

    def answer(self):
        credential = self.credential()
        seen = Seen(self.path, str(self.headers), credential, self.client_address[1])
        self.server.requests.append(seen)
        if not (credential or "").startswith("real-"):
            self.send(b"who are you\n", 401, [("WWW-Authenticate", 'Basic realm="site"')])
        elif route := getattr(self, f"serve_{self.path.split('/')[1]}", None):
            route()
        else:
            super().do_GET()

    do_GET = do_POST = do_PUT = do_TRACE = answer

    def send(self, body, status=200, headers=()):
        self.start(status, [*headers, ("Content-Length", len(body))])
        self.wfile.write(body)

    def start(self, status, headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def body(self):
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
            return
        left = int(self.headers.get("Content-Length", 0))
        while left and (block := self.rfile.read(min(left, len(BLOCK)))):
            left -= len(block)
            yield block

    def serve_hello(self):
        self.send(b"hello\n")

    def serve_digest(self):
        digest = hashlib.sha256()
        for block in self.body():
            digest.update(block)
        self.send(digest.hexdigest().encode())

    def serve_blocks(self):
        count = int(self.path.split("/")[2])
        self.start(200, [("Content-Length", count * len(BLOCK))])
        for _ in range(count):
            self.wfile.write(BLOCK)

    def serve_redirect(self):
        self.send(b"", 302, [("Location", f"{self.server.site.url_of('other')}/hello")])

    def serve_events(self):
        """The second event waits until the test has seen the first."""
        self.start(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        self.wfile.write(b"6\r\nfirst\n\r\n")
        if self.server.site.proceed.acquire(timeout=120):
            self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n")

    def serve_ending(self):
        """A body that only the connection's end delimits."""
        self.start(200, [("Connection", "close")])
        self.wfile.write(b"partial\n")
        if self.path.endswith("reset") and self.server.site.proceed.acquire(timeout=120):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def serve_git(self):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.site.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        reply = subprocess.check_output(
            ["git", "http-backend"], input=b"".join(self.body()), env=env
        )
        head, _, body = reply.partition(b"\r\n\r\n")
        self.send(body, headers=[line.split(": ", 1) for line in head.decode().split("\r\n")])


class Site(Server):
    """It serves `api.localhost` and `other.localhost`, and accepts any value from `new_value`."""

    def __init__(self, root, ca=None):
        self.site, self.root = self, root
        self.proceed = threading.Semaphore(0)
        self.ca = ca or sign("test ca", ca=True)
        self.ca_file = root / f"{uuid.uuid4().hex}.pem"
        self.ca_file.write_bytes(self.ca.cert)
        names = [x509.DNSName("api.localhost"), x509.DNSName("other.localhost"), *LOOPBACK]
        self.tls = server_context(root, self.ca.sign("site", names=names))
        super().__init__(Handler, self.tls)
        self.host, self.url = self.host_of("api"), self.url_of("api")

    def host_of(self, name):
        return f"{name}.localhost:{self.port}"

    def url_of(self, name):
        return f"https://{self.host_of(name)}"

    def secret(self, value=None, **fields):
        return Secret(**{"value": value or new_value(), "hosts": [self.host], **fields})

    def controller(self, start, policy="", config="", **options):
        env = {"SSL_CERT_FILE": self.ca_file, "SANDGATE_LOG_LEVEL": "debug"}
        return start(f"{config}\n{NO_UPSTREAM}", OPEN_LOOPBACK + policy, env=env, **options)
