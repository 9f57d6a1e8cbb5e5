"""The history across restarts, replicas and a bad disk. Sandboxes work throughout."""

import pytest
from raw_calls import caller_of

from harness import eventually
from harness.outcomes import output, refused
from sandgate import SandboxSpec


@pytest.fixture
def gate(start_controller):
    return start_controller(alone=True)


def story(client):
    return [(event.kind, event.reason) for event in client.history()]


def test_a_restart_keeps_all_and_only_a_crash_leaves_a_gap(gate, images):
    client = gate.client()
    box = client.create(SandboxSpec(image=images.busybox))
    for text in ("until [ -e go ]; do sleep 0.02; done; exit 7 # hunter2", "sleep 600"):
        box.spawn(text, detach=True).close()
    assert gate.stop() == 0
    gate.start()
    box.write_file("go", b"")
    eventually(lambda: any(event.exit for event in client.history()))
    box.destroy()
    eventually(lambda: any(event.outcome_unknown for event in client.history()))

    _, ended, cut_off, _, destroyed = client.history()
    assert (ended.exit.exit_code, ended.command, cut_off.exit) == (7, None, None)
    assert destroyed.kind == "destroyed"
    assert b"hunter2" not in (gate.state_dir / "history/events.db").read_bytes()

    gate.restart()
    assert story(client)[5:] == [("gap", "unclean_exit")]


def test_controllers_that_share_a_state_directory_share_one_history(gate, start_controller, images):
    first = gate.client()
    box = first.create(SandboxSpec(image=images.busybox))
    other = start_controller(state_dir=gate.state_dir)
    same = other.client().get(box.id)
    for replica in (gate, other):
        caller_of(replica).call("Run", sandbox_id=box.id, command="true", process_id="repeated")
    same.stop()
    box.refresh()
    assert other.stop() == 0
    events = [(event.kind, event.identity) for event in first.history()]
    assert events == [("created", "admin"), ("command", "admin"), ("stopped", "admin")]


def test_a_damaged_or_unwritable_history_stops_no_sandbox_and_leaves_gaps(gate, images):
    client, file = gate.client(), gate.state_dir / "history/events.db"
    box = client.create(SandboxSpec(image=images.busybox))
    assert story(client) == [("created", None)]

    file.write_bytes(b"junk" * 4096)
    assert output(box, "echo works") == "works\n"
    assert sorted(story(client), key=str) == [("command", None), ("gap", "damaged")]
    assert file.with_suffix(".db.damaged").read_bytes().startswith(b"junk")

    # Permissions would not stop a controller that runs as root.
    kept = file.rename(file.with_name("kept"))
    file.mkdir()
    assert output(box, "echo works") == "works\n"
    with refused("INTERNAL", "events.db"):
        story(client)
    eventually(lambda: "history not written" in gate.log_text())
    file.rmdir()
    kept.rename(file)
    assert story(client)[2:] == [("gap", "write_failed")]


def test_a_history_that_is_turned_off_says_so_and_writes_nothing(start_controller):
    gate = start_controller("history.enabled = false", alone=True)
    with refused("UNSUPPORTED", "history.enabled"):
        story(gate.client())
    assert not (gate.state_dir / "history").exists()
