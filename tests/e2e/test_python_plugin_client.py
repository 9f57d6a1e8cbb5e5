"""`configured_or_local`, by which each plug-in finds its controller."""

import os

import pytest

from harness import program
from sandgate import Client, ConfigError


@pytest.fixture
def default_state(engine, host, tmp_path, monkeypatch):
    monkeypatch.delenv("SANDGATE_CONFIG", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(program("sandgate-controller").parent), prepend=os.pathsep)
    yield tmp_path / "sandgate"
    for file in tmp_path.glob("*/installation-id"):
        host.remove_installation(file.read_text().strip())


def test_a_named_controller_is_never_replaced(default_state, controller, monkeypatch):
    monkeypatch.setenv("SANDGATE_CONFIG", str(controller.config))
    with Client.configured_or_local() as client:
        assert client.config_path == controller.config
    monkeypatch.setenv("SANDGATE_CONFIG", str(default_state / "missing.toml"))
    with pytest.raises(ConfigError, match="missing.toml"):
        Client.configured_or_local()


def test_the_default_controller_is_used_only_while_it_answers(default_state, start_controller):
    default = default_state / "client.toml"
    served = start_controller(state_dir=default_state)
    default.write_text(served.config.read_text())
    with Client.configured_or_local() as client:
        assert client.config_path == default
    served.stop()
    with Client.configured_or_local() as client, Client(client.config_path) as second:
        assert client.config_path != default
        assert second.who_am_i().administrator


def test_a_default_that_is_passed_over_gets_a_warning(default_state, caplog):
    Client.configured_or_local().close()
    assert "private controller" not in caplog.text
    (default_state / "client.toml").write_text("endpoint =")
    Client.configured_or_local().close()
    assert "private controller" in caplog.text
    assert str(default_state / "client.toml") in caplog.text
