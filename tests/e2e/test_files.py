"""The file calls, on images with every tool, with few, and with none."""

import hashlib
import os
import random
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.outcomes import output
from sandgate import FileError, TransferError
from sandgate.deepagents import SandgateBackend

ODD_NAMES = ["報告 📄.txt", "t:12:z.log", "-n", "it's $x", "two\nlines", "back\\slash", " *[?] "]


@pytest.fixture(scope="module", params=["debian", "busybox", "empty"])
def any_image(request, create_shared, images):
    return create_shared(image=getattr(images, request.param))


def code_of(call, *args, **options):
    with pytest.raises(FileError) as raised:
        call(*args, **options)
    return raised.value.code


def snapshot(root):
    """Each entry's mode, with its content or its link's target."""
    found = {}
    for path in root.rglob("*"):
        if path.is_symlink():
            found[path.relative_to(root)] = os.readlink(path)
        else:
            content = None if path.is_dir() else path.read_bytes()
            found[path.relative_to(root)] = (stat.S_IMODE(path.stat().st_mode), content)
    return found


def test_every_tool_works_whatever_the_image_lacks(any_image, unique):
    backend, top = SandgateBackend(any_image), f"/workspace/{unique}"
    path = f"{top}/src/app.py"
    assert backend.write(path, "one\ntwo\n").error is None
    assert backend.ls(top).entries == [{"path": f"{top}/src", "is_dir": True}]
    assert backend.edit(path, "two", "three").occurrences == 1
    assert backend.read(path).file_data["content"] == "one\nthree"
    assert [match["path"] for match in backend.glob("*.py", top).matches] == [path]
    assert backend.grep("three", top).matches == [{"path": path, "line": 2, "text": "three"}]
    assert backend.delete(top).error is None
    for result in (backend.ls(top), backend.glob("*", top), backend.grep("x", top)):
        assert result.error == f"Path '{top}': path_not_found"


def test_odd_names_come_back_exactly(any_image, unique):
    backend, top = SandgateBackend(any_image), f"/workspace/{unique}"
    files = {f"{top}/{name}": f"needle {n}".encode() for n, name in enumerate(ODD_NAMES)}
    assert [each.error for each in backend.upload_files([*files.items()])] == [None] * len(files)
    listed, globbed, found = backend.ls(top), backend.glob("*", top), backend.grep("needle", top)
    for results in (listed.entries, globbed.matches, found.matches):
        assert [each["path"] for each in results] == sorted(files)
    assert {each.path: each.content for each in backend.download_files([*files])} == files


def test_an_edit_finds_text_across_crlf_and_keeps_it(any_image, unique):
    any_image.write_file(unique, b"red\r\ngreen\r\nblue\r\n")
    assert SandgateBackend(any_image).edit(unique, "red\ngreen", "red\nteal").error is None
    assert any_image.read_file(unique) == b"red\r\nteal\r\nblue\r\n"


def test_a_tree_goes_both_ways_twice_with_modes_links_and_any_name(any_image, tmp_path, unique):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "locked/inner").mkdir(parents=True)
    (source / "empty").mkdir()
    (source / "locked/inner/object").write_bytes(b"\0\xff")
    (source / "run").write_text("#!/bin/sh\n")
    # A Mac's filesystem refuses a name that is not UTF-8.
    (source / ("café" if sys.platform == "darwin" else os.fsdecode(b"caf\xe9"))).write_bytes(b"")
    (source / "relative").symlink_to("locked/inner")
    (source / "dangling").symlink_to("/nowhere")
    modes = {"locked/inner/object": 0o444, "locked/inner": 0o500, "locked": 0o555, "run": 0o777}
    for name, mode in modes.items():
        (source / name).chmod(mode)
    any_image.upload_dir(source, unique)
    any_image.upload_dir(source, unique)
    any_image.download_dir(unique, copy)
    assert snapshot(copy) == snapshot(source)


@pytest.mark.parametrize("mode", [0o700, 0o550], ids=oct)
def test_the_top_of_a_tree_gives_its_mode_only_to_a_new_directory(
    shared_sandbox, tmp_path, unique, mode
):
    source, new, old = tmp_path / "source", tmp_path / "new", tmp_path / "old"
    source.mkdir()
    (source / "key").write_text("private")
    source.chmod(mode)
    old.mkdir()
    old.chmod(0o775)
    output(shared_sandbox, f"mkdir -m 775 {unique}-old")
    for remote, local, expected in [(unique, new, mode)] * 2 + [(f"{unique}-old", old, 0o775)]:
        shared_sandbox.upload_dir(source, remote)
        shared_sandbox.download_dir(unique, local)
        assert shared_sandbox.stat(remote).mode == local.stat().st_mode & 0o777 == expected
        assert (local / "key").read_text() == "private"


