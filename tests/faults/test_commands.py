"""Whatever happens to the link, a command runs once and all of its bytes arrive."""

import os
import time

import pytest
from workloads import await_release, release

from faults.driver import CallFailed, Driver
from faults.steps import (
    FAULT_INTERVAL_SECONDS,
    MIB,
    SHORT_WINDOW_SECONDS,
    assert_same,
    counted,
    noise,
    noise_command,
    output_sizes,
    runs,
    settled,
    start_command,
    wait_until_held,
)
from harness import eventually

each_verb = pytest.mark.parametrize("verb", ["run", "stream"])


@pytest.fixture(params=["killed", "drained"])
def restart_controller(request, controller):
    def drain():
        exit_code = controller.stop()
        controller.start()
        assert exit_code == 0

    return controller.restart if request.param == "killed" else drain


def stream_to_pipe(driver, command, path):
    """Gives the command's output as a pipe. While that is not read, every window fills up."""
    os.mkfifo(path)
    start_command(driver, "stream", command, path)
    return path.open("rb")


@each_verb
def test_a_lost_request_is_sent_again(driver, link_proxy, sandbox, unique, out, verb):
    # Longer than anything else that a client sends, so the proxy's count shows when it has come.
    command = counted(unique, f"echo done #{'x' * 5000}")
    link_proxy.lose("requests")
    start_command(driver, verb, command, out)
    eventually(lambda: link_proxy.lost_bytes > len(command))
    assert runs(sandbox, unique) == 0
    link_proxy.cut()
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("0", "done\n", 1)


@each_verb
def test_a_lost_answer_is_given_again(driver, link_proxy, sandbox, unique, out, verb):
    link_proxy.lose("answers")
    start_command(driver, verb, counted(unique, "echo done; exit 3"), out)
    eventually(lambda: runs(sandbox, unique) and link_proxy.lost_bytes)
    driver.assert_still_waiting()
    link_proxy.cut()
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("3", "done\n", 1)


def test_output_is_whole_through_cuts_with_full_windows(driver, link_proxy, sandbox, unique, out):
    received = b""
    with stream_to_pipe(driver, counted(unique, noise_command(sandbox, 32)), out) as pipe:
        for size in (1, 8 * MIB, 8 * MIB):
            received += pipe.read(size)
            settled(lambda: output_sizes(sandbox))
            link_proxy.cut()
        received += pipe.read()
    assert (driver.answer(), runs(sandbox, unique)) == ("0", 1)
    assert_same(received, noise(32))


def test_output_is_whole_when_a_full_window_of_it_is_lost(driver, link_proxy, sandbox, unique, out):
    command = counted(unique, f"echo go; {await_release(unique)}; {noise_command(sandbox, 16)}")
    start_command(driver, "stream", command, out)
    eventually(lambda: out.exists() and out.read_bytes())
    link_proxy.lose("answers")
    release(sandbox, unique)
    settled(lambda: link_proxy.lost_bytes > 50_000 and output_sizes(sandbox))
    link_proxy.cut()
    assert (driver.answer(), runs(sandbox, unique)) == ("0", 1)
    assert_same(out.read_bytes(), b"go\n" + noise(16))


def test_loud_commands_in_little_memory_have_no_gap(
    start_driver, link_proxy, create, images, tmp_path
):
    """Together, their windows hold more than the sandbox may keep for sending again."""
    sandbox = create(image=images.busybox, mem_limit="32m")
    command = noise_command(sandbox, 12)
    drivers = {name: start_driver(sandbox) for name in "abcdef"}
    link_proxy.hold("answers", after=2 * MIB)
    for name, driver in drivers.items():
        start_command(driver, "stream", counted(name, command), tmp_path / name)
    for _ in range(3):
        # Only failures can end them all this early, and the answers below then say why.
        eventually(
            lambda: link_proxy.holding.is_set() or all(map(Driver.has_answered, drivers.values()))
        )
        settled(lambda: output_sizes(sandbox))
        link_proxy.cut()
        link_proxy.hold("answers", after=12 * MIB)
    link_proxy.resume()
    for name, driver in drivers.items():
        assert (driver.answer(), runs(sandbox, name)) == ("0", 1)
        assert_same((tmp_path / name).read_bytes(), noise(12))


