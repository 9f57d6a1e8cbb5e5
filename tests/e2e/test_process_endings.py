"""Timeouts, cancels and signals end all that a command started, and nothing else."""

import signal

import pytest
from workloads import await_release, exists, exit_of, read_until, release, sleeping

from harness import eventually

# Each leaves a `sleep 701` behind in its own way.
ESCAPES = [
    "sleep 701 &",
    "nohup sleep 701 >/dev/null 2>&1 &",
    "(setsid env -i sleep 701 >/dev/null 2>&1 &);",
    "bash -c 'set -m; sleep 701 &';",
    "(trap '' TERM; setsid sleep 701 &);",
    # These shed the mark by which the guest knows them.
    "(ulimit -m 1000; sleep 701 &);",
    "(ulimit -m 1000; trap '' TERM; exec setsid sleep 701) &",
]


def test_a_cancel_ends_every_descendant_and_no_other_commands(box):
    box.exec("(setsid sleep 702 &)")
    with box.spawn("sleep 702"), box.spawn(f"{' '.join(ESCAPES)} sleep 701") as process:
        eventually(lambda: (sleeping(box, 701), sleeping(box, 702)) == (len(ESCAPES) + 1, 2))
        process.cancel()
        result = process.wait()
        assert (sleeping(box, 701), sleeping(box, 702)) == (0, 2)
    assert (result.cancelled, result.timed_out, result.signal) == (True, False, signal.SIGTERM)


def test_a_command_has_time_to_clean_up_and_its_last_words_arrive(box):
    command = "trap 'sleep 0.2; echo cleaned; exit 5' TERM; echo ready; sleep 600 & wait"
    with box.spawn(command) as process:
        read_until(process, b"ready\n")
        process.cancel()
        result = process.wait()
    assert (result.text, result.exit_code, result.cancelled) == ("cleaned\n", 5, True)


def test_a_timeout_does_not_let_the_next_step_begin(box):
    result = box.exec("sleep 600; echo next", timeout=0.3)
    assert (result.stdout, result.exit_code, result.timed_out) == (b"", 143, True)


def test_a_timeout_ends_a_stopped_command(box):
    assert box.exec("kill -STOP $$", timeout=0.3).signal == signal.SIGTERM


def test_a_timeout_catches_children_that_keep_forking(box):
    command = "while :; do setsid sleep 703 & sleep 0.01; done"
    assert box.exec(f"({command}) & {command}", timeout=0.5).timed_out
    assert sleeping(box, 703) == 0


def test_a_timeout_ends_a_command_whose_reader_has_stalled(box):
    with box.spawn("yes", timeout=1) as process:
        assert exit_of(box, process.id).timed_out
        assert process.wait().gaps == ()


def test_a_signal_reaches_each_descendant(box):
    child = "trap 'echo {0}; exit' USR1; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    command = f'setsid sh -c "{child.format("far")}" & sh -c "{child.format("near")}" &'
    with box.spawn(f"{command} trap '' USR1; echo ready; wait") as process:
        read_until(process, b"ready\n" * 3)
        process.signal(signal.SIGUSR1)
        result = process.wait()
    assert (sorted(result.text.split()), result.exit_code) == (["far", "near"], 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, 40])
def test_a_signals_death_is_reported_as_such(box, number):
    with box.spawn(["sleep", "600"]) as process:
        process.signal(number)
        result = process.wait()
    assert (result.exit_code, result.signal) == (128 + number, number)
    assert not (result.cancelled or result.out_of_memory)
    assert box.exec(f"exit {128 + number}").signal is None


def test_a_finished_command_leaves_its_children_whatever_is_sent_to_it(box, unique):
    process = box.spawn(f"({await_release(unique)}; seq 300000 && touch {unique}) &", timeout=60)
    assert process.wait().exit_code == 0
    process.signal(signal.SIGKILL)
    process.cancel()
    release(box, unique)
    eventually(lambda: exists(box, unique))


def test_a_child_that_floods_the_pipe_does_not_hold_the_exit_back(box):
    assert box.exec("timeout 1 yes >&2 & sleep 0.1; echo up", max_output_bytes=1000).exit_code == 0


def test_a_cancel_that_overtakes_its_command_keeps_it_from_running(box, raw, unique):
    at = {"sandbox_id": box.id, "process_id": unique}
    raw.call("Signal", **at, cancel=True)
    assert raw.call("Exec", **at, command=f"touch {unique}").exit.cancelled
    assert not exists(box, unique)


@pytest.mark.parametrize("grace", [0, 1])
def test_a_command_with_no_stream_ends_after_its_grace(box, raw, grace):
    command = "(setsid sleep 704 &); sleep 704"
    events = raw.stream(
        "Exec", sandbox_id=box.id, command=command, disconnect_grace={"seconds": grace}
    )
    process_id = next(events).started.process_id
    eventually(lambda: sleeping(box, 704) == 2)
    events.cancel()
    ended = exit_of(box, process_id)
    assert ended.cancelled and ended.duration > grace
    assert sleeping(box, 704) == 0
