"""Harbor's environment interface, on one sandbox and its services."""

import atexit
import contextlib
import dataclasses
import functools
import os
import re
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from pydantic import Field

from sandgate import AsyncClient, AsyncSandbox, Client, SandboxError, SandboxSpec, compose
from sandgate.harbor import _calls

_LOG_DIRECTORIES = {
    "AGENT_LOGS": "/logs/agent",
    "VERIFIER_LOGS": "/logs/verifier",
    "ARTIFACTS": "/logs/artifacts",
}
# In Harbor these mean the sandbox itself, which needs no entry.
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


class SandgateOptions(EnvironmentOptions):
    """What `--ek key=value` can set. The numbers' defaults are the default policy's ceilings."""

    keep_containers: bool = Field(
        default=False, description="Stop each sandbox after its trial, and do not destroy it."
    )
    max_lifetime_seconds: int = Field(
        default=24 * 3600, gt=0, description="A sandbox stops after this long, even if Harbor died."
    )
    pids_limit: int = Field(
        default=4096, gt=0, description="Processes and threads in the main container."
    )
    runtime: str | None = Field(default=None, description="An OCI runtime, such as runsc.")


@functools.cache
def _client() -> AsyncClient:
    """One for all trials. Closing it destroys the sandboxes of trials that were cut off."""
    client = Client.configured_or_local()
    atexit.register(client.close)
    return AsyncClient.from_client(client)


