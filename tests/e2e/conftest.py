"""Fixtures that several end-to-end files share."""

import pytest
from cells import Context, python_spec
from raw_calls import caller_of


@pytest.fixture
def box(shared_sandbox):
    return shared_sandbox


@pytest.fixture(scope="module")
def raw(controller):
    """The administrator, with none of the SDK's checks or retries."""
    return caller_of(controller)


@pytest.fixture(scope="module")
def python_box(create_shared):
    return create_shared(**python_spec())


@pytest.fixture
def py(python_box, unique):
    """A context of the test's own."""
    yield Context(python_box, unique)
    python_box.reset_context(unique)
