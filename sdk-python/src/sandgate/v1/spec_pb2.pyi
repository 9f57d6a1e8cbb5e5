from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SandboxSpec(_message.Message):
    __slots__ = ("image", "name", "working_dir", "keep_image_working_dir", "max_lifetime_seconds", "mem_limit", "cpus", "unlimited_cpus", "pids_limit", "unlimited_pids", "network_mode", "no_new_privileges", "cap_drop_all", "cap_add", "volumes", "labels", "env", "user", "shell", "platform", "shm_size", "read_only_root", "runtime", "idle_timeout_seconds", "disk_limit", "allow_hosts", "profile", "resume_on_use", "secrets", "run_entrypoint", "entrypoint", "command", "ready", "ready_timeout_seconds", "services", "aliases")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Secret
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Secret, _Mapping]] = ...) -> None: ...
    class ServicesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Service
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Service, _Mapping]] = ...) -> None: ...
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WORKING_DIR_FIELD_NUMBER: _ClassVar[int]
    KEEP_IMAGE_WORKING_DIR_FIELD_NUMBER: _ClassVar[int]
    MAX_LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEM_LIMIT_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    UNLIMITED_CPUS_FIELD_NUMBER: _ClassVar[int]
    PIDS_LIMIT_FIELD_NUMBER: _ClassVar[int]
    UNLIMITED_PIDS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_MODE_FIELD_NUMBER: _ClassVar[int]
    NO_NEW_PRIVILEGES_FIELD_NUMBER: _ClassVar[int]
    CAP_DROP_ALL_FIELD_NUMBER: _ClassVar[int]
    CAP_ADD_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    SHELL_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    SHM_SIZE_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_ROOT_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    IDLE_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISK_LIMIT_FIELD_NUMBER: _ClassVar[int]
    ALLOW_HOSTS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RESUME_ON_USE_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    RUN_ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    READY_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    image: str
    name: str
    working_dir: str
    keep_image_working_dir: bool
    max_lifetime_seconds: int
    mem_limit: str
    cpus: float
    unlimited_cpus: bool
    pids_limit: int
    unlimited_pids: bool
    network_mode: str
    no_new_privileges: bool
    cap_drop_all: bool
    cap_add: _containers.RepeatedScalarFieldContainer[str]
    volumes: _containers.RepeatedCompositeFieldContainer[Volume]
    labels: _containers.ScalarMap[str, str]
    env: _containers.ScalarMap[str, str]
    user: str
    shell: _containers.RepeatedScalarFieldContainer[str]
    platform: str
    shm_size: str
    read_only_root: bool
    runtime: str
    idle_timeout_seconds: int
    disk_limit: str
    allow_hosts: _containers.RepeatedScalarFieldContainer[str]
    profile: str
    resume_on_use: bool
    secrets: _containers.MessageMap[str, Secret]
    run_entrypoint: bool
    entrypoint: CommandLine
    command: CommandLine
    ready: CommandLine
    ready_timeout_seconds: int
    services: _containers.MessageMap[str, Service]
    aliases: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, image: _Optional[str] = ..., name: _Optional[str] = ..., working_dir: _Optional[str] = ..., keep_image_working_dir: bool = ..., max_lifetime_seconds: _Optional[int] = ..., mem_limit: _Optional[str] = ..., cpus: _Optional[float] = ..., unlimited_cpus: bool = ..., pids_limit: _Optional[int] = ..., unlimited_pids: bool = ..., network_mode: _Optional[str] = ..., no_new_privileges: bool = ..., cap_drop_all: bool = ..., cap_add: _Optional[_Iterable[str]] = ..., volumes: _Optional[_Iterable[_Union[Volume, _Mapping]]] = ..., labels: _Optional[_Mapping[str, str]] = ..., env: _Optional[_Mapping[str, str]] = ..., user: _Optional[str] = ..., shell: _Optional[_Iterable[str]] = ..., platform: _Optional[str] = ..., shm_size: _Optional[str] = ..., read_only_root: bool = ..., runtime: _Optional[str] = ..., idle_timeout_seconds: _Optional[int] = ..., disk_limit: _Optional[str] = ..., allow_hosts: _Optional[_Iterable[str]] = ..., profile: _Optional[str] = ..., resume_on_use: bool = ..., secrets: _Optional[_Mapping[str, Secret]] = ..., run_entrypoint: bool = ..., entrypoint: _Optional[_Union[CommandLine, _Mapping]] = ..., command: _Optional[_Union[CommandLine, _Mapping]] = ..., ready: _Optional[_Union[CommandLine, _Mapping]] = ..., ready_timeout_seconds: _Optional[int] = ..., services: _Optional[_Mapping[str, Service]] = ..., aliases: _Optional[_Iterable[str]] = ...) -> None: ...

