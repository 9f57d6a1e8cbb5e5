"""What the blocking and the async classes share. Nothing here makes a call."""

from pathlib import Path
from typing import Self

from sandgate._connection import Connection
from sandgate._state import SandboxState, read_state
from sandgate.v1 import sandboxes_pb2 as pb

# No sandbox has this boot id, so a request with it only fetches the real one.
UNKNOWN_BOOT_ID = "unknown"


class ClientBase:
    """The base of `Client` and `AsyncClient`."""

    _connection: Connection

    @property
    def config_path(self) -> Path:
        """The client.toml in use, with which another program can reach the same controller."""
        return self._connection.config.path


class SandboxRef:
    """What the client knows of one sandbox. Its handles and its processes share this."""

    def __init__(self, connection: Connection, sandbox: pb.Sandbox) -> None:
        self.connection = connection
        self.id = sandbox.id
        self.update(sandbox)

    def update(self, sandbox: pb.Sandbox) -> SandboxState:
        self.boot_id = sandbox.boot_id or UNKNOWN_BOOT_ID
        self.state = read_state(sandbox)
        return self.state


class SandboxHandle:
    """The base of `Sandbox` and `AsyncSandbox`."""

    def __init__(self, ref: SandboxRef) -> None:
        self._ref = ref
        self._connection = ref.connection

    @classmethod
    def from_handle(cls, handle: "SandboxHandle") -> Self:
        """Converts between `Sandbox` and `AsyncSandbox`. Both share one client and one state."""
        return cls(handle._ref)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} name={self.name!r}>"

    @property
    def id(self) -> str:
        return self._ref.id

    @property
    def name(self) -> str:
        return self.state.name

    @property
    def container_id(self) -> str:
        """The engine's id of the container, or the pod's name."""
        return self.state.container_id

    @property
    def state(self) -> SandboxState:
        """As last seen. `refresh` asks again."""
        return self._ref.state
