"""The handle of one sandbox."""

import contextlib
from collections.abc import Generator, Iterable
from datetime import timedelta
from typing import Unpack

from sandgate import _process, _state
from sandgate._connection import Connection
from sandgate._errors import PermissionDeniedError, error_for, invalid
from sandgate._events import Event, ExecResult, ProcessInfo, collect, read_process, within_memory
from sandgate._files import FileCalls
from sandgate._forward import PortForward
from sandgate._process import Command, CommandOptions, Process
from sandgate._state import SandboxState, Snapshot, Stats
from sandgate._wire import duration
from sandgate.v1 import access_pb2, capability_pb2, network_pb2, processes_pb2
from sandgate.v1 import sandboxes_pb2 as pb

_CAPABILITIES = {
    _state.capability_name(number): name
    for name, number in capability_pb2.Capability.items()
    if number not in (0, capability_pb2.CAPABILITY_AUTHENTICATED)
}


def fetch(connection: Connection, sandbox_id: str) -> pb.Sandbox:
    # A token's holder needs no `inspect` to learn where it works.
    if connection.has_token:
        who = connection.call(
            "Access/WhoAmI", access_pb2.WhoAmIRequest(), access_pb2.WhoAmIResponse
        )
        if who.token.sandbox_id == sandbox_id:
            if not who.token.HasField("sandbox"):
                raise error_for("SANDBOX_NOT_FOUND", f"the token's sandbox {sandbox_id} is gone")
            return who.token.sandbox
    request = pb.GetSandboxRequest(sandbox_id=sandbox_id)
    return connection.call("Sandboxes/GetSandbox", request, pb.GetSandboxResponse).sandbox


