"""Fills an installation, with the release's Python package and command line.

As a script it takes `Setup` as JSON, and prints what it stored as JSON. The tests import the specs
and `observe`, to repeat the same calls after the upgrade.
"""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import sandgate
from harness import program
from harness.outcomes import output
from sandgate import Client, SandboxSpec
from upgrade import release

CONTENT = bytes(range(256)) * 1000
SECRET = "two words, and é"
WAITING_COMMAND = 'echo before; read -r line; echo "after $line"'
TOKEN_CAPABILITIES = ("exec", "files.read")


class Setup(NamedTuple):
    image: str
    allowed_host: str
    foreign_container: str
    configs: dict[str, str]
    """The client.toml of each identity."""


def specs(setup):
    def spec(**fields):
        return SandboxSpec(image=setup.image, **fields)

    return {
        "running": spec(
            name="running",
            env={"SECRET": SECRET, "no_proxy": "", "NO_PROXY": ""},
            labels={"run": "7", "team": "a b"},
            working_dir="/work",
            user="1234",
            mem_limit="256m",
            cpus=0.5,
            pids_limit=100,
            shm_size="16m",
            disk_limit="200m",
            max_lifetime_seconds=7000,
            idle_timeout_seconds=3000,
            read_only_root=True,
            cap_add=["CHOWN"],
            allow_hosts=[setup.allowed_host],
        ),
        "stopped": spec(name="stopped", env={"SECRET": SECRET}, labels={"run": "7"}),
        "keyed": spec(),
        "pooled": spec(name="pooled", env={"POOLED": "yes"}),
    }


def cli_create(setup):
    return ["create", "--reuse", "--name", "by-cli", "-m", "128m", "-e", "A=1", setup.image]


def run_cli(bin_dir, config, *args, **env):
    env = {**os.environ, "SANDGATE_CONFIG": str(config), **env}
    return subprocess.check_output([program("sandgate", bin_dir), *args], env=env, text=True)


def observe(setup, cli_dir):
    """All that the two clients report of the installation, as JSON values."""
    admin = setup.configs["admin"]
    seen = {"cli": {}, "callers": {}, "listed": {}, "snapshots": {}}
    for identity in ("admin", "alice", "bob"):
        with Client(setup.configs[identity]) as client:
            seen["callers"][identity] = dataclasses.asdict(client.who_am_i())
            del seen["callers"][identity]["controller_version"]
            seen["listed"][identity] = {each.id: vars(each.state) for each in client.list()}
            seen["snapshots"][identity] = {each.name: vars(each) for each in client.snapshots()}
    for sandbox_id in seen["listed"]["admin"]:
        seen["cli"][sandbox_id] = json.loads(
            run_cli(cli_dir, admin, "--json", "inspect", sandbox_id)
        )
    return json.loads(json.dumps(seen, default=to_json))


def to_json(value):
    if dataclasses.is_dataclass(value):
        return vars(value)
    return dict(value) if hasattr(value, "keys") else value.isoformat()


def store(setup):
    admin, alice, bob = (Client(setup.configs[name]) for name in ("admin", "alice", "bob"))
    spec = specs(setup)
    made = {
        "running": alice.get_or_create(spec["running"]),
        "stopped": alice.get_or_create(spec["stopped"]),
        "keyed": bob.create(spec["keyed"], idempotency_key="first key"),
        "pooled": bob.create(spec["pooled"], idempotency_key="second key"),
        "adopted": admin.adopt(setup.foreign_container),
        "by-cli": bob.get(
            run_cli(release.BIN_DIR, setup.configs["bob"], *cli_create(setup)).strip()
        ),
    }
    for sandbox in made.values():
        sandbox.write_file("dir/data", CONTENT, mode=0o640)
        output(sandbox, "ln -s dir/data link")
    for name in ("running", "adopted"):
        made[name].spawn(WAITING_COMMAND, detach=True, process_id="waiting").close()
    made["stopped"].snapshot("saved")
    made["stopped"].stop()
    return {
        "ids": {name: sandbox.id for name, sandbox in made.items()},
        "token": made["running"].delegate(TOKEN_CAPABILITIES, ttl=3600),
        "observed": observe(setup, release.BIN_DIR),
    }


if __name__ == "__main__":
    assert Path(sandgate.__file__).is_relative_to(release.PYTHON_PACKAGE)
    json.dump(store(Setup(**json.loads(sys.argv[1]))), sys.stdout)
