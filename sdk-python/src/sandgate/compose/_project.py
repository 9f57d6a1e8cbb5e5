"""A whole compose file, as a sandbox with services."""

import graphlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandgate import AsyncClient, SandboxSpec, Service
from sandgate.compose import _values as values
from sandgate.compose._document import DocumentReader, Source, name_of, with_dotenv
from sandgate.compose._network import read_network_mode
from sandgate.compose._service import Build, Member, read_member
from sandgate.compose._values import Section, compose_error

MAX_SERVICES = 17

# These already resolve to loopback in every member.
_BUILT_IN_NAMES = ("localhost", "sandbox")


@dataclass(frozen=True)
class Project:
    """A compose file that has been checked. It comes from `load`."""

    main: str
    """The service that becomes the sandbox."""
    services: tuple[str, ...]
    """The others, for `sandbox.service(name)`."""
    one_shot: frozenset[str]
    """The services that run to their end before the sandbox is ready."""
    writable_binds: tuple[str, ...]
    """The host's paths that any service may write, or with SYS_ADMIN could remount to write."""
    extensions: Mapping[str, object]
    """The top-level `x-` keys, with scalars as text and variables not expanded."""
    _members: Mapping[str, Member] = field(repr=False)

    async def spec(self, client: AsyncClient) -> SandboxSpec:
        """Builds the images of the services that have `build`, and gives the spec."""
        members = self._members
        builds = dict.fromkeys(member.build for member in members.values() if member.build)
        built = {build: await _build(client, build) for build in builds}
        # `image` beside `build` is a tag, by which other services may use the result.
        tagged = {m.image: built[m.build] for m in members.values() if m.build}
        fields: dict[str, dict[str, Any]] = {
            name: {"image": built[m.build] if m.build else tagged.get(m.image, m.image), **m.fields}
            for name, m in members.items()
        }
        services = {name: Service(**fields[name]) for name in self.services}
        return SandboxSpec(**fields[self.main], services=services)


