"""The host is what it is meant to be, and the systemd unit serves a user on it."""

import subprocess
from pathlib import Path

from harness.outcomes import output


def test_the_engine_has_cgroup_v2_apparmor_and_the_containerd_store(engine):
    info = engine.info()
    assert (info["CgroupVersion"], info["CgroupDriver"]) == ("2", "systemd")
    assert "name=apparmor" in info["SecurityOptions"]
    assert ["driver-type", "io.containerd.snapshotter.v1"] in info["DriverStatus"]


def test_a_sandbox_is_confined_by_apparmor(sandbox):
    assert output(sandbox, "cat /proc/self/attr/current") == "docker-default (enforce)\n"


def test_the_unit_serves_the_identity_that_the_manual_issues(cli, images):
    issued = {"SANDGATE_CONFIG": str(Path.home() / "sandgate-client/client.toml")}
    done = cli("run", "--rm", images.busybox, "echo", "hello", env=issued)
    assert done.stdout == b"hello\n", done.stderr
    assert '"root"' in Path("/var/log/sandgate/audit.jsonl").read_text()


def test_doctor_finds_nothing_wrong(cli):
    done = cli("doctor")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_sandbox_outlives_a_reload_and_a_restart_of_the_unit(sandbox):
    sandbox.write_file("kept", b"yes")
    for verb in ("reload", "restart"):
        subprocess.run(["systemctl", verb, "sandgate"], check=True)
        assert output(sandbox, "cat kept") == "yes"
