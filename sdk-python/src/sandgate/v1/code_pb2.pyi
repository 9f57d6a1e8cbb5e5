from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Cell(_message.Message):
    __slots__ = ("code", "context", "interpreter", "max_result_bytes")
    CODE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    INTERPRETER_FIELD_NUMBER: _ClassVar[int]
    MAX_RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    code: str
    context: str
    interpreter: str
    max_result_bytes: int
    def __init__(self, code: _Optional[str] = ..., context: _Optional[str] = ..., interpreter: _Optional[str] = ..., max_result_bytes: _Optional[int] = ...) -> None: ...

class CellResult(_message.Message):
    __slots__ = ("offset", "text", "binary", "is_value", "left_out")
    class TextEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class BinaryEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    IS_VALUE_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    offset: int
    text: _containers.ScalarMap[str, str]
    binary: _containers.ScalarMap[str, bytes]
    is_value: bool
    left_out: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, offset: _Optional[int] = ..., text: _Optional[_Mapping[str, str]] = ..., binary: _Optional[_Mapping[str, bytes]] = ..., is_value: bool = ..., left_out: _Optional[_Iterable[str]] = ...) -> None: ...

class CellError(_message.Message):
    __slots__ = ("offset", "name", "message", "traceback")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    offset: int
    name: str
    message: str
    traceback: str
    def __init__(self, offset: _Optional[int] = ..., name: _Optional[str] = ..., message: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...

class CellExit(_message.Message):
    __slots__ = ("number", "state_lost", "restarted", "results_left_out")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STATE_LOST_FIELD_NUMBER: _ClassVar[int]
    RESTARTED_FIELD_NUMBER: _ClassVar[int]
    RESULTS_LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    number: int
    state_lost: bool
    restarted: bool
    results_left_out: int
    def __init__(self, number: _Optional[int] = ..., state_lost: bool = ..., restarted: bool = ..., results_left_out: _Optional[int] = ...) -> None: ...

class ListContextsRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class ListContextsResponse(_message.Message):
    __slots__ = ("contexts",)
    CONTEXTS_FIELD_NUMBER: _ClassVar[int]
    contexts: _containers.RepeatedCompositeFieldContainer[ContextInfo]
    def __init__(self, contexts: _Optional[_Iterable[_Union[ContextInfo, _Mapping]]] = ...) -> None: ...

class ContextInfo(_message.Message):
    __slots__ = ("name", "user", "interpreter", "pid", "pending_cells", "created_at")
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    INTERPRETER_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PENDING_CELLS_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    user: str
    interpreter: str
    pid: int
    pending_cells: int
    created_at: _timestamp_pb2.Timestamp
    def __init__(self, name: _Optional[str] = ..., user: _Optional[str] = ..., interpreter: _Optional[str] = ..., pid: _Optional[int] = ..., pending_cells: _Optional[int] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ResetContextRequest(_message.Message):
    __slots__ = ("sandbox_id", "context", "user", "request_id", "boot_id")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    context: str
    user: str
    request_id: str
    boot_id: str
    def __init__(self, sandbox_id: _Optional[str] = ..., context: _Optional[str] = ..., user: _Optional[str] = ..., request_id: _Optional[str] = ..., boot_id: _Optional[str] = ...) -> None: ...

class ResetContextResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
