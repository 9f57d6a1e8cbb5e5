"""A proxy in front of the engine's socket, to watch, delay or alter a controller's requests."""

import contextlib
import http.client
import json
import os
import re
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any


class EngineProxy:
    """A controller that is started with `env` reaches the engine through this proxy.

    `sent` collects what the controller sends, and `rewrite` may change each piece of that. While
    `down` is set, connections are closed at once. `alter` and `fail` change the replies to requests
    that have no body; a later call with the same pattern replaces an earlier one.
    """

    def __init__(self):
        self.sent = bytearray()
        self.rewrite = lambda data: data
        self.down = False
        self.holding = threading.Event()
        self._held = None
        self._replies = {}
        self._released = threading.Event()
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._directory = tempfile.TemporaryDirectory()
        path = Path(self._directory.name, "engine.sock")
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self._server = socketserver.ThreadingUnixStreamServer(str(path), self._relay)
        self._server.daemon_threads = True
        # As an engine does. The default of five would refuse a burst.
        self._server.socket.listen(socket.SOMAXCONN)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def hold(self, pattern):
        """Holds back the requests that match a compiled pattern. The first sets `holding`."""
        self._held = pattern

    def release(self, deliver=True):
        self._deliver, self._held = deliver, None
        self._released.set()

    def alter(self, pattern: bytes, change: Callable[[Any], Any]) -> None:
        """Passes the JSON of each successful reply to a matching GET through `change`."""

        def reply(path: str) -> tuple[int, Any]:
            with contextlib.closing(http.client.HTTPConnection("engine")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self._engine)
                connection.request("GET", path)
                response = connection.getresponse()
                document = json.load(response)
            return response.status, change(document) if response.status == 200 else document

        self._replies[pattern] = reply

    def fail(self, pattern: bytes, status: int, message: str, once: bool = False) -> None:
        """Answers the matching requests with an error, in the engine's place."""

        def reply(_: str) -> tuple[int, Any]:
            if once:
                del self._replies[pattern]
            return status, {"message": message}

        self._replies[pattern] = reply

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release(deliver=False)
        self._server.shutdown()
        self._server.server_close()
        self._directory.cleanup()

    def _relay(self, near, *_):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as far:
            far.connect(self._engine)
            back = threading.Thread(target=copy, args=(far, near, bytes), daemon=True)
            back.start()
            copy(near, far, lambda data: self._answer(self._inspect(data), near))
            back.join()

    def _inspect(self, data):
        self.sent += data
        if self.down:
            raise ConnectionAbortedError
        if (held := self._held) and held.search(data):
            self.holding.set()
            self._released.wait()
            if not self._deliver:
                raise ConnectionAbortedError
        return self.rewrite(data)

    def _answer(self, data: bytes, near: socket.socket) -> bytes:
        """Gives what is left to send to the engine."""
        for pattern, reply in list(self._replies.items()):
            if re.match(pattern, data):
                status, document = reply(data.split()[1].decode())
                body = json.dumps(document).encode()
                near.sendall(
                    b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(body)) + body
                )
                return b""
        return data


def copy(source, sink, change):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
