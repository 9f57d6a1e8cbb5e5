"""An edit, a removal, a signal and a create each take effect once, and give their result."""

import signal

import pytest
from workloads import exists

from faults.driver import CallCancelled, CallFailed
from faults.steps import runs
from harness import eventually


def lose_the_answer(driver, link_proxy, request, has_taken_effect):
    link_proxy.lose("answers")
    driver.send(*request)
    eventually(lambda: has_taken_effect() and link_proxy.lost_bytes)
    driver.assert_still_waiting()


def start_signal_counter(sandbox, name):
    """Starts a command that records each SIGUSR1 as a run, and ends at SIGUSR2."""
    traps = f"trap 'echo >>{name}.runs' USR1; trap exit USR2"
    process = sandbox.spawn(f"{traps}; touch {name}; while :; do sleep 0.05; done", detach=True)
    eventually(lambda: exists(sandbox, name))
    return process


def signals_received(sandbox, process, name):
    process.signal(signal.SIGUSR2)
    process.wait()
    return runs(sandbox, name)


def test_an_edit_whose_answer_is_lost_is_made_once(driver, link_proxy, sandbox, unique):
    sandbox.write_file(unique, "a")
    edit = ["edit", unique, "a", "ab"]
    lose_the_answer(driver, link_proxy, edit, lambda: sandbox.read_file(unique) != b"a")
    link_proxy.cut()
    assert (driver.answer(), sandbox.read_file(unique)) == ("1", b"ab")


def test_an_edit_is_made_once_through_a_controllers_restart(
    driver, link_proxy, controller, sandbox, unique
):
    sandbox.write_file(unique, "a")
    edit = ["edit", unique, "a", "ab"]
    lose_the_answer(driver, link_proxy, edit, lambda: sandbox.read_file(unique) != b"a")
    controller.restart()
    assert (driver.answer(), sandbox.read_file(unique)) == ("1", b"ab")


def test_an_edit_is_not_sent_to_a_restarted_sandbox_again(driver, link_proxy, sandbox, unique):
    sandbox.write_file(unique, "a")
    edit = ["edit", unique, "a", "ab"]
    lose_the_answer(driver, link_proxy, edit, lambda: sandbox.read_file(unique) != b"a")
    sandbox.stop()
    sandbox.start()
    link_proxy.cut()
    with pytest.raises(CallFailed, match="may have"):
        driver.answer()
    assert sandbox.read_file(unique) == b"ab"


def test_a_removal_whose_answer_is_lost_spares_a_newer_file(driver, link_proxy, sandbox, unique):
    sandbox.write_file(unique, "older")
    lose_the_answer(driver, link_proxy, ["remove", unique], lambda: not exists(sandbox, unique))
    sandbox.write_file(unique, "newer")
    link_proxy.cut()
    driver.answer()
    assert sandbox.read_file(unique) == b"newer"


def test_a_signal_whose_answer_is_lost_is_delivered_once(driver, link_proxy, sandbox, unique):
    process = start_signal_counter(sandbox, unique)
    driver.call("attach", process.id)
    # A client may send signals on a connection of their own, which must be open to be cut.
    driver.call("signal", signal.SIGCONT.value)
    request = ["signal", signal.SIGUSR1.value]
    lose_the_answer(driver, link_proxy, request, lambda: runs(sandbox, unique))
    link_proxy.cut()
    driver.answer()
    assert signals_received(sandbox, process, unique) == 1


def test_a_handle_from_before_the_sandboxs_restart_edits_removes_and_signals(
    start_driver, sandbox, unique
):
    editor, remover, signaller = (start_driver(sandbox) for _ in range(3))
    sandbox.stop()
    sandbox.start()

    sandbox.write_file(unique, "a")
    assert (editor.call("edit", unique, "a", "ab"), sandbox.read_file(unique)) == ("1", b"ab")
    remover.call("remove", unique)
    assert not exists(sandbox, unique)
    process = start_signal_counter(sandbox, unique)
    signaller.call("attach", process.id)
    signaller.call("signal", signal.SIGUSR1.value)
    assert signals_received(sandbox, process, unique) == 1


@pytest.fixture
def new_sandboxes(client, sandbox):
    """Gives the status of each sandbox that the test has made, by id."""

    def statuses():
        return {each.id: each.state.status for each in client.list() if each.id != sandbox.id}

    yield statuses
    for sandbox_id in statuses():
        client.get(sandbox_id).destroy()


def create_and_hold_the_answer(driver, link_proxy, images, new_sandboxes):
    link_proxy.hold("answers")
    driver.send("create", images.busybox)
    eventually(lambda: "running" in new_sandboxes().values() and link_proxy.holding.is_set())
    [sandbox_id] = new_sandboxes()
    return sandbox_id


def test_a_create_whose_answer_is_lost_makes_one_sandbox(
    driver, link_proxy, client, images, new_sandboxes
):
    sandbox_id = create_and_hold_the_answer(driver, link_proxy, images, new_sandboxes)
    client.get(sandbox_id).write_file("file", "first")
    link_proxy.cut()
    link_proxy.resume()
    assert (driver.answer(), list(new_sandboxes())) == (sandbox_id, [sandbox_id])
    assert driver.call("run", "grep -q first file", "/dev/null") == "0"
    driver.call("destroy")
    assert new_sandboxes() == {}


@pytest.mark.parametrize("answer", ["late", "lost"])
def test_a_create_cancelled_while_its_answer_travels_leaves_nothing(
    driver, link_proxy, controller, client, images, new_sandboxes, answer
):
    sandbox_id = create_and_hold_the_answer(driver, link_proxy, images, new_sandboxes)
    # Once the sandbox takes commands, the controller has finished the create.
    assert client.get(sandbox_id).exec("true").exit_code == 0
    sent = link_proxy.received["requests"]
    driver.cancel()
    eventually(lambda: link_proxy.received["requests"] > sent, message="the client reacts")
    if answer == "lost":
        link_proxy.cut()
    link_proxy.resume()
    with pytest.raises(CallCancelled):
        driver.answer()
    eventually(lambda: len(controller.containers()) == 1, 30, message="nothing is left")
    assert new_sandboxes() == {}
