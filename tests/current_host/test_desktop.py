"""An engine in a virtual machine whose clock is twelve hours behind, as after a Mac has slept."""

import time

import pytest

from harness.outcomes import output, stop_reason
from sandgate import SandboxSpec

HOUR = 3600


def test_the_tests_know_that_the_engine_is_elsewhere(host):
    assert host.name == "remote"


def test_the_sandbox_has_the_engines_clock_and_is_reached_over_the_bridge(sandbox, cli):
    assert time.time() - int(output(sandbox, "date +%s")) == pytest.approx(12 * HOUR, abs=HOUR)
    report = cli("doctor").stdout.decode()
    assert "the bridge" in report
    assert "behind" in report


def test_a_new_sandbox_outlives_a_sweep(start_controller, images):
    controller = start_controller()
    client = controller.client()
    sandbox = client.create(SandboxSpec(image=images.busybox))
    # A controller sweeps as it starts.
    controller.restart()
    assert output(sandbox, "sleep 20; echo running") == "running\n"


def test_a_lifetime_still_ends(create, images):
    sandbox = create(image=images.busybox, max_lifetime_seconds=30)
    assert stop_reason(sandbox) == "expired"
