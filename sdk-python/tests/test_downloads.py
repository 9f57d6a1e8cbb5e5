"""A sandbox may send anything. None of it may land outside the destination, or half-written."""

import contextlib
import itertools
import os
import shutil
import stat

import pytest

from sandgate import FileError, SandboxError, TransferError, _downloads
from sandgate.v1 import errors_pb2
from sandgate.v1 import files_pb2 as pb

UNREADABLE = {"reason": errors_pb2.ERROR_REASON_FILE_IO, "message": "bad sector"}


def entry(name=b"", kind=pb.FILE_KIND_FILE, data=b"planted", last=True, error=None, **header):
    header = pb.EntryHeader(path="r", relative_path=name, kind=kind, **header)
    return pb.GetFilesResponse(
        parts=[{"header": header, "data": data, "last": last, "error": error}]
    )


def more(data=b"", **part):
    return pb.GetFilesResponse(parts=[{"data": data, **part}])


def directory(name=b"", **header):
    return entry(name, pb.FILE_KIND_DIRECTORY, b"", **header)


def link(name, target):
    return entry(name, pb.FILE_KIND_SYMLINK, b"", link_target=os.fsencode(target))


@pytest.fixture
def ground(tmp_path):
    """`inside` is the destination. It has links that lead to `outside`, as an old copy might."""

    class Ground:
        inside, outside = tmp_path / "a/b/inside", tmp_path / "a/b/outside"

        def reset(self):
            for path, directories, _ in os.walk(self.inside):
                for each in (os.path.join(path, name) for name in directories):
                    if not os.path.islink(each):
                        os.chmod(each, 0o700)
            shutil.rmtree(self.inside, ignore_errors=True)
            self.inside.mkdir()
            (self.inside / "old").symlink_to(self.outside)
            (self.inside / "hard").hardlink_to(self.outside / "secret")

        def all_else(self):
            found = {}
            for path, directories, files in os.walk(tmp_path):
                directories[:] = [name for name in directories if name != "inside"]
                for each in (os.path.join(path, name) for name in directories + files):
                    status = os.lstat(each)
                    found[each] = (status.st_mode, status.st_size)
            return found

    ground = Ground()
    ground.outside.mkdir(parents=True)
    (ground.outside / "secret").write_text("mine")
    ground.reset()
    return ground


