"""The way in: a client of one controller."""

import builtins
import contextlib
import logging
import os
from collections.abc import Callable, Generator, Mapping
from typing import Protocol, Self, TypeAlias

from sandgate import _cancel, _state, _watch
from sandgate._config import load_config
from sandgate._connection import Connection
from sandgate._errors import ReuseError, SandboxError, SandboxNotFoundError, invalid
from sandgate._files import LocalPath
from sandgate._limits import RETRY_SECONDS
from sandgate._local import LocalController
from sandgate._sandbox import Sandbox, fetch
from sandgate._spec import SandboxSpec, to_message
from sandgate._state import Caller, PullProgress, Snapshot, WatchEvent
from sandgate.v1 import access_pb2
from sandgate.v1 import sandboxes_pb2 as pb

logger = logging.getLogger("sandgate")

Progress: TypeAlias = Callable[[PullProgress], object]


class HasId(Protocol):
    """Such as docker-py's `Container`."""

    @property
    def id(self) -> str | None: ...


class Client:
    """A client of one controller. Safe to share between threads.

    `config` is the path of a client.toml; by default SANDGATE_CONFIG, else the one in the
    default state directory. With a `token`, calls have that token's rights alone. A call that is
    safe to repeat is tried again for `retry_timeout` seconds. Proxy variables count only with
    `use_proxy`, and never for loopback. It connects on first use.
    """

    def __init__(
        self,
        config: LocalPath | None = None,
        *,
        token: str | None = None,
        retry_timeout: float = RETRY_SECONDS,
        use_proxy: bool = False,
    ) -> None:
        self._connection = Connection(load_config(config), token, retry_timeout, use_proxy)

    @classmethod
    def local(
        cls, *, state_dir: LocalPath | None = None, controller_config: LocalPath | None = None
    ) -> Self:
        """Starts a private controller that ends with this client, and is its administrator.

        With the same `state_dir`, a later run finds the same sandboxes.
        """
        controller = LocalController(state_dir, controller_config)
        client = cls(controller.client_config)
        # The connection owns it, since sandboxes may outlive the client's last reference.
        client._connection.on_close = controller.close
        return client

    def __repr__(self) -> str:
        return f"<Client {self._connection.config.endpoint}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Sandboxes live on."""
        self._connection.close()

    def create(
        self,
        spec: SandboxSpec,
        *,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Sandbox:
        """Creates a sandbox, and returns once it takes commands.

        Calls with one `idempotency_key` and one spec give one sandbox. `progress` is called
        while a missing image is pulled.
        """
        return self._create(spec, progress, idempotency_key, get_or_create=False)

    def get_or_create(self, spec: SandboxSpec, *, progress: Progress | None = None) -> Sandbox:
        """Gives the running sandbox of the spec's name, or creates it.

        Raises a ReuseError, and touches nothing, if the one that exists differs or is stopped.
        """
        try:
            return self._create(spec, progress, None, get_or_create=True)
        except ReuseError as error:
            if sandbox_id := error.metadata.get("sandbox_id"):
                with contextlib.suppress(SandboxError):
                    error.sandbox = self.get(sandbox_id)
            raise

    def managed(
        self, spec: SandboxSpec, *, progress: Progress | None = None
    ) -> contextlib.AbstractContextManager[Sandbox, None]:
        """A sandbox for one `with` block, destroyed however the block ends."""
        return _Managed(lambda: self.create(spec, progress=progress))

    def get(self, sandbox_id: str) -> Sandbox:
        """Gives a sandbox by its id, or raises SandboxNotFoundError."""
        return Sandbox(self._connection, fetch(self._connection, sandbox_id))

    def find(self, name: str) -> Sandbox | None:
        """Gives the caller's sandbox of exactly this name, running or not."""
        request = pb.GetSandboxRequest(name=name)
        try:
            reply = self._connection.call("Sandboxes/GetSandbox", request, pb.GetSandboxResponse)
        except SandboxNotFoundError:
            return None
        return Sandbox(self._connection, reply.sandbox)

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[Sandbox]:
        """The sandboxes that have all these labels. An empty value matches any."""
        request = pb.ListSandboxesRequest(labels=dict(labels or {}))
        found: list[Sandbox] = []
        while True:
            page = self._connection.call(
                "Sandboxes/ListSandboxes", request, pb.ListSandboxesResponse
            )
            found += (Sandbox(self._connection, sandbox) for sandbox in page.sandboxes)
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def watch(self, labels: Mapping[str, str] | None = None) -> Generator[WatchEvent, None, None]:
        """Each matching sandbox as it is when iteration begins, then `synced`, then each change."""
        return _watch.watch(self._connection, dict(labels or {}))

    def adopt(self, container: str | HasId) -> Sandbox:
        """Works in a running container as it is: not hardened, and never stopped or removed."""
        name = container if isinstance(container, str) else getattr(container, "id", None)
        if not isinstance(name, str):
            raise invalid("container", "must be an id, a name or a docker-py container")
        request = pb.AdoptSandboxRequest(container=name)
        reply = self._connection.call("Sandboxes/AdoptSandbox", request, pb.AdoptSandboxResponse)
        return Sandbox(self._connection, reply.sandbox)

    def snapshots(self) -> builtins.list[Snapshot]:
        """The caller's snapshots."""
        reply = self._connection.call(
            "Sandboxes/ListSnapshots", pb.ListSnapshotsRequest(), pb.ListSnapshotsResponse
        )
        return [_state.read_snapshot(snapshot) for snapshot in reply.snapshots]

    def delete_snapshot(self, name: str, *, owner: str | None = None) -> None:
        """Deletes a snapshot, if it exists. An administrator may name another `owner`."""
        request = pb.DeleteSnapshotRequest(name=name, owner=owner)
        self._connection.call("Sandboxes/DeleteSnapshot", request, pb.DeleteSnapshotResponse)

    def who_am_i(self) -> Caller:
        """Who the controller takes this client for, and what it may do."""
        request = access_pb2.WhoAmIRequest()
        return _state.read_caller(
            self._connection.call("Access/WhoAmI", request, access_pb2.WhoAmIResponse)
        )

    def _create(
        self, spec: SandboxSpec, progress: Progress | None, key: str | None, *, get_or_create: bool
    ) -> Sandbox:
        request = pb.CreateSandboxRequest(
            spec=to_message(spec),
            get_or_create=get_or_create,
            idempotency_key=key or os.urandom(16).hex(),
        )
        if progress is not None and not spec.image.startswith("snapshot://"):
            self._connection.retrying(lambda: self._pull(spec, progress))
        reply = self._connection.call(
            "Sandboxes/CreateSandbox", request, pb.CreateSandboxResponse, timeout=None
        )
        return Sandbox(self._connection, reply.sandbox)

    def _pull(self, spec: SandboxSpec, progress: Progress) -> None:
        request = pb.PullImageRequest(image=spec.image, platform=spec.platform)
        for step in self._connection.stream("Sandboxes/PullImage", request, pb.PullImageResponse):
            progress(
                PullProgress(
                    status=step.status,
                    downloaded_bytes=step.downloaded_bytes,
                    total_bytes=step.total_bytes,
                )
            )


class _Managed:
    def __init__(self, create: Callable[[], Sandbox]) -> None:
        self._create = create
        self._entered = False

    def __enter__(self) -> Sandbox:
        if self._entered:
            raise RuntimeError("a managed sandbox can be entered once; call `managed` again")
        self._entered = True
        self._sandbox = self._create()
        return self._sandbox

    def __exit__(self, *_: object) -> None:
        clean_up(self._sandbox)


def clean_up(sandbox: Sandbox) -> None:
    """Destroys a sandbox without hiding the exception that may be on its way."""
    try:
        with _cancel.shielded():
            sandbox.destroy()
    except (SandboxError, RuntimeError) as error:
        logger.warning("could not destroy sandbox %s: %s", sandbox.id, error)
