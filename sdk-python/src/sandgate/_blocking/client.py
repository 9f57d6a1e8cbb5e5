# Generated from _async/client.py by scripts/generate_blocking.py. Do not edit.
"""The entry point: a client of one controller."""

import builtins
import contextlib
import functools
import logging
import math
import os
from collections.abc import Generator, Callable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol, Self, TypeAlias

from sandgate import _history, _state
from sandgate._blocking import builds, calls, concurrency, watch
from sandgate._blocking.cleanup import Cleanup, close_connection
from sandgate._blocking.files import LocalPath
from sandgate._blocking.sandbox import Sandbox, fetch
from sandgate._config import default_path, load_config
from sandgate._connection import Connection
from sandgate._errors import (
    ConfigError,
    ReuseError,
    SandboxError,
    SandboxNotFoundError,
    UnavailableError,
    invalid,
)
from sandgate._handle import ClientBase, SandboxRef
from sandgate._history import HistoryEvent
from sandgate._limits import RETRY_SECONDS
from sandgate._local import LocalController
from sandgate._retry import Retry
from sandgate._spec import SandboxSpec, to_message
from sandgate._state import BuiltImage, Caller, PullProgress, Snapshot, WatchEvent
from sandgate._wire import duration, new_id
from sandgate.v1 import access_pb2, builds_pb2
from sandgate.v1 import sandboxes_pb2 as pb

logger = logging.getLogger("sandgate")

Progress: TypeAlias = Callable[[PullProgress], object]


class HasId(Protocol):
    """Such as docker-py's `Container`."""

    @property
    def id(self) -> str | None: ...


