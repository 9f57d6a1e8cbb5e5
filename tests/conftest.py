"""The fixtures of every test that needs a controller."""

import contextlib
import os
import signal
import subprocess
import uuid

import pytest

from harness import analysis, databases, program, selection
from harness import images as test_images
from harness.controller import Controllers, Service
from harness.engine_proxy import EngineProxy
from harness.host import current_host, remove_container
from harness.link_proxy import LinkProxy
from harness.waiting import SLOWDOWN

LOG_LINES_SHOWN = 15


def pytest_configure(config):
    config.pluginmanager.register(selection)
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    for item in items:
        own = item.get_closest_marker("timeout")
        seconds = own.args[0] if own else float(config.getini("timeout"))
        item.add_marker(pytest.mark.timeout(seconds * SLOWDOWN), append=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each controller's log beside a failure."""
    report = yield
    if report.failed:
        for value in (getattr(item, "funcargs", None) or {}).values():
            for each in value.started if isinstance(value, Controllers) else ():
                tail = each.log_text().splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((f"log of {each.directory}", "\n".join(tail)))
    return report


@pytest.fixture(scope="session")
def host():
    return current_host()


@pytest.fixture(scope="session")
def engine(host):
    """A docker-py client, to inspect and change containers without the controller."""
    return host.engine


@pytest.fixture(scope="session")
def images(host):
    return test_images.load(host)


@pytest.fixture(scope="session")
def analysis_image(host):
    """Has pandas and matplotlib."""
    host.load_image(analysis.recipe())
    return analysis.recipe().tag


@pytest.fixture(scope="session")
def databases_image(host):
    """Runs PostgreSQL, or Redis with the command `redis-server`."""
    host.load_image(databases.recipe())
    return databases.recipe().tag


def controllers_fixture(scope):
    @pytest.fixture(scope=scope)
    def start(host, tmp_path_factory):
        with Controllers(host, tmp_path_factory.mktemp("c")) as controllers:
            yield controllers

    return start


start_controller = controllers_fixture("function")
start_module_controller = controllers_fixture("module")
start_session_controller = controllers_fixture("session")


@pytest.fixture(scope="session")
def controller(start_session_controller, host, tmp_path_factory):
    """A controller with default settings, one for each pytest worker."""
    if os.environ.get("SANDGATE_TEST_SERVICE"):
        with contextlib.closing(Service(tmp_path_factory.mktemp("service"), host)) as service:
            yield service
    else:
        yield start_session_controller()


@pytest.fixture(scope="session")
def client(controller):
    """The administrator's client."""
    return controller.client()


@contextlib.contextmanager
def sandbox_factory(client, images):
    from sandgate import SandboxSpec

    with contextlib.ExitStack() as made:

        def create(**fields):
            sandbox = client.create(SandboxSpec(**{"image": images.debian, **fields}))
            made.callback(sandbox.destroy)
            return sandbox

        yield create


@pytest.fixture
def create(client, images):
    """Creates sandboxes from spec fields, by default on Debian, and destroys them afterwards."""
    with sandbox_factory(client, images) as factory:
        yield factory


@pytest.fixture(scope="module")
def create_shared(client, images):
    """As `create`, for sandboxes that last as long as the module."""
    with sandbox_factory(client, images) as factory:
        yield factory


@pytest.fixture
def sandbox(create):
    return create()


@pytest.fixture(scope="module")
def shared_sandbox(create_shared):
    return create_shared()


@pytest.fixture(scope="session")
def cli(controller):
    """Runs `sandgate` as the administrator. Other keywords go to `subprocess.run`."""

    def run(*args, input=None, env=None, **options):
        return subprocess.run(
            [program("sandgate"), *map(str, args)],
            input=input.encode() if isinstance(input, str) else input or b"",
            env={**os.environ, "SANDGATE_CONFIG": str(controller.config), **(env or {})},
            **{"capture_output": True, "timeout": 180 * SLOWDOWN, **options},
        )

    return run


@pytest.fixture
def link_proxy(controller):
    with LinkProxy(controller) as proxy:
        yield proxy


@pytest.fixture
def through_proxy(controller, link_proxy):
    """Gives a sandbox's handle that calls through `link_proxy`, and outlasts a slow restart."""
    client = controller.client(link_proxy.config, retry_timeout=120 * SLOWDOWN)

    def get(sandbox):
        # A replica names the boot id only once it has a link. Without the id, a first command is
        # refused and sent again, which a test that loses answers would not let happen.
        client.get(sandbox.id).stat(".")
        return client.get(sandbox.id)

    return get


@pytest.fixture
def engine_proxy(engine):
    with EngineProxy() as proxy:
        yield proxy


@pytest.fixture
def unique():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def make_image(host, tmp_path, unique):
    """Makes busybox images with more files and settings. List it before `create`.

    The sandboxes are then destroyed before their images are removed.
    """
    with contextlib.ExitStack() as made:

        def make(files=None, tag=None, **settings):
            mark = uuid.uuid4().hex
            tag = tag or f"localhost/sandgate-test-{unique}:{mark}"
            root, archive = tmp_path / f"{mark}.root", tmp_path / f"{mark}.tar"
            root.write_bytes(test_images.busybox_with({"/.mark": mark.encode(), **(files or {})}))
            test_images.pack(root, tag, archive, settings)
            made.enter_context(host.lend_image(tag, archive))
            return tag

        yield make


@pytest.fixture
def foreign_container(engine, images):
    """Starts containers as another program would. Keywords are those of docker-py."""
    with contextlib.ExitStack() as made:

        def start(image=images.busybox, **options):
            options = {"network_mode": "none", "stop_signal": "SIGKILL", **options}
            container = engine.containers.create(image, ["sleep", "3600"], **options)
            made.callback(remove_container, engine, container.id)
            container.start()
            return container

        yield start
