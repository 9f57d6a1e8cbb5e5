"""`--profile` and `--user`."""

import pytest
from cli_runs import parsed, succeeded


@pytest.fixture
def dev(cli, images):
    made = succeeded(cli("create", "--profile", "dev", images.debian)).strip()
    yield made
    succeeded(cli("rm", made))


@pytest.mark.parametrize(("flags", "bit"), [([], "0"), (["--no-new-privileges"], "1")])
def test_a_profile_chooses_defaults_and_a_flag_wins(cli, images, flags, bit):
    command = ["sh", "-c", "id -un; grep NoNewPrivs /proc/self/status"]
    done = cli("run", "--rm", "--profile", "dev", "-u", "nobody", *flags, images.debian, *command)
    assert succeeded(done).split() == ["nobody", "NoNewPrivs:", bit]


def test_exec_takes_a_user_and_ps_shows_it(cli, dev):
    assert succeeded(cli("exec", "-u", "nobody", dev, "id", "-un")) == "nobody\n"
    [state] = parsed(cli("inspect", dev))
    assert (state["user"], state["spec"]["profile"], state["limits"]["profile"]) == (
        "root",
        "dev",
        "dev",
    )

    own = succeeded(cli("exec", "-d", dev, "sleep", "600")).strip()
    other = succeeded(cli("exec", "-d", "--user", "nobody", dev, "sleep", "600")).strip()
    listed = {each["process_id"]: each["user"] for each in parsed(cli("ps", "--json", dev))}
    assert listed == {own: None, other: "nobody"}
    rows = [line.split() for line in succeeded(cli("ps", dev)).splitlines()[1:]]
    assert {row[0]: row[-3] for row in rows} == {own: "root", other: "nobody"}


def test_the_file_verbs_take_a_user(cli, dev, tmp_path):
    (tmp_path / "f").write_text("x")
    succeeded(cli("mkdir", "-u", "nobody", dev, "/tmp/own"))
    succeeded(cli("cp", "--user", "nobody", tmp_path / "f", f"{dev}:/tmp/own"))
    owners = cli("exec", dev, "stat", "-c", "%U", "/tmp/own", "/tmp/own/f")
    assert succeeded(owners) == "nobody\nnobody\n"
    for verb, *args in (
        ["cp", f"{dev}:/etc/shadow", tmp_path],
        ["cat", dev, "/etc/shadow"],
        ["mv", dev, "/etc/shadow", "/tmp/own/g"],
    ):
        refused = cli(verb, "--json", "-u", "nobody", *args)
        assert refused.returncode == 1 and b"FILE_PERMISSION_DENIED" in refused.stderr


def test_a_token_lists_its_users(cli, dev):
    token = {"SANDGATE_TOKEN": succeeded(cli("delegate", dev, "--user", "nobody,bin")).strip()}
    assert sorted(parsed(cli("whoami", "--json", env=token))["token"]["users"]) == ["bin", "nobody"]
    assert "nobody" in succeeded(cli("whoami", env=token))
    assert succeeded(cli("exec", "-u", "nobody", dev, "id", "-un", env=token)) == "nobody\n"
    refused = cli("exec", "--json", "-u", "daemon", dev, "true", env=token)
    assert refused.returncode == 125 and b"USER_NOT_ALLOWED" in refused.stderr


def test_another_user_under_hardened_is_refused_with_the_remedy(cli, box):
    refused = cli("exec", "-u", "nobody", box.id, "true")
    assert refused.returncode == 125 and b"profile" in refused.stderr
