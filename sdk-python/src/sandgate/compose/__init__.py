"""Turns a compose file into a `SandboxSpec`. Needs the extra: `sandgate[compose]`."""

try:
    from sandgate.compose._project import Project, load
    from sandgate.compose._values import ComposeError
except ModuleNotFoundError as error:
    if error.name in ("yaml", "dotenv"):
        error.add_note("Install this package with its extra: sandgate[compose]")
    raise

__all__ = ["ComposeError", "Project", "load"]
