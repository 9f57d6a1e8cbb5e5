from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import code_pb2 as _code_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GapCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    GAP_CAUSE_UNSPECIFIED: _ClassVar[GapCause]
    GAP_CAUSE_OUTPUT_CAP: _ClassVar[GapCause]
    GAP_CAUSE_DROPPED: _ClassVar[GapCause]
    GAP_CAUSE_CAPTURED: _ClassVar[GapCause]
GAP_CAUSE_UNSPECIFIED: GapCause
GAP_CAUSE_OUTPUT_CAP: GapCause
GAP_CAUSE_DROPPED: GapCause
GAP_CAUSE_CAPTURED: GapCause

class ExecRequest(_message.Message):
    __slots__ = ("sandbox_id", "command", "argv", "cwd", "env", "timeout", "stdin", "keep_stdin_open", "merge_output", "terminal", "max_output_bytes", "process_id", "disconnect_grace", "detach", "capture", "boot_id", "output_offset", "annotate", "user", "prefer_bash", "cell")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ARGV_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    KEEP_STDIN_OPEN_FIELD_NUMBER: _ClassVar[int]
    MERGE_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    TERMINAL_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    DISCONNECT_GRACE_FIELD_NUMBER: _ClassVar[int]
    DETACH_FIELD_NUMBER: _ClassVar[int]
    CAPTURE_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    ANNOTATE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PREFER_BASH_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    command: str
    argv: _containers.RepeatedScalarFieldContainer[str]
    cwd: str
    env: _containers.ScalarMap[str, str]
    timeout: _duration_pb2.Duration
    stdin: bytes
    keep_stdin_open: bool
    merge_output: bool
    terminal: TerminalSize
    max_output_bytes: int
    process_id: str
    disconnect_grace: _duration_pb2.Duration
    detach: bool
    capture: Capture
    boot_id: str
    output_offset: int
    annotate: bool
    user: str
    prefer_bash: bool
    cell: _code_pb2.Cell
    def __init__(self, sandbox_id: _Optional[str] = ..., command: _Optional[str] = ..., argv: _Optional[_Iterable[str]] = ..., cwd: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., stdin: _Optional[bytes] = ..., keep_stdin_open: bool = ..., merge_output: bool = ..., terminal: _Optional[_Union[TerminalSize, _Mapping]] = ..., max_output_bytes: _Optional[int] = ..., process_id: _Optional[str] = ..., disconnect_grace: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., detach: bool = ..., capture: _Optional[_Union[Capture, _Mapping]] = ..., boot_id: _Optional[str] = ..., output_offset: _Optional[int] = ..., annotate: bool = ..., user: _Optional[str] = ..., prefer_bash: bool = ..., cell: _Optional[_Union[_code_pb2.Cell, _Mapping]] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("stdout", "stderr", "exit", "gaps", "error", "results", "cell_error")
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    CELL_ERROR_FIELD_NUMBER: _ClassVar[int]
    stdout: bytes
    stderr: bytes
    exit: Exit
    gaps: _containers.RepeatedCompositeFieldContainer[Gap]
    error: str
    results: _containers.RepeatedCompositeFieldContainer[_code_pb2.CellResult]
    cell_error: _code_pb2.CellError
    def __init__(self, stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., gaps: _Optional[_Iterable[_Union[Gap, _Mapping]]] = ..., error: _Optional[str] = ..., results: _Optional[_Iterable[_Union[_code_pb2.CellResult, _Mapping]]] = ..., cell_error: _Optional[_Union[_code_pb2.CellError, _Mapping]] = ...) -> None: ...

class TerminalSize(_message.Message):
    __slots__ = ("rows", "columns")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    rows: int
    columns: int
    def __init__(self, rows: _Optional[int] = ..., columns: _Optional[int] = ...) -> None: ...

class Capture(_message.Message):
    __slots__ = ("path", "max_inline_bytes", "max_capture_bytes")
    PATH_FIELD_NUMBER: _ClassVar[int]
    MAX_INLINE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_CAPTURE_BYTES_FIELD_NUMBER: _ClassVar[int]
    path: str
    max_inline_bytes: int
    max_capture_bytes: int
    def __init__(self, path: _Optional[str] = ..., max_inline_bytes: _Optional[int] = ..., max_capture_bytes: _Optional[int] = ...) -> None: ...

class ProcessEvent(_message.Message):
    __slots__ = ("started", "stdout", "stderr", "gap", "exit", "result", "cell_error", "note")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    CELL_ERROR_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    started: Started
    stdout: Output
    stderr: Output
    gap: Gap
    exit: Exit
    result: _code_pb2.CellResult
    cell_error: _code_pb2.CellError
    note: str
    def __init__(self, started: _Optional[_Union[Started, _Mapping]] = ..., stdout: _Optional[_Union[Output, _Mapping]] = ..., stderr: _Optional[_Union[Output, _Mapping]] = ..., gap: _Optional[_Union[Gap, _Mapping]] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., result: _Optional[_Union[_code_pb2.CellResult, _Mapping]] = ..., cell_error: _Optional[_Union[_code_pb2.CellError, _Mapping]] = ..., note: _Optional[str] = ...) -> None: ...

class Started(_message.Message):
    __slots__ = ("process_id", "pid")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    pid: int
    def __init__(self, process_id: _Optional[str] = ..., pid: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("offset", "data")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    offset: int
    data: bytes
    def __init__(self, offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Gap(_message.Message):
    __slots__ = ("offset", "length", "cause", "lines")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    cause: GapCause
    lines: int
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ..., cause: _Optional[_Union[GapCause, str]] = ..., lines: _Optional[int] = ...) -> None: ...

class Exit(_message.Message):
    __slots__ = ("code", "signal", "timed_out", "out_of_memory", "truncated", "duration", "hit_process_limit", "disk_full", "captured", "cancelled", "cell")
    CODE_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    HIT_PROCESS_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DISK_FULL_FIELD_NUMBER: _ClassVar[int]
    CAPTURED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    CELL_FIELD_NUMBER: _ClassVar[int]
    code: int
    signal: int
    timed_out: bool
    out_of_memory: bool
    truncated: bool
    duration: _duration_pb2.Duration
    hit_process_limit: bool
    disk_full: bool
    captured: bool
    cancelled: bool
    cell: _code_pb2.CellExit
    def __init__(self, code: _Optional[int] = ..., signal: _Optional[int] = ..., timed_out: bool = ..., out_of_memory: bool = ..., truncated: bool = ..., duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., hit_process_limit: bool = ..., disk_full: bool = ..., captured: bool = ..., cancelled: bool = ..., cell: _Optional[_Union[_code_pb2.CellExit, _Mapping]] = ...) -> None: ...

class AttachRequest(_message.Message):
    __slots__ = ("sandbox_id", "process_id", "offset", "passive")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PASSIVE_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    process_id: str
    offset: int
    passive: bool
    def __init__(self, sandbox_id: _Optional[str] = ..., process_id: _Optional[str] = ..., offset: _Optional[int] = ..., passive: bool = ...) -> None: ...

class WriteStdinRequest(_message.Message):
    __slots__ = ("sandbox_id", "process_id", "offset", "data", "close", "writer")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    process_id: str
    offset: int
    data: bytes
    close: bool
    writer: int
    def __init__(self, sandbox_id: _Optional[str] = ..., process_id: _Optional[str] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ..., close: bool = ..., writer: _Optional[int] = ...) -> None: ...

class WriteStdinResponse(_message.Message):
    __slots__ = ("offset",)
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    offset: int
    def __init__(self, offset: _Optional[int] = ...) -> None: ...

class SignalRequest(_message.Message):
    __slots__ = ("sandbox_id", "process_id", "signal", "cancel", "request_id", "boot_id")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    process_id: str
    signal: int
    cancel: bool
    request_id: str
    boot_id: str
    def __init__(self, sandbox_id: _Optional[str] = ..., process_id: _Optional[str] = ..., signal: _Optional[int] = ..., cancel: bool = ..., request_id: _Optional[str] = ..., boot_id: _Optional[str] = ...) -> None: ...

class SignalResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("sandbox_id", "process_id", "size")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    process_id: str
    size: TerminalSize
    def __init__(self, sandbox_id: _Optional[str] = ..., process_id: _Optional[str] = ..., size: _Optional[_Union[TerminalSize, _Mapping]] = ...) -> None: ...

class ResizeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListProcessesRequest(_message.Message):
    __slots__ = ("sandbox_id", "include_os_processes", "passive")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_OS_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    PASSIVE_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    include_os_processes: bool
    passive: bool
    def __init__(self, sandbox_id: _Optional[str] = ..., include_os_processes: bool = ..., passive: bool = ...) -> None: ...

class ListProcessesResponse(_message.Message):
    __slots__ = ("processes", "os_processes")
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    OS_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    processes: _containers.RepeatedCompositeFieldContainer[ProcessInfo]
    os_processes: OsProcessList
    def __init__(self, processes: _Optional[_Iterable[_Union[ProcessInfo, _Mapping]]] = ..., os_processes: _Optional[_Union[OsProcessList, _Mapping]] = ...) -> None: ...

class OsProcessList(_message.Message):
    __slots__ = ("processes", "omitted")
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    processes: _containers.RepeatedCompositeFieldContainer[OsProcess]
    omitted: int
    def __init__(self, processes: _Optional[_Iterable[_Union[OsProcess, _Mapping]]] = ..., omitted: _Optional[int] = ...) -> None: ...

class OsProcess(_message.Message):
    __slots__ = ("pid", "parent_pid", "command", "user", "memory_bytes", "cpu_seconds", "started_at", "process_id")
    PID_FIELD_NUMBER: _ClassVar[int]
    PARENT_PID_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    pid: int
    parent_pid: int
    command: str
    user: str
    memory_bytes: int
    cpu_seconds: float
    started_at: _timestamp_pb2.Timestamp
    process_id: str
    def __init__(self, pid: _Optional[int] = ..., parent_pid: _Optional[int] = ..., command: _Optional[str] = ..., user: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., process_id: _Optional[str] = ...) -> None: ...

class ReadLogsRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class ReadLogsResponse(_message.Message):
    __slots__ = ("output", "exit")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    output: bytes
    exit: Exit
    def __init__(self, output: _Optional[bytes] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ...) -> None: ...

class ProcessInfo(_message.Message):
    __slots__ = ("process_id", "pid", "command", "started_at", "exit", "output_bytes", "user")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    pid: int
    command: str
    started_at: _timestamp_pb2.Timestamp
    exit: Exit
    output_bytes: int
    user: str
    def __init__(self, process_id: _Optional[str] = ..., pid: _Optional[int] = ..., command: _Optional[str] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., output_bytes: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...
