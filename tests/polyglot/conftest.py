import tomllib

import pytest


@pytest.fixture(scope="session")
def pem(controller):
    """The paths of the administrator's `ca`, `cert` and `key`."""
    keys = tomllib.loads(controller.config.read_text())
    return {name: controller.config.parent / keys[name] for name in ("ca", "cert", "key")}
