"""A web server of a test's own, for the cluster to call."""

import contextlib
import http.server
import threading

Handler = http.server.BaseHTTPRequestHandler


@contextlib.contextmanager
def serving(handler, tls=None):
    """Gives the port. `tls` is a server's `ssl.SSLContext`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
