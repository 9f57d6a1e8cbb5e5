"""A sandbox may send anything. None of it may land outside the destination, or half-written."""

import contextlib
import itertools
import os
import shutil
import stat
import tarfile

import pytest

from sandgate import FileError, SandboxError, TransferError, UnavailableError, _limits
from sandgate.v1 import errors_pb2
from sandgate.v1 import files_pb2 as pb

UNREADABLE = {"reason": errors_pb2.ERROR_REASON_FILE_IO, "message": "bad sector"}


def part(data=b"planted", header=None, **fields):
    return pb.GetFilesResponse(parts=[{"header": header, "data": data, **fields}])


def whole_file(data, **header):
    return part(data, {"path": "r", **header}, last=True)


def entry(name, kind=tarfile.REGTYPE, data=b"planted", mode=0o644, target=""):
    header = tarfile.TarInfo(os.fsdecode(name))
    header.type, header.mode, header.linkname, header.size = kind, mode, str(target), len(data)
    # In this format a name can hold any byte.
    header.pax_headers = {"path": header.name}
    return pb.GetArchiveResponse(data=header.tobuf() + data + bytes(-len(data) % 512))


def directory(name=b".", mode=0o755):
    return entry(name, tarfile.DIRTYPE, b"", mode)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind, b"", target=target)


def archive(*entries):
    return [directory(), *entries, pb.GetArchiveResponse(data=bytes(1024))]


@pytest.fixture(autouse=True)
def remote_directory(server):
    server.on("Stat", [pb.StatResponse(info={"kind": pb.FILE_KIND_DIRECTORY})])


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
    "a link for the root": lambda out: [link(b".", out), entry(b"new")],
    "a link for a directory": lambda out: [directory(b"d", mode=0), link(b"d", out)],
    "a device": lambda out: [entry(b"dev", tarfile.FIFOTYPE, b"")],
    "a hard link": lambda out: [link(b"h", out / "secret", tarfile.LNKTYPE)],
    "through a link that stays inside": lambda out: [link(b"l", "."), entry(b"l/new")],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_escape_is_an_error_and_changes_nothing_outside(server, box, ground, escape):
    before = ground.all_else()
    server.on("GetArchive", archive(*ESCAPES[escape](ground.outside)))
    with pytest.raises(SandboxError):
        box.download_dir("r", ground.inside)
    assert ground.all_else() == before


def test_a_file_replaces_a_link_and_is_not_written_through_it(server, box, ground):
    secret = ground.outside / "secret"
    server.on("GetArchive", archive(link(b"l", secret), entry(b"l"), entry(b"hard")))
    box.download_dir("r", ground.inside)
    assert [(ground.inside / name).read_text() for name in ("l", "hard")] == ["planted"] * 2
    assert secret.read_text() == "mine"


def test_a_link_as_the_destination_is_entered_only_with_a_slash(server, box, ground):
    before = ground.all_else()
    server.on("GetArchive", archive(entry(b"new")))
    for download in (box.download_dir, box.download):
        with pytest.raises(FileError, match="it is a link"):
            download("r", ground.inside / "old")
    assert ground.all_else() == before
    box.download_dir("r", f"{ground.inside}/old/")
    assert (ground.outside / "new").read_text() == "planted"


def test_only_new_directories_get_modes_even_across_a_lost_link(server, box, tmp_path):
    (tmp_path / "mine").mkdir(0o700)
    tree = archive(directory(b"mine", mode=0o777), directory(b"new", mode=0o555), entry(b"new/f"))
    server.on("GetArchive", server.unreachable(after=tree[:3]), tree)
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
        stream = []
        for _ in range(rng.randrange(12)):
            name, mode = b"/".join(rng.choices(names, k=rng.randint(1, 3))), rng.randrange(0o7777)
            options = [entry(name, mode=mode), directory(name, mode=mode)]
            stream.append(rng.choice([*options, link(name, rng.choice(targets))]))
        server.on("GetArchive", archive(*stream))
        with contextlib.suppress(SandboxError):
            box.download_dir("r", ground.inside)
        assert ground.all_else() == before
        written += len(os.listdir(ground.inside)) - 2
        ground.reset()
    assert written > 0


def test_set_id_bits_are_dropped(server, box, tmp_path):
    server.on("GetArchive", archive(entry(b"f", mode=0o6755)))
    server.on("GetFiles", [whole_file(b"", mode=0o4711)])
    box.download_dir("r", tmp_path)
    box.download("r", tmp_path / "g")
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in "fg"] == [0o755, 0o711]


def test_a_failed_entry_is_dropped_and_the_others_arrive(server, box, tmp_path):
    failure = pb.GetArchiveResponse(failures=[{"name": b"bad", "error": UNREADABLE}])
    server.on("GetArchive", archive(entry(b"bad"), failure, entry(b"good")))
    with pytest.raises(TransferError, match="bad sector") as raised:
        box.download_dir("r", tmp_path)
    assert [failure.path for failure in raised.value.failures] == ["r/bad"]
    assert os.listdir(tmp_path) == ["good"]


def test_prop_a_damaged_archive_gives_whole_files_or_an_error(server, box, tmp_path, cases):
    data = b"".join(message.data for message in archive(entry(b"f", data=b"x" * 2000)))
    failed = 0
    for rng in cases:
        server.on("GetArchive", [pb.GetArchiveResponse(data=data[: rng.randrange(len(data))])])
        try:
            box.download_dir("r", tmp_path)
        except SandboxError:
            failed += 1
        assert {path.name: path.stat().st_size for path in tmp_path.iterdir()} in ({}, {"f": 2000})
    assert failed > 0


@pytest.mark.parametrize("ending", ["entry", "call"])
def test_a_broken_download_leaves_the_old_file(server, box, tmp_path, ending):
    (tmp_path / "f").write_text("old")
    half = part(b"half", {"path": "r"})
    failed_entry = [half, part(b"", last=True, error=UNREADABLE)]
    failed_call = server.failing("GUEST_PROTOCOL", after=[half])
    server.on("GetFiles", failed_entry if ending == "entry" else failed_call)
    with pytest.raises(SandboxError):
        box.download("r", tmp_path / "f")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "old"}


def test_a_download_starts_over_after_a_lost_link(server, box, tmp_path):
    cut = server.unreachable(after=[part(b"half", {"path": "r"})])
    server.on("GetFiles", cut, [whole_file(b"whole")])
    box.download("r", tmp_path / "f")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "whole"}


def test_a_transfer_that_always_breaks_midway_ends(server, tmp_path):
    server.on("GetFiles", server.unreachable(after=[part(b"half", {"path": "r"})]))
    with pytest.raises(UnavailableError):
        server.client(retry_timeout=0.2).get("box").download("r", tmp_path / "f")
    assert len(server.requests("GetFiles")) > _limits.MAX_RESTARTS


def test_an_endless_file_fails_alone(server, box, monkeypatch):
    for half in ("_async", "_blocking"):
        monkeypatch.setattr(f"sandgate.{half}.transfers.MAX_IN_MEMORY_BYTES", 1 << 20)
    endless = itertools.chain([part(header={"path": "r"})], itertools.repeat(part(b"x" * 65536)))
    server.on("GetFiles", endless, [whole_file(b"fine")])
    huge, small = box.get_files(["huge", "small"])
    assert (huge.code, huge.path, small) == ("FILE_TOO_LARGE", "huge", b"fine")


def test_a_download_replaces_only_a_file(box, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for local in (tmp_path, tmp_path / "pipe", f"{tmp_path}/absent/"):
        with pytest.raises(FileError, match="not a regular file"):
            box.download("r", local)
