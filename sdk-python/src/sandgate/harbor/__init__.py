"""Runs Harbor's tasks on Sandgate: `harbor run -e sandgate.harbor:SandgateEnvironment`."""

from sandgate.harbor._environment import SandgateEnvironment, SandgateOptions

__all__ = ["SandgateEnvironment", "SandgateOptions"]
