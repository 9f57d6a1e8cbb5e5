"""A sandbox's limits, in words for a model."""

from sandgate._events import Exit
from sandgate._state import Limits, SandboxState


def size(count: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{round(count / unit, 2):g} {name}"
    return f"{count} bytes"


def _span(seconds: float) -> str:
    for unit, name in ((3600, "hour"), (60, "minute"), (1, "second")):
        if seconds % unit == 0:
            return f"{int(seconds // unit)} {name}{'' if seconds == unit else 's'}"
    return f"{seconds:g} seconds"


def describe(state: SandboxState, working_dir: str, timeout: float, max_output: int) -> str:
    limits = state.limits
    sentences = [f"Commands run in a Linux container, in {working_dir}."]
    if resources := _resources(limits):
        sentences.append(f"It is limited to {', '.join(resources)}.")
    if limits.disk_enforcement == "watched":
        sentences.append("It is stopped if it writes more than its disk limit.")
    if limits.read_only_root:
        sentences.append(f"Write under {state.working_dir} or /tmp; the rest is read-only.")
    if limits.allow_hosts:
        sentences.append(
            "It has no network but an HTTP proxy, set in the usual variables, that reaches only "
            f"{', '.join(limits.allow_hosts)}."
        )
    elif limits.network_mode == "none" and "network_mode" not in state.unenforced:
        sentences.append("It has no network, so nothing can be downloaded.")
    sentences.append(
        f"By default a command is ended after {_span(timeout)}. "
        f"Output over {size(max_output)} loses its middle."
    )
    if limits.max_lifetime_seconds:
        sentences.append(
            f"The container stops {_span(limits.max_lifetime_seconds)} after its start."
        )
    if limits.idle_timeout_seconds:
        sentences.append(f"It stops after {_span(limits.idle_timeout_seconds)} without use.")
    return " ".join(sentences)


def _resources(limits: Limits) -> list[str]:
    resources = []
    if limits.memory_bytes:
        resources.append(f"{size(limits.memory_bytes)} of memory")
    if limits.cpus:
        resources.append(f"{limits.cpus:g} CPU{'' if limits.cpus == 1 else 's'}")
    if limits.pids:
        resources.append(f"{limits.pids} processes and threads")
    if limits.disk_bytes:
        resources.append(f"{size(limits.disk_bytes)} of disk")
    return resources


def notes(ended: Exit, limits: Limits, timeout: float) -> list[str]:
    """One for each limit that the command hit."""
    found = []
    if ended.timed_out:
        found.append(
            f"The command timed out after {timeout:g} s, and was ended with all that it started. "
            "Give it a longer timeout, or run it in the background."
        )
    if ended.cancelled:
        found.append("The command was cancelled.")
    if ended.out_of_memory:
        limit = f" of {size(limits.memory_bytes)}" if limits.memory_bytes else ""
        found.append(f"A process ran out of memory, and was killed at the memory limit{limit}.")
    if ended.hit_process_limit:
        limit = f" of {limits.pids}" if limits.pids else ""
        found.append(f"The sandbox reached its process limit{limit}, which counts threads too.")
    if ended.disk_full:
        limit = f" at its limit of {size(limits.disk_bytes)}" if limits.disk_bytes else ""
        found.append(f"The sandbox's disk is full{limit}. Delete files to make room.")
    return found
