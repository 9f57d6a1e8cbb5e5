"""The place where a run's sandboxes live. SANDGATE_TEST_HOST names it.

A host is running before pytest starts, and DOCKER_HOST or KUBECONFIG points at it.
"""

import contextlib
import fcntl
import functools
import importlib
import os
from typing import Protocol

import docker
from requests.adapters import Retry

from harness.controller import Controller
from harness.waiting import SLOWDOWN, eventually

ENGINES = ("docker", "podman", "rootless", "remote", "gvisor", "xfs")
HOSTS = (*ENGINES, "kubernetes")


class Host(Protocol):
    name: str
    controller_class: type[Controller]

    def settings(self) -> dict:
        """What every controller's `[sandboxes]` table needs to run here."""

    def load_image(self, recipe) -> None:
        """Loads `recipe.archive()` as `recipe.tag`. Several workers may call this concurrently."""

    def lend_image(self, tag: str, archive) -> contextlib.AbstractContextManager:
        """Loads an archive's image for a while."""

    def containers(self, installation_id: str) -> list[dict]:
        """Each has at least the `Id`, `State` and `Labels` of Docker's listing."""

    def kill(self, container_id: str) -> None:
        """Ends a sandbox behind its controller's back."""

    def remove_installation(self, installation_id: str) -> None:
        """Removes all that has this installation's label, and nothing else."""


class EngineHost:
    """An engine that speaks Docker's API."""

    controller_class = Controller

    def __init__(self, name):
        self.name = name

    @functools.cached_property
    def engine(self):
        engine = docker.from_env(timeout=300 * SLOWDOWN)
        # A Podman that systemd started exits when idle, and drops a request that comes just then.
        for adapter in engine.api.adapters.values():
            adapter.max_retries = Retry(1)
        return engine

    def settings(self):
        return {}

    def load_image(self, recipe):
        if self._has(recipe.tag):
            return
        with recipe.archive().open("rb") as archive:
            fcntl.flock(archive, fcntl.LOCK_EX)
            if not self._has(recipe.tag):
                self.engine.images.load(archive)

    @contextlib.contextmanager
    def lend_image(self, tag, archive):
        self.engine.images.load(archive.read_bytes())
        image_id = self.engine.images.get(tag).id
        yield
        self.engine.images.remove(image_id, force=True)

    def containers(self, installation_id):
        ours = {"label": f"sandgate.installation={installation_id}"}
        return self.engine.api.containers(all=True, filters=ours)

    def kill(self, container_id):
        self.engine.api.kill(container_id)

    def remove_installation(self, installation_id):
        api = self.engine.api
        ours = {"label": f"sandgate.installation={installation_id}"}
        # Services go first, since Podman keeps a container whose network another has joined.
        for container in sorted(
            api.containers(all=True, filters=ours), key=is_service, reverse=True
        ):
            remove_container(self.engine, container["Id"])
        for volume in api.volumes(filters=ours)["Volumes"] or ():
            with contextlib.suppress(docker.errors.NotFound):
                api.remove_volume(volume["Name"])
        for tag in self.saved_images(installation_id):
            with contextlib.suppress(docker.errors.NotFound):
                api.remove_image(tag)

    def saved_images(self, installation_id):
        """The tags of an installation's snapshots, and of the images of its forks."""
        images = list_images(self.engine, filters={"label": "sandgate.snapshot"})
        prefix = f"localhost/sandgate-snapshots/{installation_id}/"
        return [tag for each in images for tag in each["RepoTags"] or () if tag.startswith(prefix)]

    def _has(self, tag):
        try:
            return bool(self.engine.api.inspect_image(tag))
        except docker.errors.NotFound:
            return False


def is_service(container):
    return '"service_name":' in container["Labels"].get("sandgate.record", "")


def list_images(engine, **options):
    def listing():
        # Podman's listing fails if any image is removed meanwhile.
        with contextlib.suppress(docker.errors.APIError):
            return [engine.api.images(**options)]

    return eventually(listing)[0]


def remove_container(engine, container_id):
    """Removes a container with its anonymous volumes, even if its removal has begun."""
    with contextlib.suppress(docker.errors.NotFound):
        try:
            engine.api.remove_container(container_id, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code != 409:
                raise
            engine.api.wait(container_id, condition="removed")


def host_name():
    name = os.environ.get("SANDGATE_TEST_HOST") or "docker"
    if name not in HOSTS:
        raise ValueError(f"SANDGATE_TEST_HOST is {name!r}: choose from {', '.join(HOSTS)}")
    return name


def current_host() -> Host:
    if (name := host_name()) in ENGINES:
        return EngineHost(name)
    return importlib.import_module("harness.kubernetes").KubernetesHost()
