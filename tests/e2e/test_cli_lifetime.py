"""`sandgate extend`, and `--resume-on-use`."""

import json
from datetime import datetime, timedelta

import pytest
from cli_runs import parsed, running, succeeded

from harness import eventually


def deadline(state):
    return datetime.fromisoformat(state["expires_at"])


def test_extend_moves_the_deadline_either_way(cli, sandbox):
    [before] = parsed(cli("inspect", sandbox.id))
    later = parsed(cli("extend", "--json", sandbox.id, "3h"))
    assert deadline(later) > deadline(before) + timedelta(hours=1)
    assert succeeded(cli("extend", sandbox.id, "10m")) == f"{sandbox.id}\n"
    assert deadline(parsed(cli("inspect", sandbox.id))[0]) < deadline(before)
    assert cli("extend", sandbox.id, "0").returncode == 125


class TestResume:
    @pytest.fixture
    def idle(self, cli, images):
        """The id of a sandbox that has stopped for idleness, with the file `kept`."""
        flags = ["-d", "--idle-timeout", "3", "--resume-on-use"]
        made = succeeded(cli("run", *flags, images.debian)).strip()
        try:
            succeeded(cli("exec", made, "sh", "-c", "echo here >kept"))
            eventually(lambda: parsed(cli("inspect", made))[0]["stop_reason"] == "idle")
            yield made
        finally:
            succeeded(cli("rm", made))

    def test_exec_resumes_and_says_so_on_stderr(self, cli, idle):
        assert parsed(cli("inspect", idle))[0]["spec"]["resume_on_use"] is True
        done = cli("exec", idle, "cat", "kept")
        assert succeeded(done) == "here\n"
        assert done.stderr.startswith(b"sandgate: ") and b"processes" in done.stderr

    def test_json_holds_the_note(self, cli, idle):
        assert "processes" in parsed(cli("exec", "--json", idle, "true"))["note"]

    def test_cp_resumes(self, cli, idle, tmp_path):
        succeeded(cli("cp", f"{idle}:kept", tmp_path))
        assert (tmp_path / "kept").read_text() == "here\n"

    def test_port_forward_listens_although_the_server_is_gone(self, controller, idle):
        with running(controller.config, "port-forward", "--json", idle, ":8000") as forward:
            assert json.loads(forward.stdout.readline())["port"] == 8000
