"""A sandbox keeps the guest that it was created with. The controller makes up for an old guest."""

import io
import tarfile
import time

import pytest
from raw_calls import Caller, caller_of, error_of, request

from harness import eventually
from harness.link_proxy import LinkProxy
from sandgate.v1 import files_pb2
from upgrade import release

CONTENT = bytes(range(256)) * 4000
GRACE = {"seconds": 120}


class OldSandbox:
    """Bare calls to a sandbox that the release created."""

    def __init__(self, controller, image):
        self.controller = controller
        self.id = caller_of(controller).create(image).id

    def call(self, rpc, **fields):
        return self.stream(rpc, **fields)[-1]

    def stream(self, rpc, **fields):
        # On a new channel, which does not wait to reconnect after a controller's restart.
        return list(caller_of(self.controller).stream(rpc, sandbox_id=self.id, **fields))

    def refusal(self, rpc, **fields):
        return error_of(lambda: self.call(rpc, **fields))

    def output(self, command):
        return caller_of(self.controller).run(self.id, command)

    def boot_id(self):
        self.output("true")
        return self.call("GetSandbox").sandbox.boot_id

    def restart(self):
        self.call("StopSandbox")
        self.call("StartSandbox")


@pytest.fixture(scope="module", params=["true", "false"], ids=["shared_socket", "bridge"])
def old(request, start_module_controller, images):
    config = f"sandboxes.shared_socket = {request.param}"
    controller = start_module_controller(config, bin_dir=release.BIN_DIR)
    sandbox = OldSandbox(controller, images.busybox)
    release.upgrade(controller)
    return sandbox


def test_run_gives_the_output_and_the_exit(old):
    reply = old.call("Run", command="cat; echo aside >&2; exit 3", stdin=b"input")
    assert (reply.stdout, reply.stderr, reply.exit.code) == (b"input", b"aside\n", 3)


def test_an_annotated_run_has_notes_for_the_gap_and_the_timeout(old):
    options = {"annotate": True, "max_output_bytes": 100, "timeout": {"seconds": 2}}
    reply = old.call("Run", command="seq 1000 >&2; sleep 600", **options)
    notes = [line for line in reply.stdout.decode().splitlines() if line and not line.isdigit()]
    assert reply.stdout.startswith(b"1\n2\n") and b"\n1000\n" in reply.stdout
    assert reply.exit.timed_out
    [gap] = reply.gaps
    assert any(str(gap.length) in note.replace(",", "") for note in notes[:-1]), notes
    assert "2 s" in notes[-1]


def test_the_sandbox_has_a_description(old):
    assert "no network" in old.call("GetSandbox").sandbox.description


def test_a_file_is_written_and_read_whole(old, unique):
    old.call("WriteFile", path=f"{unique}/file", data=CONTENT, mode=0o600)
    assert old.output(f"stat -c '%a %s' {unique}/file") == f"600 {len(CONTENT)}\n"
    assert old.call("ReadFile", path=f"{unique}/file").data == CONTENT


@pytest.mark.parametrize(
    ("offset", "length"), [(0, 5), (300_001, 400_000), (1_000_000, 100_000), (2_000_000, 5), (7, 0)]
)
def test_a_range_of_a_file_is_read(old, unique, offset, length):
    old.call("WriteFile", path=unique, data=CONTENT)
    reply = old.call("ReadFile", path=unique, offset=offset, length=length)
    assert (reply.data, reply.size) == (CONTENT[offset : offset + length], len(CONTENT))


@pytest.mark.parametrize("part", [{"offset": 2}, {"length": 2}], ids=str)
def test_a_range_in_get_files_is_refused_by_name(old, unique, part):
    """The old guest would ignore the range, and send the whole file."""
    old.call("WriteFile", path=unique, data=b"whole")
    error = old.refusal("GetFiles", paths=[unique], **part)
    assert error.code == "UNSUPPORTED"
    assert "GetFiles" in error.message and "ReadFile" in error.message


def test_grep_leaves_out_the_named_directories(old, unique):
    for path in ("a/out/file", "b/file", "out/file"):
        old.call("WriteFile", path=f"{unique}/{path}", data=b"needle")
    reply = old.call("Grep", pattern="needle", path=unique, exclude_dirs=["o?t"], max_count=1)
    assert ([match.path for match in reply.matches], reply.truncation) == ([f"{unique}/b/file"], 0)


