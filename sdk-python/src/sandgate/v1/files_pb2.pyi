from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import errors_pb2 as _errors_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FileKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FILE_KIND_UNSPECIFIED: _ClassVar[FileKind]
    FILE_KIND_FILE: _ClassVar[FileKind]
    FILE_KIND_DIRECTORY: _ClassVar[FileKind]
    FILE_KIND_SYMLINK: _ClassVar[FileKind]
    FILE_KIND_OTHER: _ClassVar[FileKind]

class Truncation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRUNCATION_UNSPECIFIED: _ClassVar[Truncation]
    TRUNCATION_BUDGET: _ClassVar[Truncation]
    TRUNCATION_UNREADABLE: _ClassVar[Truncation]
FILE_KIND_UNSPECIFIED: FileKind
FILE_KIND_FILE: FileKind
FILE_KIND_DIRECTORY: FileKind
FILE_KIND_SYMLINK: FileKind
FILE_KIND_OTHER: FileKind
TRUNCATION_UNSPECIFIED: Truncation
TRUNCATION_BUDGET: Truncation
TRUNCATION_UNREADABLE: Truncation

class FileInfo(_message.Message):
    __slots__ = ("path", "kind", "size", "mode", "uid", "gid", "modified_at", "link_target", "target_kind")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_AT_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    TARGET_KIND_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: FileKind
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: _timestamp_pb2.Timestamp
    link_target: str
    target_kind: FileKind
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[_Union[FileKind, str]] = ..., size: _Optional[int] = ..., mode: _Optional[int] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., modified_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., link_target: _Optional[str] = ..., target_kind: _Optional[_Union[FileKind, str]] = ...) -> None: ...

class FileError(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: _errors_pb2.ErrorReason
    message: str
    def __init__(self, reason: _Optional[_Union[_errors_pb2.ErrorReason, str]] = ..., message: _Optional[str] = ...) -> None: ...

class ReadFileRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "offset", "length", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    offset: int
    length: int
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class ReadFileResponse(_message.Message):
    __slots__ = ("data", "size")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    size: int
    def __init__(self, data: _Optional[bytes] = ..., size: _Optional[int] = ...) -> None: ...

class WriteFileRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "data", "mode", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    data: bytes
    mode: int
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., data: _Optional[bytes] = ..., mode: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class WriteFileResponse(_message.Message):
    __slots__ = ("written_in_place",)
    WRITTEN_IN_PLACE_FIELD_NUMBER: _ClassVar[int]
    written_in_place: bool
    def __init__(self, written_in_place: bool = ...) -> None: ...

class PutArchiveRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "data", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    data: bytes
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., data: _Optional[bytes] = ..., user: _Optional[str] = ...) -> None: ...

class PutArchiveResponse(_message.Message):
    __slots__ = ("written", "failures", "written_in_place")
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_IN_PLACE_FIELD_NUMBER: _ClassVar[int]
    written: int
    failures: _containers.RepeatedCompositeFieldContainer[ArchiveFailure]
    written_in_place: int
    def __init__(self, written: _Optional[int] = ..., failures: _Optional[_Iterable[_Union[ArchiveFailure, _Mapping]]] = ..., written_in_place: _Optional[int] = ...) -> None: ...

class ArchiveFailure(_message.Message):
    __slots__ = ("name", "error")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    error: FileError
    def __init__(self, name: _Optional[bytes] = ..., error: _Optional[_Union[FileError, _Mapping]] = ...) -> None: ...

class GetArchiveRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class GetArchiveResponse(_message.Message):
    __slots__ = ("data", "failures")
    DATA_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    failures: _containers.RepeatedCompositeFieldContainer[ArchiveFailure]
    def __init__(self, data: _Optional[bytes] = ..., failures: _Optional[_Iterable[_Union[ArchiveFailure, _Mapping]]] = ...) -> None: ...