class CommandLine(_message.Message):
    __slots__ = ("text", "argv")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ARGV_FIELD_NUMBER: _ClassVar[int]
    text: str
    argv: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, text: _Optional[str] = ..., argv: _Optional[_Iterable[str]] = ...) -> None: ...

class Service(_message.Message):
    __slots__ = ("image", "entrypoint", "command", "env", "ready", "ready_timeout_seconds", "depends_on", "one_shot", "aliases", "user", "working_dir", "profile", "mem_limit", "cpus", "pids_limit", "disk_limit", "shm_size", "cap_add", "volumes", "read_only_root", "platform")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    ENTRYPOINT_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    READY_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEPENDS_ON_FIELD_NUMBER: _ClassVar[int]
    ONE_SHOT_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WORKING_DIR_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    MEM_LIMIT_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    PIDS_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DISK_LIMIT_FIELD_NUMBER: _ClassVar[int]
    SHM_SIZE_FIELD_NUMBER: _ClassVar[int]
    CAP_ADD_FIELD_NUMBER: _ClassVar[int]
    VOLUMES_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_ROOT_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    image: str
    entrypoint: CommandLine
    command: CommandLine
    env: _containers.ScalarMap[str, str]
    ready: CommandLine
    ready_timeout_seconds: int
    depends_on: _containers.RepeatedScalarFieldContainer[str]
    one_shot: bool
    aliases: _containers.RepeatedScalarFieldContainer[str]
    user: str
    working_dir: str
    profile: str
    mem_limit: str
    cpus: float
    pids_limit: int
    disk_limit: str
    shm_size: str
    cap_add: _containers.RepeatedScalarFieldContainer[str]
    volumes: _containers.RepeatedCompositeFieldContainer[Volume]
    read_only_root: bool
    platform: str
    def __init__(self, image: _Optional[str] = ..., entrypoint: _Optional[_Union[CommandLine, _Mapping]] = ..., command: _Optional[_Union[CommandLine, _Mapping]] = ..., env: _Optional[_Mapping[str, str]] = ..., ready: _Optional[_Union[CommandLine, _Mapping]] = ..., ready_timeout_seconds: _Optional[int] = ..., depends_on: _Optional[_Iterable[str]] = ..., one_shot: bool = ..., aliases: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ..., working_dir: _Optional[str] = ..., profile: _Optional[str] = ..., mem_limit: _Optional[str] = ..., cpus: _Optional[float] = ..., pids_limit: _Optional[int] = ..., disk_limit: _Optional[str] = ..., shm_size: _Optional[str] = ..., cap_add: _Optional[_Iterable[str]] = ..., volumes: _Optional[_Iterable[_Union[Volume, _Mapping]]] = ..., read_only_root: bool = ..., platform: _Optional[str] = ...) -> None: ...

class Secret(_message.Message):
    __slots__ = ("value", "name", "hosts", "headers")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    value: str
    name: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    headers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, value: _Optional[str] = ..., name: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., headers: _Optional[_Iterable[str]] = ...) -> None: ...

class Volume(_message.Message):
    __slots__ = ("source", "target", "writable")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    WRITABLE_FIELD_NUMBER: _ClassVar[int]
    source: str
    target: str
    writable: bool
    def __init__(self, source: _Optional[str] = ..., target: _Optional[str] = ..., writable: bool = ...) -> None: ...
