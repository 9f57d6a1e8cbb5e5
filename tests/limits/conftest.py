"""Fixtures for the tests of limits."""

import pytest
from raw_calls import caller_of


@pytest.fixture
def box(shared_sandbox):
    return shared_sandbox


@pytest.fixture(scope="module")
def raw(controller):
    """The administrator, with none of the SDK's checks or retries."""
    return caller_of(controller)
