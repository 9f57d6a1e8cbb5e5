from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sandgate.v1 import capability_pb2 as _capability_pb2
from sandgate.v1 import spec_pb2 as _spec_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class KeptOnStop(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KEPT_ON_STOP_UNSPECIFIED: _ClassVar[KeptOnStop]
    KEPT_ON_STOP_ALL_FILES: _ClassVar[KeptOnStop]
    KEPT_ON_STOP_WORKING_DIR: _ClassVar[KeptOnStop]
    KEPT_ON_STOP_NOTHING: _ClassVar[KeptOnStop]

class SandboxStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SANDBOX_STATUS_UNSPECIFIED: _ClassVar[SandboxStatus]
    SANDBOX_STATUS_CREATING: _ClassVar[SandboxStatus]
    SANDBOX_STATUS_CREATED: _ClassVar[SandboxStatus]
    SANDBOX_STATUS_RUNNING: _ClassVar[SandboxStatus]
    SANDBOX_STATUS_STOPPED: _ClassVar[SandboxStatus]
    SANDBOX_STATUS_PAUSED: _ClassVar[SandboxStatus]

class StopReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STOP_REASON_UNSPECIFIED: _ClassVar[StopReason]
    STOP_REASON_REQUESTED: _ClassVar[StopReason]
    STOP_REASON_EXPIRED: _ClassVar[StopReason]
    STOP_REASON_IDLE: _ClassVar[StopReason]
    STOP_REASON_OUT_OF_MEMORY: _ClassVar[StopReason]
    STOP_REASON_DISK_LIMIT: _ClassVar[StopReason]
    STOP_REASON_KILLED: _ClassVar[StopReason]
    STOP_REASON_FAILED: _ClassVar[StopReason]
    STOP_REASON_EVICTED: _ClassVar[StopReason]
    STOP_REASON_DELETED: _ClassVar[StopReason]
    STOP_REASON_PARENT_STOPPED: _ClassVar[StopReason]

class DiskEnforcement(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DISK_ENFORCEMENT_UNSPECIFIED: _ClassVar[DiskEnforcement]
    DISK_ENFORCEMENT_QUOTA: _ClassVar[DiskEnforcement]
    DISK_ENFORCEMENT_WATCHED: _ClassVar[DiskEnforcement]

class HostCheckResult(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    HOST_CHECK_RESULT_UNSPECIFIED: _ClassVar[HostCheckResult]
    HOST_CHECK_RESULT_PASSED: _ClassVar[HostCheckResult]
    HOST_CHECK_RESULT_WARNING: _ClassVar[HostCheckResult]
    HOST_CHECK_RESULT_FAILED: _ClassVar[HostCheckResult]
KEPT_ON_STOP_UNSPECIFIED: KeptOnStop
KEPT_ON_STOP_ALL_FILES: KeptOnStop
KEPT_ON_STOP_WORKING_DIR: KeptOnStop
KEPT_ON_STOP_NOTHING: KeptOnStop
SANDBOX_STATUS_UNSPECIFIED: SandboxStatus
SANDBOX_STATUS_CREATING: SandboxStatus
SANDBOX_STATUS_CREATED: SandboxStatus
SANDBOX_STATUS_RUNNING: SandboxStatus
SANDBOX_STATUS_STOPPED: SandboxStatus
SANDBOX_STATUS_PAUSED: SandboxStatus
STOP_REASON_UNSPECIFIED: StopReason
STOP_REASON_REQUESTED: StopReason
STOP_REASON_EXPIRED: StopReason
STOP_REASON_IDLE: StopReason
STOP_REASON_OUT_OF_MEMORY: StopReason
STOP_REASON_DISK_LIMIT: StopReason
STOP_REASON_KILLED: StopReason
STOP_REASON_FAILED: StopReason
STOP_REASON_EVICTED: StopReason
STOP_REASON_DELETED: StopReason
STOP_REASON_PARENT_STOPPED: StopReason
DISK_ENFORCEMENT_UNSPECIFIED: DiskEnforcement
DISK_ENFORCEMENT_QUOTA: DiskEnforcement
DISK_ENFORCEMENT_WATCHED: DiskEnforcement
HOST_CHECK_RESULT_UNSPECIFIED: HostCheckResult
HOST_CHECK_RESULT_PASSED: HostCheckResult
HOST_CHECK_RESULT_WARNING: HostCheckResult
HOST_CHECK_RESULT_FAILED: HostCheckResult

class Sandbox(_message.Message):
    __slots__ = ("id", "name", "owner", "container_id", "status", "stop_reason", "stop_detail", "spec", "fingerprint", "image_id", "working_dir", "limits", "created_at", "started_at", "expires_at", "stopped_at", "adopted", "unenforced", "boot_id", "description", "user", "services", "parent_id", "forked_from", "kept_on_stop", "forked_working_dir_only")
    class ServicesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    STOP_DETAIL_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_ID_FIELD_NUMBER: _ClassVar[int]
    WORKING_DIR_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    STOPPED_AT_FIELD_NUMBER: _ClassVar[int]
    ADOPTED_FIELD_NUMBER: _ClassVar[int]
    UNENFORCED_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    FORKED_FROM_FIELD_NUMBER: _ClassVar[int]
    KEPT_ON_STOP_FIELD_NUMBER: _ClassVar[int]
    FORKED_WORKING_DIR_ONLY_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    owner: str
    container_id: str
    status: SandboxStatus
    stop_reason: StopReason
    stop_detail: str
    spec: _spec_pb2.SandboxSpec
    fingerprint: str
    image_id: str
    working_dir: str
    limits: Limits
    created_at: _timestamp_pb2.Timestamp
    started_at: _timestamp_pb2.Timestamp
    expires_at: _timestamp_pb2.Timestamp
    stopped_at: _timestamp_pb2.Timestamp
    adopted: bool
    unenforced: _containers.RepeatedScalarFieldContainer[str]
    boot_id: str
    description: str
    user: str
    services: _containers.ScalarMap[str, str]
    parent_id: str
    forked_from: str
    kept_on_stop: KeptOnStop
    forked_working_dir_only: bool
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., owner: _Optional[str] = ..., container_id: _Optional[str] = ..., status: _Optional[_Union[SandboxStatus, str]] = ..., stop_reason: _Optional[_Union[StopReason, str]] = ..., stop_detail: _Optional[str] = ..., spec: _Optional[_Union[_spec_pb2.SandboxSpec, _Mapping]] = ..., fingerprint: _Optional[str] = ..., image_id: _Optional[str] = ..., working_dir: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., expires_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., stopped_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., adopted: bool = ..., unenforced: _Optional[_Iterable[str]] = ..., boot_id: _Optional[str] = ..., description: _Optional[str] = ..., user: _Optional[str] = ..., services: _Optional[_Mapping[str, str]] = ..., parent_id: _Optional[str] = ..., forked_from: _Optional[str] = ..., kept_on_stop: _Optional[_Union[KeptOnStop, str]] = ..., forked_working_dir_only: bool = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("memory_bytes", "cpus", "pids", "max_lifetime_seconds", "idle_timeout_seconds", "disk_bytes", "disk_enforcement", "network_mode", "allow_hosts", "read_only_root", "runtime", "profile", "secrets")
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _spec_pb2.Secret
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_spec_pb2.Secret, _Mapping]] = ...) -> None: ...
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    PIDS_FIELD_NUMBER: _ClassVar[int]
    MAX_LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDLE_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_ENFORCEMENT_FIELD_NUMBER: _ClassVar[int]
    NETWORK_MODE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_HOSTS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_ROOT_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    memory_bytes: int
    cpus: float
    pids: int
    max_lifetime_seconds: int
    idle_timeout_seconds: int
    disk_bytes: int
    disk_enforcement: DiskEnforcement
    network_mode: str
    allow_hosts: _containers.RepeatedScalarFieldContainer[str]
    read_only_root: bool
    runtime: str
    profile: str
    secrets: _containers.MessageMap[str, _spec_pb2.Secret]
    def __init__(self, memory_bytes: _Optional[int] = ..., cpus: _Optional[float] = ..., pids: _Optional[int] = ..., max_lifetime_seconds: _Optional[int] = ..., idle_timeout_seconds: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., disk_enforcement: _Optional[_Union[DiskEnforcement, str]] = ..., network_mode: _Optional[str] = ..., allow_hosts: _Optional[_Iterable[str]] = ..., read_only_root: bool = ..., runtime: _Optional[str] = ..., profile: _Optional[str] = ..., secrets: _Optional[_Mapping[str, _spec_pb2.Secret]] = ...) -> None: ...