class Sandbox(FileCalls):
    """Comes from a `Client`. Safe to share between threads; dropping it destroys nothing."""

    def __init__(self, connection: Connection, sandbox: pb.Sandbox) -> None:
        self.id = sandbox.id
        self._connection = connection
        self._state = _state.read_state(sandbox)

    def __repr__(self) -> str:
        return f"<Sandbox {self.id} name={self.name!r}>"

    @property
    def name(self) -> str:
        return self._state.name

    @property
    def container_id(self) -> str:
        """The engine's id of the container, or the pod's name."""
        return self._state.container_id

    @property
    def state(self) -> SandboxState:
        """As last seen. `refresh` asks again."""
        return self._state

    def refresh(self) -> SandboxState:
        """Asks the controller for the present state."""
        return self._update(fetch(self._connection, self.id))

    def start(self) -> SandboxState:
        """Starts a stopped sandbox, with its files and a whole new lifetime."""
        request = pb.StartSandboxRequest(sandbox_id=self.id)
        reply = self._connection.call("Sandboxes/StartSandbox", request, pb.StartSandboxResponse)
        return self._update(reply.sandbox)

    def stop(self) -> SandboxState:
        """Ends all of its processes, and keeps its files."""
        request = pb.StopSandboxRequest(sandbox_id=self.id)
        reply = self._connection.call("Sandboxes/StopSandbox", request, pb.StopSandboxResponse)
        return self._update(reply.sandbox)

    def destroy(self) -> None:
        """Removes it with its files, if it still exists. An adopted container is only released."""
        request = pb.DestroyRequest(sandbox_id=self.id)
        self._connection.call("Sandboxes/Destroy", request, pb.DestroyResponse)

    def stats(self) -> Stats:
        """What it uses now."""
        request = pb.GetSandboxStatsRequest(sandbox_id=self.id)
        return _state.read_stats(
            self._connection.call("Sandboxes/GetSandboxStats", request, pb.GetSandboxStatsResponse)
        )

    def snapshot(self, name: str | None = None) -> Snapshot:
        """Saves its files, without its `env`, so that other sandboxes can start from them."""
        reply = self._connection.call(
            "Sandboxes/SnapshotSandbox",
            pb.SnapshotSandboxRequest(sandbox_id=self.id, name=name),
            pb.SnapshotSandboxResponse,
            repeatable=False,
            timeout=None,
        )
        return _state.read_snapshot(reply.snapshot)

    def delegate(self, capabilities: Iterable[str], ttl: float | timedelta) -> str:
        """Gives a token for `Client(token=...)`, good for this sandbox and `ttl` seconds."""
        names = [capabilities] if isinstance(capabilities, str) else list(capabilities)
        if unknown := [name for name in names if name not in _CAPABILITIES]:
            raise invalid("capabilities", f"{unknown[0]!r} is none of {', '.join(_CAPABILITIES)}")
        request = access_pb2.DelegateRequest(
            sandbox_id=self.id,
            capabilities=[_CAPABILITIES[name] for name in names],
            ttl=duration("ttl", ttl),
        )
        return self._connection.call("Access/Delegate", request, access_pb2.DelegateResponse).token

    def exec(self, command: Command, **options: Unpack[CommandOptions]) -> ExecResult:
        """Runs a shell string or an argv to its end. A failing command raises nothing."""
        request = _process.exec_request(self.id, command, options)
        with Process(self._connection, request, options.get("stdin")) as process:
            return collect(within_memory(process))

    def stream(
        self, command: Command, **options: Unpack[CommandOptions]
    ) -> Generator[Event, None, None]:
        """Runs a command once iterated over: its output as it is written, then one `Exit`.

        Giving up the iterator cancels the command.
        """
        request = _process.exec_request(self.id, command, options)
        return _process.run(self._connection, request, options.get("stdin"))

    def spawn(
        self,
        command: Command,
        *,
        terminal: tuple[int, int] | None = None,
        detach: bool = False,
        process_id: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command. Unless `stdin` is given, its input stays open for `Process.write`.

        `terminal` is rows and columns. With `detach` it runs on when nobody follows it. A
        `process_id` that the sandbox knows attaches to that command, and runs nothing.
        A detached command has taken `stdin`, if that is bytes or text, when this returns.
        """
        request = _process.exec_request(self.id, command, options)
        request.keep_stdin_open = True
        request.detach = detach
        if detach:
            request.ClearField("disconnect_grace")
        if process_id:
            request.process_id = process_id
        if terminal is not None:
            request.terminal.rows, request.terminal.columns = terminal
        return Process(self._connection, request, options.get("stdin"))

    def attach(self, process_id: str, *, offset: int = 0) -> Process:
        """Follows a command from an offset in its output."""
        request = processes_pb2.AttachRequest(
            sandbox_id=self.id, process_id=process_id, offset=offset
        )
        return Process(self._connection, request)

    def processes(self) -> list[ProcessInfo]:
        """The commands that run, and the finished ones that can still be attached to."""
        reply = self._connection.call(
            "Processes/ListProcesses",
            processes_pb2.ListProcessesRequest(sandbox_id=self.id),
            processes_pb2.ListProcessesResponse,
        )
        return [read_process(info) for info in reply.processes]

    def forward_port(self, port: int, *, local_port: int = 0) -> PortForward:
        """Leads a port on this machine's loopback, by default a free one, to one in the sandbox.

        Raises if the sandbox is gone or does not run, unless the caller may not inspect it.
        """
        try:
            status = self.refresh().status
        except PermissionDeniedError:
            status = "unknown"
        if status not in ("running", "unknown"):
            # The controller's refusal gives the cause and the remedy.
            request = network_pb2.ForwardPortRequest(sandbox_id=self.id, port=port)
            replies = self._connection.stream(
                "Network/ForwardPort", request, network_pb2.ForwardPortResponse
            )
            with contextlib.closing(replies):
                next(replies, None)
        return PortForward(self._connection, self.id, port, local_port)

    def _update(self, sandbox: pb.Sandbox) -> SandboxState:
        self._state = _state.read_state(sandbox)
        return self._state