class EntryHeader(_message.Message):
    __slots__ = ("path", "relative_path", "kind", "mode", "link_target", "size", "index")
    PATH_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    path: str
    relative_path: bytes
    kind: FileKind
    mode: int
    link_target: bytes
    size: int
    index: int
    def __init__(self, path: _Optional[str] = ..., relative_path: _Optional[bytes] = ..., kind: _Optional[_Union[FileKind, str]] = ..., mode: _Optional[int] = ..., link_target: _Optional[bytes] = ..., size: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...

class EntryPart(_message.Message):
    __slots__ = ("header", "data", "last", "error")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    header: EntryHeader
    data: bytes
    last: bool
    error: FileError
    def __init__(self, header: _Optional[_Union[EntryHeader, _Mapping]] = ..., data: _Optional[bytes] = ..., last: bool = ..., error: _Optional[_Union[FileError, _Mapping]] = ...) -> None: ...

class PutFilesRequest(_message.Message):
    __slots__ = ("sandbox_id", "parts", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    parts: _containers.RepeatedCompositeFieldContainer[EntryPart]
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[EntryPart, _Mapping]]] = ..., user: _Optional[str] = ...) -> None: ...

class PutFilesResponse(_message.Message):
    __slots__ = ("written", "failures", "written_in_place")
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_IN_PLACE_FIELD_NUMBER: _ClassVar[int]
    written: int
    failures: _containers.RepeatedCompositeFieldContainer[PutFailure]
    written_in_place: int
    def __init__(self, written: _Optional[int] = ..., failures: _Optional[_Iterable[_Union[PutFailure, _Mapping]]] = ..., written_in_place: _Optional[int] = ...) -> None: ...

class PutFailure(_message.Message):
    __slots__ = ("index", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    error: FileError
    def __init__(self, index: _Optional[int] = ..., error: _Optional[_Union[FileError, _Mapping]] = ...) -> None: ...

class GetFilesRequest(_message.Message):
    __slots__ = ("sandbox_id", "paths", "recursive", "offset", "length", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    RECURSIVE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    recursive: bool
    offset: int
    length: int
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., recursive: bool = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class GetFilesResponse(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[EntryPart]
    def __init__(self, parts: _Optional[_Iterable[_Union[EntryPart, _Mapping]]] = ...) -> None: ...

class StatRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "follow_links", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_LINKS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    follow_links: bool
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., follow_links: bool = ..., user: _Optional[str] = ...) -> None: ...

class StatResponse(_message.Message):
    __slots__ = ("info",)
    INFO_FIELD_NUMBER: _ClassVar[int]
    info: FileInfo
    def __init__(self, info: _Optional[_Union[FileInfo, _Mapping]] = ...) -> None: ...

class ListDirRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "page_token", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    page_token: bytes
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., page_token: _Optional[bytes] = ..., user: _Optional[str] = ...) -> None: ...

class ListDirResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[FileInfo]
    next_page_token: bytes
    def __init__(self, entries: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ..., next_page_token: _Optional[bytes] = ...) -> None: ...

class ReadTextRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "offset", "limit", "cut_notice", "user", "latin1_fallback")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CUT_NOTICE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    LATIN1_FALLBACK_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    offset: int
    limit: int
    cut_notice: str
    user: str
    latin1_fallback: bool
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., offset: _Optional[int] = ..., limit: _Optional[int] = ..., cut_notice: _Optional[str] = ..., user: _Optional[str] = ..., latin1_fallback: bool = ...) -> None: ...

class ReadTextResponse(_message.Message):
    __slots__ = ("text", "binary", "empty")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    EMPTY_FIELD_NUMBER: _ClassVar[int]
    text: TextPage
    binary: bytes
    empty: bool
    def __init__(self, text: _Optional[_Union[TextPage, _Mapping]] = ..., binary: _Optional[bytes] = ..., empty: bool = ...) -> None: ...

class TextPage(_message.Message):
    __slots__ = ("text", "start_line", "end_line", "next_offset", "total_lines", "cut")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_LINE_FIELD_NUMBER: _ClassVar[int]
    END_LINE_FIELD_NUMBER: _ClassVar[int]
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_line: int
    end_line: int
    next_offset: int
    total_lines: int
    cut: bool
    def __init__(self, text: _Optional[str] = ..., start_line: _Optional[int] = ..., end_line: _Optional[int] = ..., next_offset: _Optional[int] = ..., total_lines: _Optional[int] = ..., cut: bool = ...) -> None: ...

