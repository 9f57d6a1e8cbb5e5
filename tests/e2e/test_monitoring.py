"""The calls of a monitor: every process, stats in bulk, and looking on without any effect."""

import contextlib

import grpc
from raw_calls import caller_of
from workloads import BRIEF_SECONDS

from harness import eventually
from sandgate.v1 import sandboxes_pb2


def os_processes(raw, box):
    listed = raw.call("ListProcesses", sandbox_id=box.id, include_os_processes=True)
    return {each.command: each for each in listed.os_processes.processes}


def test_what_a_finished_command_left_is_listed_with_its_memory(raw, box):
    hold = "python3 -c 'import time; held = b\"x\" * (40 << 20); time.sleep(600)'"
    command = f"{hold} >/dev/null 2>&1 & setsid -f env -i sleep 601 >/dev/null 2>&1"
    raw.call("Run", sandbox_id=box.id, command=command, process_id="starter")

    def large():
        return [each for each in os_processes(raw, box).values() if each.memory_bytes > 40 << 20]

    [holder] = eventually(large)
    assert holder.command.startswith("python3 -c") and holder.memory_bytes < 100 << 20
    assert (holder.process_id, holder.user, holder.parent_pid) == ("starter", "root", 1)
    assert os_processes(raw, box).keys() == {holder.command, "sleep 601"}
    [starter] = raw.call("ListProcesses", sandbox_id=box.id).processes
    assert abs(holder.started_at.seconds - starter.started_at.seconds) < 30


def test_an_interpreter_belongs_to_the_cell_that_is_running(raw, box):
    box.run_code("import time")
    cell = {"code": "print(flush=True); time.sleep(600)"}
    events = raw.stream("Exec", sandbox_id=box.id, process_id="second", cell=cell)
    assert any(event.HasField("stdout") for event in events)
    assert "second" in {each.process_id for each in os_processes(raw, box).values()}
    box.reset_context("default")


def test_stats_in_bulk_leave_out_what_is_absent_or_anothers(raw, controller, box):
    ids = [box.id, "absent", box.id]
    [(sandbox_id, stats)] = raw.call("BatchGetSandboxStats", sandbox_ids=ids).stats.items()
    assert sandbox_id == box.id and stats.memory_bytes > 0 and stats.measured_at.seconds > 0
    assert not caller_of(controller, "other").call("BatchGetSandboxStats", sandbox_ids=ids).stats
    for wrong in (["../x"], [box.id] * 1001):
        assert raw.refusal("BatchGetSandboxStats", sandbox_ids=wrong).code == "INVALID_ARGUMENT"


def test_a_passive_stream_that_is_not_read_does_not_hold_up_the_command(raw, box):
    job = box.spawn("read _; head -c 60000000 /dev/zero", detach=True)
    job.close()
    events = raw.stream("Attach", sandbox_id=box.id, process_id=job.id, passive=True)
    assert next(events).HasField("started")
    raw.call("WriteStdin", sandbox_id=box.id, process_id=job.id, data=b"\n")
    eventually(lambda: all(each.exit for each in box.processes()))
    events = list(events)
    assert sum(len(each.stdout.data) + each.gap.length for each in events) == 60_000_000
    assert any(each.HasField("gap") for each in events) and events[-1].HasField("exit")


def test_a_sandbox_that_is_only_monitored_stops_for_idleness(raw, create, images):
    startup = {"run_entrypoint": True, "command": ["sleep", "600"]}
    box = create(image=images.busybox, idle_timeout_seconds=BRIEF_SECONDS, **startup)
    events = raw.stream("Attach", sandbox_id=box.id, process_id="entrypoint", passive=True)
    assert next(events).HasField("started")

    def has_stopped():
        raw.call("BatchGetSandboxStats", sandbox_ids=[box.id])
        with contextlib.suppress(grpc.RpcError):
            raw.call("ListProcesses", sandbox_id=box.id, include_os_processes=True, passive=True)
        return raw.call("GetSandbox", sandbox_id=box.id).sandbox.stop_reason

    assert eventually(has_stopped, interval=0.3) == sandboxes_pb2.STOP_REASON_IDLE


def test_a_watch_tells_of_an_extension(raw, box):
    watch = raw.stream("WatchSandboxes")
    assert any(event.synced for event in watch)
    fields = {"sandbox_id": box.id, "duration": {"seconds": 7200}}
    deadline = raw.call("ExtendSandbox", **fields).sandbox.expires_at
    assert any(event.changed.expires_at == deadline for event in watch)
    watch.cancel()
