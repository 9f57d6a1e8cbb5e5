"""Inspect's own conformance suite, on an image whose user is not root."""

import asyncio

import pytest
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from sandgate.inspect import SandgateEnvironment


@pytest.fixture(scope="module")
def sandbox_env(controller, images, tmp_path_factory):
    dockerfile = tmp_path_factory.mktemp("task") / "Dockerfile"
    dockerfile.write_text(
        f"FROM {images.debian}\nRUN useradd -m agent\nUSER agent\nWORKDIR /home/agent\n"
    )
    provider, config = SandgateEnvironment, str(dockerfile)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDGATE_CONFIG", str(controller.config))
        asyncio.run(provider.task_init("self-check", config))
    try:
        yield asyncio.run(provider.sample_init("self-check", config, {}))["default"]
    finally:
        asyncio.run(provider.task_cleanup("self-check", config, cleanup=True))


async def test_the_whole_suite_runs_as_the_images_user_in_its_workdir(sandbox_env):
    assert len(self_check.__all__) >= 50
    result = await sandbox_env.exec(["sh", "-c", "whoami; pwd"])
    assert result.stdout == "agent\n/home/agent\n"
