"""Trees on their way up, while their files change."""

import io
import os
import sys
import tarfile

import pytest

from sandgate import FileError, TransferError, _pack
from sandgate._limits import CHUNK_BYTES
from sandgate.v1 import files_pb2 as pb


def contents(messages):
    with tarfile.open(fileobj=io.BytesIO(b"".join(message.data for message in messages))) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}


def test_prop_a_tree_is_packed_as_an_archive_that_tarfile_reads(tmp_path, cases):
    # A Mac's filesystem refuses a name that is not UTF-8.
    folders = ["", "d/", "é" * 90 + "/"] + ([] if sys.platform == "darwin" else ["\udce9/"])
    for number, rng in enumerate(cases):
        root, files = tmp_path / str(number), {}
        root.mkdir()
        for index in range(rng.randrange(4)):
            name = rng.choice(folders) + str(index)
            size = rng.choice([0, 511, 512, 513, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES])
            files[name] = rng.randbytes(size)
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(files[name])
        assert contents(_pack.Tree(str(root)).messages("box", "r")) == files
        for name in files:
            (root / name).unlink()


def test_a_file_that_shrinks_is_left_out_and_the_others_arrive(server, box, tmp_path, monkeypatch):
    for name in "az":
        (tmp_path / name).write_text(name)
    (tmp_path / "log").write_bytes(bytes(3 * CHUNK_BYTES))
    pack_header = tarfile.TarInfo.tobuf

    def rotate_the_log(header, *args):
        if header.name == "log":
            os.truncate(tmp_path / "log", 0)
        return pack_header(header, *args)

    monkeypatch.setattr(tarfile.TarInfo, "tobuf", rotate_the_log)
    server.on("PutArchive", server.failing("INVALID_ARGUMENT"), [pb.PutArchiveResponse()])
    with pytest.raises(TransferError, match="shorter") as raised:
        box.upload_dir(tmp_path, "r")
    assert [failure.path for failure in raised.value.failures] == [str(tmp_path / "log")]
    assert contents(server.requests("PutArchive")[-1]) == {"a": b"a", "z": b"z"}


def test_a_file_that_cannot_be_read_is_never_sent_as_whole(server, box, tmp_path, monkeypatch):
    def fail_midway(path):
        yield from [b"one", b"two"]
        raise FileError("bad sector")

    (tmp_path / "f").touch()
    monkeypatch.setattr(_pack, "read_chunks", fail_midway)
    server.on("PutFiles", server.failing("INVALID_ARGUMENT"))
    with pytest.raises(FileError, match="bad sector"):
        box.upload(tmp_path / "f", "r")
    (messages,) = server.requests("PutFiles")
    assert [(part.data, part.last) for each in messages for part in each.parts] == [(b"one", False)]