def test_grep_says_that_it_could_not_search_git(old, unique):
    for path in (".git/file", "file"):
        old.call("WriteFile", path=f"{unique}/{path}", data=b"needle")
    reply = old.call("Grep", pattern="needle", path=unique, include_git=True)
    assert [match.path for match in reply.matches] == [f"{unique}/file"]
    assert reply.truncation == files_pb2.TRUNCATION_UNREADABLE


def test_an_archive_is_unpacked_and_packed_again(old, unique, tmp_path):
    (tmp_path / "dir").mkdir()
    (tmp_path / "dir/data").write_bytes(CONTENT)
    (tmp_path / "link").symlink_to("dir/data")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(tmp_path, ".")
    reply = old.call("PutArchive", path=unique, data=packed.getvalue())
    assert (reply.written, list(reply.failures)) == (4, [])
    assert old.output(f"wc -c <{unique}/link") == f"{len(CONTENT)}\n"

    returned = b"".join(each.data for each in old.stream("GetArchive", path=unique))
    with tarfile.open(fileobj=io.BytesIO(returned)) as archive:
        assert sorted(archive.getnames()) == [".", "dir", "dir/data", "link"]
        assert archive.getmember("link").linkname == "dir/data"
        assert archive.extractfile("dir/data").read() == CONTENT


def repeatable(old, name, command):
    """The fields of a command that is safe to send again, and that counts its runs in a file."""
    command = f"echo ran >>{name}; {command}"
    return {
        "command": command,
        "process_id": name,
        "boot_id": old.boot_id(),
        "disconnect_grace": GRACE,
    }


@pytest.mark.parametrize("fault", ["cut_link", "controller_restart"])
def test_exec_sent_again_resumes_at_its_offset_and_runs_once(old, unique, fault):
    wait = f"until [ -e {unique}.go ]; do sleep 0.05; done"
    fields = repeatable(old, unique, f"printf 'first '; {wait}; printf second")
    with LinkProxy(old.controller) as proxy:
        events = Caller(old.controller.channel(proxy.config)).stream(
            "Exec", sandbox_id=old.id, **fields
        )
        assert [next(events).stdout.data for _ in range(2)] == [b"", b"first "]
        proxy.cut() if fault == "cut_link" else old.controller.restart()
    old.call("WriteFile", path=f"{unique}.go")

    events = old.stream("Exec", **fields, output_offset=3)
    assert b"".join(event.stdout.data for event in events) == b"st second"
    assert events[-1].HasField("exit") and not events[-1].exit.cancelled
    assert old.output(f"cat {unique}") == "ran\n"


@pytest.mark.parametrize("fault", ["cut_link", "controller_restart"])
def test_run_sent_again_after_a_lost_answer_runs_once(old, unique, fault):
    fields = repeatable(old, unique, "echo done")
    with LinkProxy(old.controller) as proxy:
        caller = Caller(old.controller.channel(proxy.config))
        caller.call("WhoAmI")
        proxy.lose("answers")
        pending = caller.open("Run", [request("Run", sandbox_id=old.id, **fields)])
        eventually(lambda: old.output(f"cat {unique}"))
        proxy.cut() if fault == "cut_link" else old.controller.restart()
    assert error_of(lambda: next(pending)).code == "UNAVAILABLE"
    assert old.call("Run", **fields).stdout == b"done\n"
    assert old.output(f"cat {unique}") == "ran\n"


def test_the_history_has_a_command_once_whose_first_attempt_was_cut_off(old, engine, unique):
    fields, caller = repeatable(old, unique, "exit 3"), caller_of(old.controller)
    container_id = old.call("GetSandbox").sandbox.container_id

    def recorded():
        events = caller.call("ListHistory", sandbox=old.id).events
        return [event for event in events if event.process_id == unique]

    def cut_off_before_the_guest_answers():
        engine.api.pause(container_id)
        pending = caller.stream("Run", sandbox_id=old.id, **fields)
        time.sleep(0.5)
        pending.cancel()
        engine.api.unpause(container_id)
        time.sleep(0.5)
        return recorded()

    assert eventually(cut_off_before_the_guest_answers)[0].outcome_unknown
    old.call("Run", **fields)
    assert [(event.exit.code, event.outcome_unknown) for event in recorded()] == [(3, False)]


