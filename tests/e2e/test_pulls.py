"""Missing images are pulled from a real registry, with the user's credentials."""

import base64
import contextlib
import http.server
import json
import os
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import docker
import pytest
from loopback_servers import Server

from harness import eventually
from harness.host import list_images
from harness.images import ARCHITECTURE
from harness.outcomes import output, refused
from harness.registry import PASSWORD, USER, Registry
from sandgate import ImageNotFoundError, SandboxSpec
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

pytestmark = pytest.mark.usefixtures("engine")
FOREIGN = "arm64" if ARCHITECTURE == "amd64" else "amd64"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def image(registry, engine, unique):
    """An image that only the registry has. Ask for it before `start_with`."""
    padding = random.Random(unique).randbytes(2 << 20)
    name = registry.push(f"team/{unique}", {"/mark": unique.encode(), "/padding": padding})
    yield name
    with contextlib.suppress(docker.errors.NotFound):
        engine.images.remove(name, force=True)


@pytest.fixture
def push_builds(registry, engine, unique):
    """Publishes one tag with a build for each architecture. Ask for it before `start_with`."""
    yield lambda *architectures: registry.push_builds(f"team/{unique}", architectures)
    # A build that has lost its tag to another keeps its digest.
    for each in list_images(engine):
        if unique in str([each["RepoTags"], each["RepoDigests"]]):
            engine.api.remove_image(each["Id"], force=True)


@pytest.fixture
def start_with(start_controller, tmp_path):
    """Starts a controller for a user whose Docker configuration is given."""

    def start(config, **env):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return start_controller(env={"DOCKER_CONFIG": tmp_path, **env})

    return start


def logged_in(registry, password=PASSWORD):
    pair = base64.b64encode(f"{USER}:{password}".encode()).decode()
    return {"auths": {registry.address: {"auth": pair}}}


def test_creates_of_a_missing_image_share_one_pull(
    image, engine_proxy, start_with, registry, unique
):
    controller = start_with(logged_in(registry), **engine_proxy.env)
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(controller.client().create, [SandboxSpec(image=image)] * 3))
    assert [sandbox.read_file("/mark") for sandbox in made] == [unique.encode()] * 3
    assert engine_proxy.sent.count(b"/images/create") == 1
    assert PASSWORD not in controller.log_text()


def test_a_pull_shows_progress_unless_the_image_is_present(image, start_with, registry, engine):
    sandboxes = sandboxes_pb2_grpc.SandboxesStub(start_with(logged_in(registry)).channel())
    request = sandboxes_pb2.PullImageRequest(image=image)
    updates = list(sandboxes.PullImage(request))
    assert updates
    assert all(each.status and each.downloaded_bytes <= each.total_bytes for each in updates)
    assert image in engine.images.get(image).tags
    assert list(sandboxes.PullImage(request)) == []


@pytest.fixture
def helper_env(tmp_path):
    """Installs the credential helper `test` with a script, and gives the variables to find it."""

    def install(script):
        helper = tmp_path / "docker-credential-test"
        helper.write_text(f"#!/bin/sh\ncat > /dev/null\n{script}\n")
        helper.chmod(0o755)
        return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    return install


@pytest.mark.parametrize("key", ["credHelpers", "credsStore"])
def test_a_credential_helper_comes_before_an_old_login(
    image, start_with, registry, helper_env, unique, key
):
    env = helper_env(f"echo '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'")
    helper = "test" if key == "credsStore" else {registry.address: "test"}
    controller = start_with({key: helper, **logged_in(registry, "old")}, **env)
    sandbox = controller.client().create(SandboxSpec(image=image))
    assert sandbox.read_file("/mark") == unique.encode()


def test_a_failed_credential_helper_is_named_and_logged(image, start_with, helper_env):
    env = helper_env("echo the session has expired; echo log in again >&2; exit 1")
    controller = start_with({"credsStore": "test"}, **env)
    with refused("IMAGE_NOT_FOUND", match="docker-credential-test failed", cause="denied"):
        controller.client().create(SandboxSpec(image=image))
    eventually(lambda: re.search("session has expired.*log in again", controller.log_text()))


def test_a_login_can_come_from_a_variable(image, start_with, registry):
    login = json.dumps(logged_in(registry))
    controller = start_with(logged_in(registry, "old"), DOCKER_AUTH_CONFIG=login)
    assert controller.client().create(SandboxSpec(image=image)).state.status == "running"


