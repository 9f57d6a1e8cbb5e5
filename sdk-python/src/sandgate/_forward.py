"""Forwards a port on this machine's loopback to a port in a sandbox."""

import contextlib
import logging
import selectors
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

import grpc

from sandgate._blocking.calls import Attempt
from sandgate._connection import Connection
from sandgate._errors import SandboxError, error_for, invalid
from sandgate._limits import CHUNK_BYTES
from sandgate._retry import Retry
from sandgate.v1 import network_pb2 as pb

logger = logging.getLogger("sandgate")

_ACCEPT_RETRY_SECONDS = 0.5


def try_connecting(connection: Connection, sandbox_id: str, port: int) -> None:
    """Opens and ends one connection, and raises the controller's refusal if there is one."""
    requests = iter([pb.ForwardPortRequest(sandbox_id=sandbox_id, port=port)])
    with Attempt(Retry(connection)) as attempt:
        call = attempt.start(lambda api: api.network.ForwardPort, requests)
        try:
            next(call, None)
        except grpc.RpcError as error:
            raise attempt.translate(error) from None
        finally:
            call.cancel()


class PortForward:
    """Listens on `127.0.0.1:port` until it is closed.

    A connection that cannot be forwarded is reset; the cause is logged, and kept in `last_error`.
    Threads serve the connections, so that a coroutine may use the port with a blocking library.
    """

    def __init__(self, connection: Connection, sandbox_id: str, port: int, local_port: int) -> None:
        if not 0 < port < 65536:
            raise invalid("port", f"must be from 1 to 65535, not {port}")
        try:
            self._listener = socket.create_server(("127.0.0.1", local_port))
        except (OSError, OverflowError) as error:
            message = f"cannot listen on port {local_port}: {error}. Give 0 for any free port"
            raise error_for("INVALID_ARGUMENT", message, {"field": "local_port"}) from error
        self.port: int = self._listener.getsockname()[1]
        self.last_error: SandboxError | None = None
        self._connection = connection
        self._opening = pb.ForwardPortRequest(sandbox_id=sandbox_id, port=port)
        self._open: dict[socket.socket, Any] = {}
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops listening, and ends the open connections."""
        with contextlib.suppress(OSError), self._stop:
            self._stop.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for peer, call in self._open.copy().items():
            call.cancel()
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        self._listener.setblocking(False)
        with self._listener, self._stopped, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    self._begin(self._listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:
                    # Out of descriptors, most likely: the next connection to end frees one.
                    logger.warning("port %d cannot accept a connection: %s", self.port, error)
                    time.sleep(_ACCEPT_RETRY_SECONDS)

    def _begin(self, peer: socket.socket) -> None:
        peer.setblocking(True)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        requests = self._requests(peer)
        try:
            attempt = Attempt(Retry(self._connection))
            call = attempt.start(lambda api: api.network.ForwardPort, requests)
        except RuntimeError:
            peer.close()  # The client is closed.
            return
        self._open[peer] = call
        threading.Thread(target=self._relay, args=(peer, attempt, call), daemon=True).start()

    def _requests(self, peer: socket.socket) -> Iterator[pb.ForwardPortRequest]:
        yield self._opening
        try:
            while data := peer.recv(CHUNK_BYTES):
                yield pb.ForwardPortRequest(data=data)
        except OSError:
            # A reset must not reach the server as a clean end.
            if call := self._open.get(peer):
                call.cancel()

    def _relay(self, peer: socket.socket, attempt: Attempt, call: Any) -> None:
        try:
            for response in call:
                peer.sendall(response.data)
                if response.eof:
                    peer.shutdown(socket.SHUT_WR)
        except grpc.RpcError as error:
            if not call.cancelled():
                self.last_error = attempt.translate(error)
                self._connection.reload_credentials()
                logger.warning("forwarding port %d failed: %s", self._opening.port, self.last_error)
            with contextlib.suppress(OSError):
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        except OSError:
            pass  # The local peer has left.
        finally:
            call.cancel()
            attempt.close()
            del self._open[peer]
            # This wakes the thread that reads the peer.
            with contextlib.suppress(OSError), peer:
                peer.shutdown(socket.SHUT_RD)
