"""Missing images are pulled from a real registry, with the user's credentials."""

import base64
import contextlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import docker
import pytest

from harness.registry import PASSWORD, USER, Registry
from sandgate import ImageNotFoundError, SandboxSpec
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

pytestmark = pytest.mark.usefixtures("engine")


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


def test_a_credential_helper_is_asked(image, start_with, registry, tmp_path, unique):
    helper = tmp_path / "docker-credential-test"
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\ncat > /dev/null\necho '{answer}'\n")
    helper.chmod(0o755)
    config = {"credHelpers": {registry.address: "test"}}
    controller = start_with(config, PATH=f"{tmp_path}:{os.environ['PATH']}")
    sandbox = controller.client().create(SandboxSpec(image=image))
    assert sandbox.read_file("/mark") == unique.encode()


def test_a_failed_pull_names_the_image_and_the_cause(image, start_with, registry, tmp_path):
    controller = start_with({})
    client = controller.client()

    def failure(name, cause):
        with pytest.raises(ImageNotFoundError, match=f"(?i){cause}") as caught:
            client.create(SandboxSpec(image=name))
        assert caught.value.image == name

    failure(image, "auth")
    # A new login takes effect with no restart.
    (tmp_path / "config.json").write_text(json.dumps(logged_in(registry, "wrong")))
    failure(image, "auth")
    (tmp_path / "config.json").write_text(json.dumps(logged_in(registry)))
    failure(f"{image}-absent", "manifest unknown|not found")
    assert controller.containers() == []
    assert client.create(SandboxSpec(image=image)).state.status == "running"
