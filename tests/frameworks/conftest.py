"""Keeps the frameworks away from the network and from the user's own files."""

import os

import pytest

os.environ.update(HARBOR_TELEMETRY="0", LITELLM_LOCAL_MODEL_COST_MAP="True")


@pytest.fixture(scope="session", autouse=True)
def _private_directories(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("xdg")))
        yield
