"""Runs a command against a private engine, which is removed afterwards."""

import argparse
import sys

from harness.foreground import exit_with
from hosts import engines

ENGINES = {
    "docker": engines.PrivateDocker,
    "podman": engines.PrivatePodman,
    "rootless": engines.RootlessPodman,
    "remote": engines.RemoteDocker,
    "gvisor": engines.GvisorDocker,
    "xfs": engines.XfsDocker,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--join", action="store_true", help="run the command on the engine's own network"
)
parser.add_argument("host", choices=ENGINES)
parser.add_argument("command", nargs=argparse.REMAINDER)
arguments = parser.parse_args()

with ENGINES[arguments.host]() as engine:
    print(f"==> Started a private engine in {engine.directory}", file=sys.stderr)
    env = {**engine.env, "SANDGATE_TEST_HOST": arguments.host}
    command = arguments.command
    exit_with(
        engine.namespaces.in_network_namespace(command, env) if arguments.join else command, env
    )
