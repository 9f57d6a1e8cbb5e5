"""A request that is sent again takes effect once, with no help from a client."""

import hashlib
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from raw_calls import error_of
from workloads import await_release, exists, noise, noise_digest, read_until, release

from harness import eventually

GRACE = {"seconds": 120}


def ids_of(raw, sandbox):
    boot_id = raw.call("GetSandbox", sandbox_id=sandbox.id).sandbox.boot_id
    return {"sandbox_id": sandbox.id, "boot_id": boot_id}


def test_run_waits_for_the_command_that_an_earlier_attempt_started(box, raw, unique):
    command = f"echo ran >>{unique}; echo before; {await_release(unique)}; echo after"
    fields = {"command": command, "process_id": unique, "disconnect_grace": GRACE}
    first = raw.stream("Run", **ids_of(raw, box), **fields)
    eventually(lambda: exists(box, unique))
    first.cancel()
    release(box, unique)
    assert raw.call("Run", **ids_of(raw, box), **fields).stdout == b"before\nafter\n"
    assert box.read_file(unique) == b"ran\n"


def test_exec_goes_on_from_its_offset_and_then_never_starts_a_command(box, raw, unique):
    fields = {**ids_of(raw, box), "command": f"touch {unique}; printf abc", "process_id": unique}
    assert raw.refusal("Exec", **fields, output_offset=1).code == "PROCESS_NOT_FOUND"
    assert not exists(box, unique)
    raw.call("Exec", **fields)
    _, output, _ = raw.stream("Exec", **fields, output_offset=1)
    assert (output.stdout.offset, output.stdout.data) == (1, b"bc")


def test_an_id_is_not_shared_by_two_commands(box, raw, unique):
    at = {"sandbox_id": box.id, "process_id": unique}
    raw.call("Run", **at, command="true")
    for other in [{"command": "false"}, {"command": "true", "cwd": "/"}]:
        error = raw.refusal("Run", **at, **other)
        assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", "process_id")


def test_a_forgotten_command_is_not_run_again(sandbox, raw):
    fields = {**ids_of(raw, sandbox), "command": "echo ran >>runs", "process_id": "first"}
    raw.call("Run", **fields)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: raw.run(sandbox.id, "true"), range(1030)))
    error = raw.refusal("Run", **fields)
    assert (error.code, sandbox.read_file("runs")) == ("PROCESS_NOT_FOUND", b"ran\n")
    # Under the new boot id it is a new request, and the id is free.
    assert ids_of(raw, sandbox)["boot_id"] == error.metadata["boot_id"]
    assert raw.call("Run", **fields | ids_of(raw, sandbox)).exit.code == 0


def test_an_edit_a_removal_and_a_signal_take_effect_once(box, raw, unique):
    once = {**ids_of(raw, box), "request_id": unique}
    box.write_file(unique, "a a")
    edit = {"path": unique, "old_text": "a", "new_text": "aa", "replace_all": True}
    assert [raw.call("EditFile", **once, **edit).occurrences for _ in "12"] == [2, 2]
    assert box.read_file(unique) == b"aa aa"

    for _ in "12":
        raw.call("RemovePath", **once, path=unique)
        box.write_file(unique, "new")
    raw.call("RemovePath", **once, path=unique)
    assert box.read_file(unique) == b"new"

    with box.spawn(f"trap 'echo got' USR1; echo set; {await_release(unique)}") as process:
        read_until(process, b"set")
        send = {**once, "process_id": process.id, "signal": signal.SIGUSR1}
        raw.call("Signal", **send)
        read_until(process, b"got")
        raw.call("Signal", **send)
        release(box, unique)
        assert b"got" not in process.wait().stdout


def test_after_a_restart_nothing_is_repeated(sandbox, raw):
    before = ids_of(raw, sandbox)
    sandbox.write_file("f", "a")
    sandbox.stop()
    sandbox.start()
    edit = {"path": "f", "old_text": "a", "new_text": "b", "request_id": "1"}
    errors = [
        raw.refusal("Run", **before, command="echo b >f", process_id="1"),
        raw.refusal("EditFile", **before, **edit),
        raw.refusal("RemovePath", **before, path="f", request_id="2"),
    ]
    assert [error.code for error in errors] == ["PROCESS_NOT_FOUND", *["OUTCOME_UNKNOWN"] * 2]
    assert {error.metadata["boot_id"] for error in errors} == {ids_of(raw, sandbox)["boot_id"]}
    assert sandbox.read_file("f") == b"a"


@pytest.mark.not_on("gvisor", reason="it does not show the guest its memory limit")
def test_short_of_memory_a_command_keeps_all_that_its_caller_has_not_acknowledged(create, raw):
    sandbox = create(mem_limit="96m")
    ids = {**ids_of(raw, sandbox), "disconnect_grace": GRACE}

    def follow(process_id):
        """Throws away up to 4 MiB at the end of each stream, as a lost link would."""
        received = bytearray()
        while True:
            start = len(received)
            fields = {"argv": noise(24), "process_id": process_id, "output_offset": start}
            try:
                for event in raw.stream("Exec", **ids, **fields):
                    assert not event.HasField("gap")
                    received += event.stdout.data
                return hashlib.sha256(received).hexdigest()
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
                del received[max((start + len(received)) // 2, len(received) - (4 << 20)) :]
                resent.append(process_id)

    resent = []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(follow, "abcd")) == [noise_digest(24)] * 4
    assert resent


def test_output_that_was_dropped_makes_the_exit_truncated(box, raw, unique):
    at = {"sandbox_id": box.id, "process_id": unique}
    assert not raw.call("Exec", **at, argv=noise(12)).exit.truncated
    assert raw.call("Attach", **at).exit.truncated
    assert error_of(lambda: raw.call("Attach", **at, offset=1 << 40)).code == "OFFSET_OUT_OF_RANGE"
