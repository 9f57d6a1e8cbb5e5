"""Sandgate as a backend of Deep Agents. Needs the extra: `sandgate[deepagents]`."""

try:
    from sandgate.deepagents._backend import SandgateBackend
    from sandgate.deepagents._per_thread import PerThreadBackend
except ModuleNotFoundError as error:
    if error.name == "deepagents":
        error.add_note("Install this package with its extra: sandgate[deepagents]")
    raise

__all__ = ["PerThreadBackend", "SandgateBackend"]