class CreateSandboxRequest(_message.Message):
    __slots__ = ("spec", "get_or_create", "idempotency_key")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    GET_OR_CREATE_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    spec: _spec_pb2.SandboxSpec
    get_or_create: bool
    idempotency_key: str
    def __init__(self, spec: _Optional[_Union[_spec_pb2.SandboxSpec, _Mapping]] = ..., get_or_create: bool = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class CreateSandboxResponse(_message.Message):
    __slots__ = ("sandbox", "created")
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    created: bool
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ..., created: bool = ...) -> None: ...

class PullImageRequest(_message.Message):
    __slots__ = ("image", "platform")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    image: str
    platform: str
    def __init__(self, image: _Optional[str] = ..., platform: _Optional[str] = ...) -> None: ...

class PullImageResponse(_message.Message):
    __slots__ = ("status", "downloaded_bytes", "total_bytes")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DOWNLOADED_BYTES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    status: str
    downloaded_bytes: int
    total_bytes: int
    def __init__(self, status: _Optional[str] = ..., downloaded_bytes: _Optional[int] = ..., total_bytes: _Optional[int] = ...) -> None: ...

class GetSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id", "name")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    name: str
    def __init__(self, sandbox_id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class GetSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class ListSandboxesRequest(_message.Message):
    __slots__ = ("labels", "page_size", "page_token")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    page_size: int
    page_token: str
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSandboxesResponse(_message.Message):
    __slots__ = ("sandboxes", "next_page_token")
    SANDBOXES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sandboxes: _containers.RepeatedCompositeFieldContainer[Sandbox]
    next_page_token: str
    def __init__(self, sandboxes: _Optional[_Iterable[_Union[Sandbox, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchSandboxesRequest(_message.Message):
    __slots__ = ("labels",)
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class WatchSandboxesResponse(_message.Message):
    __slots__ = ("changed", "removed", "synced")
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    SYNCED_FIELD_NUMBER: _ClassVar[int]
    changed: Sandbox
    removed: Sandbox
    synced: bool
    def __init__(self, changed: _Optional[_Union[Sandbox, _Mapping]] = ..., removed: _Optional[_Union[Sandbox, _Mapping]] = ..., synced: bool = ...) -> None: ...

class GetSandboxStatsRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class GetSandboxStatsResponse(_message.Message):
    __slots__ = ("memory_bytes", "cpu_seconds", "pids", "disk_bytes", "measured_at")
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PIDS_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEASURED_AT_FIELD_NUMBER: _ClassVar[int]
    memory_bytes: int
    cpu_seconds: float
    pids: int
    disk_bytes: int
    measured_at: _timestamp_pb2.Timestamp
    def __init__(self, memory_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ..., pids: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., measured_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class BatchGetSandboxStatsRequest(_message.Message):
    __slots__ = ("sandbox_ids",)
    SANDBOX_IDS_FIELD_NUMBER: _ClassVar[int]
    sandbox_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sandbox_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class BatchGetSandboxStatsResponse(_message.Message):
    __slots__ = ("stats",)
    class StatsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: GetSandboxStatsResponse
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[GetSandboxStatsResponse, _Mapping]] = ...) -> None: ...
    STATS_FIELD_NUMBER: _ClassVar[int]
    stats: _containers.MessageMap[str, GetSandboxStatsResponse]
    def __init__(self, stats: _Optional[_Mapping[str, GetSandboxStatsResponse]] = ...) -> None: ...

class CheckHostRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CheckHostResponse(_message.Message):
    __slots__ = ("checks",)
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    checks: _containers.RepeatedCompositeFieldContainer[HostCheck]
    def __init__(self, checks: _Optional[_Iterable[_Union[HostCheck, _Mapping]]] = ...) -> None: ...

class HostCheck(_message.Message):
    __slots__ = ("name", "result", "detail", "remedy")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    name: str
    result: HostCheckResult
    detail: str
    remedy: str
    def __init__(self, name: _Optional[str] = ..., result: _Optional[_Union[HostCheckResult, str]] = ..., detail: _Optional[str] = ..., remedy: _Optional[str] = ...) -> None: ...

class StartSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class StartSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class StopSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class StopSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class EndProcessesRequest(_message.Message):
    __slots__ = ("sandbox_id",)
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    def __init__(self, sandbox_id: _Optional[str] = ...) -> None: ...

class EndProcessesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ExtendSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id", "duration")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    duration: _duration_pb2.Duration
    def __init__(self, sandbox_id: _Optional[str] = ..., duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ExtendSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class UpdateSandboxRequest(_message.Message):
    __slots__ = ("id", "secrets", "remove_secrets", "allow_hosts")
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _spec_pb2.Secret
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_spec_pb2.Secret, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_SECRETS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_HOSTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    secrets: _containers.MessageMap[str, _spec_pb2.Secret]
    remove_secrets: _containers.RepeatedScalarFieldContainer[str]
    allow_hosts: HostList
    def __init__(self, id: _Optional[str] = ..., secrets: _Optional[_Mapping[str, _spec_pb2.Secret]] = ..., remove_secrets: _Optional[_Iterable[str]] = ..., allow_hosts: _Optional[_Union[HostList, _Mapping]] = ...) -> None: ...

class HostList(_message.Message):
    __slots__ = ("hosts",)
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, hosts: _Optional[_Iterable[str]] = ...) -> None: ...

class UpdateSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class DestroyRequest(_message.Message):
    __slots__ = ("sandbox_id", "idempotency_key", "name")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    idempotency_key: str
    name: str
    def __init__(self, sandbox_id: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class DestroyResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AdoptSandboxRequest(_message.Message):
    __slots__ = ("container",)
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    container: str
    def __init__(self, container: _Optional[str] = ...) -> None: ...

class AdoptSandboxResponse(_message.Message):
    __slots__ = ("sandbox",)
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    sandbox: Sandbox
    def __init__(self, sandbox: _Optional[_Union[Sandbox, _Mapping]] = ...) -> None: ...

class ForkSandboxRequest(_message.Message):
    __slots__ = ("id", "count", "request_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    count: int
    request_id: str
    def __init__(self, id: _Optional[str] = ..., count: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class ForkSandboxResponse(_message.Message):
    __slots__ = ("sandboxes",)
    SANDBOXES_FIELD_NUMBER: _ClassVar[int]
    sandboxes: _containers.RepeatedCompositeFieldContainer[Sandbox]
    def __init__(self, sandboxes: _Optional[_Iterable[_Union[Sandbox, _Mapping]]] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("name", "image", "owner", "size_bytes", "created_at")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    image: str
    owner: str
    size_bytes: int
    created_at: _timestamp_pb2.Timestamp
    def __init__(self, name: _Optional[str] = ..., image: _Optional[str] = ..., owner: _Optional[str] = ..., size_bytes: _Optional[int] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class SnapshotSandboxRequest(_message.Message):
    __slots__ = ("sandbox_id", "name", "request_id")
    SANDBOX_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    sandbox_id: str
    name: str
    request_id: str
    def __init__(self, sandbox_id: _Optional[str] = ..., name: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class SnapshotSandboxResponse(_message.Message):
    __slots__ = ("snapshot",)
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    snapshot: Snapshot
    def __init__(self, snapshot: _Optional[_Union[Snapshot, _Mapping]] = ...) -> None: ...

class ListSnapshotsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSnapshotsResponse(_message.Message):
    __slots__ = ("snapshots",)
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    snapshots: _containers.RepeatedCompositeFieldContainer[Snapshot]
    def __init__(self, snapshots: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ...) -> None: ...

class DeleteSnapshotRequest(_message.Message):
    __slots__ = ("name", "owner")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    name: str
    owner: str
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ...) -> None: ...

class DeleteSnapshotResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
