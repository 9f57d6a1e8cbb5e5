"""The sandboxes of one run of Inspect."""

import asyncio
import dataclasses
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping

from sandgate import AsyncClient, AsyncSandbox, SandboxSpec, compose
from sandgate.inspect._config import Config, load_project, metadata_variables

RUN_LABEL = "inspect.run"
TASK_LABEL = "inspect.task"
SAMPLE_LABEL = "inspect.sample"

_MAX_LABEL_LENGTH = 60

_Key = tuple[Config, frozenset[tuple[str, str]]]


class Run:
    """Lasts from the first `task_init` to the last `task_cleanup`, with one client for all."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.open_tasks = 0
        self._id = uuid.uuid4().hex
        self._prepared: dict[_Key, tuple[compose.Project, SandboxSpec]] = {}
        self._locks: defaultdict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def prepare(
        self, config: Config, metadata: Mapping[str, object]
    ) -> tuple[compose.Project, SandboxSpec]:
        """Reads and builds a configuration once for all samples that give it the same values."""
        variables = metadata_variables(config, metadata)
        key = (config, frozenset(variables.items()))
        async with self._locks[key]:
            if key not in self._prepared:
                project = load_project(config, variables)
                self._prepared[key] = project, await project.spec(self.client)
        return self._prepared[key]

    async def create(
        self, task_name: str, config: Config, metadata: Mapping[str, object]
    ) -> dict[str, AsyncSandbox]:
        """A sample's sandbox, and then its running services, by their names in the file."""
        project, spec = await self.prepare(config, metadata)
        labels = {
            **spec.labels,
            RUN_LABEL: self._id,
            TASK_LABEL: _label(task_name),
            SAMPLE_LABEL: _label(metadata.get("__sample_id__", "")),
        }
        sandbox = await self.client.create(dataclasses.replace(spec, labels=labels))
        running = [name for name in project.services if name not in project.one_shot]
        # If this is interrupted, `remaining` finds the sandbox by its label.
        return {project.main: sandbox} | {name: await sandbox.service(name) for name in running}

    async def remaining(self) -> list[AsyncSandbox]:
        return await self.client.list({RUN_LABEL: self._id})


async def destroy_all(sandboxes: Iterable[AsyncSandbox]) -> None:
    """Tries each before it raises the first failure."""
    destroys = [sandbox.destroy() for sandbox in sandboxes]
    for outcome in await asyncio.gather(*destroys, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def _label(value: object) -> str:
    return "".join(filter(str.isprintable, str(value)[:_MAX_LABEL_LENGTH]))
