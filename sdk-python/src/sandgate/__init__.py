"""Hardened containers for AI agents. Start with `Client` or `AsyncClient`."""

from sandgate._async import AsyncClient, AsyncProcess, AsyncSandbox
from sandgate._client import Client
from sandgate._errors import (
    AuthenticationError,
    ConfigError,
    FileError,
    ImageNotFoundError,
    InvalidArgumentError,
    NameInUseError,
    NotRunningError,
    PermissionDeniedError,
    QuotaExceededError,
    ReuseError,
    SandboxError,
    SandboxNotFoundError,
    SpecMismatchError,
    TransferError,
    UnavailableError,
)
from sandgate._events import Event, ExecResult, Exit, Gap, ProcessInfo, Stderr, Stdout
from sandgate._file_info import FileInfo, GlobResult, GrepMatch, GrepResult, TextPage
from sandgate._forward import PortForward
from sandgate._process import CommandOptions, Process
from sandgate._sandbox import Sandbox
from sandgate._spec import SandboxSpec
from sandgate._state import (
    Caller,
    Limits,
    PullProgress,
    SandboxState,
    Snapshot,
    Stats,
    TokenScope,
    WatchEvent,
)

__all__ = [
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AuthenticationError",
    "Caller",
    "Client",
    "CommandOptions",
    "ConfigError",
    "Event",
    "ExecResult",
    "Exit",
    "FileError",
    "FileInfo",
    "Gap",
    "GlobResult",
    "GrepMatch",
    "GrepResult",
    "ImageNotFoundError",
    "InvalidArgumentError",
    "Limits",
    "NameInUseError",
    "NotRunningError",
    "PermissionDeniedError",
    "PortForward",
    "Process",
    "ProcessInfo",
    "PullProgress",
    "QuotaExceededError",
    "ReuseError",
    "Sandbox",
    "SandboxError",
    "SandboxNotFoundError",
    "SandboxSpec",
    "SandboxState",
    "Snapshot",
    "SpecMismatchError",
    "Stats",
    "Stderr",
    "Stdout",
    "TextPage",
    "TokenScope",
    "TransferError",
    "UnavailableError",
    "WatchEvent",
]
