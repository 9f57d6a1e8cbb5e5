"""A write changes a file's content and nothing else about it, whoever the user is."""

import io
import queue
import re
import tarfile

import pytest

from harness import eventually
from harness.outcomes import output
from sandgate import FileError
from sandgate.deepagents import SandgateBackend
from sandgate.v1 import files_pb2 as pb
from sandgate.v1.files_pb2_grpc import FilesStub

# Each has a reason why a rename cannot do, or (the first) none.
KINDS_OF_FILE = {
    "plain": "true",
    "hard link": "ln f other-name",
    "closed directory": "chmod 555 .",
}


@pytest.fixture(scope="module")
def user(create_shared):
    return create_shared(user="1234")


def open_files(sandbox):
    """How many files the guest holds open, as it does for an unfinished upload."""
    # Not its pipes and sockets, which may linger after a command.
    targets = [entry.link_target or "" for entry in sandbox.list_dir("/proc/self/fd")]
    return sum(bool(re.match("/(?!proc/|sys/|dev/null)", target)) for target in targets)


@pytest.mark.parametrize("read_only_root", [False, True])
def test_an_upload_belongs_to_the_user(create, read_only_root):
    backend = SandgateBackend(create(user="1234", read_only_root=read_only_root))
    files = [("p/q/in.txt", b"x"), ("go.sh", b"#!/bin/sh\necho ran\n"), ("/etc/new", b"")]
    errors = [response.error for response in backend.upload_files(files)]
    assert errors == [None, None, "permission_denied"]
    done = backend.execute(
        "echo more >>p/q/in.txt && touch p/q/out new && chmod +x go.sh && ./go.sh"
    )
    assert (done.exit_code, done.output) == (0, "ran\n")


def test_a_script_keeps_its_mode_and_owner_and_a_new_file_is_0644(user, unique):
    backend = SandgateBackend(user)
    output(user, f"mkdir {unique} && cd {unique} && touch go.sh && chmod 750 go.sh")
    backend.upload_files([(f"{unique}/go.sh", b"#!/bin/sh\necho old\n"), (f"{unique}/d/new", b"")])
    backend.edit(f"{unique}/go.sh", "old", "new")
    shown = output(user, f"cd {unique} && ./go.sh && stat -c '%n %a %u' go.sh d d/new && ls -A")
    assert shown == "new\ngo.sh 750 1234\nd 755 1234\nd/new 644 1234\nd\ngo.sh\n"


def test_no_umask_narrows_a_mode(user, unique):
    user.write_file(unique, b"", mode=0o777)
    assert user.stat(unique).mode == 0o777


def test_a_running_program_can_be_replaced(user, unique):
    output(user, f"cp /bin/sleep {unique}")
    with user.spawn([f"./{unique}", "600"]):
        user.write_file(unique, b"new")
    assert user.read_file(unique) == b"new"


def test_a_read_only_file_is_respected(user, unique):
    user.write_file(unique, "old", mode=0o444)
    backend = SandgateBackend(user)
    assert backend.write(unique, "new").error.endswith("permission_denied")
    assert backend.edit(unique, "old", "new").error.endswith("permission denied")
    assert user.read_file(unique) == b"old"


@pytest.mark.parametrize("prepare", KINDS_OF_FILE.values(), ids=KINDS_OF_FILE)
def test_an_interrupted_upload_leaves_the_old_file_alone(controller, user, unique, prepare):
    output(user, f"mkdir {unique} && cd {unique} && echo 'the old content' >f && {prepare}")
    look = f"cd {unique} && stat -c '%n %a %u %h' * && ls -A"
    before, idle = output(user, look), open_files(user)

    messages = queue.Queue()
    part = pb.EntryPart(header=pb.EntryHeader(path=f"{unique}/f"), data=b"half")
    messages.put(pb.PutFilesRequest(sandbox_id=user.id, parts=[part]))
    call = FilesStub(controller.channel()).PutFiles.future(iter(messages.get, None))
    eventually(lambda: open_files(user) > idle)
    assert user.read_file(f"{unique}/f") == b"the old content\n"
    call.cancel()
    messages.put(None)
    eventually(lambda: open_files(user) <= idle)
    assert (user.read_file(f"{unique}/f"), output(user, look)) == (b"the old content\n", before)

    user.write_file(f"{unique}/f", "new")
    assert (output(user, f"cat {unique}/* | tail -c 3"), output(user, look)) == ("new", before)


