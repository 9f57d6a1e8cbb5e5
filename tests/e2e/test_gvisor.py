"""A spec, or a policy, chooses the OCI runtime."""

import pytest
from workloads import BRIEF_SECONDS

from harness.outcomes import output, refused, stop_reason
from sandgate import SandboxSpec

pytestmark = pytest.mark.only_on("gvisor", reason="it needs an engine that has runsc")


def is_gvisor(sandbox):
    return b"gVisor" in sandbox.exec(["dmesg"]).stdout


@pytest.mark.parametrize("runtime", ["runsc", "runc"])
def test_a_spec_chooses_the_runtime(create, images, runtime):
    sandbox = create(image=images.busybox, runtime=runtime)
    assert sandbox.state.limits.runtime == runtime
    assert is_gvisor(sandbox) == (runtime == "runsc")


def test_a_policy_can_require_one(start_controller, images):
    controller = start_controller(policy='[identities.agent]\nrequired_runtime = "runsc"\n')
    client = controller.client(controller.issue("agent"))
    assert client.create(SandboxSpec(image=images.busybox)).state.limits.runtime == "runsc"
    with refused("POLICY_DENIED", field="runtime"):
        client.create(SandboxSpec(image=images.busybox, runtime="runc"))


def test_timeouts_stops_and_lifetimes_hold(create, images):
    sandbox = create(image=images.busybox, runtime="runsc")
    assert sandbox.exec("setsid sleep 611 & sleep 612", timeout=1).timed_out
    assert "sleep 61" not in output(sandbox, ["ps"])
    sandbox.stop()
    assert stop_reason(sandbox) == "requested"
    assert (
        stop_reason(create(image=images.busybox, max_lifetime_seconds=BRIEF_SECONDS)) == "expired"
    )
