from google.protobuf import duration_pb2 as _duration_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import files_pb2 as _files_pb2
from sandgate.v1 import sandboxes_pb2 as _sandboxes_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FilterBuildContextRequest(_message.Message):
    __slots__ = ("dockerignore", "paths")
    DOCKERIGNORE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    dockerignore: bytes
    paths: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, dockerignore: _Optional[bytes] = ..., paths: _Optional[_Iterable[bytes]] = ...) -> None: ...

class FilterBuildContextResponse(_message.Message):
    __slots__ = ("wanted",)
    WANTED_FIELD_NUMBER: _ClassVar[int]
    wanted: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, wanted: _Optional[_Iterable[bool]] = ...) -> None: ...

class PutBuildContextRequest(_message.Message):
    __slots__ = ("dockerignore", "parts")
    DOCKERIGNORE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    dockerignore: bytes
    parts: _containers.RepeatedCompositeFieldContainer[_files_pb2.EntryPart]
    def __init__(self, dockerignore: _Optional[bytes] = ..., parts: _Optional[_Iterable[_Union[_files_pb2.EntryPart, _Mapping]]] = ...) -> None: ...

class PutBuildContextResponse(_message.Message):
    __slots__ = ("context_id",)
    CONTEXT_ID_FIELD_NUMBER: _ClassVar[int]
    context_id: str
    def __init__(self, context_id: _Optional[str] = ...) -> None: ...

class BuildImageRequest(_message.Message):
    __slots__ = ("context_id", "dockerfile", "build_args", "target", "network", "platform", "timeout", "no_cache")
    class BuildArgsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONTEXT_ID_FIELD_NUMBER: _ClassVar[int]
    DOCKERFILE_FIELD_NUMBER: _ClassVar[int]
    BUILD_ARGS_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    NO_CACHE_FIELD_NUMBER: _ClassVar[int]
    context_id: str
    dockerfile: bytes
    build_args: _containers.ScalarMap[str, str]
    target: str
    network: str
    platform: str
    timeout: _duration_pb2.Duration
    no_cache: bool
    def __init__(self, context_id: _Optional[str] = ..., dockerfile: _Optional[bytes] = ..., build_args: _Optional[_Mapping[str, str]] = ..., target: _Optional[str] = ..., network: _Optional[str] = ..., platform: _Optional[str] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., no_cache: bool = ...) -> None: ...

class BuildImageResponse(_message.Message):
    __slots__ = ("log", "built")
    LOG_FIELD_NUMBER: _ClassVar[int]
    BUILT_FIELD_NUMBER: _ClassVar[int]
    log: str
    built: BuiltImage
    def __init__(self, log: _Optional[str] = ..., built: _Optional[_Union[BuiltImage, _Mapping]] = ...) -> None: ...

class BuiltImage(_message.Message):
    __slots__ = ("snapshot", "cached")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    CACHED_FIELD_NUMBER: _ClassVar[int]
    snapshot: _sandboxes_pb2.Snapshot
    cached: bool
    def __init__(self, snapshot: _Optional[_Union[_sandboxes_pb2.Snapshot, _Mapping]] = ..., cached: bool = ...) -> None: ...
