# Generated from _async/sandbox.py by scripts/generate_blocking.py. Do not edit.
"""The handle of one sandbox."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Self

from sandgate import _state
from sandgate._blocking import calls, concurrency
from sandgate._blocking.code import CodeCalls
from sandgate._blocking.files import FileCalls
from sandgate._connection import Connection
from sandgate._errors import PermissionDeniedError, error_for, invalid
from sandgate._forward import PortForward, try_connecting
from sandgate._handle import SandboxRef
from sandgate._secret import Secret, update_request
from sandgate._state import Logs, SandboxState, Snapshot, Stats
from sandgate._wire import duration, new_id, user_name
from sandgate.v1 import access_pb2, capability_pb2, processes_pb2
from sandgate.v1 import sandboxes_pb2 as pb

_CAPABILITIES = {
    _state.capability_name(number): name
    for name, number in capability_pb2.Capability.items()
    if number not in (0, capability_pb2.CAPABILITY_AUTHENTICATED)
}


def fetch(connection: Connection, sandbox_id: str) -> pb.Sandbox:
    # WhoAmI describes a token's own sandbox, and does not need the capability `inspect`.
    if connection.token:
        who = calls.unary(
            connection, lambda api: api.access.WhoAmI, access_pb2.WhoAmIRequest()
        )
        if who.token.sandbox_id == sandbox_id:
            if not who.token.HasField("sandbox"):
                raise error_for("SANDBOX_NOT_FOUND", f"the token's sandbox {sandbox_id} is gone")
            return who.token.sandbox
    request = pb.GetSandboxRequest(sandbox_id=sandbox_id)
    reply = calls.unary(connection, lambda api: api.sandboxes.GetSandbox, request)
    return reply.sandbox


class Sandbox(CodeCalls, FileCalls):
    """Comes from a client. Safe to share between threads; dropping it destroys nothing."""

    def refresh(self) -> SandboxState:
        """Asks the controller for the present state."""
        return self._ref.update(fetch(self._connection, self.id))

    def service(self, name: str) -> "Sandbox":
        """One of its services, which can be worked in like a sandbox."""
        if name not in self.state.services:
            known = ", ".join(sorted(self.state.services)) or "none"
            raise invalid("name", f"the sandbox has no service {name!r}; it has {known}")
        found = fetch(self._connection, self.state.services[name])
        return Sandbox(SandboxRef(self._connection, found))

    def logs(self) -> Logs:
        """The last 1 MiB of its entrypoint's output. `attach("entrypoint")` follows it."""
        request = processes_pb2.ReadLogsRequest(sandbox_id=self.id)
        reply = calls.unary(self._connection, lambda api: api.processes.ReadLogs, request)
        code = reply.exit.code if reply.HasField("exit") else None
        return Logs(text=reply.output.decode(errors="replace"), exit_code=code)

    def start(self) -> SandboxState:
        """Starts a stopped sandbox, with its files and a whole new lifetime."""
        request = pb.StartSandboxRequest(sandbox_id=self.id)
        reply = calls.unary(self._connection, lambda api: api.sandboxes.StartSandbox, request)
        return self._ref.update(reply.sandbox)

    def stop(self) -> SandboxState:
        """Ends all of its processes, and keeps its files."""
        request = pb.StopSandboxRequest(sandbox_id=self.id)
        reply = calls.unary(self._connection, lambda api: api.sandboxes.StopSandbox, request)
        return self._ref.update(reply.sandbox)

    def end_processes(self) -> None:
        """Ends all of its processes, while it and its services go on running."""
        request = pb.EndProcessesRequest(sandbox_id=self.id)
        calls.unary(self._connection, lambda api: api.sandboxes.EndProcesses, request)

    def extend(self, seconds: float | timedelta) -> SandboxState:
        """Moves a running sandbox's deadline to `seconds` from now, which may be sooner."""
        request = pb.ExtendSandboxRequest(sandbox_id=self.id, duration=duration("seconds", seconds))
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.ExtendSandbox, request
        )
        return self._ref.update(reply.sandbox)

    def update(
        self,
        *,
        secrets: Mapping[str, Secret | None] | None = None,
        allow_hosts: Sequence[str] | None = None,
    ) -> SandboxState:
        """Sets the given secrets of a running sandbox, and replaces its `allow_hosts`.

        A secret with only a `value` keeps its hosts, None removes one, and the others stay.
        """
        request = update_request(self.id, secrets, allow_hosts)
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.UpdateSandbox, request
        )
        return self._ref.update(reply.sandbox)

    def destroy(self) -> None:
        """Removes it with its files, if it still exists. An adopted container is only released."""
        request = pb.DestroyRequest(sandbox_id=self.id)
        calls.unary(self._connection, lambda api: api.sandboxes.Destroy, request)

    def stats(self) -> Stats:
        """What it uses now."""
        request = pb.GetSandboxStatsRequest(sandbox_id=self.id)
        return _state.read_stats(
            calls.unary(self._connection, lambda api: api.sandboxes.GetSandboxStats, request)
        )

    def snapshot(self, name: str | None = None) -> Snapshot:
        """Saves its files, without its `env`, so that other sandboxes can start from them."""
        request = pb.SnapshotSandboxRequest(sandbox_id=self.id, name=name, request_id=new_id())
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.SnapshotSandbox, request, timeout=math.inf
        )
        return _state.read_snapshot(reply.snapshot)

    def fork(self, count: int = 1) -> list[Self]:
        """Gives running copies of its files, with its spec: all of them, or none.

        Processes are not copied. The caller destroys each fork.
        """
        if isinstance(count, bool) or not isinstance(count, int) or not 0 <= count < 2**32:
            raise invalid("count", f"{count!r} is not a number of forks: give 1 or more")
        request = pb.ForkSandboxRequest(id=self.id, count=count, request_id=new_id())
        reply = calls.unary(
            self._connection, lambda api: api.sandboxes.ForkSandbox, request, timeout=math.inf
        )
        return [type(self)(SandboxRef(self._connection, fork)) for fork in reply.sandboxes]

    def delegate(
        self,
        capabilities: Iterable[str],
        ttl: float | timedelta,
        *,
        users: Iterable[str | int] = (),
    ) -> str:
        """Gives a token for `Client(token=...)`, good for this sandbox and `ttl` seconds.

        Its calls act as the sandbox's default user, and may also name the `users`.
        """
        names = [capabilities] if isinstance(capabilities, str) else list(capabilities)
        if unknown := [name for name in names if name not in _CAPABILITIES]:
            raise invalid("capabilities", f"{unknown[0]!r} is none of {', '.join(_CAPABILITIES)}")
        request = access_pb2.DelegateRequest(
            sandbox_id=self.id,
            capabilities=[_CAPABILITIES[name] for name in names],
            ttl=duration("ttl", ttl),
            users=map(user_name, [users] if isinstance(users, str) else users),
        )
        reply = calls.unary(self._connection, lambda api: api.access.Delegate, request)
        return reply.token

    @concurrency.closed_after_block
    def forward_port(self, port: int, *, local_port: int = 0) -> PortForward:
        """Forwards a port on this machine's loopback, by default a free one, to the sandbox.

        Raises if the sandbox is gone or does not run, unless the caller may not inspect it.
        """
        try:
            state = self.refresh()
        except PermissionDeniedError:
            state = None
        if state and state.status not in ("running", "unknown"):
            # The controller's refusal gives the cause and the remedy.
            concurrency.run_blocking(try_connecting, self._connection, self.id, port)
        return PortForward(self._connection, self.id, port, local_port)
