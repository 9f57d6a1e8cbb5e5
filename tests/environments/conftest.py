"""Fixtures for the tests of services."""

import pytest

from sandgate import Service


@pytest.fixture(scope="session")
def web(images):
    """Makes a service that serves its /tmp over HTTP, and is ready once it answers."""

    def make(port=8000, **fields):
        defaults = {
            "image": images.busybox,
            # On Kubernetes it is the only directory that a stop of the sandbox keeps.
            "working_dir": "/tmp",
            "command": f"echo {port} >index.html; echo serving; exec httpd -f -p {port}",
            "ready": f"wget -Y off -qO- localhost:{port}",
        }
        return Service(**{**defaults, **fields})

    return make
