from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import sandboxes_pb2 as _sandboxes_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DelegateRequest(_message.Message):
    __slots__ = ("sandbox_id", "capabilities", "ttl", "users")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    capabilities: _containers.RepeatedScalarFieldContainer[_capability_pb2.Capability]
    ttl: _duration_pb2.Duration
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sandbox_id: _Optional[str] = ..., capabilities: _Optional[_Iterable[_Union[_capability_pb2.Capability, str]]] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., users: _Optional[_Iterable[str]] = ...) -> None: ...

class DelegateResponse(_message.Message):
    __slots__ = ("token", "expires_at")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    token: str
    expires_at: _timestamp_pb2.Timestamp
    def __init__(self, token: _Optional[str] = ..., expires_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class WhoAmIRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WhoAmIResponse(_message.Message):
    __slots__ = ("identity", "administrator", "capabilities", "certificate_expires_at", "controller_version", "token")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    ADMINISTRATOR_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    CONTROLLER_VERSION_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    identity: str
    administrator: bool
    capabilities: _containers.RepeatedScalarFieldContainer[_capability_pb2.Capability]
    certificate_expires_at: _timestamp_pb2.Timestamp
    controller_version: str
    token: TokenScope
    def __init__(self, identity: _Optional[str] = ..., administrator: bool = ..., capabilities: _Optional[_Iterable[_Union[_capability_pb2.Capability, str]]] = ..., certificate_expires_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., controller_version: _Optional[str] = ..., token: _Optional[_Union[TokenScope, _Mapping]] = ...) -> None: ...

class TokenScope(_message.Message):
    __slots__ = ("issuer", "sandbox_id", "expires_at", "sandbox", "users")
    ISSUER_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    issuer: str
    sandbox_id: str
    expires_at: _timestamp_pb2.Timestamp
    sandbox: _sandboxes_pb2.Sandbox
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, issuer: _Optional[str] = ..., sandbox_id: _Optional[str] = ..., expires_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., sandbox: _Optional[_Union[_sandboxes_pb2.Sandbox, _Mapping]] = ..., users: _Optional[_Iterable[str]] = ...) -> None: ...
