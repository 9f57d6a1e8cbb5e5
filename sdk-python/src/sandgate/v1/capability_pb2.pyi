from google.protobuf import descriptor_pb2 as _descriptor_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from typing import ClassVar as _ClassVar

DESCRIPTOR: _descriptor.FileDescriptor

class Capability(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CAPABILITY_UNSPECIFIED: _ClassVar[Capability]
    CAPABILITY_CREATE: _ClassVar[Capability]
    CAPABILITY_INSPECT: _ClassVar[Capability]
    CAPABILITY_CONTROL: _ClassVar[Capability]
    CAPABILITY_DESTROY: _ClassVar[Capability]
    CAPABILITY_ADOPT: _ClassVar[Capability]
    CAPABILITY_SNAPSHOT: _ClassVar[Capability]
    CAPABILITY_EXEC: _ClassVar[Capability]
    CAPABILITY_FILES_READ: _ClassVar[Capability]
    CAPABILITY_FILES_WRITE: _ClassVar[Capability]
    CAPABILITY_FORWARD: _ClassVar[Capability]
    CAPABILITY_DELEGATE: _ClassVar[Capability]
    CAPABILITY_AUTHENTICATED: _ClassVar[Capability]
    CAPABILITY_UPDATE: _ClassVar[Capability]
    CAPABILITY_BUILD: _ClassVar[Capability]
    CAPABILITY_REVOKE: _ClassVar[Capability]
    CAPABILITY_HISTORY: _ClassVar[Capability]
CAPABILITY_UNSPECIFIED: Capability
CAPABILITY_CREATE: Capability
CAPABILITY_INSPECT: Capability
CAPABILITY_CONTROL: Capability
CAPABILITY_DESTROY: Capability
CAPABILITY_ADOPT: Capability
CAPABILITY_SNAPSHOT: Capability
CAPABILITY_EXEC: Capability
CAPABILITY_FILES_READ: Capability
CAPABILITY_FILES_WRITE: Capability
CAPABILITY_FORWARD: Capability
CAPABILITY_DELEGATE: Capability
CAPABILITY_AUTHENTICATED: Capability
CAPABILITY_UPDATE: Capability
CAPABILITY_BUILD: Capability
CAPABILITY_REVOKE: Capability
CAPABILITY_HISTORY: Capability
CAPABILITY_FIELD_NUMBER: _ClassVar[int]
capability: _descriptor.FieldDescriptor
