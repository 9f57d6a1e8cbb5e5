"""What the controller says of sandboxes, snapshots and callers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from sandgate._secret import Secret, read_secrets
from sandgate._wire import enum_name, optional, timestamp
from sandgate.v1 import access_pb2, capability_pb2
from sandgate.v1 import sandboxes_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits in force. None means that there is none."""

    memory_bytes: int | None
    cpus: float | None
    pids: int | None
    max_lifetime_seconds: int | None
    idle_timeout_seconds: int | None
    disk_bytes: int | None
    disk_enforcement: str | None
    """`quota` or `watched`."""
    network_mode: str
    allow_hosts: tuple[str, ...]
    read_only_root: bool
    runtime: str | None
    secrets: Mapping[str, Secret] = field(default_factory=dict, hash=False)
    """By variable, and without their values."""


@dataclass(frozen=True, kw_only=True)
class SandboxState:
    """A sandbox at one moment."""

    id: str
    name: str
    owner: str
    container_id: str
    status: str
    """`creating`, `created`, `running`, `paused` or `stopped`."""
    stop_reason: str | None
    """Such as `requested`, `expired`, `idle`, `out_of_memory` or `disk_limit`."""
    stop_detail: str
    image: str
    image_id: str
    labels: Mapping[str, str]
    fingerprint: str
    working_dir: str
    limits: Limits
    created_at: datetime | None
    started_at: datetime | None
    expires_at: datetime | None
    stopped_at: datetime | None
    adopted: bool
    """An adopted container is not hardened: it runs as its creator set it up."""
    unenforced: tuple[str, ...]
    """The spec's fields that the platform does not enforce, as its operator accepted."""
    # The next two grow more exact once the controller has reached the guest, so they are no change.
    description: str = field(default="", compare=False)
    """A few sentences on the limits in force, for a model's system prompt."""
    user: str | None = field(default=None, compare=False)
    """Whom a call acts as by default. None until the controller has reached the sandbox."""
    profile: str | None = None
    """`hardened` or `dev`. None for an adopted container."""
    services: Mapping[str, str] = field(default_factory=dict)
    """The id of each service, by name."""
    parent_id: str | None = None
    """For a service: the id of the sandbox that it belongs to."""
    forked_from: str | None = None
    """For a fork: the id of its parent, which may be gone."""
    kept_on_stop: str | None = None
    """Which files a start finds again: `all_files`, `working_dir` or `nothing`."""
    forked_working_dir_only: bool = False
    """For a fork: it got only its parent's working directory, as on Kubernetes."""


@dataclass(frozen=True, kw_only=True)
class Logs:
    """The last output of an entrypoint, with stdout and stderr in the order written."""

    text: str
    exit_code: int | None
    """None while it runs."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What a sandbox uses. None where that cannot be measured."""

    memory_bytes: int | None
    cpu_seconds: float | None
    pids: int | None
    disk_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A sandbox's saved files. Give `image` to a spec to start from them."""

    name: str
    image: str
    owner: str
    size_bytes: int
    created_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class BuiltImage(Snapshot):
    """An image from a Dockerfile. It is listed and deleted as a snapshot."""

    cached: bool
    """The image existed, and nothing was built."""


@dataclass(frozen=True, kw_only=True)
class PullProgress:
    """A pull's progress, summed over the layers that are known so far."""

    status: str
    downloaded_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class WatchEvent:
    kind: str
    """`changed`, `removed`, or `synced` once all that existed has been sent."""
    state: SandboxState | None
    """None for `synced`."""


@dataclass(frozen=True, kw_only=True)
class TokenScope:
    issuer: str
    sandbox_id: str
    expires_at: datetime | None
    users: tuple[str, ...] = ()
    """The users that a call may name, beside the sandbox's default user."""


@dataclass(frozen=True, kw_only=True)
class Caller:
    """The identity and the rights that the controller sees in the client's calls."""

    identity: str
    administrator: bool
    capabilities: tuple[str, ...]
    certificate_expires_at: datetime | None
    controller_version: str
    token: TokenScope | None
    key_id: str = ""
    view_all: bool = False