ESCAPES = {
    "parent": lambda out: [entry(b"../outside/secret")],
    "parent below": lambda out: [directory(b"d"), entry(b"d/../../outside/new")],
    "absolute": lambda out: [entry(os.fsencode(out / "new"))],
    "nul": lambda out: [entry(b"a\0b")],
    "through its link": lambda out: [link(b"l", out), entry(b"l/new")],
    "through an old link": lambda out: [entry(b"old/new")],
    "a link's mode": lambda out: [link(b"l", out), directory(b"l", mode=0o777)],
    "a link for the root": lambda out: [link(b"", out), entry(b"new")],
    "a link for a directory": lambda out: [directory(b"d", mode=0), link(b"d", out)],
    "a device": lambda out: [entry(b"dev", pb.FILE_KIND_OTHER)],
    "too deep": lambda out: [directory(b"/".join([b"d"] * n)) for n in range(1, 202)],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_escape_is_an_error_and_changes_nothing_outside(server, box, ground, escape):
    before = ground.all_else()
    server.on("GetFiles", [directory(), *ESCAPES[escape](ground.outside)])
    with pytest.raises(SandboxError):
        box.download_dir("r", ground.inside)
    assert ground.all_else() == before


def test_a_file_replaces_a_link_and_is_not_written_through_it(server, box, ground):
    secret = ground.outside / "secret"
    server.on("GetFiles", [directory(), link(b"l", secret), entry(b"l"), entry(b"hard")])
    box.download_dir("r", ground.inside)
    assert [(ground.inside / name).read_text() for name in ("l", "hard")] == ["planted"] * 2
    assert secret.read_text() == "mine"


def test_a_link_as_the_destination_is_entered_only_with_a_slash(server, box, ground):
    before = ground.all_else()
    server.on("GetFiles", [directory(), entry(b"new")])
    for download in (box.download_dir, box.download):
        with pytest.raises(FileError, match="it is a link"):
            download("r", ground.inside / "old")
    assert ground.all_else() == before
    box.download_dir("r", f"{ground.inside}/old/")
    assert (ground.outside / "new").read_text() == "planted"


def test_only_new_directories_get_modes_even_across_a_lost_link(server, box, tmp_path):
    (tmp_path / "mine").mkdir(0o700)
    tree = [directory(), directory(b"mine", mode=0o777), directory(b"new", mode=0o555)]
    server.on("GetFiles", server.failing("GUEST_UNREACHABLE", after=tree), [*tree, entry(b"new/f")])
    for _ in range(2):
        box.download_dir("r", tmp_path)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
        assert modes == {"mine": 0o700, "new": 0o555}


def test_prop_no_tree_changes_anything_outside(server, box, ground, cases):
    before = ground.all_else()
    names = [b"a", b"b", b"old", b"hard", b"secret"] * 6 + [b"..", b".", b"", b"outside"]
    targets = ["..", "../outside", "../outside/secret", ground.outside, "a", "."]
    written = 0
    for rng in cases:
        stream = [directory()]
        for _ in range(rng.randrange(12)):
            name, mode = b"/".join(rng.choices(names, k=rng.randint(1, 3))), rng.randrange(0o7777)
            options = [entry(name, mode=mode), directory(name, mode=mode)]
            stream.append(rng.choice([*options, link(name, rng.choice(targets))]))
        server.on("GetFiles", stream)
        with contextlib.suppress(SandboxError):
            box.download_dir("r", ground.inside)
        assert ground.all_else() == before
        written += len(os.listdir(ground.inside)) - 2
        ground.reset()
    assert written > 0


def test_set_id_bits_are_dropped(server, box, tmp_path):
    server.on("GetFiles", [directory(), entry(b"f", mode=0o6755)], [entry(mode=0o4711)])
    box.download_dir("r", tmp_path)
    box.download("r", tmp_path / "g")
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in "fg"] == [0o755, 0o711]


def test_a_failed_entry_is_dropped_and_the_others_arrive(server, box, tmp_path):
    broken = [entry(b"bad", last=False), more(last=True, error=UNREADABLE)]
    server.on("GetFiles", [directory(), *broken, entry(b"good")])
    with pytest.raises(TransferError, match="bad sector") as raised:
        box.download_dir("r", tmp_path)
    assert [failure.path for failure in raised.value.failures] == ["r/bad"]
    assert os.listdir(tmp_path) == ["good"]


@pytest.mark.parametrize(
    "stream",
    [
        [],
        [more(b"headless", last=True)],
        [entry(last=False)],
        [entry(last=False), entry()],
        [entry(last=False), more(last=True, error=UNREADABLE)],
        [entry(index=1)],
        [entry(b"../other")],
    ],
)
def test_a_broken_download_leaves_the_old_file(server, box, tmp_path, stream):
    (tmp_path / "f").write_text("old")
    server.on("GetFiles", stream)
    with pytest.raises(SandboxError):
        box.download("r", tmp_path / "f")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "old"}
    with pytest.raises(SandboxError):
        box.read_file("r")


def test_a_download_starts_over_after_a_lost_link(server, box, tmp_path):
    cut = server.failing("GUEST_UNREACHABLE", after=[entry(data=b"half", last=False)])
    server.on("GetFiles", cut, [entry(data=b"whole")])
    box.download("r", tmp_path / "f")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "whole"}


def test_an_endless_file_fails_alone(server, box, monkeypatch):
    monkeypatch.setattr(_downloads, "MAX_IN_MEMORY_BYTES", 1 << 20)
    endless = itertools.chain([entry(last=False)], itertools.repeat(more(b"x" * 65536)))
    server.on("GetFiles", endless, [entry(data=b"fine")])
    huge, small = box.get_files(["huge", "small"])
    assert (huge.code, huge.path, small) == ("FILE_TOO_LARGE", "huge", b"fine")


def test_a_download_replaces_only_a_file(box, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for local in (tmp_path, tmp_path / "pipe", f"{tmp_path}/absent/"):
        with pytest.raises(FileError, match="not a regular file"):
            box.download("r", local)