class Client(ClientBase):
    """A client of one controller. Safe to share between threads, and between event loops.

    `config` is the path of a client.toml; by default SANDGATE_CONFIG, else the file in the
    default state directory. With a `token`, calls have that token's rights alone. A call whose
    failure may pass is sent again for `retry_timeout` seconds. Proxy variables count only with
    `use_proxy`, and never for loopback. The client connects on first use.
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
        try:
            concurrency.run_blocking(controller.wait_until_ready)
            client = cls(controller.client_config)
        except BaseException:
            concurrency.run_blocking(controller.close)
            raise
        # The connection owns the controller, since a sandbox's handle may outlive the client.
        client._connection.stop_controller = controller.close
        return client

    @classmethod
    def configured_or_local(cls) -> Self:
        """For a plug-in that must work with no set-up.

        Uses the controller of SANDGATE_CONFIG, else the default one if it answers, else `local()`.
        """
        if os.environ.get("SANDGATE_CONFIG"):
            return cls()
        try:
            with cls() as probe:
                probe.who_am_i()
            return cls()
        except (ConfigError, UnavailableError) as error:
            # The work then runs on this host, without the policy of the controller that was set up.
            if default_path().expanduser().exists():
                logger.warning("starting a private controller, as the default failed: %s", error)
        return cls.local()

    @classmethod
    def from_client(cls, client: ClientBase) -> Self:
        """Converts between the blocking and the client. Closing either closes both."""
        converted = cls.__new__(cls)
        converted._connection = client._connection
        return converted

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._connection.config.endpoint}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. Sandboxes live on, except those of open `managed` blocks."""
        close_connection(self._connection)

    def create(
        self,
        spec: SandboxSpec,
        *,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Sandbox:
        """Creates a sandbox, and returns once it takes commands.

        Calls with one `idempotency_key` and one spec give one sandbox. Without a key, an
        interrupted call leaves nothing. `progress` is called while a missing image is pulled.
        """
        if idempotency_key:
            # The sandbox may be an earlier call's, and the caller can find it again.
            return self._create(spec, progress, idempotency_key)
        key = new_id()
        with Cleanup(self._connection, _undo_create(spec, key)):
            return self._create(spec, progress, key)

    def get_or_create(
        self, spec: SandboxSpec, *, progress: Progress | None = None
    ) -> Sandbox:
        """Gives the running sandbox of the spec's name, or creates it.

        Raises a ReuseError, and touches nothing, if the existing sandbox differs or is stopped.
        A stopped sandbox with `resume_on_use` is started instead, if the caller may start it.
        """
        try:
            return self._create(spec, progress, new_id(), get_or_create=True)
        except ReuseError as error:
            if sandbox_id := error.metadata.get("sandbox_id"):
                with contextlib.suppress(SandboxError):
                    error.sandbox = self.get(sandbox_id)
            raise

    def managed(
        self, spec: SandboxSpec, *, progress: Progress | None = None
    ) -> contextlib.AbstractContextManager[Sandbox, None]:
        """A sandbox for one block, destroyed however the block ends."""
        key = new_id()
        create = functools.partial(self.create, spec, idempotency_key=key, progress=progress)
        return _Managed(self._connection, create, _undo_create(spec, key))

    def get(self, sandbox_id: str) -> Sandbox:
        """Gives a sandbox by its id, or raises SandboxNotFoundError."""
        return self._handle(fetch(self._connection, sandbox_id))

    def find(self, name: str) -> Sandbox | None:
        """Gives the caller's sandbox of exactly this name, running or not."""
        request = pb.GetSandboxRequest(name=name)
        try:
            reply = calls.unary(
                self._connection, lambda api: api.sandboxes.GetSandbox, request
            )
        except SandboxNotFoundError:
            return None
        return self._handle(reply.sandbox)

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[Sandbox]:
        """The sandboxes that have all these labels. An empty value matches any value."""
        request = pb.ListSandboxesRequest(labels=dict(labels or {}))
        found: list[Sandbox] = []
        while True:
            page = calls.unary(
                self._connection, lambda api: api.sandboxes.ListSandboxes, request
            )
            found += map(self._handle, page.sandboxes)
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def watch(self, labels: Mapping[str, str] | None = None) -> Generator[WatchEvent, None, None]:
        """Each matching sandbox as it is when iteration begins, then `synced`, then each change."""
        return watch.watch(self._connection, dict(labels or {}))

    def adopt(self, container: str | HasId) -> Sandbox:
        """Works in a running container as it is: not hardened, and never stopped or removed."""
        name = container if isinstance(container, str) else getattr(container, "id", None)
        if not isinstance(name, str):
            raise invalid("container", "must be an id, a name or a docker-py container")
        request = pb.AdoptSandboxRequest(container=name)
        reply = calls.unary(self._connection, lambda api: api.sandboxes.AdoptSandbox, request)
        return self._handle(reply.sandbox)

    def build(
        self,
        context_dir: LocalPath,
        dockerfile: LocalPath = "Dockerfile",
        *,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        network: str | None = None,
        platform: str | None = None,
        timeout: float | timedelta | None = None,
        no_cache: bool = False,
        progress: Callable[[str], object] | None = None,
    ) -> BuiltImage:
        """Builds an image of the caller's, or finds the one that the same content gave.

        `dockerfile` is relative to `context_dir` or absolute, and may lie outside it. `network` is
        for RUN, as a spec's `network_mode`: by default the engine's for an administrator, and none
        for others. `progress` gets each piece of the log. A failed step raises BuildError.
        """
        request = builds_pb2.BuildImageRequest(
            build_args=build_args,
            target=target,
            network=network,
            platform=platform,
            timeout=None if timeout is None else duration("timeout", timeout),
            no_cache=no_cache,
        )
        context = Path(context_dir)
        return builds.build(
            self._connection, context, context / dockerfile, request, progress
        )

    def snapshots(self) -> builtins.list[Snapshot]:
        """The caller's snapshots and built images."""
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.ListSnapshots, pb.ListSnapshotsRequest()
        )
        return [_state.read_snapshot(snapshot) for snapshot in reply.snapshots]

    def delete_snapshot(self, name: str, *, owner: str | None = None) -> None:
        """Deletes a snapshot, if it exists. An administrator may name another `owner`."""
        request = pb.DeleteSnapshotRequest(name=name, owner=owner)
        calls.unary(self._connection, lambda api: api.sandboxes.DeleteSnapshot, request)

    def history(
        self,
        sandbox: str | None = None,
        *,
        identity: str | None = None,
        owner: str | None = None,
        since: datetime | timedelta | None = None,
    ) -> Generator[HistoryEvent, None, None]:
        """What happened in sandboxes, oldest first. Needs the capability `history`.

        `sandbox` is a name or an id, and may be gone. `identity` keeps what its calls did, and
        `owner` what happened in its sandboxes. `since` is a time, or how long ago.
        """
        request = _history.request(sandbox, identity, owner, since)
        while True:
            page = calls.unary(self._connection, lambda api: api.history.ListHistory, request)
            for event in page.events:
                yield _history.read_event(event)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def who_am_i(self) -> Caller:
        """This client's identity, and what it may do."""
        request = access_pb2.WhoAmIRequest()
        reply = calls.unary(self._connection, lambda api: api.access.WhoAmI, request)
        return _state.read_caller(reply)

    def revoke(self, token: str) -> None:
        """Ends a token, and all that were delegated from it, within two seconds.

        With the capability `revoke`, it may be anyone's token, or its id from the audit log.
        """
        request = access_pb2.RevokeTokenRequest(token=token)
        calls.unary(self._connection, lambda api: api.access.RevokeToken, request)

    def _handle(self, sandbox: pb.Sandbox) -> Sandbox:
        return Sandbox(SandboxRef(self._connection, sandbox))

    def _create(
        self, spec: SandboxSpec, progress: Progress | None, key: str, *, get_or_create: bool = False
    ) -> Sandbox:
        request = pb.CreateSandboxRequest(
            spec=to_message(spec), get_or_create=get_or_create, idempotency_key=key
        )
        if progress is not None and not spec.image.startswith("snapshot://"):
            retry = Retry(self._connection)
            calls.retrying(retry, lambda: _pull(retry, spec, progress))
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.CreateSandbox, request, timeout=math.inf
        )
        return self._handle(reply.sandbox)


def _pull(retry: Retry, spec: SandboxSpec, progress: Progress) -> None:
    request = pb.PullImageRequest(image=spec.image, platform=spec.platform)
    with calls.Stream(retry, lambda api: api.sandboxes.PullImage, request) as steps:
        for step in steps:
            concurrency.run_callers_code(
                functools.partial(progress, _state.read_pull_progress(step))
            )


def _undo_create(spec: SandboxSpec, key: str) -> pb.DestroyRequest:
    return pb.DestroyRequest(idempotency_key=key, name=spec.name)


class _Managed:
    def __init__(
        self,
        connection: Connection,
        create: Callable[[], Sandbox],
        undo: pb.DestroyRequest,
    ) -> None:
        self._connection = connection
        self._create = create
        self._undo = undo
        self._entered = False

    def __enter__(self) -> Sandbox:
        if self._entered:
            raise RuntimeError("a managed sandbox can be entered once; call `managed` again")
        self._entered = True
        with Cleanup(self._connection, self._undo):
            sandbox = self._create()
            self._cleanup = Cleanup(self._connection, pb.DestroyRequest(sandbox_id=sandbox.id))
        return sandbox

    def __exit__(self, *_: object) -> None:
        self._cleanup.run()
