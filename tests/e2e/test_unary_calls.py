"""Run, ReadFile, WriteFile and the sentences for a model, as a user of bare stubs meets them."""

import random

import pytest
from workloads import exists

from harness import eventually
from harness.outcomes import output
from sandgate.v1 import files_pb2

MIB = 1 << 20


def test_run_gives_both_outputs_and_the_exit(box, raw):
    ran = raw.call("Run", sandbox_id=box.id, command="cat; echo b >&2; exit 3", stdin=b"\xff\0")
    assert (ran.stdout, ran.stderr, ran.exit.code, list(ran.gaps)) == (b"\xff\0", b"b\n", 3, [])


def test_run_keeps_its_answer_within_what_every_stub_accepts(box, raw):
    ran = raw.call("Run", sandbox_id=box.id, argv=["head", "-c", str(9 * MIB), "/dev/zero"])
    assert (len(ran.stdout), ran.exit.truncated) == (3 * MIB, True)
    assert [gap.length for gap in ran.gaps] == [6 * MIB]
    error = raw.refusal("Run", sandbox_id=box.id, command="true", max_output_bytes=3 * MIB + 1)
    assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", "max_output_bytes")


def test_an_annotated_run_is_the_text_for_a_model(box, raw):
    command = "printf abcdef >&2; printf ghij; sleep 600"
    fields = {"annotate": True, "max_output_bytes": 4, "timeout": {"seconds": 2}}
    text = raw.call("Run", sandbox_id=box.id, command=command, **fields).stdout.decode()
    assert text.startswith("ab\n... [6 bytes truncated] ...\nij\n[The command timed out after 2 s")
    events = raw.stream("Exec", sandbox_id=box.id, command=command, **fields)
    assert [event.note for event in events if event.note] == [
        "... [6 bytes truncated] ...\n",
        text.splitlines()[-1],
    ]


def test_an_annotated_run_keeps_the_output_of_a_sandbox_that_is_destroyed(sandbox, raw):
    command = "echo begun; sleep 1; touch waiting; sleep 600"
    call = raw.stream("Run", sandbox_id=sandbox.id, command=command, annotate=True)
    eventually(lambda: exists(sandbox, "waiting"))
    sandbox.destroy()
    ran = next(call)
    assert (ran.stdout, ran.HasField("exit")) == (b"begun\n", False)
    assert sandbox.id in ran.error


def test_a_sandbox_describes_its_limits(create, raw):
    sandbox = create(mem_limit="128m", max_lifetime_seconds=3600)
    description = raw.call("GetSandbox", sandbox_id=sandbox.id).sandbox.description
    assert "128 MiB of memory" in description and "1 hour after its start" in description


@pytest.mark.parametrize("size", [0, 1, 3 * MIB])
def test_a_file_goes_up_and_down_in_one_call_each(box, raw, unique, size):
    at, data = {"sandbox_id": box.id, "path": f"{unique}/new/f"}, random.randbytes(size)
    raw.call("WriteFile", **at, data=data, mode=0o600)
    read = raw.call("ReadFile", **at)
    assert (read.data, read.size, raw.call("Stat", **at).info.mode) == (data, size, 0o600)


def test_a_large_file_is_read_in_ranges(box, raw, unique):
    at, data = {"sandbox_id": box.id, "path": unique}, random.Random(1).randbytes(3 * MIB + 1)
    raw.call("WriteFile", **at, data=data)
    error = raw.refusal("ReadFile", **at)
    assert (error.code, error.metadata["limit_bytes"]) == ("FILE_TOO_LARGE", str(3 * MIB))
    assert raw.call("ReadFile", **at, offset=1).data == data[1:]
    for offset, length in [(0, 0), (7, MIB), (3 * MIB, 9), (4 * MIB, 9), (2**64 - 1, 3 * MIB)]:
        read = raw.call("ReadFile", **at, offset=offset, length=length)
        assert (read.data, read.size) == (data[offset : offset + length], len(data))


def test_a_files_failure_is_the_calls_error(box, raw, unique):
    for rpc, path, code in [
        ("ReadFile", unique, "FILE_NOT_FOUND"),
        ("ReadFile", "/tmp", "IS_DIRECTORY"),
        ("WriteFile", "/tmp", "IS_DIRECTORY"),
        ("GetArchive", unique, "FILE_NOT_FOUND"),
    ]:
        error = raw.refusal(rpc, sandbox_id=box.id, path=path)
        assert (error.code, error.metadata["path"]) == (code, path)


def test_a_directory_is_made_with_its_parents_and_may_exist(box, raw, unique):
    at = {"sandbox_id": box.id, "path": f"{unique}/a/b"}
    raw.call("MakeDir", **at, mode=0o700)
    raw.call("MakeDir", **at)
    assert raw.call("Stat", **at).info.mode == 0o700
    error = raw.refusal("MakeDir", sandbox_id=box.id, path="/etc/passwd")
    assert error.code == "NOT_A_DIRECTORY"


def test_a_move_is_one_rename_or_nothing(box, raw, unique):
    def paths(source, target):
        return {"sandbox_id": box.id, "source": f"{unique}/{source}", "target": target}

    output(box, f"mkdir -p {unique}/full; cd {unique}; echo a >f; echo b >full/g; ln -s f link")
    inode = output(box, f"stat -c %i {unique}/f")
    raw.call("MovePath", **paths("link", f"{unique}/new/link"))
    raw.call("MovePath", **paths("f", f"{unique}/full/g"))
    assert output(box, f"stat -c %i {unique}/full/g; readlink {unique}/new/link") == f"{inode}f\n"
    for source, target, code in [
        ("absent", f"{unique}/unmade/x", "FILE_NOT_FOUND"),
        ("new/link", f"{unique}/full", "IS_DIRECTORY"),
        ("full", f"{unique}/full/inner", "INVALID_ARGUMENT"),
        ("full/g", "/dev/shm/g", "FILE_IO"),
    ]:
        assert raw.refusal("MovePath", **paths(source, target)).code == code
    assert output(box, f"ls {unique}; cat {unique}/full/g") == "full\nnew\na\n"


def test_a_listing_says_what_each_link_points_to(box, raw, unique):
    output(box, f"mkdir {unique}; cd {unique}; ln -s /tmp a; ln -s /etc/passwd b; ln -s absent c")
    entries = raw.call("ListDir", sandbox_id=box.id, path=unique).entries
    assert [(entry.link_target, entry.target_kind) for entry in entries] == [
        ("/tmp", files_pb2.FILE_KIND_DIRECTORY),
        ("/etc/passwd", files_pb2.FILE_KIND_FILE),
        ("absent", files_pb2.FILE_KIND_UNSPECIFIED),
    ]
