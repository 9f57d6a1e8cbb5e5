"""What is wanted of a sandbox."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, cast

from sandgate._errors import invalid
from sandgate._secret import Secret, secret_messages
from sandgate.v1 import spec_pb2

V = TypeVar("V")
M = TypeVar("M", spec_pb2.SandboxSpec, spec_pb2.Service)


class _Default:
    """Marks a value that shows the controller's default, and so is not sent.

    The value must equal the plain default, yet differ from the same value given by a caller, even
    after `dataclasses.replace` or pickling. Only a subclass of the value's type does all that.
    """


class _DefaultStr(_Default, str): ...


class _DefaultInt(_Default, int): ...


class _DefaultBool(_Default, int):
    """Python allows no subclass of `bool`."""

    def __repr__(self) -> str:
        return repr(bool(self))


class _DefaultFloat(_Default, float): ...


class _DefaultTuple(_Default, tuple[str, ...]): ...


class _FrozenMap(Mapping[str, V]):
    def __init__(self, items: Mapping[str, V]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True, kw_only=True, eq=False)
class Service:
    """A container beside a sandbox, which reaches it by its name. It runs its image's entrypoint.

    None leaves a field to the controller. docs/services.md explains the fields.
    """

    image: str
    command: str | Sequence[str] | None = None
    entrypoint: str | Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    ready: str | Sequence[str] | None = None
    ready_timeout_seconds: int | None = None
    depends_on: Sequence[str] = ()
    one_shot: bool = False
    aliases: Sequence[str] = ()
    user: str | int | None = None
    working_dir: str | None = None
    profile: str | None = None
    mem_limit: str | int | None = None
    cpus: float | None = None
    pids_limit: int | None = None
    disk_limit: str | int | None = None
    shm_size: str | int | None = None
    cap_add: Sequence[str] = ()
    volumes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    read_only_root: bool = False
    platform: str | None = None

    def __post_init__(self) -> None:
        _freeze(self)
        _service_message(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Service):
            return NotImplemented
        return _service_message(self) == _service_message(other)

    def __hash__(self) -> int:
        return hash(_service_message(self).SerializeToString(deterministic=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class SandboxSpec:
    """An immutable description of a sandbox. With only `image` it is fully hardened.

    A field that is left out is not sent: the controller applies its default, which shrinks to
    fit the host and the policy. A value that is given is applied exactly, or refused.
    docs/sandboxes.md explains each field.
    """

    image: str
    name: str | None = None
    working_dir: str | None = _DefaultStr("/workspace")
    max_lifetime_seconds: int = _DefaultInt(3600)
    mem_limit: str | int | None = _DefaultStr("2g")
    cpus: float | None = _DefaultFloat(2.0)
    pids_limit: int | None = _DefaultInt(512)
    network_mode: str | None = _DefaultStr("none")
    no_new_privileges: bool = cast(bool, _DefaultBool(True))
    cap_drop_all: bool = True
    cap_add: Sequence[str] = ()
    volumes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str | int | None = None
    shell: Sequence[str] = _DefaultTuple(("sh", "-c"))
    platform: str | None = None
    shm_size: str | int | None = None
    read_only_root: bool = False
    runtime: str | None = None
    idle_timeout_seconds: int | None = None
    disk_limit: str | int | None = None
    allow_hosts: Sequence[str] = ()
    profile: str = _DefaultStr("hardened")
    resume_on_use: bool = False
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    services: Mapping[str, Service] = field(default_factory=dict)
    aliases: Sequence[str] = ()
    run_entrypoint: bool = False
    entrypoint: str | Sequence[str] | None = None
    command: str | Sequence[str] | None = None
    ready: str | Sequence[str] | None = None
    ready_timeout_seconds: int | None = None

    def __post_init__(self) -> None:
        _freeze(self)
        if isinstance(self.no_new_privileges, _Default):
            object.__setattr__(self, "no_new_privileges", _DefaultBool(self.profile != "dev"))
        to_message(self)

    def __eq__(self, other: object) -> bool:
        """Specs are equal if they ask for the same, so `cpus=2.0` differs from the default."""
        if not isinstance(other, SandboxSpec):
            return NotImplemented
        return to_message(self) == to_message(other)

    def __hash__(self) -> int:
        return hash(to_message(self).SerializeToString(deterministic=True))


def _freeze(spec: SandboxSpec | Service) -> None:
    for name in (f.name for f in fields(spec)):
        object.__setattr__(spec, name, _frozen(getattr(spec, name)))


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _FrozenMap({_frozen(key): _frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, set | frozenset):
        return tuple(sorted(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_NONE_MEANS: dict[str, dict[str, Any]] = {
    "working_dir": {"keep_image_working_dir": True},
    "mem_limit": {"mem_limit": "unlimited"},
    "cpus": {"unlimited_cpus": True},
    "pids_limit": {"unlimited_pids": True},
    "network_mode": {"network_mode": "default"},
}
# The value of each flag that need not be sent. The default of `no_new_privileges` is the profile's.
_FLAGS = {
    "no_new_privileges": None,
    "cap_drop_all": True,
    "read_only_root": False,
    "resume_on_use": False,
    "run_entrypoint": False,
    "one_shot": False,
}
_NUMBER_OR_TEXT = ("mem_limit", "shm_size", "disk_limit", "user")
_LISTS = ("cap_add", "shell", "allow_hosts", "aliases", "depends_on")
_COMMAND_LINES = ("entrypoint", "command", "ready")


def to_message(spec: SandboxSpec) -> spec_pb2.SandboxSpec:
    message = _message(spec_pb2.SandboxSpec, {f.name: getattr(spec, f.name) for f in fields(spec)})
    if message.no_new_privileges and not message.profile:
        message.ClearField("no_new_privileges")  # So that the spec equals one that leaves it out.
    return message


def _service_message(service: Service) -> spec_pb2.Service:
    values = {f.name: getattr(service, f.name) for f in fields(service)}
    given = {name: value for name, value in values.items() if value is not None or name == "image"}
    return _message(spec_pb2.Service, given)


def _message(kind: type[M], values: Mapping[str, Any]) -> M:
    message = kind()
    for name, value in values.items():
        try:
            message.MergeFrom(kind(**_wire_fields(name, value)))
        except (TypeError, ValueError, OverflowError) as error:
            problem = "must map strings to strings" if name == "env" else str(error)
            raise invalid(name, problem) from None
    return message


def _wire_fields(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, _Default):
        return {}
    if name == "secrets" and value is not None:
        return {name: secret_messages(value)}
    if name in _FLAGS:
        if not isinstance(value, bool):
            raise TypeError(f"must be True or False, not {value!r}")
        return {} if value == _FLAGS[name] else {name: value}
    if value is None:
        if name in ("image", "max_lifetime_seconds", "profile"):
            raise ValueError("cannot be None")
        return _NONE_MEANS.get(name, {})
    # On the wire, an empty value would quietly become the default.
    if value == "" or (name == "shell" and not value):
        raise ValueError("cannot be empty")
    if isinstance(value, bool):
        raise TypeError(f"cannot be {value!r}")
    if name in _LISTS and isinstance(value, str):
        raise TypeError(f"must be a list of strings, such as [{value!r}]")
    if name in _NUMBER_OR_TEXT and isinstance(value, int):
        return {name: str(value)}
    if name in ("volumes", "labels", "env") and not isinstance(value, Mapping):
        raise TypeError("must be a dict")
    if name == "services":
        if not isinstance(value, Mapping) or not all(
            isinstance(s, Service) for s in value.values()
        ):
            raise TypeError('must map names to services, such as {"db": Service(image="postgres")}')
        return {name: {key: _service_message(service) for key, service in value.items()}}
    if name in _COMMAND_LINES:
        if isinstance(value, str):
            return {name: spec_pb2.CommandLine(text=value)}
        return {name: spec_pb2.CommandLine(argv=value)}
    if name == "volumes":
        return {name: [_volume(source, value[source]) for source in sorted(value)]}
    return {name: dict(value) if isinstance(value, Mapping) else value}


def _volume(source: str, mount: object) -> spec_pb2.Volume:
    if (
        not isinstance(mount, Mapping)
        or set(mount) - {"mode"} != {"bind"}
        or mount.get("mode", "ro") not in ("ro", "rw")
    ):
        raise ValueError(f'{source!r} must map to {{"bind": "/path", "mode": "ro" or "rw"}}')
    return spec_pb2.Volume(source=source, target=mount["bind"], writable=mount.get("mode") == "rw")