@pytest.mark.parametrize("rpc", ["Exec", "Run"])
def test_a_command_sent_again_after_the_sandboxs_restart_is_not_run(old, unique, rpc):
    fields = repeatable(old, unique, "true")
    old.call(rpc, **fields)
    old.restart()
    error = old.refusal(rpc, **fields)
    assert error.code == "PROCESS_NOT_FOUND" and "may have run" in error.message
    assert old.output(f"cat {unique}") == "ran\n"

    # A caller that knows that it made no earlier attempt takes the refusal's boot id.
    old.call(rpc, **fields | {"boot_id": error.metadata["boot_id"]})
    assert old.output(f"cat {unique}") == "ran\nran\n"


@pytest.mark.parametrize("between", ["nothing", "controller_restart", "sandbox_restart"])
def test_an_edit_sent_again_is_refused_and_made_once(old, unique, between):
    """The old guest keeps no answers, so the repeat cannot be given the first attempt's."""
    old.call("WriteFile", path=unique, data=b"a")
    edit = {"path": unique, "old_text": "a", "new_text": "ab"}
    edit |= {"request_id": unique, "boot_id": old.boot_id()}
    assert old.call("EditFile", **edit).occurrences == 1
    if between == "controller_restart":
        old.controller.restart()
    elif between == "sandbox_restart":
        old.restart()
    error = old.refusal("EditFile", **edit)
    assert error.code == "OUTCOME_UNKNOWN"
    assert old.output(f"cat {unique}") == "ab"
    if between == "nothing":
        assert "guest" in error.message


@pytest.mark.parametrize(
    ("name", "rpc", "fields"),
    [
        ("`extend`", "ExtendSandbox", {"duration": {"seconds": 7200}}),
        ("`end_processes`", "EndProcesses", {}),
        ("`user`", "Run", {"command": "true", "user": "nobody"}),
        ("`user`", "ReadFile", {"path": "/etc/passwd", "user": "nobody"}),
        ("cells", "Run", {"cell": {"code": "1"}}),
        ("contexts", "ListContexts", {}),
        ("contexts", "ResetContext", {}),
        ("MovePath", "MovePath", {"source": "a", "target": "b"}),
    ],
)
def test_a_feature_that_the_guest_lacks_is_refused_by_name(old, name, rpc, fields):
    expires_at = old.call("GetSandbox").sandbox.expires_at
    error = old.refusal(rpc, **fields)
    assert error.code == "UNSUPPORTED" and name in error.message
    assert old.call("GetSandbox").sandbox.expires_at == expires_at


def test_a_directory_is_made_with_its_parents(old, unique):
    for _ in range(2):
        old.call("MakeDir", path=f"{unique}/a/b", mode=0o700)
    assert old.output(f"stat -c '%F %a' {unique}/a/b") == "directory 700\n"


def test_prefer_bash_uses_bash_only_where_the_image_has_it(old, start_controller, images):
    controller = start_controller(bin_dir=release.BIN_DIR)
    with_bash = OldSandbox(controller, images.debian)
    release.upgrade(controller)
    command = "echo {a,b} $SANDGATE_COMMAND"
    assert with_bash.call("Run", command=command, prefer_bash=True).stdout == b"a b\n"
    assert with_bash.call("Run", command=command).stdout == b"{a,b}\n"
    assert old.call("Run", command=command, prefer_bash=True).stdout == b"{a,b}\n"


def test_an_update_that_an_old_guest_cannot_follow_is_refused_and_changes_nothing(old):
    secrets = {"TOKEN": {"value": "a", "hosts": ["api.invalid"]}}
    for change in ({"secrets": secrets}, {"allow_hosts": {"hosts": ["api.invalid"]}}):
        error = caller_of(old.controller).refusal("UpdateSandbox", id=old.id, **change)
        assert error.code == "UNSUPPORTED" and "newer guest" in error.message
    limits = old.call("GetSandbox").sandbox.limits
    assert not limits.secrets and not limits.allow_hosts


def test_a_monitor_gets_stats_commands_and_output_and_no_list_of_processes(old, unique):
    old.call("Run", command="echo seen", process_id=unique)
    listed = old.call("ListProcesses", include_os_processes=True, passive=True)
    assert listed.processes[-1].process_id == unique and not listed.HasField("os_processes")
    assert old.stream("Attach", process_id=unique, passive=True)[1].stdout.data == b"seen\n"
    batch = caller_of(old.controller).call("BatchGetSandboxStats", sandbox_ids=[old.id])
    assert batch.stats[old.id].memory_bytes > 0
