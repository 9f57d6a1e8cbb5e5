from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import processes_pb2 as _processes_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HistoryKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    HISTORY_KIND_UNSPECIFIED: _ClassVar[HistoryKind]
    HISTORY_KIND_GAP: _ClassVar[HistoryKind]
    HISTORY_KIND_CREATED: _ClassVar[HistoryKind]
    HISTORY_KIND_ADOPTED: _ClassVar[HistoryKind]
    HISTORY_KIND_STARTED: _ClassVar[HistoryKind]
    HISTORY_KIND_STOPPED: _ClassVar[HistoryKind]
    HISTORY_KIND_DESTROYED: _ClassVar[HistoryKind]
    HISTORY_KIND_EXTENDED: _ClassVar[HistoryKind]
    HISTORY_KIND_UPDATED: _ClassVar[HistoryKind]
    HISTORY_KIND_SNAPSHOT: _ClassVar[HistoryKind]
    HISTORY_KIND_COMMAND: _ClassVar[HistoryKind]
    HISTORY_KIND_CELL: _ClassVar[HistoryKind]
    HISTORY_KIND_FILE_WRITTEN: _ClassVar[HistoryKind]
    HISTORY_KIND_FILE_MOVED: _ClassVar[HistoryKind]
    HISTORY_KIND_FILE_REMOVED: _ClassVar[HistoryKind]
    HISTORY_KIND_DIRECTORY_MADE: _ClassVar[HistoryKind]
    HISTORY_KIND_HOST_REACHED: _ClassVar[HistoryKind]
    HISTORY_KIND_HOST_REFUSED: _ClassVar[HistoryKind]
    HISTORY_KIND_HOST_FAILED: _ClassVar[HistoryKind]
HISTORY_KIND_UNSPECIFIED: HistoryKind
HISTORY_KIND_GAP: HistoryKind
HISTORY_KIND_CREATED: HistoryKind
HISTORY_KIND_ADOPTED: HistoryKind
HISTORY_KIND_STARTED: HistoryKind
HISTORY_KIND_STOPPED: HistoryKind
HISTORY_KIND_DESTROYED: HistoryKind
HISTORY_KIND_EXTENDED: HistoryKind
HISTORY_KIND_UPDATED: HistoryKind
HISTORY_KIND_SNAPSHOT: HistoryKind
HISTORY_KIND_COMMAND: HistoryKind
HISTORY_KIND_CELL: HistoryKind
HISTORY_KIND_FILE_WRITTEN: HistoryKind
HISTORY_KIND_FILE_MOVED: HistoryKind
HISTORY_KIND_FILE_REMOVED: HistoryKind
HISTORY_KIND_DIRECTORY_MADE: HistoryKind
HISTORY_KIND_HOST_REACHED: HistoryKind
HISTORY_KIND_HOST_REFUSED: HistoryKind
HISTORY_KIND_HOST_FAILED: HistoryKind

class ListHistoryRequest(_message.Message):
    __slots__ = ("sandbox", "identity", "owner", "since", "newest_first", "page_size", "page_token")
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sandbox: str
    identity: str
    owner: str
    since: _timestamp_pb2.Timestamp
    newest_first: bool
    page_size: int
    page_token: str
    def __init__(self, sandbox: _Optional[str] = ..., identity: _Optional[str] = ..., owner: _Optional[str] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., newest_first: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListHistoryResponse(_message.Message):
    __slots__ = ("events", "next_page_token")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[HistoryEvent]
    next_page_token: str
    def __init__(self, events: _Optional[_Iterable[_Union[HistoryEvent, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class HistoryEvent(_message.Message):
    __slots__ = ("time", "kind", "sandbox_id", "sandbox_name", "owner", "identity", "token_id", "summary", "user", "process_id", "command", "exit", "outcome_unknown", "path", "target", "reason", "count")
    TIME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    TOKEN_ID_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    time: _timestamp_pb2.Timestamp
    kind: HistoryKind
    sandbox_id: str
    sandbox_name: str
    owner: str
    identity: str
    token_id: str
    summary: str
    user: str
    process_id: str
    command: str
    exit: _processes_pb2.Exit
    outcome_unknown: bool
    path: str
    target: str
    reason: str
    count: int
    def __init__(self, time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., kind: _Optional[_Union[HistoryKind, str]] = ..., sandbox_id: _Optional[str] = ..., sandbox_name: _Optional[str] = ..., owner: _Optional[str] = ..., identity: _Optional[str] = ..., token_id: _Optional[str] = ..., summary: _Optional[str] = ..., user: _Optional[str] = ..., process_id: _Optional[str] = ..., command: _Optional[str] = ..., exit: _Optional[_Union[_processes_pb2.Exit, _Mapping]] = ..., outcome_unknown: bool = ..., path: _Optional[str] = ..., target: _Optional[str] = ..., reason: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...