def load(
    *sources: Source,
    main: str | None = None,
    directory: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Project:
    """Reads compose files, or dicts of that form. Later ones override earlier ones.

    `main` is by default the service with `x-default`, the one named `default`, or the only one.
    Relative paths and `.env` are in `directory`, by default that of the first file. `env` has the
    variables, by default this process's. Raises ComposeError, which lists every refused key.
    """
    files = [Path(source) for source in sources if not isinstance(source, Mapping)]
    base = Path(os.path.abspath(directory or (files[0].parent if files else ".")))
    variables = os.environ if env is None else env
    if directory or files:
        variables = with_dotenv(base, variables)
    document = DocumentReader().read(sources, base, variables)
    label = ", ".join(map(name_of, files)) or name_of({})

    problems: list[str] = []
    root = Section(document, "", problems)
    sections = _enabled_services(root, variables)
    if len(sections) > MAX_SERVICES:
        raise compose_error(label, f"services: at most {MAX_SERVICES}, with the main one")
    main = main or _default_service(sections)
    if main not in sections:
        remedy = f"add `{main}`" if main else "name one `default`, or give it `x-default: true`"
        raise compose_error(label, *problems, f"services: there is no main service; {remedy}")

    members = {main: read_member(sections.pop(main), True, variables)}
    members |= {name: read_member(each, False, variables) for name, each in sections.items()}
    _order(members, main)
    _name(members, main)
    _check_volumes(root, members)
    _set_group_fields(root, members, main)
    root.take("version", values.text)
    root.take("name", values.text)
    root.finish(dict.fromkeys(("secrets", "configs"), "Mount the file with a service's `volumes`"))
    if problems:
        raise compose_error(label, *dict.fromkeys(problems))
    return Project(
        main=main,
        services=tuple(sections),
        one_shot=frozenset(name for name in members if members[name].fields.get("one_shot")),
        writable_binds=tuple(
            source
            for member in members.values()
            for source, mount in member.fields["volumes"].items()
            if mount["mode"] == "rw" or "SYS_ADMIN" in member.fields["cap_add"]
        ),
        extensions={key: value for key, value in document.items() if key.startswith("x-")},
        _members=members,
    )


async def _build(client: AsyncClient, build: Build) -> str:
    built = await client.build(
        build.context,
        build.dockerfile,
        build_args=dict(build.args),
        target=build.target,
        network=build.network,
        platform=build.platform,
        no_cache=build.no_cache,
    )
    return built.image


def _enabled_services(root: Section, variables: Mapping[str, str]) -> dict[str, Section]:
    enabled = set(variables.get("COMPOSE_PROFILES", "").split(","))
    return {
        name: service
        for name, service in root.sections("services").items()
        if not (profiles := service.take("profiles", values.texts)) or enabled & {*profiles, "*"}
    }


def _default_service(services: Mapping[str, Section]) -> str | None:
    if marked := [name for name in services if services[name].take("x-default", values.flag)]:
        return marked[-1]
    if "default" in services:
        return "default"
    return next(iter(services)) if len(services) == 1 else None


def _order(members: Mapping[str, Member], main: str) -> None:
    for member in members.values():
        for name, condition in member.depends_on.items():
            key = f"depends_on.{name}"
            if name not in members:
                member.section.refuse(key, "there is no such service")
            elif name == main:
                member.section.refuse(key, "the main service's command starts last. Remove it")
            elif condition == "service_completed_successfully":
                members[name].fields["one_shot"] = True
            elif condition == "service_healthy" and "ready" not in members[name].fields:
                remedy = "The image's HEALTHCHECK is not used, so copy it into the file"
                member.section.refuse(key, f"{name} has no `healthcheck`. {remedy}")
        if not member.is_main:
            member.fields["depends_on"] = list(member.depends_on)
    graph = {name: member.depends_on for name, member in members.items() if name != main}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        members[circle[0]].section.refuse("depends_on", f"a circle: {', '.join(circle)}. Break it")


def _name(members: Mapping[str, Member], main: str) -> None:
    """Every name leads to the same address, so each is given once."""
    taken = {*_BUILT_IN_NAMES, *(name.lower() for name in members if name != main)}
    for name, member in members.items():
        own = [name] if member.is_main and len(members) > 1 else []
        aliases = dict.fromkeys(alias.lower() for alias in own + member.aliases)
        member.fields["aliases"] = [alias for alias in aliases if alias not in taken]
        taken.update(aliases)


def _check_volumes(root: Section, members: Mapping[str, Member]) -> None:
    """A volume that ends with its only user holds what that user's own disk would."""
    declared = root.sections("volumes")
    for volume in declared.values():
        volume.require("driver", values.text, ["local"], "must be `local`")
        remedy = "a volume ends with its sandbox. Mount a folder of the host instead"
        volume.require("external", values.flag, [False], remedy)
        volume.finish({"name": "A volume ends with its sandbox. Remove it"})
    users: dict[str, str] = {}
    for name, member in members.items():
        for source in sorted(member.named_volumes):
            if source not in declared:
                problem = f"{source} is not declared. Start a path with `./`, or declare the volume"
                member.section.refuse("volumes", problem)
            elif users.setdefault(source, name) != name:
                problem = f"{source} is also {users[source]}'s, and services share no volume"
                member.section.refuse("volumes", f"{problem}. Pass the data over the network")


def _set_group_fields(root: Section, members: Mapping[str, Member], main: str) -> None:
    extension = root.section("x-sandgate")
    stated = extension.take_all(
        {
            "network_mode": values.text,
            "allow_hosts": values.texts,
            "max_lifetime_seconds": values.integer,
            "disk_limit": values.size,
            "read_only_root": values.flag,
        }
    )
    extension.finish()
    if "allow_hosts" in stated:
        stated.setdefault("network_mode", "none")
    runtime = members[main].runtime
    for member in members.values():
        if member.runtime not in (None, runtime):
            member.section.refuse("runtime", "must be the main service's, which all services use")
        member.fields |= {k: stated[k] for k in ("disk_limit", "read_only_root") if k in stated}
    members[main].fields.setdefault("working_dir", None)
    members[main].fields |= {
        "network_mode": read_network_mode(root, members, overridden="network_mode" in stated),
        "run_entrypoint": True,
        "runtime": runtime,
        **stated,
    }
