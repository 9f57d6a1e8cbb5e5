"""The provider behind `dcode --sandbox sandgate`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from deepagents_code.integrations import sandbox_provider as dcode
from deepagents_code.model_config import resolve_env_var

from sandgate import (
    Client,
    InvalidArgumentError,
    Sandbox,
    SandboxError,
    SandboxNotFoundError,
    SandboxSpec,
)
from sandgate.deepagents import SandgateBackend

_DEFAULT_IMAGE = "python:3.13-slim"


class SandgateProvider(dcode.SandboxProvider):  # type: ignore[misc]
    """Uses the configured controller, or a private one if none is set up."""

    @property
    def metadata(self) -> dcode.SandboxProviderMetadata:
        return dcode.SandboxProviderMetadata(
            name="sandgate", working_dir="/workspace", supports_snapshot_name=True
        )

    def get_or_create(
        self, *, sandbox_id: str | None = None, snapshot: str | None = None, **fields: Any
    ) -> SandgateBackend:
        """`sandbox_id` may also be a name. `fields` are those of `SandboxSpec`."""
        with _as_dcode_errors():
            if sandbox_id is not None:
                return SandgateBackend(self._find(sandbox_id))
            fields.setdefault("image", resolve_env_var("SANDGATE_IMAGE") or _DEFAULT_IMAGE)
            if snapshot is not None:
                fields["image"] = f"snapshot://{snapshot}"
            return SandgateBackend(self._client.create(SandboxSpec(**fields)))

    def delete(self, *, sandbox_id: str, **_: Any) -> None:
        with _as_dcode_errors(), contextlib.suppress(SandboxNotFoundError):
            self._client.get(sandbox_id).destroy()

    def _find(self, id_or_name: str) -> Sandbox:
        sandbox = self._client.find(id_or_name)
        if sandbox is None:
            try:
                sandbox = self._client.get(id_or_name)
            except InvalidArgumentError:
                raise dcode.SandboxNotFoundError(f"no sandbox is named {id_or_name!r}") from None
        if sandbox.state.status != "running":
            sandbox.start()
        return sandbox

    @functools.cached_property
    def _client(self) -> Client:
        # Not from the workspace's `.env`, by which a cloned repository could choose the controller.
        return Client.configured_or_local()


@contextlib.contextmanager
def _as_dcode_errors() -> Iterator[None]:
    try:
        yield
    except SandboxNotFoundError as error:
        raise dcode.SandboxNotFoundError(str(error)) from error
    except SandboxError as error:
        raise dcode.SandboxError(str(error)) from error
