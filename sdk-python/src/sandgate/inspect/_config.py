"""Reads each kind of Inspect's sandbox configuration as a compose project."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_dockerfile

from sandgate import InvalidArgumentError, compose

DEFAULT_IMAGE = "python:3.12-bookworm"
METADATA_PREFIX = "SAMPLE_METADATA_"
# In the order in which Inspect's Docker provider looks for them.
CONFIG_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")

# A sample has no time limit by default. This is the most that the default policy allows.
_DEFAULTS = {"x-sandgate": {"max_lifetime_seconds": 24 * 3600}}

Config = SandboxEnvironmentConfigType | None


def metadata_names(config: Config) -> set[str]:
    """The variables for a sample's metadata that the configuration uses."""
    if not isinstance(config, str) or is_dockerfile(config) or not os.path.isfile(config):
        return set()
    return set(re.findall(METADATA_PREFIX + r"\w+", Path(config).read_text(errors="replace")))


def metadata_variables(config: Config, metadata: Mapping[str, object]) -> dict[str, str]:
    used = metadata_names(config)
    named = {METADATA_PREFIX + key.replace(" ", "_").upper(): v for key, v in metadata.items()}
    return {name: str(value) for name, value in named.items() if name in used}


def load_project(config: Config, variables: Mapping[str, str]) -> compose.Project:
    project = compose.load(_DEFAULTS, _source(config), env={**os.environ, **variables})
    # Inspect's Docker provider has this guard, and a change of provider must not lift it.
    settings = project.extensions.get("x-inspect_docker_sandbox")
    allowed = (
        settings.get("unsafe_allow_writable_host_mounts") if isinstance(settings, dict) else ""
    )
    if project.writable_binds and allowed not in ("true", "True", "TRUE"):
        raise InvalidArgumentError(
            f"the sandbox could write the host's {project.writable_binds[0]}. Mount it with `:ro` "
            "and add no SYS_ADMIN, or set "
            "`x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}`",
            "INVALID_ARGUMENT",
        )
    return project


def _source(config: Config) -> str | Mapping[str, object]:
    if isinstance(config, ComposeConfig):
        return config.model_dump(by_alias=True, exclude_none=True)
    if config is None:
        return _one_service(image=DEFAULT_IMAGE)
    if not isinstance(config, str):
        raise InvalidArgumentError(
            "the sandbox's config must be an image, a Dockerfile, a compose file or a "
            f"ComposeConfig, not a {type(config).__name__}",
            "INVALID_ARGUMENT",
        )
    if is_dockerfile(config) and os.path.isfile(config):
        # Doubled, so that a `$` in the path is not taken for a variable.
        folder, name = os.path.split(os.path.abspath(config).replace("$", "$$"))
        return _one_service(build={"context": folder, "dockerfile": name})
    if is_dockerfile(config) or config.endswith((".yaml", ".yml")) or os.path.isfile(config):
        return config
    return _one_service(image=config)


def _one_service(**keys: object) -> Mapping[str, object]:
    """As Inspect's Docker provider runs it."""
    return {
        "services": {"default": {**keys, "command": "tail -f /dev/null", "network_mode": "none"}}
    }