def test_a_failed_pull_names_the_image_and_the_cause(image, start_with, registry, tmp_path):
    controller = start_with({})
    client = controller.client()

    def failure(name, words, cause):
        with pytest.raises(ImageNotFoundError, match=f"(?i){words}") as caught:
            client.create(SandboxSpec(image=name))
        assert (caught.value.image, caught.value.metadata["cause"]) == (name, cause)

    failure(image, "auth", "denied")
    # A new login takes effect with no restart.
    (tmp_path / "config.json").write_text(json.dumps(logged_in(registry, "wrong")))
    failure(image, "auth", "denied")
    (tmp_path / "config.json").write_text(json.dumps(logged_in(registry)))
    failure(f"{image}-absent", "manifest unknown|not found", "not_found")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        failure(f"127.0.0.1:{unserved.getsockname()[1]}/a", "refused", "unreachable")
    assert controller.containers() == []
    assert client.create(SandboxSpec(image=image)).state.status == "running"


class TroubledRegistry(http.server.BaseHTTPRequestHandler):
    """Answers each request for an image with the status that is the image's name."""

    def handle(self):
        # An engine tries TLS first, and this is how a real registry refuses it.
        if self.rfile.peek(1).startswith(b"\x16"):
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_HEAD(self):
        self.send_response(int(self.path.split("/")[2] or 200))
        self.send_header("Content-Type", "application/json")
        # Podman would otherwise retry for minutes.
        self.send_header("Retry-After", "0")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if "/429/" in self.path:
            error = {"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}
            self.wfile.write(json.dumps({"errors": [error]}).encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("status", "cause"), [(429, "rate_limited"), (503, "unavailable")])
def test_a_registry_in_trouble_is_not_taken_for_a_wrong_name(start_with, status, cause):
    client = start_with({}).client(retry_timeout=0)
    with Server(TroubledRegistry) as server, refused("IMAGE_NOT_FOUND", "again later", cause=cause):
        client.create(SandboxSpec(image=f"127.0.0.1:{server.port}/{status}"))


def test_a_create_outlasts_a_registrys_brief_trouble(image, engine_proxy, start_with, registry):
    controller = start_with(logged_in(registry), **engine_proxy.env)
    message = "received unexpected HTTP status: 503 Service Unavailable"
    engine_proxy.fail(rb"POST /images/create", 500, message, once=True)
    assert controller.client().create(SandboxSpec(image=image)).state.status == "running"
    assert engine_proxy.sent.count(b"/images/create") == 2


def test_a_foreign_platform_gets_its_own_build_and_its_snapshot_keeps_it(
    push_builds, start_with, registry, unique
):
    image = push_builds(ARCHITECTURE, FOREIGN)
    client = start_with(logged_in(registry)).client()

    def create(image, architecture, **fields):
        spec = SandboxSpec(image=image, platform=f"linux/{architecture}", **fields)
        sandbox = client.get_or_create(spec) if spec.name else client.create(spec)
        # Both builds hold this machine's busybox, so nothing is emulated.
        assert output(sandbox, "echo $BUILD $(cat /mark)") == f"{architecture} {architecture}\n"
        return sandbox

    create(image, ARCHITECTURE)
    fields = {"name": unique, "user": "1234", "read_only_root": True}
    foreign = create(image, FOREIGN, **fields)
    assert create(image, FOREIGN, **fields).id == foreign.id
    output(foreign, "echo kept > file")
    create(image, ARCHITECTURE)

    snapshot = foreign.snapshot()
    hardened = {"user": "1234", "read_only_root": True}
    for restored in (
        create(snapshot.image, FOREIGN, **hardened),
        client.create(SandboxSpec(image=snapshot.image, **hardened)),
    ):
        assert output(restored, "cp file copy && cat copy") == "kept\n"
    with refused("INVALID_ARGUMENT", match=f"linux/{FOREIGN}", field="platform"):
        create(snapshot.image, ARCHITECTURE)


def test_a_create_reads_a_foreign_builds_settings_at_most_once(
    push_builds, engine_proxy, start_with, registry
):
    image = push_builds(ARCHITECTURE, FOREIGN)
    client = start_with(logged_in(registry), **engine_proxy.env).client()
    client.create(SandboxSpec(image=image))
    client.create(SandboxSpec(image=image, platform=f"linux/{FOREIGN}"))
    engine_proxy.sent.clear()
    client.create(SandboxSpec(image=image, platform=f"linux/{FOREIGN}"))
    # Only the containerd image store needs a helper for that. Its first create is refused, since
    # this image has no command.
    assert len(re.findall(rb"POST /containers/create\S*helper-", engine_proxy.sent)) <= 2


def test_an_image_with_no_build_for_the_platform_says_so(push_builds, start_with, registry):
    image = push_builds(FOREIGN)
    controller = start_with(logged_in(registry))
    client = controller.client()
    with refused("IMAGE_NOT_FOUND", match="Set `platform`", cause="no_platform"):
        client.create(SandboxSpec(image=image))
    client.create(SandboxSpec(image=image, platform=f"linux/{FOREIGN}")).destroy()
    with refused("IMAGE_NOT_FOUND", cause="no_platform"):
        client.create(SandboxSpec(image=image, platform="linux/s390x"))
    assert controller.containers() == []
