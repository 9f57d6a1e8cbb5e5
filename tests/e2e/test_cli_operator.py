"""An operator's verbs: other owners' sandboxes, `top`, and `ps` with background processes."""

import functools
import re

import pytest
from cli_runs import Terminal, parsed, succeeded

from harness import eventually
from sandgate import SandboxSpec, Service


@pytest.fixture(scope="module")
def gate(start_module_controller):
    policy = "[identities]\ndeparted = {}\nstaying = {}\nviewer.view_all = true"
    return start_module_controller(policy=policy)


@pytest.fixture
def cli(cli, gate):
    return functools.partial(cli, env={"SANDGATE_CONFIG": str(gate.config)})


@pytest.fixture(scope="module")
def owners(gate):
    """The client.toml of each."""
    return {name: gate.issue(name) for name in ("departed", "staying", "viewer")}


@pytest.fixture(scope="module")
def staying(gate, owners, images):
    spec = SandboxSpec(image=images.busybox, name="a1", cpus=0.2, mem_limit="64m")
    with gate.client(owners["staying"]).managed(spec) as sandbox:
        sandbox.exec("sh -c 'while :; do :; done' >/dev/null 2>&1 &")
        yield sandbox


@pytest.mark.parametrize("verb", ["rm -f", "rm", "stop", "inspect", "ps"])
def test_another_owners_name_is_an_error_that_gives_the_id(cli, staying, verb):
    done = cli(*verb.split(), "a1")
    assert done.returncode == 1 and f"{staying.id} (owner staying)".encode() in done.stderr
    assert staying.refresh().status == "running"


def test_rm_f_says_so_if_it_passes_over_a_short_prefix(cli, staying):
    done = cli("rm", "-f", staying.id[:3])
    assert (done.returncode, done.stdout) == (0, b"") and b"at least 4 digits" in done.stderr
    assert staying.refresh().status == "running"


def test_an_owners_sandboxes_are_listed_stopped_and_removed(cli, gate, owners, staying, images):
    client = gate.client(owners["departed"])
    ids = [client.create(SandboxSpec(image=images.busybox, labels={"n": n})).id for n in "12"]

    def statuses():
        listed = parsed(cli("ls", "--json", "--owner", "departed"))
        return {each["id"]: each["status"] for each in listed}

    for verb in ("ls", "stop", "rm -f", "top"):
        done = cli(*verb.split(), "--owner", "departed", "--config", owners["staying"])
        assert done.returncode == 1 and b"cannot see the sandboxes of departed" in done.stderr
    for verb in ("stop", "stop --processes", "rm -f"):
        done = cli(*verb.split(), "--owner", "departed", "--config", owners["viewer"])
        assert done.returncode == 1 and b"belongs to departed" in done.stderr
    assert cli("rm", "--owner", "").returncode == 125
    assert cli("rm", "--owner", "departed", ids[0]).returncode == 125
    assert succeeded(cli("stop", "--owner", "departed", "-l", "n=1")).split() == ids[:1]
    assert statuses() == {ids[0]: "stopped", ids[1]: "running"}
    assert succeeded(cli("rm", "--owner", "departed")).split() == sorted(ids)
    assert statuses() == {}
    assert b'no sandbox of "departed"' in cli("rm", "--owner", "departed").stderr
    assert succeeded(cli("rm", "-f", "--owner", "departed")) == ""
    assert staying.refresh().status == "running"


def test_top_gives_owner_cpu_memory_and_time_left(cli, staying):
    [row] = parsed(cli("top", "--json", "--owner", "staying"))
    assert (row["id"], row["owner"], row["cpus_limit"]) == (staying.id, "staying", 0.2)
    assert 0 < row["cpus"] < 0.4 and 3000 < row["seconds_left"] < 3600
    assert 0 < row["memory_bytes"] < row["memory_limit_bytes"] == 64 << 20


def test_top_has_a_row_for_each_running_service(cli, gate, images):
    services = {"db": Service(image=images.busybox, command=["sleep", "600"], mem_limit="32m")}
    with gate.client().managed(SandboxSpec(image=images.busybox, name="app", services=services)):
        rows = {row["name"]: row for row in parsed(cli("top", "--json", "--owner", "admin"))}
    assert rows.keys() == {"app", "app/db"}
    assert 0 < rows["app/db"]["memory_bytes"] < rows["app/db"]["memory_limit_bytes"] == 32 << 20


def test_top_is_live_on_a_terminal_and_restores_it(gate, staying):
    with Terminal(columns=120) as terminal:
        before = terminal.settings()
        with terminal.run(gate.config, "top", "--owner", "staying") as top:
            row = rb"a1 +staying +\d+% / 20% +[\d.]+ [KM]iB / 64 MiB +\d+% +\d+ +5\dm"
            eventually(lambda: terminal.shows(b"1 running") and re.search(row, terminal.screen))
            terminal.type(b"q")
            terminal.expect(b"\x1b[?1049l")
            assert top.wait() == 0
        assert terminal.settings() == before


def test_ps_shows_a_background_process_with_its_memory(cli, staying):
    job = succeeded(cli("exec", "-d", staying.id, "sleep", "600")).strip()
    command, background = succeeded(cli("ps", staying.id)).splitlines()[1:]
    assert re.match(rf"{job} .* running .* [\d.]+ [KM]iB +0 +sleep 600$", command)
    assert re.match(r"- +\d+ +background .* [\d.]+ [KM]iB +0 +sh -c while", background)
    assert [each["process_id"] for each in parsed(cli("ps", "--json", staying.id))] == [job]
    everything = parsed(cli("ps", "--os", "--json", staying.id))
    assert [each["background"] for each in everything] == [True, False]
    assert job in succeeded(cli("ps", "--os", staying.id))
