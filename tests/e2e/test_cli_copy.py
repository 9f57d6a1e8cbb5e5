"""`sandgate cp`."""

import os
import signal

import pytest
from cli_runs import Terminal, parsed, running, succeeded

from harness import eventually


@pytest.fixture
def remote(shared_sandbox, unique):
    """`SANDBOX:DIRECTORY`, new and empty."""
    shared_sandbox.exec(["mkdir", unique])
    return f"{shared_sandbox.id}:{unique}"


@pytest.fixture
def inside(shared_sandbox, remote, unique):
    return lambda script: shared_sandbox.exec(script, cwd=unique).text


def test_a_copy_lands_where_cp_would_put_it(cli, remote, inside, tmp_path):
    (tmp_path / "tree").mkdir()
    for name in ("a", "b", "tree/c"):
        (tmp_path / name).write_text(name)
    for args in (
        ["a", remote],
        ["a", f"{remote}/renamed"],
        ["a", "b", f"{remote}/made/"],
        ["-r", "tree", remote],
        ["-r", "tree", f"{remote}/other"],
        ["-r", "tree/.", remote],
    ):
        assert succeeded(cli("cp", *args, cwd=tmp_path)) == ""
    files = ["a", "c", "made/a", "made/b", "other/c", "renamed", "tree/c"]
    assert sorted(inside("find * -type f").split()) == files

    out = tmp_path / "out"
    assert parsed(cli("cp", "--json", "-r", f"{remote}/made", out)) == {"entries": 3, "bytes": 2}
    for args in ([f"{remote}/c"], ["-r", f"{remote}/tree"], ["-r", f"{remote}/."]):
        succeeded(cli("cp", *args, out))
    found = [str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()]
    assert sorted(found) == sorted(["b", *files])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([".", "REMOTE"], "add -r"),
        (["REMOTE", "out"], "add -r"),
        (["absent", "REMOTE"], "cannot read absent"),
        (["REMOTE/absent", "out"], "absent"),
        (["a", "b"], "one side must be"),
        (["-", "REMOTE"], "exec -i"),
        (["/etc/passwd", "/etc/group", "REMOTE/one"], "is no directory"),
    ],
)
def test_a_mistake_is_explained(cli, remote, tmp_path, args, words):
    done = cli("cp", *(arg.replace("REMOTE", remote) for arg in args), cwd=tmp_path)
    assert done.returncode == 1
    assert words in done.stderr.decode()
    assert list(tmp_path.iterdir()) == []


def test_a_link_from_an_earlier_copy_leads_nowhere(cli, remote, inside, tmp_path):
    out, private = tmp_path / "out", tmp_path / "private"
    private.mkdir()
    inside(f"ln -s {private} x; touch setuid; chmod 4755 setuid")
    succeeded(cli("cp", "-r", remote, out))
    assert (out / "x").readlink() == private
    assert (out / "setuid").stat().st_mode & 0o7777 == 0o755

    inside("rm x; mkdir x; touch x/planted")
    for source in (f"{remote}/.", f"{remote}/x"):
        done = cli("cp", "-r", source, out)
        assert done.returncode == 1
        assert b"a link is in the way" in done.stderr
    assert list(private.iterdir()) == []


def test_an_interrupted_download_leaves_the_old_file(controller, remote, inside, tmp_path):
    inside("truncate -s 4G sparse")
    (tmp_path / "sparse").write_text("old")
    with running(controller.config, "cp", f"{remote}/sparse", tmp_path) as process:
        eventually(lambda: len(os.listdir(tmp_path)) == 2)
        process.send_signal(signal.SIGINT)
        assert (process.wait(120), process.stderr.read()) == (130, b"")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("sparse", "old")]


def test_a_terminal_shows_progress(controller, remote, inside, tmp_path):
    inside("truncate -s 4G sparse")
    with (
        Terminal() as terminal,
        terminal.run(controller.config, "cp", f"{remote}/sparse", tmp_path),
    ):
        terminal.expect(b"Copying sparse [")
        terminal.expect(b"/4.00 GiB")