def test_a_large_directory_is_listed_whole_and_a_large_glob_says_it_is_cut(shared_sandbox, unique):
    top = f"/dev/shm/{unique}"
    output(shared_sandbox, f"mkdir {top} && cd {top} && seq -f '%060g' 30000 | xargs touch")
    backend = SandgateBackend(shared_sandbox)
    assert [entry["path"] for entry in backend.ls(top).entries] == [
        f"{top}/{n:060}" for n in range(1, 30001)
    ]
    found = backend.glob("*", top)
    assert (len(found.matches), found.truncation_reason) == (10_000, "budget")
    assert backend.delete(top).error is None


def test_a_large_file_streams_both_ways(shared_sandbox, tmp_path, unique):
    data = random.Random(1).randbytes(16 << 20) + b"odd tail"
    (tmp_path / "up").write_bytes(data)
    shared_sandbox.upload(tmp_path / "up", unique)
    assert (
        output(shared_sandbox, f"sha256sum {unique}").split()[0] == hashlib.sha256(data).hexdigest()
    )
    shared_sandbox.download(unique, tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == data


@pytest.mark.not_on("gvisor", reason="its own kernel needs more memory than this sandbox has")
def test_a_line_larger_than_the_sandboxs_memory_is_read_searched_and_edited(create):
    sandbox = create(mem_limit="24m")
    output(sandbox, "for i in $(seq 7); do head -c 4M /dev/zero | tr '\\0' a >>f; sync f; done")
    output(sandbox, "printf 'needle\\nend\\n' >>f")
    assert sandbox.read_text("f").cut
    (match,) = sandbox.grep("needle", "f").matches
    assert match.cut and match.text.endswith("aneedle")
    assert sandbox.edit_file("f", "end", "changed") == 1
    assert sandbox.read_text("f", offset=1).text == "changed"


def test_pipes_and_devices_are_refused_and_block_nothing(shared_sandbox, tmp_path, unique):
    output(shared_sandbox, f"mkdir {unique} && mkfifo {unique}/pipe && echo x >{unique}/file")
    for path in (f"{unique}/pipe", "/dev/zero"):
        assert shared_sandbox.stat(path).kind == "other"
        assert code_of(shared_sandbox.read_file, path) == "NOT_A_FILE"
        assert code_of(shared_sandbox.read_text, path) == "NOT_A_FILE"
        assert code_of(shared_sandbox.write_file, path, b"x") == "NOT_A_FILE"
        assert code_of(shared_sandbox.edit_file, path, "a", "b") == "NOT_A_FILE"
        assert code_of(shared_sandbox.grep, "x", path) == "NOT_A_FILE"
    assert [match.path for match in shared_sandbox.grep("x", unique).matches] == [f"{unique}/file"]
    with pytest.raises(TransferError) as raised:
        shared_sandbox.download_dir(unique, tmp_path)
    assert [failure.code for failure in raised.value.failures] == ["NOT_A_FILE"]
    assert os.listdir(tmp_path) == ["file"]


def test_edits_at_once_lose_nothing(shared_sandbox, unique):
    shared_sandbox.write_file(unique, "".join(f"<old {n}>" for n in range(50)))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: shared_sandbox.edit_file(unique, f"old {n}>", f"{n}>"), range(50)))
    assert shared_sandbox.read_file(unique).decode() == "".join(f"<{n}>" for n in range(50))


def test_stat_describes_a_link_or_its_target(shared_sandbox, unique):
    output(shared_sandbox, f"mkdir {unique} && cd {unique} && printf abc >f && chmod 640 f")
    output(shared_sandbox, f"cd {unique} && touch -d @1000000000 f && ln -s f link")
    link = shared_sandbox.stat(f"{unique}/link", follow_links=False)
    assert (link.kind, link.link_target) == ("symlink", "f")
    file = shared_sandbox.stat(f"{unique}/link")
    assert (file.kind, file.size, file.mode) == ("file", 3, 0o640)
    assert file.modified_at.timestamp() == 1_000_000_000


def test_a_search_from_the_root_leaves_out_the_kernels_trees(shared_sandbox):
    assert shared_sandbox.glob("/{proc,sys,dev}/*", "/").matches == []
    assert [match.path for match in shared_sandbox.glob("meminfo", "/proc").matches[:1]] == [
        "/proc/meminfo"
    ]
    assert shared_sandbox.read_file("/proc/meminfo").startswith(b"MemTotal:")
