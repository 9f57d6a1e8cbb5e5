"""The limits of the files that clients read, and of what they hold in memory."""

import pytest

from harness.outcomes import output, refused
from limits.edges import GIB, MIB, padded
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


def test_a_file_in_memory(sandbox):
    output(sandbox, f"truncate -s {GIB} f")
    assert len(sandbox.read_file("f")) == GIB
    output(sandbox, "echo >>f")
    with refused("FILE_TOO_LARGE"):
        sandbox.read_file("f")


def test_output_in_memory(box):
    # Each piece of output also has a small cost of its own.
    size = GIB - 16 * MIB
    assert len(box.exec(f"dd if=/dev/zero bs=1M count={size // MIB} status=none").stdout) == size
    with refused("LIMIT_EXCEEDED", "max_output_bytes"):
        box.exec("dd if=/dev/zero bs=1M count=1024 status=none; echo")
