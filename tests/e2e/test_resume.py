"""`resume_on_use` and ExtendSandbox, through bare calls."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from raw_calls import caller_of, error_of, reload
from workloads import BRIEF_SECONDS

from harness import eventually
from harness.waiting import SLOWDOWN
from sandgate.v1 import sandboxes_pb2

NOTE = "stopped and started again"
RESUMING = {"resume_on_use": True, "idle_timeout_seconds": BRIEF_SECONDS}


class Box:
    def __init__(self, raw, sandbox_id):
        self.raw, self.id = raw, sandbox_id

    def through(self, raw):
        return Box(raw, self.id)

    def call(self, rpc, **fields):
        return self.raw.call(rpc, sandbox_id=self.id, **fields)

    def refusal(self, rpc, **fields):
        return error_of(lambda: self.call(rpc, **fields))

    def run(self, command, **fields):
        """What a model would read."""
        return self.call("Run", command=command, annotate=True, **fields).stdout.decode()

    def extend(self, seconds):
        return self.call("ExtendSandbox", duration={"seconds": seconds}).sandbox

    def state(self):
        return self.call("GetSandbox").sandbox

    def stop_reason(self):
        """Empty while it runs."""
        reason = self.state().stop_reason
        name = sandboxes_pb2.StopReason.Name(reason).removeprefix("STOP_REASON_").lower()
        return name if reason else ""

    def wait_for_stop(self):
        return eventually(self.stop_reason, interval=0.3)


@pytest.fixture
def create_box(raw, images):
    made = []

    def create(**spec):
        made.append(Box(raw, raw.create(images.busybox, **spec).id))
        return made[-1]

    yield create
    for box in made:
        box.call("Destroy")


def get_or_create(raw, **spec):
    return raw.call("CreateSandbox", spec=spec, get_or_create=True)


def test_a_command_resumes_it_and_the_model_is_told_once(create_box):
    box = create_box(**RESUMING)
    stale = box.state().boot_id
    box.run("echo kept >file; sleep 600 >/dev/null 2>&1 &")
    assert box.wait_for_stop() == "idle"

    for rpc, fields in [
        ("GetSandboxStats", {}),
        ("ListProcesses", {}),
        ("Attach", {"process_id": "p"}),
        ("Exec", {"command": "true", "process_id": "p", "output_offset": 1}),
        ("ExtendSandbox", {"duration": {"seconds": 60}}),
    ]:
        assert box.refusal(rpc, **fields).code == "SANDBOX_NOT_RUNNING", rpc
    box.raw.call("ListSandboxes")
    assert box.stop_reason() == "idle"

    command = "cat file; grep -x sleep /proc/[0-9]*/comm"
    boot_id = box.refusal("Run", command=command, process_id="p", boot_id=stale).metadata["boot_id"]
    # This answer has no place for a note, so the note stays.
    box.call("Run", command="true")
    told = box.run(command, process_id="p", boot_id=boot_id)
    [output, note] = told.splitlines()
    assert output == "kept" and NOTE in note and "files" in note and "processes" in note
    assert box.run(command, process_id="p", boot_id=boot_id) == told
    assert box.run("echo next") == "next\n"


def test_a_file_call_and_a_port_resume_it(create_box):
    for_file, for_port = create_box(**RESUMING), create_box(**RESUMING)
    for_file.call("WriteFile", path="file", data=b"kept")
    assert (for_file.wait_for_stop(), for_port.wait_for_stop()) == ("idle", "idle")
    assert for_file.call("ReadFile", path="file").data == b"kept"
    # A program's own command does not use up the model's note.
    assert for_file.call("Exec", command="true").note == ""
    assert NOTE in for_file.call("Exec", command="true", annotate=True).note
    assert for_port.refusal("ForwardPort", port=8000).code == "PORT_UNREACHABLE"


def test_it_is_not_resumed_without_the_field_or_after_a_stop(create_box):
    plain = create_box(idle_timeout_seconds=BRIEF_SECONDS)
    stopped, stopped_when_idle = create_box(**RESUMING), create_box(**RESUMING)
    stopped.call("StopSandbox")
    assert (plain.wait_for_stop(), stopped_when_idle.wait_for_stop()) == ("idle", "idle")
    stopped_when_idle.call("StopSandbox")
    for box, reason in [(plain, "idle"), (stopped, "requested"), (stopped_when_idle, "requested")]:
        error = box.refusal("Run", command="true")
        assert (error.code, error.metadata["stop_reason"]) == ("SANDBOX_NOT_RUNNING", reason)
        assert box.stop_reason() == reason


def test_calls_that_race_through_two_controllers_start_it_once(start_controller, images):
    first = start_controller()
    callers = [caller_of(first), caller_of(start_controller(state_dir=first.state_dir))]
    box = Box(callers[0], callers[0].create(images.busybox, **RESUMING).id)
    assert box.wait_for_stop() == "idle"
    boot_time = "cut -d' ' -f22 /proc/1/stat"
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda raw: box.through(raw).run(boot_time), callers * 4))
    assert len({output.splitlines()[0] for output in outputs}) == 1
    assert sum(NOTE in output for output in outputs) == 1


def test_calls_at_the_moment_of_the_idle_stop_each_run_once(create_box):
    timeout = 2
    box = create_box(resume_on_use=True, idle_timeout_seconds=timeout)
    offsets = [-0.02, -0.005, 0, 0.01, 0.1, 1]
    for offset in offsets:
        box.run("echo ran >>count")
        time.sleep(timeout + offset)
    assert box.call("ReadFile", path="count").data == b"ran\n" * len(offsets)


def test_a_token_keeps_the_deadline_through_resumes_and_restarts(start_controller, images):
    controller = start_controller()
    raw = caller_of(controller)
    created = raw.create(images.busybox, **RESUMING)
    token, box = raw.delegate(created.id, ["exec"]), Box(raw, created.id)
    for _ in range(2):
        assert box.wait_for_stop() == "idle"
        controller.restart()
        box = box.through(caller_of(controller))
        holder = box.through(box.raw.holding(token))
        assert NOTE in holder.run("true")
        assert box.state().expires_at == created.expires_at

    # The guest holds the kept deadline too: a running command does not save it.
    deadline = box.extend(5 * BRIEF_SECONDS).expires_at.ToNanoseconds() / 1e9
    assert box.wait_for_stop() == "idle"
    error = holder.refusal("Run", command="sleep 600")
    assert error.metadata["stop_reason"] == "expired" and time.time() >= deadline
    assert holder.refusal("Run", command="true").code == "SANDBOX_NOT_RUNNING"


def test_past_the_deadline_only_a_caller_with_control_resumes_it(create_box, raw):
    box = create_box(resume_on_use=True, idle_timeout_seconds=1, max_lifetime_seconds=15)
    deadline = time.time() + 15
    assert box.wait_for_stop() == "idle"
    eventually(lambda: time.time() > deadline)
    error = box.through(raw.holding(raw.delegate(box.id, ["exec"]))).refusal("Run", command="true")
    assert error.code == "SANDBOX_NOT_RUNNING" and "`control`" in error.message
    with_control = raw.holding(raw.delegate(box.id, ["exec", "control"]))
    assert NOTE in box.through(with_control).run("true")


def test_the_policy_supplies_the_timeout_and_is_checked_as_for_a_start(start_controller, images):
    policy = f'[identities.ci]\nmax_idle_timeout = "{BRIEF_SECONDS}s"\n'
    controller = start_controller(policy=policy)
    raw = caller_of(controller, "ci")
    box = Box(raw, raw.create(images.busybox, resume_on_use=True).id)
    assert box.wait_for_stop() == "idle"
    reload(controller, policy + 'max_memory = "1g"')
    error = box.refusal("Run", command="true")
    assert (error.code, error.metadata["field"]) == ("POLICY_DENIED", "mem_limit")
    assert box.stop_reason() == "idle"
    reload(controller, policy)
    assert NOTE in box.run("true")


def test_get_or_create_starts_an_expired_sandbox_only_with_control(start_controller, images):
    controller = start_controller(policy="[identities.ci]")
    raw, spec = caller_of(controller, "ci"), {"image": images.busybox, "name": "box"}
    box = Box(raw, get_or_create(raw, **spec, resume_on_use=True).sandbox.id)
    box.run("echo kept >file")
    box.extend(1)
    assert box.wait_for_stop() == "expired"

    reload(controller, '[identities.ci]\ncapabilities = ["create"]')
    error = error_of(lambda: get_or_create(raw, **spec, resume_on_use=True))
    assert error.code == "SANDBOX_NOT_RUNNING"
    reload(controller, "[identities.ci]")
    found = get_or_create(raw, **spec, resume_on_use=True)
    assert (found.created, found.sandbox.id) == (False, box.id)
    assert found.sandbox.expires_at.seconds > time.time() + 3000
    seen = box.run("cat file", process_id="p", boot_id=found.sandbox.boot_id)
    assert seen.startswith("kept\n") and NOTE in seen


def test_get_or_create_is_activity_only_with_the_field(create_box, raw, images, unique):
    # The first sandbox is idle while the second is created.
    spec = {**RESUMING, "idle_timeout_seconds": round(BRIEF_SECONDS * SLOWDOWN)}
    specs = [{**spec, "name": unique}, {**spec, "name": f"{unique}-plain"}]
    specs[1]["resume_on_use"] = False
    used = create_box(**specs[0])
    plain = create_box(**specs[1])
    boot_id = get_or_create(raw, image=images.busybox, **specs[0]).sandbox.boot_id

    def plain_has_stopped():
        assert get_or_create(raw, image=images.busybox, **specs[0]).sandbox.boot_id == boot_id
        try:
            get_or_create(raw, image=images.busybox, **specs[1])
        except grpc.RpcError:
            return plain.stop_reason()

    assert eventually(plain_has_stopped, interval=0.5) == "idle"
    assert used.state().boot_id == boot_id


def test_a_background_job_is_activity_while_it_uses_cpu(create_box):
    box = create_box(**RESUMING)
    busy = f"timeout {2 * BRIEF_SECONDS} sh -c 'while :; do :; done'"
    box.run(f"({busy}; echo finished >job; sleep 600) >/dev/null 2>&1 &")
    assert box.wait_for_stop() == "idle"
    assert box.call("ReadFile", path="job").data == b"finished\n"


def test_an_extension_holds_across_a_restart_and_ends_with_its_run(start_controller, images):
    controller = start_controller()
    raw, lifetime = caller_of(controller), 2 * BRIEF_SECONDS
    box = Box(raw, raw.create(images.busybox, max_lifetime_seconds=lifetime).id)
    before = time.time()
    expires_at = box.extend(7200).expires_at
    assert int(before) <= expires_at.seconds - 7200 <= time.time()
    controller.restart()
    box = box.through(caller_of(controller))
    assert box.state().expires_at == expires_at
    assert box.run(f"sleep {lifetime}; echo alive") == "alive\n"

    box.call("StopSandbox")
    started = box.call("StartSandbox").sandbox
    assert started.expires_at.seconds - started.started_at.seconds == lifetime


def test_an_extension_is_within_the_policy(start_controller, images):
    controller = start_controller(policy='[identities.ci]\nmax_lifetime = "2h"')
    raw = caller_of(controller, "ci")
    box = Box(raw, raw.create(images.busybox).id)
    expires_at = box.extend(7000).expires_at
    error = error_of(lambda: box.extend(3 * 3600))
    assert error.code == "POLICY_DENIED"
    assert error.metadata["policy_line"].startswith('max_lifetime = "3h')
    # The ceiling counts from the start, so no series of calls gets past it.
    raw.run(box.id, "sleep 1.1")
    assert error_of(lambda: box.extend(7200)).code == "POLICY_DENIED"
    for duration in [None, {"nanos": 5}, {"seconds": -1}, {"seconds": 1 << 62}]:
        error = box.refusal("ExtendSandbox", duration=duration)
        assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", "duration")
    reload(controller, '[identities.ci]\nmax_memory = "1g"')
    assert error_of(lambda: box.extend(60)).metadata["field"] == "mem_limit"
    assert box.state().expires_at == expires_at


def test_an_adopted_container_is_not_extended(raw, foreign_container):
    box = Box(raw, raw.call("AdoptSandbox", container=foreign_container().id).sandbox.id)
    error = error_of(lambda: box.extend(60))
    assert error.code == "UNSUPPORTED" and "`extend`" in error.message
    assert "adopted" in error.message
    box.call("Destroy")


@pytest.mark.not_on("kubernetes", reason="there all replicas share the records")
def test_a_replica_with_only_the_key_resumes_and_does_not_extend(
    start_controller, images, tmp_path
):
    (tmp_path / "key").write_text(secrets.token_hex(32))
    config = f'installation_key_file = "{tmp_path / "key"}"'
    first, second = caller_of(start_controller(config)), caller_of(start_controller(config))
    created = first.create(images.busybox, **RESUMING)
    box = Box(second, created.id)
    error = error_of(lambda: box.extend(60))
    assert error.code == "UNSUPPORTED" and "installation_key_file" in error.message
    assert box.wait_for_stop() == "idle"
    assert NOTE in box.through(second.holding(first.delegate(box.id, ["exec"]))).run("true")
    resumed = box.state()
    assert resumed.expires_at.seconds < resumed.started_at.seconds + 3600 - BRIEF_SECONDS / 2
