"""A TCP proxy in front of a controller, which can cut, delay or lose traffic."""

import contextlib
import math
import socket
import tempfile
import threading
import time
import tomllib
from pathlib import Path

import tomli_w

DIRECTIONS = ("requests", "answers")


class LinkProxy:
    """Clients that use `config` reach the controller through it.

    Set `idle_limit` to drop each connection that carries nothing for that many seconds.
    `connections` counts those accepted, and `idle_drops` those dropped as idle.
    `received` counts the bytes of "requests" and of "answers", whatever became of them.
    """

    def __init__(self, controller, config=None, idle_limit=None):
        self.idle_limit = idle_limit
        self.connections = 0
        self.idle_drops = 0
        self.lost_bytes = 0
        self.received = dict.fromkeys(DIRECTIONS, 0)
        self.holding = threading.Event()
        self._ignored = set()
        host, port = controller.endpoint.rsplit(":", 1)
        self._upstream = (host, int(port))
        self._last_active = {}
        self._allowance = dict.fromkeys(DIRECTIONS, math.inf)
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self.endpoint = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.config = Path(tempfile.mkdtemp(dir=controller.directory), "client.toml")
        self._write_config(Path(config or controller.config))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def cut(self):
        """Breaks every open connection. New ones are still accepted."""
        for link in list(self._last_active):
            self._drop(link)

    def lose(self, what):
        """Discards the "requests" or the "answers" of the open connections, into `lost_bytes`."""
        side = DIRECTIONS.index(what)
        self._ignored.update(link[side] for link in list(self._last_active))

    def hold(self, what, after=0):
        """Lets about `after` more bytes of "requests" or "answers" pass, and holds back the rest.

        `holding` is set once there are bytes to hold back. This applies to new connections too.
        """
        with self._changed:
            self._allowance[what] = after
            self.holding.clear()
            self._changed.notify_all()

    def stall(self):
        """Holds back all bytes, both ways, until `resume`."""
        for what in DIRECTIONS:
            self.hold(what)

    def resume(self):
        for what in DIRECTIONS:
            self.hold(what, after=math.inf)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._thread.join()
        self._listener.close()
        self.cut()
        self.resume()

    def _write_config(self, original):
        keys = tomllib.loads(original.read_text())
        paths = {key: str(original.parent / keys[key]) for key in ("ca", "cert", "key")}
        self.config.write_text(tomli_w.dumps({**keys, **paths, "endpoint": self.endpoint}))

    def _serve(self):
        while not self._closed.is_set():
            with contextlib.suppress(TimeoutError):
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()
            for link, active in list(self._last_active.items()):
                if self.idle_limit and time.monotonic() - active[0] > self.idle_limit:
                    self.idle_drops += 1
                    self._drop(link)

    def _relay(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self._upstream) as far:
            link = (near, far)
            for end in link:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            active = self._last_active[link] = [time.monotonic()]
            back = threading.Thread(target=self._copy, args=(link, "answers", active), daemon=True)
            back.start()
            self._copy(link, "requests", active)
            back.join()

    def _copy(self, link, what, active):
        source, sink = link if what == "requests" else reversed(link)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self._wait_until_allowed(link, what, len(data))
                active[0] = time.monotonic()
                if source in self._ignored:
                    self.lost_bytes += len(data)
                else:
                    sink.sendall(data)
        self._drop(link)

    def _wait_until_allowed(self, link, what, size):
        with self._changed:
            self.received[what] += size
            while link in self._last_active and self._allowance[what] <= 0:
                self.holding.set()
                self._changed.wait()
            self._allowance[what] -= size

    def _drop(self, link):
        if self._last_active.pop(link, None):
            for end in link:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            with self._changed:
                self._changed.notify_all()
