"""The limits of the files that clients read."""

import pytest

from limits.edges import MIB, padded
from sandgate import ConfigError


def test_a_client_config(controller, cli):
    config = controller.issue("reader")
    text, env = config.read_text(), {"SANDGATE_CONFIG": str(config)}
    config.write_text(padded(text, MIB))
    assert controller.client(config).who_am_i().identity == "reader"
    assert b"reader" in cli("whoami", env=env).stdout

    config.write_text(padded(text, MIB + 1))
    with pytest.raises(ConfigError, match=str(MIB)):
        controller.client(config)
    assert str(MIB).encode() in cli("whoami", env=env).stderr


def test_an_env_file(cli, box, tmp_path):
    def run(size):
        (tmp_path / "env").write_text(padded("A=read\n", size))
        return cli("exec", "--env-file", tmp_path / "env", box.id, "--", "printenv", "A")

    assert run(MIB).stdout == b"read\n"
    assert str(MIB).encode() in run(MIB + 1).stderr
