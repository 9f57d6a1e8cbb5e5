"""The release that a part built, and the emulated arm64 engine that it started."""

import os
from pathlib import Path

import docker
import pytest


@pytest.fixture(scope="session")
def dist():
    return Path(os.environ["SANDGATE_DIST"])


@pytest.fixture(scope="session")
def arm64_engine():
    return docker.DockerClient(os.environ["SANDGATE_TEST_ARM64_ENGINE"], timeout=1800)


@pytest.fixture(scope="session")
def run_container():
    """Runs a container to its end, with `archive` unpacked in /tmp, and gives its output."""

    def run(engine, image, command, archive=None, **options):
        container = engine.containers.create(image, command, network_mode="none", **options)
        try:
            if archive:
                container.put_archive("/tmp", archive)
            container.start()
            code = container.wait()["StatusCode"]
            output = container.logs().decode(errors="replace")
            assert code == 0, output
            return output
        finally:
            container.remove(force=True, v=True)

    return run
