"""`sandgate cat`, `mkdir` and `mv`."""

import random

import pytest
from cli_runs import parsed, succeeded

CONTENT = random.Random(1).randbytes(7 << 20)


@pytest.fixture(scope="module")
def large(shared_sandbox):
    shared_sandbox.write_file("large", CONTENT)
    return shared_sandbox.id, "large"


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ([], slice(None)),
        (["--offset", 5, "--length", 3], slice(5, 8)),
        (["--offset", 1, "--length", 4 << 20], slice(1, 1 + (4 << 20))),
        (["--offset", 4 << 20], slice(4 << 20, None)),
        (["--offset", 8 << 20], slice(0)),
        (["--length", 0], slice(0)),
    ],
)
def test_cat_prints_exactly_the_range(cli, large, flags, part):
    done = cli("cat", *flags, *large)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == CONTENT[part]


def test_cat_gives_json_or_an_error(cli, box, unique):
    box.write_file(unique, b"hello")
    assert parsed(cli("cat", "--json", "--offset", 1, box.id, unique)) == {
        "data": "ello",
        "bytes": 4,
    }
    absent = cli("cat", "--json", "--length", 0, box.id, "absent")
    assert (absent.returncode, absent.stdout) == (1, b"")
    assert b"FILE_NOT_FOUND" in absent.stderr


def test_mkdir_makes_parents_and_goes_on_after_a_failure(cli, box, unique):
    assert succeeded(cli("mkdir", "-p", "-m", "700", box.id, f"{unique}/a/b")) == ""
    assert parsed(cli("mkdir", "--json", box.id, unique)) == [{"path": unique}]
    partly = cli("mkdir", box.id, "/etc/passwd/x", f"{unique}/c")
    assert (partly.returncode, len(partly.stderr.splitlines())) == (1, 1)
    assert box.exec("stat -c %a a/b c", cwd=unique).text.split() == ["700", "755"]
    assert cli("mkdir", "-m", "u+x", box.id, unique).returncode == 125


def test_mv_replaces_its_target(cli, box, unique):
    source, target = f"{unique}/source", f"{unique}/new/target"
    for content in (b"first", b"second"):
        box.write_file(source, content)
        assert succeeded(cli("mv", box.id, source, target)) == ""
        assert box.read_file(target) == content
    again = cli("mv", "--json", box.id, source, target)
    assert again.returncode == 1 and b"FILE_NOT_FOUND" in again.stderr
