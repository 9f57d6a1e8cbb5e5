"""Each scenario runs once for each client, whose driver reaches the controller through a proxy.

The tests watch the sandbox through a client of their own, which does not use the proxy.
"""

import contextlib

import pytest

from faults.driver import CLIENTS, Driver
from sandgate import SandboxSpec


@pytest.fixture(scope="session")
def controller(start_session_controller):
    """One for each worker. Tests restart it."""
    return start_session_controller('shutdown.timeout = "1s"')


@pytest.fixture(scope="session")
def client(controller):
    return controller.client(retry_timeout=60)


@pytest.fixture(scope="session")
def sandbox(client, images):
    """One for each worker. Tests restart it, and keep their files apart by name."""
    with client.managed(SandboxSpec(image=images.busybox)) as sandbox:
        yield sandbox


@pytest.fixture(params=CLIENTS)
def client_name(request):
    return request.param


@pytest.fixture
def start_driver(client_name, link_proxy):
    """Starts drivers that are connected, and whose handle has the sandbox's current boot id."""
    with contextlib.ExitStack() as started:

        def start(sandbox, **options):
            driver = started.enter_context(Driver(client_name, link_proxy.config, **options))
            driver.call("open", sandbox.id)
            assert driver.call("run", "true", "/dev/null") == "0"
            return driver

        yield start


@pytest.fixture
def driver(start_driver, sandbox):
    return start_driver(sandbox)


@pytest.fixture
def out(tmp_path):
    """Where the driver writes a command's output."""
    return tmp_path / "out"
