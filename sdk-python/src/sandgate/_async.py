"""The asyncio face of the client. Each method is documented on its blocking twin."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Self, Unpack

from sandgate._client import Client, HasId, Progress, clean_up
from sandgate._errors import ReuseError
from sandgate._events import Event
from sandgate._files import LocalPath
from sandgate._forward import PortForward
from sandgate._limits import RETRY_SECONDS
from sandgate._process import Command, CommandOptions, Process
from sandgate._sandbox import Sandbox
from sandgate._spec import SandboxSpec
from sandgate._state import SandboxState, WatchEvent
from sandgate._threads import Twin, awaitable, iterate, run


class AsyncProcess(Twin[Process]):
    """Mirrors `Process`."""

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def pid(self) -> int:
        return self._blocking.pid

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        # An event that arrives just as the task is cancelled is kept for the next read.
        event = await run(lambda: next(self._blocking, None), self._blocking._unread)
        if event is None:
            raise StopAsyncIteration
        return event

    wait = awaitable(Process.wait)
    write = awaitable(Process.write)
    close_stdin = awaitable(Process.close_stdin)
    signal = awaitable(Process.signal)
    cancel = awaitable(Process.cancel)
    resize = awaitable(Process.resize)
    close = awaitable(Process.close)


class AsyncSandbox(Twin[Sandbox]):
    """Mirrors `Sandbox`. Cancelling a task cancels the command that it waits for."""

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def container_id(self) -> str:
        return self._blocking.container_id

    @property
    def state(self) -> SandboxState:
        return self._blocking.state

    refresh = awaitable(Sandbox.refresh)
    start = awaitable(Sandbox.start)
    stop = awaitable(Sandbox.stop)
    destroy = awaitable(Sandbox.destroy)
    stats = awaitable(Sandbox.stats)
    snapshot = awaitable(Sandbox.snapshot)
    delegate = awaitable(Sandbox.delegate)
    exec = awaitable(Sandbox.exec)
    processes = awaitable(Sandbox.processes)

    write_file = awaitable(Sandbox.write_file)
    read_file = awaitable(Sandbox.read_file)
    put_files = awaitable(Sandbox.put_files)
    get_files = awaitable(Sandbox.get_files)
    upload = awaitable(Sandbox.upload)
    download = awaitable(Sandbox.download)
    upload_dir = awaitable(Sandbox.upload_dir)
    download_dir = awaitable(Sandbox.download_dir)
    stat = awaitable(Sandbox.stat)
    list_dir = awaitable(Sandbox.list_dir)
    read_text = awaitable(Sandbox.read_text)
    glob = awaitable(Sandbox.glob)
    grep = awaitable(Sandbox.grep)
    edit_file = awaitable(Sandbox.edit_file)
    remove = awaitable(Sandbox.remove)

    def stream(
        self, command: Command, **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[Event, None]:
        return iterate(self._blocking.stream(command, **options))

    async def spawn(
        self,
        command: Command,
        *,
        terminal: tuple[int, int] | None = None,
        detach: bool = False,
        process_id: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        def spawn() -> Process:
            return self._blocking.spawn(
                command, terminal=terminal, detach=detach, process_id=process_id, **options
            )

        return AsyncProcess(await run(spawn, Process.close))

    async def attach(self, process_id: str, *, offset: int = 0) -> AsyncProcess:
        process = await run(lambda: self._blocking.attach(process_id, offset=offset), Process.close)
        return AsyncProcess(process)

    @contextlib.asynccontextmanager
    async def forward_port(self, port: int, *, local_port: int = 0) -> AsyncIterator[PortForward]:
        forward = await run(
            lambda: self._blocking.forward_port(port, local_port=local_port), PortForward.close
        )
        try:
            yield forward
        finally:
            await run(forward.close)


class AsyncClient(Twin[Client]):
    """Mirrors `Client`, on any number of event loops. `progress` is called on another thread."""

    def __init__(
        self,
        config: LocalPath | None = None,
        *,
        token: str | None = None,
        retry_timeout: float = RETRY_SECONDS,
        use_proxy: bool = False,
    ) -> None:
        super().__init__(
            Client(config, token=token, retry_timeout=retry_timeout, use_proxy=use_proxy)
        )

    @classmethod
    async def local(
        cls, *, state_dir: LocalPath | None = None, controller_config: LocalPath | None = None
    ) -> Self:
        client = cls.__new__(cls)
        client._blocking = await run(
            lambda: Client.local(state_dir=state_dir, controller_config=controller_config),
            Client.close,
        )
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = awaitable(Client.close)
    snapshots = awaitable(Client.snapshots)
    delete_snapshot = awaitable(Client.delete_snapshot)
    who_am_i = awaitable(Client.who_am_i)

    async def create(
        self,
        spec: SandboxSpec,
        *,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> AsyncSandbox:
        def create() -> Sandbox:
            return self._blocking.create(spec, idempotency_key=idempotency_key, progress=progress)

        # With a key, the sandbox may be an earlier call's, and the caller can find it again.
        return AsyncSandbox(await run(create, None if idempotency_key else clean_up))

    async def get_or_create(
        self, spec: SandboxSpec, *, progress: Progress | None = None
    ) -> AsyncSandbox:
        try:
            sandbox = await run(lambda: self._blocking.get_or_create(spec, progress=progress))
        except ReuseError as error:
            if isinstance(error.sandbox, Sandbox):
                error.sandbox = AsyncSandbox(error.sandbox)
            raise
        return AsyncSandbox(sandbox)

    def managed(
        self, spec: SandboxSpec, *, progress: Progress | None = None
    ) -> contextlib.AbstractAsyncContextManager[AsyncSandbox, None]:
        return _AsyncManaged(self._blocking.managed(spec, progress=progress))

    async def get(self, sandbox_id: str) -> AsyncSandbox:
        return await _sandbox(lambda: self._blocking.get(sandbox_id))

    async def find(self, name: str) -> AsyncSandbox | None:
        sandbox = await run(lambda: self._blocking.find(name))
        return None if sandbox is None else AsyncSandbox(sandbox)

    async def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[AsyncSandbox]:
        return [AsyncSandbox(found) for found in await run(lambda: self._blocking.list(labels))]

    def watch(self, labels: Mapping[str, str] | None = None) -> AsyncGenerator[WatchEvent, None]:
        return iterate(self._blocking.watch(labels))

    async def adopt(self, container: str | HasId) -> AsyncSandbox:
        return await _sandbox(lambda: self._blocking.adopt(container))


async def _sandbox(get: Callable[[], Sandbox]) -> AsyncSandbox:
    return AsyncSandbox(await run(get))


class _AsyncManaged(Twin[contextlib.AbstractContextManager[Sandbox, None]]):
    async def __aenter__(self) -> AsyncSandbox:
        return AsyncSandbox(await run(self._blocking.__enter__, clean_up))

    async def __aexit__(self, *_: object) -> None:
        await run(lambda: self._blocking.__exit__(None, None, None))
