"""Chooses the one network of a group, which gives no service more than the file does."""

import itertools
from collections.abc import Mapping

from sandgate.compose import _values as values
from sandgate.compose._service import Member
from sandgate.compose._values import Section


def read_network_mode(root: Section, members: Mapping[str, Member], overridden: bool) -> str | None:
    """Gives the spec's `network_mode`. If that is `overridden`, services may differ in egress."""
    egress = _read_networks(root)
    joined = {name: _networks_of(name, members, egress) for name in members}
    for first, second in itertools.combinations(members, 2):
        if not joined[first] & joined[second]:
            members[second].section.refuse(
                "network_mode" if members[second].network_mode else "networks",
                f"it shares no network with {first}, but a sandbox and its services all reach "
                "each other. Put them on one network, with `internal: true` for no egress",
            )
            break
    for (first, one), (second, other) in itertools.combinations(members.items(), 2):
        if shared := one.ports & other.ports:
            problem = f"{first} also has port {min(shared)}, and they share one address"
            members[second].section.refuse("expose", f"{problem}. Move one to another port")

    modes = {name: {egress.get(network, "none") for network in joined[name]} for name in members}
    closed = [name for name in members if modes[name] <= {"none"}]
    if closed and len(closed) < len(members) and not overridden:
        members[closed[0]].section.refuse(
            "networks",
            "it has no egress and another service has, but all share one network. Choose for all "
            "with `x-sandgate: {network_mode: none}`, `{network_mode: default}` or `{allow_hosts}`",
        )
    if closed:
        return "none"
    return "host" if all("host" in mode for mode in modes.values()) else None


def _read_networks(root: Section) -> dict[str, str]:
    """The egress of each network. Those that `network_mode` names start with a colon."""
    egress = {"default": "default", ":bridge": "default", ":default": "default", ":host": "host"}
    for name, network in root.sections("networks").items():
        egress[name] = "none" if network.take("internal", values.flag) else "default"
        network.take("name", values.text)
        network.require("driver", values.text, ["bridge"], "must be `bridge`")
        remedy = "not supported. Remove it, or use `x-sandgate: {network_mode: NAME}`"
        network.require("external", values.flag, [False], remedy)
        network.finish({"ipam": "Services share one address. Use their names"})
    return egress


def _networks_of(name: str, members: Mapping[str, Member], egress: Mapping[str, str]) -> set[str]:
    section = members[name].section
    if members[name].network_mode and members[name].networks:
        section.refuse("network_mode", "excludes `networks`. Keep one")
    if (mode := members[name].network_mode or "").startswith("service:"):
        name = mode.removeprefix("service:")
        if name not in members or (members[name].network_mode or "").startswith("service:"):
            section.refuse("network_mode", f"{name} must be a service with a network of its own")
            return {"default"}
    member = members[name]
    if member.network_mode == "none":
        return {f":loopback of {name}"}
    if member.network_mode:
        if f":{member.network_mode}" not in egress:
            section.refuse("network_mode", "must be none, bridge, host or service:NAME")
        return {f":{member.network_mode}"}
    for missing in sorted(member.networks - egress.keys()):
        section.refuse("networks", f"{missing} is not declared. Add it to the top-level `networks`")
    return member.networks or {"default"}
