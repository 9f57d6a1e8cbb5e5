"""All that a guest sends is untrusted: a broken one harms only its own sandbox."""

import re
from pathlib import Path

import pytest

from sandgate import SandboxError, SandboxSpec
from sandgate.deepagents import SandgateBackend

pytestmark = pytest.mark.not_on("kubernetes", reason="a pod's guest comes from an image")

BROKEN_GUEST = Path(__file__).with_name("broken_guest.py")


@pytest.fixture(scope="module")
def client_and_neighbour(start_module_controller, images):
    """A controller whose new sandboxes get the broken guest, and an older, sound sandbox."""
    sound = start_module_controller()
    neighbour = sound.client().create(SandboxSpec(image=images.busybox))
    sound.stop()
    config = f'[sandboxes]\nguest_binary = "{BROKEN_GUEST}"\nshared_socket = false'
    client = start_module_controller(config, state_dir=sound.state_dir).client()
    return client, client.get(neighbour.id)


def broken(images, fault):
    return SandboxSpec(image=images.debian, env={"FAULT": f"<fault {fault}>"})


@pytest.mark.parametrize("fault", ["undecodable", "oversized", "no_exit", "bad_details"])
def test_a_reply_against_the_protocol_is_a_typed_error(client_and_neighbour, images, fault):
    client, neighbour = client_and_neighbour
    with client.managed(broken(images, fault)) as sandbox:
        with pytest.raises(SandboxError) as raised:
            sandbox.exec("true")
        assert raised.value.code == "GUEST_PROTOCOL"
        assert neighbour.exec("echo unharmed").text == "unharmed\n"


@pytest.mark.parametrize("fault", ["garbage", "endless", "silence"])
def test_an_agent_gets_its_answer_whatever_the_guest_does(client_and_neighbour, images, fault):
    client, neighbour = client_and_neighbour
    with client.managed(broken(images, fault)) as sandbox:
        answer = SandgateBackend(sandbox, max_output_size=1000).execute("true", timeout=1)
        assert re.search("^Sandbox error:|state is unknown", answer.output)
        assert len(answer.output) < 2000
        assert neighbour.exec("echo unharmed").text == "unharmed\n"


def test_a_guest_that_never_greets_fails_the_create_and_leaves_nothing(start_controller, images):
    config = f'[sandboxes]\nguest_binary = "{BROKEN_GUEST}"\nshared_socket = false'
    controller = start_controller(config)
    with pytest.raises(SandboxError, match="no guest here") as raised:
        controller.client(retry_timeout=0).create(broken(images, "no_greeting"))
    assert raised.value.code == "GUEST_UNREACHABLE"
    assert controller.containers() == []
