"""Trees as tar streams, made and read by GNU tar and by Python's tarfile."""

import io
import tarfile

import pytest
from raw_calls import error_of, request
from workloads import exists

from harness.outcomes import output

LONG = "é" * 90
MAKE_TREE = f"""
mkdir -p empty {LONG}/{LONG} private
seq 500000 >{LONG}/{LONG}/large; : >zero; echo x >private/f; echo y >"$(printf 'a\\377')"
ln -s /etc//hostname absolute; ln -s ./{LONG}/{LONG}/ relative
chmod 751 zero; chmod 700 private; chmod 555 empty
"""
LIST_TREE = (
    "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec md5sum {} \\; | sort | cat -v"
)


def put(raw, box, path, archive):
    chunks = [archive[at : at + 100_001] for at in range(0, len(archive), 100_001)]
    requests = [request("PutArchive", sandbox_id=box.id, path=path, data=data) for data in chunks]
    return next(raw.open("PutArchive", requests))


def get(raw, box, path):
    messages = list(raw.stream("GetArchive", sandbox_id=box.id, path=path))
    failures = [failure.name for message in messages for failure in message.failures]
    return b"".join(message.data for message in messages), failures


def archive_of(*members):
    """Each member is a name, a type and a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return packed.getvalue()


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_a_tree_is_the_same_after_gnu_tar_and_the_api_in_turn(box, raw, unique, form):
    output(box, f"mkdir -p {unique}/a {unique}/c; cd {unique}/a; {MAKE_TREE}")
    packed = box.exec(["tar", "-c", f"--format={form}", "."], cwd=f"{unique}/a").stdout
    response = put(raw, box, f"{unique}/b", packed)
    assert (response.written, list(response.failures)) == (11, [])
    archive, failures = get(raw, box, f"{unique}/b")
    output(box, "tar -xp", cwd=f"{unique}/c", stdin=archive)
    a, b, c = (output(box, LIST_TREE, cwd=f"{unique}/{name}") for name in "abc")
    assert (b, c, failures) == (a, a, [])


def test_no_entry_is_written_outside_the_directory(box, raw, unique):
    file, link = tarfile.REGTYPE, tarfile.SYMTYPE
    outside = f"{box.state.working_dir}/{unique}"
    archive = archive_of(
        ("../escaped", file, ""),
        ("up", link, ".."),
        ("up/escaped", file, ""),
        (f"{outside}/escaped", file, ""),
        ("hard", tarfile.LNKTYPE, "/etc/passwd"),
        ("fine", file, ""),
    )
    response = put(raw, box, f"{unique}/top", archive)
    failed = [failure.name.decode() for failure in response.failures]
    assert failed == ["../escaped", "up/escaped", f"{outside}/escaped", "hard"]
    assert output(box, f"ls {unique}; ls {unique}/top") == "top\nfine\nup\n"


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_a_sparse_file_is_refused_and_the_rest_arrives(box, raw, unique, form):
    make = "seq 400000 >a; truncate -s 9M a; touch b"
    pack = f"tar -cS --hole-detection=raw --format={form} a b"
    packed = box.exec(f"mkdir /dev/shm/{unique}; cd /dev/shm/{unique}; {make}; {pack}").stdout
    [failure] = put(raw, box, unique, packed).failures
    assert "sparse" in failure.error.message
    assert output(box, f"ls {unique}") == "b\n"


def test_an_archive_that_is_cut_short_fails_and_leaves_no_partial_file(box, raw, unique):
    packed = box.exec(f"seq 500000 >{unique}.f; tar -c {unique}.f").stdout
    error = error_of(lambda: put(raw, box, unique, packed[: len(packed) // 2]))
    assert error.code == "INVALID_ARGUMENT" and "end marker" in str(error)
    assert not exists(box, f"{unique}/{unique}.f")


def test_an_entry_that_cannot_be_packed_is_named_and_the_rest_arrives(box, raw, unique):
    output(box, f"mkdir {unique}; cd {unique}; mkfifo pipe; echo x >file")
    archive, failures = get(raw, box, unique)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tree:
        assert (tree.getnames(), failures) == ([".", "file"], [b"pipe"])
    alone, _ = get(raw, box, f"{unique}/file")
    with tarfile.open(fileobj=io.BytesIO(alone)) as tree:
        assert tree.extractfile("file").read() == b"x\n"
