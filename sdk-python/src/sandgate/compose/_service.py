"""Translates one entry of `services`."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from sandgate.compose import _values as values
from sandgate.compose._files import read_dotenv
from sandgate.compose._values import Section, Value

_DEV_CAPABILITIES = {"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
_MAX_READY_SECONDS = 3600
_CONDITIONS = ("service_started", "service_healthy", "service_completed_successfully")

_NO_DEVICES = "A sandbox has no GPU or other device of the host. Remove it"
_NO_RESERVATIONS = "A sandbox has limits and no reservations, and no GPU. Remove it"
_REMEDIES = {
    "ports": "Use `expose`. Services reach each other without it, and `sandgate port-forward` "
    "reaches them from outside",
    "links": "Use `depends_on`, and a network's `aliases`",
    "extends": "Use a YAML anchor and `<<`",
    "tmpfs": "Remove it. The path is then on the sandbox's disk",
    "ulimits": "Call `ulimit` in the command",
    "sysctls": "A sandbox cannot change the kernel's settings. Remove it",
    "devices": _NO_DEVICES,
    "gpus": _NO_DEVICES,
    "mem_reservation": _NO_RESERVATIONS,
    "secrets": "Mount the file with `volumes`, or use `environment`",
    "configs": "Mount the file with `volumes`",
    "logging": "Remove it. `sandbox.logs()` gives the output",
    "stop_signal": "Set STOPSIGNAL in the Dockerfile",
    "labels": "Put them on the main service, whose labels all services carry",
}


@dataclass(frozen=True)
class Build:
    context: str
    dockerfile: str
    args: tuple[tuple[str, str], ...]
    target: str | None
    network: str
    platform: str | None
    no_cache: bool


@dataclass
class Member:
    """A service of the file. The main one becomes the sandbox."""

    section: Section
    is_main: bool
    fields: dict[str, Any] = field(default_factory=dict)
    """Arguments of `SandboxSpec` or `Service`."""
    image: str | None = None
    build: Build | None = None
    runtime: str | None = None
    aliases: list[str] = field(default_factory=list)
    ports: set[str] = field(default_factory=set)
    named_volumes: set[str] = field(default_factory=set)
    depends_on: dict[str, str] = field(default_factory=dict)
    """Each service's condition."""
    network_mode: str | None = None
    networks: set[str] = field(default_factory=set)


def read_member(service: Section, is_main: bool, variables: Mapping[str, str]) -> Member:
    member = Member(service, is_main)
    member.image = service.take("image", values.text)
    if not member.image and "build" not in service:
        service.refuse("image", "missing or empty. Give `image` or `build`")
    member.runtime = service.take("runtime", values.text) or None
    member.fields |= service.take_all({"command": values.argv, "entrypoint": _entrypoint})
    for key in ("user", "working_dir", "platform"):
        if value := service.take(key, values.text):
            member.fields[key] = value
    if is_main and (labels := service.take("labels", values.pairs)):
        member.fields["labels"] = {name: value or "" for name, value in labels.items()}
    if "build" in service:
        member.build = _read_build(service.section("build"), member, variables)
    member.fields["env"] = _read_environment(service, variables)
    _read_limits(service, member)
    _read_privileges(service, member)
    _read_volumes(service, member)
    _read_healthcheck(service, member)
    _read_dependencies(service, member)
    _read_names(service, member)
    _check_what_always_holds(service, member)
    service.finish(_REMEDIES)
    return member


def _entrypoint(value: Value) -> list[str]:
    words = values.argv(value)
    return [] if words == [""] else words


def _read_build(build: Section, member: Member, variables: Mapping[str, str]) -> Build:
    context = build.take("context", values.text) or ""
    if context and not os.path.isabs(context):
        build.refuse("context", "must be a folder of this machine. Clone the repository first")
    build.require("pull", values.flag, [False], "a base image is pulled only if it is missing")
    result = Build(
        context=context,
        dockerfile=build.take("dockerfile", values.text) or "Dockerfile",
        args=tuple(sorted(_with_inherited(build.take("args", values.pairs), variables).items())),
        target=build.take("target", values.text) or None,
        network=build.take("network", values.text) or "default",
        platform=member.fields.get("platform"),
        no_cache=bool(build.take("no_cache", values.flag)),
    )
    build.finish({"dockerfile_inline": "Put it in a file, and name that in `dockerfile`"})
    return result