@pytest.mark.parametrize("lost", ["input", "acknowledgement"])
def test_input_is_whole_through_cuts(driver, link_proxy, sandbox, unique, out, tmp_path, lost):
    (tmp_path / "in").write_bytes(noise(12))
    link_proxy.hold("requests", after=2 * MIB)
    start_command(driver, "stream", counted(unique, f"tee {unique}"), out, tmp_path / "in")
    for _ in range(2):
        wait_until_held(link_proxy, driver)
        if lost == "acknowledgement":
            link_proxy.lose("answers")
            link_proxy.resume()
            settled(lambda: sandbox.stat(unique).size)
            link_proxy.hold("requests")
        link_proxy.cut()
        link_proxy.hold("requests", after=2 * MIB)
    link_proxy.resume()
    assert (driver.answer(), runs(sandbox, unique)) == ("0", 1)
    assert_same(out.read_bytes(), noise(12))


def test_a_stream_goes_on_through_a_controllers_restart(
    driver, restart_controller, sandbox, unique, out
):
    with stream_to_pipe(driver, counted(unique, noise_command(sandbox, 20)), out) as pipe:
        received = pipe.read(2 * MIB)
        settled(lambda: output_sizes(sandbox))
        restart_controller()
        received += pipe.read()
    assert (driver.answer(), runs(sandbox, unique)) == ("0", 1)
    assert_same(received, noise(20))


def test_a_run_goes_on_through_a_controllers_restart(
    driver, restart_controller, sandbox, unique, out
):
    command = counted(unique, f"echo before; {await_release(unique)}; echo after")
    start_command(driver, "run", command, out)
    eventually(lambda: runs(sandbox, unique))
    restart_controller()
    release(sandbox, unique)
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("0", "before\nafter\n", 1)


def test_a_silent_command_survives_cuts_further_apart_than_the_retry_window(
    start_driver, link_proxy, sandbox, unique, out
):
    driver = start_driver(sandbox, retry_seconds=SHORT_WINDOW_SECONDS)
    start_command(driver, "run", counted(unique, f"{await_release(unique)}; echo done"), out)
    eventually(lambda: runs(sandbox, unique))
    link_proxy.cut()
    time.sleep(FAULT_INTERVAL_SECONDS)
    link_proxy.cut()
    release(sandbox, unique)
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("0", "done\n", 1)


@each_verb
def test_a_restarted_sandbox_is_not_sent_a_command_that_may_have_run(
    driver, link_proxy, sandbox, unique, out, verb
):
    link_proxy.lose("answers")
    start_command(driver, verb, counted(unique, "true"), out)
    eventually(lambda: runs(sandbox, unique))
    sandbox.stop()
    sandbox.start()
    link_proxy.cut()
    with pytest.raises(CallFailed, match="may have run"):
        driver.answer()
    assert runs(sandbox, unique) == 1

    start_command(driver, verb, "echo next", out)
    assert (driver.answer(), out.read_text()) == ("0", "next\n")


@each_verb
def test_a_handle_from_before_the_sandboxs_restart_runs_commands(
    driver, sandbox, unique, out, verb
):
    sandbox.stop()
    sandbox.start()
    start_command(driver, verb, counted(unique, "echo done"), out)
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("0", "done\n", 1)


@each_verb
def test_a_handle_with_no_boot_id_survives_the_loss_of_its_first_refusal(
    driver, link_proxy, sandbox, unique, out, verb
):
    """A stopped sandbox has no boot id. An attempt without one cannot have run the command."""
    sandbox.stop()
    driver.call("open", sandbox.id)
    sandbox.start()
    command = counted(unique, f"echo done #{'x' * 5000}")
    sent = link_proxy.received["requests"]
    link_proxy.lose("answers")
    start_command(driver, verb, command, out)
    settled(lambda: link_proxy.received["requests"] > sent + len(command) and link_proxy.lost_bytes)
    link_proxy.cut()
    assert (driver.answer(), out.read_text(), runs(sandbox, unique)) == ("0", "done\n", 1)
