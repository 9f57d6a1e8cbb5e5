"""Runs a command against a private engine, which is removed afterwards."""

import argparse
import sys

from harness.foreground import exit_with
from hosts import engines

ENGINES = {
    "docker": engines.PrivateDocker,
    "containerd-store": engines.ContainerdStoreDocker,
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
    # Tests ask the engine for its image store.
    name = "docker" if arguments.host == "containerd-store" else arguments.host
    env = {**engine.env, "SANDGATE_TEST_HOST": name}
    command = arguments.command
    exit_with(
        engine.namespaces.in_network_namespace(command, env) if arguments.join else command, env
    )
