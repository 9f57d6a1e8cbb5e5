"""How certificates are made, kept, issued, renewed and replaced."""

import re
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from certificates import LOOPBACK, Operator, assert_refused, channel, files_of, sign, who_am_i

from harness import eventually, program
from harness.controller import StartError
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc


def issue(*args):
    command = [program("sandgate-controller"), "issue", *args]
    return subprocess.run(command, capture_output=True, text=True)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_certificates_reload_and_a_bad_reload_keeps_the_old(start_controller, tmp_path):
    operator = Operator(tmp_path)
    controller = start_controller(operator.config)
    old_ca, old_client = operator.ca, operator.ca.sign("old")

    expired = old_ca.sign("server", names=LOOPBACK, days=(-2, -1))
    for files, complaint in [
        ({"key": sign("other").key}, "it is not the key of"),
        ({"ca": b""}, "it holds no certificate"),
        ({"cert": expired.cert, "key": expired.key}, "it expired at"),
    ]:
        operator.mount(**files)
        eventually(lambda words=complaint: words in controller.log_text())
        assert operator.ask(controller, old_client) == "old"

    with channel(controller.endpoint, old_ca.cert, old_client) as open_all_along:
        stub = sandboxes_pb2_grpc.SandboxesStub(open_all_along)
        watch = stub.WatchSandboxes(sandboxes_pb2.WatchSandboxesRequest(), timeout=120)
        assert who_am_i(open_all_along) == "old"

        operator.ca = sign("Next CA", ca=True)
        operator.server = operator.ca.sign("server", names=LOOPBACK)
        operator.mount(ca=b"\xef\xbb\xbf" + operator.ca.cert.replace(b"\n", b"\r\n"))
        with pytest.raises(grpc.RpcError) as cut:
            list(watch)
    assert cut.value.code() == grpc.StatusCode.UNAVAILABLE
    assert operator.ask(controller, operator.ca.sign("new")) == "new"
    assert_refused(operator.ask(controller, old_client), "does not trust")


def test_an_unusable_certificate_stops_the_start(start_controller, tmp_path):
    operator = Operator(tmp_path)
    operator.mount(key=b"not a key")
    with pytest.raises(StartError, match="current/key: it holds no unencrypted private key"):
        start_controller(operator.config)


def test_built_in_certificates_renew_before_they_expire(start_controller, tmp_path):
    folder = tmp_path / "shared"
    controller = start_controller(
        f"""
        tls.valid_for = "6s"
        client_folders = [{{ identity = "agent", dir = "{folder}", readable_by = "everyone" }}]
        """
    )
    modes = {path.name: mode(path) for path in [folder, *folder.iterdir()]}
    files = dict.fromkeys(["ca.pem", "cert.pem", "client.toml", "key.pem"], 0o644)
    assert modes == {"shared": 0o755, **files}

    first = (folder / "cert.pem").read_bytes()
    stale = shutil.copytree(folder, tmp_path / "stale") / "client.toml"
    with controller.channel(stale) as held:
        eventually(lambda: "expired" in str(who_am_i(held)))

    assert (folder / "cert.pem").read_bytes() != first
    # Repeated, since the files may be read in the middle of the next renewal.
    eventually(lambda: who_am_i(controller.channel(folder / "client.toml")) == "agent")
    eventually(lambda: who_am_i(controller.channel()) == "admin")


def test_keys_are_private_and_survive_a_restart(start_controller):
    controller = start_controller()
    files = [path for path in controller.state_dir.rglob("*") if path.is_file()]
    keys = [path for path in files if "key" in path.name]
    assert sorted(path.name for path in keys) == ["ca.key", "installation-key", "key.pem"]
    assert {mode(path) for path in keys} == {0o600}
    assert mode(controller.state_dir) == 0o700

    kept = [*keys, *files_of(controller.config).values()]
    before = [path.read_bytes() for path in kept]
    assert controller.stop() == 0
    controller.start()
    assert [path.read_bytes() for path in kept] == before


def test_controllers_that_start_together_share_one_ca(start_controller, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        started = list(pool.map(lambda _: start_controller(state_dir=tmp_path), range(4)))
    assert [who_am_i(each.channel()) for each in started] == ["admin"] * 4


def test_an_issued_folder_works_elsewhere_under_the_servers_name(start_controller, tmp_path):
    controller = start_controller(args=["--san", "gate.test"])
    out = tmp_path / "out"
    issued = issue("ci", "--state-dir", controller.state_dir, "--out", out)
    assert issued.stdout == f"{out}/client.toml\n"
    assert (mode(out), mode(out / "key.pem")) == (0o700, 0o600)

    config = out.rename(tmp_path / "moved") / "client.toml"
    assert who_am_i(controller.channel(config)) == "ci"
    text = config.read_text()
    config.write_text(f'{text}server_name = "gate.test"')
    assert who_am_i(controller.channel(config)) == "ci"
    config.write_text(f'{text}server_name = "other.test"')
    assert who_am_i(controller.channel(config)).code() == grpc.StatusCode.UNAVAILABLE


def test_issue_makes_no_administrator_and_replaces_no_identity_by_accident(controller, tmp_path):
    where = ["--state-dir", controller.state_dir, "--out", tmp_path]
    assert "confirm with --administrator" in issue("admin", *where).stderr
    assert list(tmp_path.iterdir()) == []

    assert issue("admin", "--administrator", *where).returncode == 0
    assert "holds the certificate of admin" in issue("ci", *where).stderr
    assert who_am_i(controller.channel(tmp_path / "client.toml")) == "admin"
    assert "is the state directory" in issue("ci", *where[:3], controller.state_dir).stderr


def test_a_tilde_is_the_home_directory(start_controller, cli, tmp_path, monkeypatch):
    config = 'log.level = "INFO"\nclient_folders = [{ identity = "ci", dir = "~/ci" }]'
    controller = start_controller(config, env={"HOME": tmp_path}, args=["--log-format", "JSON"])
    assert not list(controller.directory.rglob("~"))
    moved = tmp_path / "client.toml"
    moved.write_text(
        re.sub(r'"(\w+\.pem)"', r'"~/ci/\1"', (tmp_path / "ci/client.toml").read_text())
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    assert controller.client("~/client.toml").who_am_i().identity == "ci"
    assert b" ci\n" in cli("--config=~/client.toml", "whoami").stdout
    with pytest.raises(StartError, match="write the full path"):
        start_controller(config.replace("~", "$HOME"))