class SandgateEnvironment(BaseEnvironment):
    """Runs a task in a sandbox of the profile `dev`. docs/evals.md says what differs."""

    options_model = SandgateOptions
    options: SandgateOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sandbox: AsyncSandbox | None = None
        self._cleanup = contextlib.AsyncExitStack()
        self._compose_forbids_network = False

    @staticmethod
    def type() -> str:
        return "sandgate"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            dynamic_network_policy=True,
            docker_compose=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            Client.from_client(_client()).who_am_i()
        except SandboxError as error:
            raise SystemExit(f"Sandgate: {error}") from error

    def _validate_definition(self) -> None:
        # Compose files are read in `start`, where a refusal fails one trial and not the whole job.
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    async def start(self, force_build: bool) -> None:
        spec = await self._compose_project(force_build).spec(_client())
        self._compose_forbids_network = spec.network_mode == "none"
        spec = self._with_trial_settings(spec)
        if self.options.keep_containers:
            self._sandbox = await _client().create(spec)
            self._cleanup.push_async_callback(self._sandbox.stop)
        else:
            self._sandbox = await self._cleanup.enter_async_context(_client().managed(spec))
        self.logger.debug("Started sandbox %s", self._sandbox.id)
        if workdir := self.task_env_config.workdir:
            await self._sandbox.make_dir(workdir, user=_calls.ROOT)
        await self._upload_environment_dir_after_start()
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code:
            raise RuntimeError(f"Could not make Harbor's log directories: {made.stderr}")

    async def stop(self, delete: bool) -> None:
        """As on Docker, `keep_containers` decides whether the sandbox stays, and not `delete`."""
        self._sandbox = None
        await self._cleanup.aclose()

    def _compose_project(self, force_build: bool) -> compose.Project:
        """The layers, their order and the variables are those of Harbor's Docker environment."""
        directory = self.environment_dir.resolve()
        image = self.task_env_config.docker_image
        main: dict[str, Any] = {
            "command": ["sh", "-c", "sleep infinity"],
            "pids_limit": self.options.pids_limit,
        }
        variables = {
            "CONTEXT_DIR": str(directory),
            "MAIN_IMAGE_NAME": "hb__main",  # Only ever a tag for a build, and Sandgate has its own.
            "COMPOSE_PROJECT_NAME": re.sub(r"[^a-z0-9_-]", "-", self.session_id.lower()),
        }
        if image and should_use_prebuilt_docker_image(
            directory, docker_image=image, force_build=force_build
        ):
            main["image"] = variables["PREBUILT_IMAGE_NAME"] = image
        else:
            main["build"] = "."
        if cpus := self._effective_cpus:
            main["cpus"] = variables["CPUS"] = str(cpus)
        if memory_mb := self._effective_memory_mb:
            main["mem_limit"] = variables["MEMORY"] = f"{memory_mb}M"
        # Older tasks mount the log directories themselves, by variables. As the main service's
        # volumes they are plain directories, and another service's use of one is refused.
        main["volumes"] = [f"{name}:{path}" for name, path in _LOG_DIRECTORIES.items()]
        for name, path in _LOG_DIRECTORIES.items():
            variables |= {f"HOST_{name}_PATH": name, f"ENV_{name}_PATH": path}
        first = {
            "services": {MAIN_SERVICE_NAME: main},
            "volumes": dict.fromkeys(_LOG_DIRECTORIES),
            "x-sandgate": {"max_lifetime_seconds": self.options.max_lifetime_seconds},
        }
        last: dict[str, Any] = {"services": {MAIN_SERVICE_NAME: {"volumes": self._host_mounts}}}
        if self._network_modes() == {NetworkMode.NO_NETWORK}:
            last["x-sandgate"] = {"network_mode": "none"}
        own_file = directory / COMPOSE_FILE_NAME
        return compose.load(
            first,
            *([own_file] if own_file.exists() else []),
            *self.extra_docker_compose_paths,
            last,
            main=MAIN_SERVICE_NAME,
            directory=directory,
            env={**os.environ, **self._startup_env(), **variables},
        )

    def _with_trial_settings(self, spec: SandboxSpec) -> SandboxSpec:
        changes: dict[str, Any] = {
            "env": {**spec.env, **self._startup_env()},
            "labels": {**spec.labels, "harbor.session": self.session_id},
            "runtime": self.options.runtime or spec.runtime,
        }
        if storage_mb := self._effective_storage_mb:
            changes["disk_limit"] = f"{storage_mb}m"
        # A network cannot be taken away later, so one restricted phase puts all behind the proxy.
        if self._network_modes() != {NetworkMode.PUBLIC}:
            if spec.allow_hosts and self._network_modes() != {NetworkMode.NO_NETWORK}:
                raise ValueError(
                    "x-sandgate.allow_hosts: the task's network modes choose the hosts. "
                    "Move them to `allowed_hosts` in task.toml"
                )
            changes |= {"network_mode": "none", "allow_hosts": self._hosts(self.network_policy)}
        return dataclasses.replace(spec, **changes)

    def _network_modes(self) -> set[NetworkMode]:
        return {each.network_mode for each in (self.network_policy, *self._phase_network_policies)}

    def _hosts(self, policy: NetworkPolicy) -> list[str]:
        if self._compose_forbids_network:
            return []
        hosts = ["*"] if policy.network_mode == NetworkMode.PUBLIC else policy.allowed_hosts
        hosts = [host for host in hosts if not _LOOPBACK.fullmatch(host)]
        # Harbor's entries have no port, and allow every one.
        return [f"[{host}]:*" if ":" in host else f"{host}:*" for host in hosts]

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        sandbox = await self._service()
        await sandbox.update(allow_hosts=self._hosts(network_policy))

    async def _service(self, name: str | None = None) -> AsyncSandbox:
        if self._sandbox is None:
            raise RuntimeError("There is no sandbox: the environment did not start, or has stopped")
        if name is None or name == MAIN_SERVICE_NAME:
            return self._sandbox
        return await self._sandbox.service(name)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self.service_exec(
            command, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user
        )

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            cwd = cwd or self.task_env_config.workdir
            env, user = self._merge_env(env), self._resolve_user(user)
        return await _calls.run(
            await self._service(service),
            command,
            self._output_callback(),
            self.logger,
            cwd=cwd,
            env=env,
            timeout=timeout_sec or None,
            user=user,
            # As on Docker, whatever the profile: bash in the main container, and sh in a service.
            prefer_bash=self.is_main_service(service),
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        sandbox = await self._service()
        await sandbox.upload(source_path, target_path, user=_calls.ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        sandbox = await self._service()
        await sandbox.upload_dir(source_dir, target_dir, user=_calls.ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        sandbox = await self._service(service)
        await sandbox.download(source_path, target_path, user=_calls.ROOT)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        sandbox = await self._service(service)
        await _calls.download_dir(sandbox, source_dir, target_dir, self.logger)

    async def stop_service(self, service: str) -> None:
        sandbox = await self._service(service)
        if self.is_main_service(service):
            # Stopping the sandbox would stop its services, from which Harbor collects next.
            await sandbox.end_processes()
        else:
            await sandbox.stop()
