"""The verbs of `sandgate` that manage sandboxes, and `doctor`."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import tomllib
import urllib.request

import pytest
import tomli_w
from certificates import files_of, sign
from cli_runs import Terminal, parsed, running, succeeded

from harness import eventually


def test_a_sandbox_is_named_by_name_id_or_prefix(cli, images, unique):
    flags = ["--name", unique, "-m", "256M", "--cpus", "0.5", "-e", "KEY=hunter2", images.busybox]
    made = succeeded(cli("create", *flags)).strip()
    assert succeeded(cli("create", "--reuse", *flags)).strip() == made
    assert cli("create", *flags).returncode == 1

    shown = cli("inspect", unique, made, made[:8])
    assert [state["id"] for state in parsed(shown)] == [made] * 3
    assert b"hunter2" not in shown.stdout
    limits = parsed(shown)[0]["limits"]
    assert (limits["memory_bytes"], limits["cpus"]) == (256 << 20, 0.5)
    assert "/ 256 MiB" in succeeded(cli("stats", unique))
    row = next(line for line in succeeded(cli("ls")).splitlines() if made in line)
    assert row.split()[:4] == [made, unique, images.busybox, "running"]

    assert cli("rm", made[:3]).returncode == 1
    removed = cli("rm", "", "no-such-box", unique)
    assert (removed.returncode, removed.stdout.decode()) == (1, f"{unique}\n")
    assert len(removed.stderr.splitlines()) == 2
    assert succeeded(cli("rm", "-f", unique)) == ""


@pytest.mark.parametrize(
    "args", [[], ["--label", "run="], ["-l", "a=1", "-l", "a=2"], ["-l", "a", "b"]]
)
def test_rm_refuses_what_could_remove_too_much(cli, args):
    assert cli("rm", *args).returncode != 0


def test_a_watch_follows_stop_and_start_through_a_cut(cli, create, link_proxy, unique):
    box = create(labels={unique: ""}).id
    with running(link_proxy.config, "watch", "--json", "-l", unique) as watch:
        events = map(json.loads, watch.stdout)
        assert [next(events)["event"] for _ in range(2)] == ["changed", "synced"]
        link_proxy.cut()
        assert succeeded(cli("stop", box)) == f"{box}\n"
        assert "stopped" in (event["sandbox"]["status"] for event in events)
        assert parsed(cli("start", "--json", box))[0]["status"] == "running"
        succeeded(cli("rm", box))
        assert "removed" in (event["event"] for event in events)


@pytest.mark.not_on("kubernetes", reason="snapshots need an engine")
def test_a_snapshot_is_made_listed_used_and_removed(cli, create, images, unique):
    box = create(image=images.busybox)
    box.write_file("ready", b"yes")
    image = succeeded(cli("snapshot", "create", box.id, unique)).strip()
    assert image in succeeded(cli("snapshot", "ls"))
    assert succeeded(cli("run", "--rm", image, "cat", "ready")) == "yes"
    succeeded(cli("snapshot", "rm", image))
    assert unique not in [each["name"] for each in parsed(cli("snapshot", "ls", "--json"))]


def test_fork_prints_the_copies(cli, create, images):
    box = create(image=images.busybox)
    ids = succeeded(cli("fork", box.name, "--count", 2)).split()
    [third] = parsed(cli("fork", box.id, "--json"))
    assert (len(set(ids)), third["forked_from"]) == (2, box.id)
    succeeded(cli("rm", *ids, third["id"]))


def test_adopt_says_what_it_gives(cli, foreign_container):
    adopted = cli("adopt", foreign_container().name)
    assert b"not hardened" in adopted.stderr
    box = succeeded(adopted).strip()
    assert succeeded(cli("exec", box, "echo", "hi")) == "hi\n"
    succeeded(cli("rm", box))


@pytest.mark.not_on("kubernetes", reason="the node pulls")
def test_pull_of_a_present_image_is_quiet(cli, images):
    done = cli("pull", images.busybox)
    assert (succeeded(done), done.stderr) == (f"{images.busybox}\n", b"")


def test_a_terminal_shows_the_pull_that_a_create_waits_for(engine_proxy, start_controller, unique):
    own = start_controller(env=engine_proxy.env)
    engine_proxy.hold(re.compile(rb"/images/create"))
    image = f"localhost/{unique}"
    with Terminal() as terminal, terminal.run(own.config, "create", image):
        terminal.expect(f"Pulling {image}".encode())
    engine_proxy.release(deliver=False)


def test_a_create_that_is_turned_away_comes_again(engine_proxy, start_controller, images):
    settings = "[sandboxes]\nmax_concurrent_creates = 1\nmax_queued_creates = 0"
    own = start_controller(settings, env=engine_proxy.env)
    engine_proxy.hold(re.compile(rb"/containers/create"))
    args = (own.config, "create", images.busybox)
    with running(*args) as first, running(*args) as second:
        eventually(lambda: "OVERLOADED" in own.log_text())
        engine_proxy.release()
        assert (first.wait(120), second.wait(120)) == (0, 0)


def test_a_caller_that_may_not_inspect_acts_on_a_whole_id(cli, start_controller, images):
    policy = '[identities.blind]\ncapabilities = ["create", "exec", "destroy"]'
    blind = {"SANDGATE_CONFIG": str(start_controller(policy=policy).issue("blind"))}
    box = succeeded(cli("create", "--name", "box", images.busybox, env=blind)).strip()
    assert succeeded(cli("exec", box, "echo", "hi", env=blind)) == "hi\n"
    assert b"inspect" in cli("rm", "box", env=blind).stderr
    succeeded(cli("rm", box, env=blind))


def test_a_token_allows_only_what_it_names(cli, shared_sandbox):
    box = shared_sandbox.name
    token = {"SANDGATE_TOKEN": succeeded(cli("delegate", box, "--allow", "exec", "--ttl", "10m"))}
    assert succeeded(cli("exec", box, "echo", "hi", env=token)) == "hi\n"
    assert parsed(cli("whoami", "--json", env=token))["token"]["sandbox_id"] == shared_sandbox.id
    error = json.loads(cli("rm", "--json", box, env=token).stderr)["error"]
    assert error["reason"] == "CAPABILITY_MISSING"
    assert error["request_id"]
    assert b"token is empty" in cli("ls", env={"SANDGATE_TOKEN": ""}).stderr


def test_port_forward_reaches_a_server(cli, controller, shared_sandbox):
    box = shared_sandbox.id
    shared_sandbox.write_file("page", b"served")
    with running(controller.config, "port-forward", "--json", box, ":8000") as forward:
        port = json.loads(forward.stdout.readline())["local_port"]
        with (
            socket.create_connection(("127.0.0.1", port)) as early,
            pytest.raises(ConnectionResetError),
        ):
            early.recv(1)
        assert b"8000" in forward.stderr.readline()

        succeeded(cli("exec", "-d", box, "python3", "-m", "http.server", "-b", "127.0.0.1"))
        eventually(lambda: shared_sandbox.exec("curl -s 127.0.0.1:8000/page").text == "served")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/page") as response:
            assert response.read() == b"served"


def test_port_forward_refuses_a_stopped_sandbox_before_it_listens(controller, sandbox):
    sandbox.stop()
    with running(controller.config, "port-forward", "--json", sandbox.id, ":8000") as forward:
        assert forward.stdout.readline() == b""
        assert json.load(forward.stderr)["error"]["reason"] == "SANDBOX_NOT_RUNNING"
        assert forward.wait() == 1


def test_help_and_completions_need_no_controller(cli, tmp_path):
    nowhere = {"SANDGATE_CONFIG": str(tmp_path / "absent")}
    text = succeeded(cli("run", "--help", env=nowhere))
    assert "Examples:" in text
    assert "\x1b" not in text
    script = succeeded(cli("completions", "bash", env=nowhere))
    complete = "COMP_WORDS=(sandgate port); COMP_CWORD=1; _sandgate sandgate port sandgate"
    complete += '; echo "$COMPREPLY"'
    shell = subprocess.run(["bash"], input=f"{script}\n{complete}", capture_output=True, text=True)
    assert shell.stdout == "port-forward\n"


def doctor(cli, config):
    done = cli("doctor", "--json", "--config", config)
    checks = json.loads(done.stdout)
    faults = [check for check in checks if check["result"] != "ok"]
    assert all(check["remedy"] for check in faults), faults
    assert done.returncode == any(check["result"] == "failed" for check in faults)
    return {check["name"]: check for check in checks}


def test_doctor_passes_a_sound_installation(cli, controller):
    checks = doctor(cli, controller.config)
    assert {checks[name]["result"] for name in ("config", "ca", "cert", "key", "controller")} == {
        "ok"
    }
    assert len(checks) > 5
    assert "failed" not in [check["result"] for check in checks.values()]


@pytest.fixture
def changed_config(controller, tmp_path):
    def write(endpoint=controller.endpoint, **pems):
        for name, path in files_of(controller.config).items():
            shutil.copy(path, tmp_path / name)
            if name in pems:
                (tmp_path / name).write_bytes(pems[name])
        keys = tomllib.loads(controller.config.read_text())
        keys.update(endpoint=endpoint, ca="ca", cert="cert", key="key")
        (tmp_path / "client.toml").write_text(tomli_w.dumps(keys))
        return tmp_path / "client.toml"

    return write


def test_doctor_gives_the_controllers_remedy_for_a_refusal(cli):
    checks = json.loads(cli("doctor", "--json", env={"SANDGATE_TOKEN": "abc"}).stdout)
    assert "delegate a new one" in checks[-1]["remedy"]


def test_doctor_names_each_fault(cli, changed_config, tmp_path):
    def assert_fault(config, name, words):
        check = doctor(cli, config)[name]
        assert check["result"] == "failed"
        assert words in f"{check['detail']} {check['remedy']}"

    other = sign("Other CA", ca=True)
    foreign, expired = other.sign("agent"), other.sign("agent", days=(-3, -2))
    assert_fault(tmp_path / "absent", "config", "sandgate-controller serve")
    assert_fault(changed_config(endpoint="nonsense"), "config", "HOST:PORT")
    assert_fault(changed_config(ca=b"junk"), "ca", "no PEM certificate")
    assert_fault(changed_config(cert=expired.cert, key=expired.key), "cert", "expired 2d ago")
    assert_fault(changed_config(key=foreign.key), "key", "not the key of")
    assert_fault(changed_config(ca=other.cert), "controller", "not signed by this client's CA")
    assert_fault(changed_config(cert=foreign.cert, key=foreign.key), "controller", "CA")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        config = changed_config(endpoint=f"127.0.0.1:{unserved.getsockname()[1]}")
        assert_fault(config, "controller", "sandgate-controller serve")


def test_an_expired_server_is_explained(changed_config, tmp_path):
    authority = sign("Old CA", ca=True, days=(-9, 9))
    expired = authority.sign("server", days=(-3, -2))
    (tmp_path / "server.pem").write_bytes(expired.key + expired.cert)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with tls.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as server:
        server.settimeout(120)
        config = changed_config(endpoint=f"127.0.0.1:{server.getsockname()[1]}", ca=authority.cert)
        with running(config, "ls") as process:
            with pytest.raises(OSError):
                server.accept()
            assert b"controller's certificate has expired" in process.stderr.read()
