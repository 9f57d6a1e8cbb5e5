"""Small servers on this machine's loopback, for a sandbox to reach through its proxy."""

import contextlib
import functools
import http.server
import socket
import socketserver
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.connections = 0
        self.requests = []
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        self.server.requests.append(self.requestline)


def file_server(directory, tls=None):
    return Server(functools.partial(Files, directory=directory), tls)


class Reverse(socketserver.StreamRequestHandler):
    """Answers only once the peer has half-closed."""

    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])


class Upstream(socketserver.StreamRequestHandler):
    """An operator's proxy. It wants a password, and takes every host for this machine."""

    AUTHORIZATION = "Proxy-Authorization: Basic b3BzOnNAY3JldA=="
    CREDENTIALS = "ops:s%40cret"

    def handle(self):
        head = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
        target = head[0].split()[1]
        if self.AUTHORIZATION not in head:
            self.wfile.write(b"HTTP/1.1 407 Who are you\r\n\r\n")
            return
        self.server.requests.append(target)
        with socket.create_connection(("127.0.0.1", int(target.rpartition(":")[2]))) as host:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with ThreadPoolExecutor(1) as pool:
                pool.submit(pump, host, self.connection)
                pump(self.connection, host)


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def write_wheel(directory):
    directory.mkdir(parents=True)
    with zipfile.ZipFile(directory / "greeter-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", "print('hello from a wheel')")
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"greeter-1.0.dist-info/{name}", content)


def write_repository(directory):
    directory.mkdir()
    (directory / "README").write_text("hello from git\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", directory]
    commit = ["commit", "--no-gpg-sign", "--no-verify", "-m", "First"]
    for step in (["init"], ["add", "."], commit, ["update-server-info"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
