"""Hardened containers for AI agents. Start with `Client` or `AsyncClient`."""

from sandgate._async.client import AsyncClient
from sandgate._async.process import AsyncProcess
from sandgate._async.sandbox import AsyncSandbox
from sandgate._blocking.client import Client
from sandgate._blocking.process import Process
from sandgate._blocking.sandbox import Sandbox
from sandgate._cells import CellError, CellResult, ContextInfo
from sandgate._command import Capture, Cell, CommandOptions
from sandgate._errors import (
    AuthenticationError,
    BuildError,
    ConfigError,
    FileError,
    ImageNotFoundError,
    InvalidArgumentError,
    NameInUseError,
    NotReadyError,
    NotRunningError,
    PermissionDeniedError,
    QuotaExceededError,
    ReuseError,
    SandboxError,
    SandboxNotFoundError,
    SpecMismatchError,
    TransferError,
    UnavailableError,
    UserNotAllowedError,
)
from sandgate._events import (
    AnnotatedResult,
    CodeResult,
    Event,
    ExecResult,
    Exit,
    Gap,
    ProcessInfo,
    Stderr,
    Stdout,
)
from sandgate._file_info import FileInfo, GlobResult, GrepMatch, GrepResult, TextPage
from sandgate._forward import PortForward
from sandgate._history import HistoryEvent
from sandgate._secret import Secret
from sandgate._spec import SandboxSpec, Service
from sandgate._state import (
    BuiltImage,
    Caller,
    Limits,
    Logs,
    PullProgress,
    SandboxState,
    Snapshot,
    Stats,
    TokenScope,
    WatchEvent,
)

__all__ = [
    "AnnotatedResult",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AuthenticationError",
    "BuildError",
    "BuiltImage",
    "Caller",
    "Capture",
    "Cell",
    "CellError",
    "CellResult",
    "Client",
    "CodeResult",
    "CommandOptions",
    "ConfigError",
    "ContextInfo",
    "Event",
    "ExecResult",
    "Exit",
    "FileError",
    "FileInfo",
    "Gap",
    "GlobResult",
    "GrepMatch",
    "GrepResult",
    "HistoryEvent",
    "ImageNotFoundError",
    "InvalidArgumentError",
    "Limits",
    "Logs",
    "NameInUseError",
    "NotReadyError",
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
    "Secret",
    "Service",
    "Snapshot",
    "SpecMismatchError",
    "Stats",
    "Stderr",
    "Stdout",
    "TextPage",
    "TokenScope",
    "TransferError",
    "UnavailableError",
    "UserNotAllowedError",
    "WatchEvent",
]
