"""The limits of paths, transfers and searches."""

import pytest
from raw_calls import request

from harness.outcomes import output, refused
from limits.edges import KIB, MIB, path_of, times_out_after
from sandgate.v1 import errors_pb2, files_pb2


def test_a_path(box):
    path = path_of(4095)
    directory, other = path.rpartition("/")[0], path[:-1] + "g"
    box.write_file(path, "old")
    box.edit_file(path, "old", "new")
    box.move(path, other)
    assert (box.read_file(other), box.read_text(other).text) == (b"new", "new")
    assert [each.path for each in box.list_dir(directory)] == [other]
    assert [each.path for each in box.glob("*", directory).matches] == [other]
    assert [each.path for each in box.grep("new", other).matches] == [other]
    box.remove(other)
    with refused("INVALID_ARGUMENT"):
        box.write_file(path + "f", "")


def test_the_depth_of_a_tree(box, tmp_path, unique):
    deepest = tmp_path / "up" / ("d/" * 256)
    deepest.mkdir(parents=True)
    (deepest / "f").write_text("deep")
    box.upload_dir(tmp_path / "up", unique)
    box.download_dir(unique, tmp_path / "down")
    assert (tmp_path / "down" / ("d/" * 256) / "f").read_text() == "deep"
    box.remove(unique, recursive=True)

    (deepest / "d").mkdir()
    (deepest / "d/f").touch()
    with refused("LIMIT_EXCEEDED"):
        box.upload_dir(tmp_path / "up", unique)


def test_read_only_directories(create, raw):
    box = create(shm_size="1g")
    header = {"path": "/dev/shm/up", "kind": files_pb2.FILE_KIND_DIRECTORY, "mode": 0o555}
    parts = [
        {"header": {**header, "relative_path": b"%d" % number}, "last": True}
        for number in range(65_537)
    ]
    [reply] = raw.open("PutFiles", [request("PutFiles", sandbox_id=box.id, parts=parts)])
    failures = [(each.index, each.error.reason) for each in reply.failures]
    assert failures == [(65_536, errors_pb2.ERROR_REASON_LIMIT_EXCEEDED)]
    assert output(box, "find /dev/shm/up -perm 555 | wc -l") == "65536\n"


def test_a_page_of_text_or_a_binary_file(box):
    box.put_files({"a.txt": b"x" * 512_000, "b.txt": b"x" * 512_001}.items())
    assert [box.read_text(name).cut for name in ("a.txt", "b.txt")] == [False, True]
    box.put_files({"a.pdf": bytes(512_000), "b.pdf": bytes(512_001)}.items())
    assert box.view_file("a.pdf") == bytes(512_000)
    with refused("FILE_TOO_LARGE"):
        box.view_file("b.pdf")


def test_a_file_to_edit(sandbox):
    output(sandbox, f"echo old >f; truncate -s {256 * MIB} f")
    assert sandbox.edit_file("f", "old", "new") == 1
    output(sandbox, "echo >>f")
    with refused("FILE_TOO_LARGE"):
        sandbox.edit_file("f", "new", "old")


@pytest.mark.parametrize(
    ("last", "beyond"),
    [
        ("{000,".ljust(KIB - 1, "x") + "}", "{000,".ljust(KIB, "x") + "}"),
        ("{0,1,2,3,4,5,6,7,8,9}" * 3, "{more," + "{0,1,2,3,4,5,6,7,8,9}" * 3 + "}"),
    ],
    ids=["bytes", "alternatives"],
)
def test_a_glob_pattern(box, unique, last, beyond):
    box.write_file(f"{unique}/000", "")
    assert len(box.glob(last, unique).matches) == 1
    with refused("INVALID_PATTERN"):
        box.glob(beyond, unique)


def test_a_grep_pattern_and_a_matching_line(box, unique):
    pattern = "p" * 4 * KIB
    box.write_file(unique, f"{pattern.ljust(8 * KIB)}\n{pattern.ljust(8 * KIB + 1)}\n")
    assert [match.cut for match in box.grep(pattern, unique).matches] == [False, True]
    with refused("INVALID_PATTERN"):
        box.grep(pattern + "p", unique)


def test_the_matches_of_a_glob(box, unique):
    directory = f"/dev/shm/{unique}"
    box.make_dir(directory)
    for command, truncation in [("seq 10000 | xargs touch", None), ("touch more", "budget")]:
        output(box, command, cwd=directory)
        found = box.glob("*", directory)
        assert (len(found.matches), found.truncation) == (10_000, truncation)


def test_the_bytes_of_a_glob_or_a_grep(box, unique):
    # A match costs its path, its line and 64 bytes. These cost 1 KiB each.
    directory = f"/dev/shm/{unique}" + ("/" + "d" * 200) * 4
    digits = KIB - 64 - len(f"{directory}/")
    box.make_dir(directory)
    for count, truncation in [(3072, None), (3073, "budget")]:
        output(box, f"seq -f %0{digits}g {count} | xargs touch", cwd=directory)
        found = box.glob("*", directory)
        assert (len(found.matches), found.truncation) == (3072, truncation)

    path = f"/dev/shm/{unique}/lines"
    line = "x" * (KIB - 64 - len(path)) + "\n"
    for count, cut in [(3072, False), (3073, True)]:
        box.write_file(path, line * count)
        found = box.grep("x", path)
        assert (len(found.matches), bool(found.truncation)) == (3072, cut)


def test_the_time_of_a_glob_or_a_grep(create, images, tmp_path):
    # Hard links make 300 GiB of text, which a twentieth of a CPU cannot search in time.
    (tmp_path / "text").write_bytes(b"some text\n" * MIB)
    for number in range(30_000):
        (tmp_path / str(number).rjust(250, "a")).hardlink_to(tmp_path / "text")
    tmp_path.chmod(0o755)
    box = create(image=images.busybox, cpus=0.05, volumes={tmp_path: {"bind": "/mnt"}})
    with times_out_after(5):
        assert box.glob("*a*" + "{b,c,d,e,f,g,h,i,j,k}" * 3 + "*", "/mnt").truncation == "budget"
    with times_out_after(25):
        assert box.grep("absent", "/mnt").truncation == "budget"