def test_a_full_disk_leaves_the_old_file(create):
    sandbox = create(shm_size="1m")
    sandbox.write_file("/dev/shm/f", "old")
    with pytest.raises(FileError) as raised:
        sandbox.write_file("/dev/shm/f", bytes(2 << 20))
    assert raised.value.code == "NO_SPACE"
    assert output(sandbox, "cd /dev/shm && ls -A && cat f") == "f\nold"


def test_anothers_file_stays_theirs(engine, user, unique):
    output(user, f"mkdir {unique}")
    theirs = f"/workspace/{unique}/f"
    as_other = ["sh", "-c", f"umask 0 && echo longer-old >{theirs}"]
    output(user, f"chmod 777 {unique}")
    assert engine.containers.get(user.container_id).exec_run(as_other, user="77").exit_code == 0
    user.write_file(theirs, "new")
    user.edit_file(theirs, "new", "newer")
    assert output(user, f"cd {unique} && stat -c '%a %u' f && ls -A && cat f") == "666 77\nf\nnewer"


@pytest.mark.not_on("kubernetes", "remote", reason="it mounts a file of this machine")
def test_a_mounted_file_is_written_in_place(create, tmp_path):
    mounted = tmp_path / "settings"
    mounted.write_text("old")
    mounted.chmod(0o666)
    sandbox = create(volumes={str(mounted): {"bind": "/workspace/settings", "mode": "rw"}})
    sandbox.write_file("settings", "new")
    assert (mounted.read_text(), output(sandbox, "ls -A")) == ("new", "settings\n")


@pytest.mark.not_on("gvisor", reason="its filesystem keeps no extended attributes")
def test_extended_attributes_survive(user, unique):
    python = f"python3 -c \"import os; print(os.%sxattr('{unique}', 'user.tag'%s))\""
    user.write_file(unique, "old")
    output(user, python % ("set", ", b'kept'"))
    user.write_file(unique, "new")
    assert output(user, python % ("get", "")) == "b'kept'\n"


def test_what_cannot_be_read_or_removed_is_reported(user, unique):
    output(
        user, f"mkdir -p {unique}/shut && cd {unique} && echo x | tee open shut/f && chmod 0 shut"
    )
    for found in (user.glob("*", unique), user.grep("x", unique)):
        assert (len(found.matches), found.truncation) == (1, "unreadable")
    for call in (user.list_dir, user.read_file, lambda path: user.grep("x", path)):
        with pytest.raises(FileError) as raised:
            call(f"{unique}/shut/f")
        assert raised.value.code == "FILE_PERMISSION_DENIED"
    with pytest.raises(FileError) as raised:
        user.remove(unique, recursive=True)
    assert (raised.value.code, raised.value.path) == ("FILE_PERMISSION_DENIED", f"{unique}/shut")


@pytest.mark.parametrize("prepare", KINDS_OF_FILE.values(), ids=KINDS_OF_FILE)
def test_each_reply_says_whether_the_write_was_in_place(user, raw, unique, prepare):
    directory = unique
    path, in_place = f"{directory}/f", prepare != "true"
    output(user, f"mkdir {directory} && cd {directory} && echo old >f && {prepare}")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        writer.addfile(tarfile.TarInfo("f"))
    part = {"header": {"path": path}, "last": True}
    for rpc, fields in {
        "EditFile": {"path": path, "old_text": "old", "new_text": "new"},
        "WriteFile": {"path": path},
        "PutFiles": {"parts": [part]},
        "PutArchive": {"path": directory, "data": archive.getvalue()},
    }.items():
        assert raw.call(rpc, sandbox_id=user.id, **fields).written_in_place == in_place, rpc


def test_a_tree_is_removed_whole_while_it_is_being_listed(user, unique):
    directory = unique
    output(user, f"mkdir {directory} && cd {directory} && seq 3000 | xargs touch")
    lister = user.spawn(f"while ls -f {directory} >/dev/null; do echo listed; done")
    next(lister)
    user.remove(directory, recursive=True)
    assert output(user, f"test -e {directory} || echo gone") == "gone\n"
