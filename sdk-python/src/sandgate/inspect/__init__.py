"""Sandgate as Inspect AI's `sandbox="sandgate"`. Needs the extra: `sandgate[inspect]`."""

try:
    from sandgate.inspect._environment import SandgateEnvironment
except ModuleNotFoundError as error:
    if error.name == "inspect_ai":
        error.add_note("Install this package with its extra: sandgate[inspect]")
    raise

__all__ = ["SandgateEnvironment"]