class GlobRequest(_message.Message):
    __slots__ = ("sandbox_id", "pattern", "path", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    pattern: str
    path: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., pattern: _Optional[str] = ..., path: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class GlobResponse(_message.Message):
    __slots__ = ("matches", "truncation")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    TRUNCATION_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[FileInfo]
    truncation: Truncation
    def __init__(self, matches: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ..., truncation: _Optional[_Union[Truncation, str]] = ...) -> None: ...

class GrepRequest(_message.Message):
    __slots__ = ("sandbox_id", "pattern", "path", "glob", "max_count", "user", "exclude_dirs", "include_git")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    MAX_COUNT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_DIRS_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_GIT_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    pattern: str
    path: str
    glob: str
    max_count: int
    user: str
    exclude_dirs: _containers.RepeatedScalarFieldContainer[str]
    include_git: bool
    def __init__(self, sandbox_id: _Optional[str] = ..., pattern: _Optional[str] = ..., path: _Optional[str] = ..., glob: _Optional[str] = ..., max_count: _Optional[int] = ..., user: _Optional[str] = ..., exclude_dirs: _Optional[_Iterable[str]] = ..., include_git: bool = ...) -> None: ...

class GrepResponse(_message.Message):
    __slots__ = ("matches", "truncation")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    TRUNCATION_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[GrepMatch]
    truncation: Truncation
    def __init__(self, matches: _Optional[_Iterable[_Union[GrepMatch, _Mapping]]] = ..., truncation: _Optional[_Union[Truncation, str]] = ...) -> None: ...

class GrepMatch(_message.Message):
    __slots__ = ("path", "line", "text", "cut")
    PATH_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    path: str
    line: int
    text: str
    cut: bool
    def __init__(self, path: _Optional[str] = ..., line: _Optional[int] = ..., text: _Optional[str] = ..., cut: bool = ...) -> None: ...

class EditFileRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "old_text", "new_text", "replace_all", "request_id", "boot_id", "user", "latin1_fallback")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    OLD_TEXT_FIELD_NUMBER: _ClassVar[int]
    NEW_TEXT_FIELD_NUMBER: _ClassVar[int]
    REPLACE_ALL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    LATIN1_FALLBACK_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    old_text: str
    new_text: str
    replace_all: bool
    request_id: str
    boot_id: str
    user: str
    latin1_fallback: bool
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., old_text: _Optional[str] = ..., new_text: _Optional[str] = ..., replace_all: bool = ..., request_id: _Optional[str] = ..., boot_id: _Optional[str] = ..., user: _Optional[str] = ..., latin1_fallback: bool = ...) -> None: ...

class EditFileResponse(_message.Message):
    __slots__ = ("occurrences", "written_in_place")
    OCCURRENCES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_IN_PLACE_FIELD_NUMBER: _ClassVar[int]
    occurrences: int
    written_in_place: bool
    def __init__(self, occurrences: _Optional[int] = ..., written_in_place: bool = ...) -> None: ...

class MakeDirRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "mode", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    mode: int
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., mode: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class MakeDirResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class MovePathRequest(_message.Message):
    __slots__ = ("sandbox_id", "source", "target", "request_id", "boot_id", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    source: str
    target: str
    request_id: str
    boot_id: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., source: _Optional[str] = ..., target: _Optional[str] = ..., request_id: _Optional[str] = ..., boot_id: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class MovePathResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RemovePathRequest(_message.Message):
    __slots__ = ("sandbox_id", "path", "recursive", "request_id", "boot_id", "user")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    RECURSIVE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    path: str
    recursive: bool
    request_id: str
    boot_id: str
    user: str
    def __init__(self, sandbox_id: _Optional[str] = ..., path: _Optional[str] = ..., recursive: bool = ..., request_id: _Optional[str] = ..., boot_id: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class RemovePathResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