def read_state(sandbox: pb.Sandbox) -> SandboxState:
    reason, kept = sandbox.stop_reason, sandbox.kept_on_stop
    return SandboxState(
        id=sandbox.id,
        name=sandbox.name,
        owner=sandbox.owner,
        container_id=sandbox.container_id,
        status=enum_name(pb.SandboxStatus, sandbox.status),
        stop_reason=enum_name(pb.StopReason, reason) if reason else None,
        stop_detail=sandbox.stop_detail,
        kept_on_stop=enum_name(pb.KeptOnStop, kept) if kept else None,
        image=sandbox.spec.image,
        image_id=sandbox.image_id,
        labels=dict(sandbox.spec.labels),
        fingerprint=sandbox.fingerprint,
        working_dir=sandbox.working_dir,
        limits=_read_limits(sandbox.limits),
        created_at=timestamp(sandbox, "created_at"),
        started_at=timestamp(sandbox, "started_at"),
        expires_at=timestamp(sandbox, "expires_at"),
        stopped_at=timestamp(sandbox, "stopped_at"),
        forked_from=sandbox.forked_from or None,
        forked_working_dir_only=sandbox.forked_working_dir_only,
        adopted=sandbox.adopted,
        unenforced=tuple(sandbox.unenforced),
        description=sandbox.description,
        user=sandbox.user or None,
        profile=sandbox.limits.profile or None,
        services=dict(sandbox.services),
        parent_id=sandbox.parent_id or None,
    )


def _read_limits(limits: pb.Limits) -> Limits:
    enforcement = limits.disk_enforcement
    return Limits(
        memory_bytes=optional(limits, "memory_bytes"),
        cpus=optional(limits, "cpus"),
        pids=optional(limits, "pids"),
        max_lifetime_seconds=optional(limits, "max_lifetime_seconds"),
        idle_timeout_seconds=optional(limits, "idle_timeout_seconds"),
        disk_bytes=optional(limits, "disk_bytes"),
        disk_enforcement=enum_name(pb.DiskEnforcement, enforcement) if enforcement else None,
        network_mode=limits.network_mode,
        allow_hosts=tuple(limits.allow_hosts),
        read_only_root=limits.read_only_root,
        runtime=limits.runtime or None,
        secrets=read_secrets(limits.secrets),
    )


def read_stats(stats: pb.GetSandboxStatsResponse) -> Stats:
    return Stats(
        memory_bytes=optional(stats, "memory_bytes"),
        cpu_seconds=optional(stats, "cpu_seconds"),
        pids=optional(stats, "pids"),
        disk_bytes=optional(stats, "disk_bytes"),
    )


def read_snapshot(snapshot: pb.Snapshot) -> Snapshot:
    return Snapshot(
        name=snapshot.name,
        image=snapshot.image,
        owner=snapshot.owner,
        size_bytes=snapshot.size_bytes,
        created_at=timestamp(snapshot, "created_at"),
    )


def read_pull_progress(step: pb.PullImageResponse) -> PullProgress:
    return PullProgress(
        status=step.status, downloaded_bytes=step.downloaded_bytes, total_bytes=step.total_bytes
    )


def capability_name(number: int) -> str:
    return enum_name(capability_pb2.Capability, number).replace("_", ".")


def read_caller(reply: access_pb2.WhoAmIResponse) -> Caller:
    scope = TokenScope(
        issuer=reply.token.issuer,
        sandbox_id=reply.token.sandbox_id,
        expires_at=timestamp(reply.token, "expires_at"),
        users=tuple(reply.token.users),
    )
    return Caller(
        identity=reply.identity,
        administrator=reply.administrator,
        capabilities=tuple(map(capability_name, reply.capabilities)),
        certificate_expires_at=timestamp(reply, "certificate_expires_at"),
        controller_version=reply.controller_version,
        token=scope if reply.HasField("token") else None,
        key_id=reply.key_id,
        view_all=reply.view_all,
    )