def _with_inherited(
    given: Mapping[str, str | None] | None, variables: Mapping[str, str]
) -> dict[str, str]:
    """A name with no value takes that of the variable, if it is set."""
    return {
        name: variables[name] if value is None else value
        for name, value in (given or {}).items()
        if value is not None or name in variables
    }


def _read_environment(service: Section, variables: Mapping[str, str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for entry in service.items("env_file"):
        required = entry.take("required", values.flag) is not False
        if "path" not in entry:
            entry.refuse("path", "missing")
        if (path := entry.take("path", values.text)) and (required or os.path.exists(path)):
            env |= read_dotenv(Path(path), {**env, **variables})
        entry.finish()
    # A name in `environment` hides that of a file, even if it gets no value.
    stated = service.take("environment", values.pairs) or {}
    from_files = {name: value for name, value in env.items() if name not in stated}
    return from_files | _with_inherited(stated, variables)


def _read_limits(service: Section, member: Member) -> None:
    readers = {"mem_limit": values.size, "cpus": values.number, "pids_limit": values.integer}
    for key, read in readers.items():
        if (limit := service.take(key, read)) is None:
            continue
        if limit <= 0 and not member.is_main:
            service.refuse(key, "only the main service can be unlimited. Give a limit")
        member.fields[key] = limit if limit > 0 else None
    if shm_size := service.take("shm_size", values.size):
        member.fields["shm_size"] = shm_size
    no_swap = "a sandbox has no swap beyond `mem_limit`. Make the two equal"
    service.require("memswap_limit", values.size, [member.fields.get("mem_limit")], no_swap)

    deploy = service.section("deploy")
    deploy.require("replicas", values.integer, [1], "a service runs once. Give each a name")
    resources = deploy.section("resources")
    twice = "The service's own key gives another limit. Keep one"
    resources.section("limits").finish(dict.fromkeys(("memory", "cpus", "pids"), twice))
    resources.finish({"reservations": _NO_RESERVATIONS})
    deploy.finish()


def _read_privileges(service: Section, member: Member) -> None:
    added, dropped = (
        {name.upper().removeprefix("CAP_") for name in service.take(key, values.texts) or ()}
        for key in ("cap_add", "cap_drop")
    )
    if "ALL" in added:
        service.refuse("cap_add", "ALL is not supported. Name each capability")
    options = service.take("security_opt", values.texts) or []
    for option in options:
        if not re.fullmatch("no-new-privileges([:=]true)?", option):
            service.refuse("security_opt", f"{option} is not supported. Remove it")

    # The profile `dev` cannot drop any of its capabilities.
    kept = set() if "ALL" in dropped else _DEV_CAPABILITIES - dropped
    if not _DEV_CAPABILITIES.issubset(kept | added):
        member.fields |= {"profile": "hardened", "cap_add": sorted(kept | added)}
    elif not options:
        member.fields |= {"profile": "dev", "cap_add": sorted(added)}
    elif member.is_main:
        member.fields |= {"profile": "dev", "cap_add": sorted(added), "no_new_privileges": True}
    else:
        # A service with no profile has the capabilities of `dev`, and gains no privileges.
        member.fields["cap_add"] = sorted(added)


def _read_volumes(service: Section, member: Member) -> None:
    binds: dict[str, dict[str, str]] = {}
    volumes: dict[str, Section] = {}
    for target, mount in service.sections("volumes").items():
        kind, source = mount.take("type", values.text), mount.take("source", values.text)
        modes = set((mount.take("mode", values.text) or "rw").split(","))
        read_only = mount.take("read_only", values.flag) or "ro" in modes
        # Only Docker Desktop's old file sharing gave these a meaning.
        mount.take("consistency", values.text)
        if unknown := modes - {"ro", "rw", "cached", "delegated", "consistent"}:
            mount.refuse("mode", f"{min(unknown)} is not supported. Use `ro` or `rw`")
        options = mount.section("bind")
        options.require("create_host_path", values.flag, [False], "the path must exist. Create it")
        options.finish()
        if not target.startswith("/"):
            mount.refuse("target", "must be an absolute path")
        elif source == "":
            mount.refuse("source", "empty. Give a path or a volume's name")
        elif kind == "bind" and source:
            if source in binds:
                mount.refuse("source", "a path can be mounted only once. Use a link in the image")
            binds[source] = {"bind": target, "mode": "ro" if read_only else "rw"}
        elif kind != "volume":
            mount.refuse("type", "must be `volume`, or `bind` with a `source`")
        elif read_only:
            mount.refuse("read_only", "not supported for a volume. Put the files in the image")
        elif source in member.named_volumes:
            mount.refuse("source", "a volume can be mounted only once. Use a link in the image")
        else:
            volumes[target] = mount
            member.named_volumes.update([source] if source else [])
        mount.finish()
    # A volume is only the container's own disk, so it cannot cover a part of another mount.
    for source, bind in binds.items():
        for target, mount in volumes.items():
            if PurePosixPath(target).is_relative_to(bind["bind"]):
                problem = f"a volume cannot hide a part of the host's {source}"
                mount.refuse("target", f"{problem}. Mount only what the service may see")
    member.fields["volumes"] = binds


def _read_healthcheck(service: Section, member: Member) -> None:
    check = service.section("healthcheck")
    disabled, has_test = check.take("disable", values.flag), "test" in check
    ready = check.take("test", _health_test)
    times = check.take_all(
        dict.fromkeys(("start_period", "start_interval", "interval", "timeout"), values.seconds)
    )
    retries = check.take("retries", values.integer)
    if (times or retries) and not has_test and not disabled:
        check.refuse("test", "missing. The image's HEALTHCHECK is not used, so copy it here")
    if ready and not disabled:
        # The longest that Docker would wait before it calls the service unhealthy.
        attempt = (times.get("interval") or 30) + (times.get("timeout") or 30)
        total = (times.get("start_period") or 0) + max(retries or 3, 1) * attempt
        member.fields["ready"] = ready
        member.fields["ready_timeout_seconds"] = min(math.ceil(total), _MAX_READY_SECONDS)
    check.finish()


def _health_test(value: Value) -> str | list[str] | None:
    match ["CMD-SHELL", value] if isinstance(value, str) else values.texts(value):
        case ["NONE", *_]:
            return None
        case ["CMD", *words] if words:
            return words
        case ["CMD-SHELL", script] if script:
            return script
    raise ValueError("must be a string, [CMD, program, ...], [CMD-SHELL, script] or [NONE]")


def _read_dependencies(service: Section, member: Member) -> None:
    for name, dependency in service.sections("depends_on").items():
        condition = dependency.take("condition", values.text) or "service_started"
        if condition not in _CONDITIONS:
            dependency.refuse("condition", f"must be one of {', '.join(_CONDITIONS)}")
        member.depends_on[name] = condition
        dependency.require("required", values.flag, [True], "each service must start. Remove it")
        # It concerns only `docker compose restart`.
        dependency.take("restart", values.flag)
        dependency.finish()


def _read_names(service: Section, member: Member) -> None:
    member.network_mode = service.take("network_mode", values.text)
    for name, network in service.sections("networks").items():
        member.networks.add(name)
        member.aliases += network.take("aliases", values.texts) or []
        network.finish({"ipv4_address": "Services share one address. Use the service's name"})
    for key in ("hostname", "container_name"):
        member.aliases += filter(None, [service.take(key, values.text)])
    for name, address in (service.take("extra_hosts", values.pairs) or {}).items():
        if address != "127.0.0.1":
            service.refuse("extra_hosts", f"{name} can only be 127.0.0.1, which is every service")
        member.aliases.append(name)
    member.ports = {
        port.removesuffix("/tcp") for port in service.take("expose", values.texts) or ()
    }


def _check_what_always_holds(service: Section, member: Member) -> None:
    # The guest is PID 1, and a sandbox is destroyed with its files, so no stop is waited for.
    service.take("init", values.flag)
    service.take("stop_grace_period", values.seconds)
    service.require("privileged", values.flag, [False], "not supported. Use `cap_add`")
    service.require("cgroup", values.text, ["private"], "a sandbox has its own. Remove it")
    service.require("restart", values.text, ["no"], "a service is not restarted. Remove it")
    service.require(
        "read_only",
        values.flag,
        [False],
        "the working directory and /tmp would stay writable. To accept that, use "
        "`x-sandgate: {read_only_root: true}`",
    )
    service.require(
        "pull_policy",
        values.text,
        ["missing", "if_not_present", *(["build", "never"] if member.build else [])],
        "an image is pulled exactly if it is missing. Remove it, or name the image's digest",
    )
    for key in ("tty", "stdin_open"):
        # Their use is to keep a shell from ending, and the sandbox outlives its command anyway.
        allowed = [False, member.is_main]
        service.require(key, values.flag, allowed, "not supported. Use `command: sleep infinity`")
