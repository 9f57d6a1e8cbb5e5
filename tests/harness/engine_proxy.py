"""A proxy in front of the engine's socket, to watch, delay or alter a controller's requests."""

import contextlib
import os
import socket
import socketserver
import tempfile
import threading
from pathlib import Path


class EngineProxy:
    """A controller that is started with `env` reaches the engine through this proxy.

    `sent` collects what the controller sends, and `rewrite` may change each piece of that. While
    `down` is set, connections are closed at once.
    """

    def __init__(self):
        self.sent = bytearray()
        self.rewrite = lambda data: data
        self.down = False
        self.holding = threading.Event()
        self._held = None
        self._released = threading.Event()
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._directory = tempfile.TemporaryDirectory()
        path = Path(self._directory.name, "engine.sock")
        self.env = {"DOCKER_HOST": f"unix://{path}"}
        self._server = socketserver.ThreadingUnixStreamServer(str(path), self._relay)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def hold(self, pattern):
        """Holds back the requests that match a compiled pattern. The first sets `holding`."""
        self._held = pattern

    def release(self, deliver=True):
        self._deliver, self._held = deliver, None
        self._released.set()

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
            copy(near, far, self._inspect)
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


def copy(source, sink, change):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(change(data))
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
