"""An adopted container is worked in as it is, and is never stopped or removed."""

import pytest

from harness import eventually
from harness.outcomes import output, refused
from sandgate import SandboxError


@pytest.fixture
def adopt(client, request):
    def adopt(container):
        sandbox = client.adopt(container)
        request.addfinalizer(sandbox.destroy)
        return sandbox

    return adopt


def status(container):
    container.reload()
    return container.status


def test_it_works_as_the_containers_user_in_its_directory(foreign_container, adopt):
    container = foreign_container(user="1234", working_dir="/tmp", environment={"OWN": "value"})
    sandbox = adopt(container)
    assert output(sandbox, "id -u; pwd; echo $OWN") == "1234\n/tmp\nvalue\n"
    sandbox.write_file("note", b"through Sandgate")
    assert container.exec_run("cat /tmp/note").output == b"through Sandgate"

    state = sandbox.state
    assert (state.adopted, state.working_dir, state.expires_at) == (True, "/tmp", None)
    assert (sandbox.container_id, state.limits.max_lifetime_seconds) == (container.id, None)


def test_a_sandbox_is_not_adopted_as_a_second_one(client, sandbox):
    with pytest.raises(SandboxError, match="is a sandbox already"):
        client.adopt(sandbox.container_id)


def test_id_name_and_object_give_the_same_sandbox(foreign_container, adopt, client):
    container = foreign_container()
    ways = (container, container.id, container.short_id, container.name)
    [sandbox_id] = {adopt(way).id for way in ways}
    assert output(client.get(sandbox_id), "echo found") == "found\n"


def test_it_is_never_stopped_or_removed(foreign_container, adopt, client):
    container = foreign_container()
    sandbox = adopt(container)
    with refused("UNSUPPORTED"):
        sandbox.stop()
    sandbox.destroy()
    assert status(container) == "running"
    with refused("SANDBOX_NOT_FOUND"):
        client.get(sandbox.id)
    assert output(adopt(container), "echo again") == "again\n"


def test_a_timeout_ends_only_what_the_command_started(foreign_container, adopt):
    container = foreign_container()
    sandbox = adopt(container)
    assert sandbox.exec("setsid sleep 611 & sleep 612", timeout=1).timed_out
    eventually(lambda: "sleep 61" not in output(sandbox, ["ps"]))
    assert status(container) == "running"


def test_one_writable_directory_that_allows_execution_is_enough(foreign_container, adopt):
    container = foreign_container(read_only=True, tmpfs={"/tmp": "rw,exec"}, cap_drop=["ALL"])
    assert output(adopt(container), "echo works") == "works\n"


@pytest.mark.not_on("podman", reason="Podman adds writable directories to a read-only root")
def test_a_container_with_no_such_directory_is_refused_with_the_cause(foreign_container, client):
    container = foreign_container(read_only=True)
    with pytest.raises(SandboxError, match="writable"):
        client.adopt(container)
    assert status(container) == "running"


def test_an_absent_or_stopped_container_is_refused(foreign_container, client, unique):
    container = foreign_container()
    container.stop()
    for name in (unique, container.id):
        with refused("CONTAINER_NOT_FOUND"):
            client.adopt(name)
    assert status(container) == "exited"


def test_its_stop_is_a_typed_error_and_its_restart_is_survived(foreign_container, adopt):
    container = foreign_container()
    sandbox = adopt(container)
    container.stop()
    with refused("SANDBOX_NOT_RUNNING"):
        sandbox.exec("true")
    container.start()
    assert output(sandbox, "echo back") == "back\n"


def test_its_commands_outlive_the_controller(foreign_container, start_controller):
    container = foreign_container()
    controller = start_controller('[sandboxes]\nretention = "1s"\nsweep_interval = "1s"\n')
    sandbox = controller.client().adopt(container)
    process = sandbox.spawn("sleep 600", detach=True)
    controller.kill()
    again = controller.start().client().adopt(container)
    assert again.id == sandbox.id
    assert [each.id for each in again.processes()] == [process.id]
    controller.stop()
    assert status(container) == "running"


def test_no_two_sandboxes_of_an_owner_share_a_name(foreign_container, adopt, create, images):
    first, second = foreign_container(), foreign_container()
    adopt(first)
    with refused("NAME_IN_USE"):
        create(image=images.busybox, name=first.name)
    create(image=images.busybox, name=second.name)
    adopted = adopt(second)
    assert adopted.name == adopted.id
