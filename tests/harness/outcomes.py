"""Assertions on the outcome of a call."""

import pytest

from harness.waiting import eventually


def refused(code, match=None, **metadata):
    """As `pytest.raises`, for a `SandboxError` with this code and at least this metadata."""
    from sandgate import SandboxError

    def check(error):
        assert (error.code, {key: error.metadata.get(key) for key in metadata}) == (code, metadata)
        return True

    return pytest.raises(SandboxError, match=match, check=check)


def output(sandbox, command, **options):
    """The text that a command prints, which must succeed."""
    result = sandbox.exec(command, **options)
    assert result.exit_code == 0, result.stderr.decode(errors="replace") or result
    return result.stdout.decode()


def stop_reason(sandbox):
    """Waits until the sandbox has stopped, and says why it did."""
    eventually(lambda: sandbox.refresh().status == "stopped", interval=0.2, message="it stops")
    return sandbox.state.stop_reason
