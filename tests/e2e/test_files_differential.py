"""SandgateBackend against Deep Agents' own shell helpers, on the same random files.

The inputs stay clear of the differences that docs/deep-agents.md lists. SANDGATE_TEST_SEED and
SANDGATE_TEST_CASES widen the search.
"""

import os
import random
import re
from dataclasses import asdict

import pytest
from deepagents.backends.sandbox import BaseSandbox

from sandgate.deepagents import SandgateBackend

SEED = os.environ.get("SANDGATE_TEST_SEED", "1")
CASES = int(os.environ.get("SANDGATE_TEST_CASES", "16"))
TREE = "/workspace/tree"
DIRECTORIES = ["", "a/", "a/b/", ".d/", "a/.d/", "é 1/", ".git/"]
NAMES = ["x.py", "y.py", ".x.py", "ab.txt", "c", "x.PNG", "報.md", "{a}", "it's"]
WORDS = ["a", "ab", " ", "é", "€", "📄", "\n", "\n", "\r\n", "\r", "'$", "\\", "\ufeff", ".*"]
GLOB_NAMES = ["*", "*", "*.py", "?.*", ".*", "[a-x]*", "[!x]*", "[^.]?*", "*.{py,md}", "{a}", "c"]
GLOB_DIRECTORIES = ["**", "**", "*", "a", ".d", "{a,é 1}", "", ".*"]


class Stock(BaseSandbox):
    """Deep Agents' helpers, with Sandgate only to run their commands and move their files."""

    enable_capture_offload = True

    def __init__(self, backend):
        self._backend = backend

    @property
    def id(self):
        return self._backend.id

    def execute(self, command, *, timeout=None):
        return self._backend.execute(command, timeout=timeout)

    def upload_files(self, files):
        return self._backend.upload_files(files)

    def download_files(self, paths):
        return self._backend.download_files(paths)


@pytest.fixture
def rng(request):
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture(scope="module")
def both(shared_sandbox):
    ours = SandgateBackend(shared_sandbox, max_output_size=16 << 20)
    return ours, Stock(ours)


@pytest.fixture(scope="module")
def paths(shared_sandbox):
    """Makes the tree, and gives paths of every kind in it."""
    rng = random.Random(SEED)
    files = {f"{TREE}/{d}{name}": text(rng) for d in DIRECTORIES for name in rng.sample(NAMES, 6)}
    files |= {f"{TREE}/a/empty.png": "", f"{TREE}/a/bytes": b"a\xff\0"}
    assert not any(shared_sandbox.put_files(files))
    links = "ln -s a to-a && ln -s a/bytes in.py && ln -s /etc/passwd out.py && ln -s no dangling"
    assert shared_sandbox.exec(links, cwd=TREE).exit_code == 0
    return [*files, *(f"{TREE}/{name}" for name in ("a", "in.py", "dangling", "absent"))]


def text(rng, most=40):
    return "".join(rng.choices(WORDS, k=rng.randrange(most)))


def by_place(items):
    return items and sorted(items, key=lambda item: (item["path"], item.get("line")))


def kind_of_error(error):
    """The two word their errors differently, but for the phrases that callers look for."""
    return error and re.findall("multiple|not found|not a regular|not a text", error.lower())[:1]


def test_ls(both, paths):
    for path in [*(f"{TREE}/{d}" for d in DIRECTORIES), TREE, f"{TREE}/to-a", "tree", *paths[-5:]]:
        ours, theirs = (backend.ls(path) for backend in both)
        for entry in theirs.entries or ():
            entry["is_dir"] |= entry["path"].endswith("/to-a")  # A link to a directory.
        assert (ours.error, ours.entries) == (theirs.error, by_place(theirs.entries)), path


def test_read(both, paths, rng):
    for path in [*rng.choices(paths, k=CASES), *paths[-6:]]:
        window = rng.choice([-1, 0, 0, 1, 3, 50]), rng.choice([-1, 0, 1, 2, 5, 2000, 2000])
        ours, theirs = (asdict(backend.read(path, *window)) for backend in both)
        assert ours == theirs, (path, window)


@pytest.mark.parametrize(
    "content",
    ["€" * 200_000, "short\n" + "é" * 600_000 + "\nend", "0123456789\n" * 120_000],
    ids=["one long line", "a long line among short ones", "many lines"],
)
def test_read_of_a_large_file(both, content):
    both[0].write("/workspace/large", content)
    for window in [(0, 100_000), (1, 1), (2, 5), (119_999, 1)]:
        ours, theirs = (asdict(backend.read("/workspace/large", *window)) for backend in both)
        assert ours.pop("file_data") == theirs.pop("file_data"), window
        assert ours == theirs, window


def test_glob(both, paths, rng):
    matched = 0
    for _ in range(2 * CASES):
        directories = rng.choices(GLOB_DIRECTORIES, k=rng.randrange(3))
        pattern = "/".join([*directories, rng.choice([*GLOB_NAMES, "**"])])
        top = rng.choice([TREE, TREE, TREE, f"{TREE}/a/", TREE[1:], rng.choice(paths)])
        ours, theirs = (asdict(backend.glob(pattern, top)) for backend in both)
        assert ours == theirs, (pattern, top)
        matched += bool(ours["matches"])
    assert matched


def test_grep(both, paths, rng):
    matched = 0
    for _ in range(CASES):
        pattern = "".join(rng.choices([w for w in WORDS if "\n" not in w], k=rng.randint(1, 2)))
        top = rng.choice([TREE, "tree/a", None, f"{TREE}/.git", rng.choice(paths[:-6])])
        glob = rng.choice([None, None, "[xy].py", "a*", "報.*"])
        ours, theirs = (backend.grep(pattern, top or "./tree", glob) for backend in both)
        assert (ours.error, ours.matches) == (None, by_place(theirs.matches)), (pattern, top, glob)
        most = max(1, len(ours.matches) - rng.randrange(2))
        ours, theirs = (b.grep(pattern, top or "./tree", glob, max_count=most) for b in both)
        assert (len(ours.matches), ours.truncated) == (len(theirs.matches), theirs.truncated)
        matched += bool(ours.matches)
    assert matched


@pytest.mark.parametrize("excluded", [(), ("b",), (".git", "a", "é 1"), (".*",), ("b/", "a/b")])
def test_grep_exclude_dirs(both, paths, monkeypatch, excluded):
    for backend in both:
        monkeypatch.setattr(backend, "grep_exclude_dirs", excluded, raising=False)
    for top in (TREE, f"{TREE}/a"):
        ours, theirs = (backend.grep("a", top) for backend in both)
        assert ours.matches and ours.matches == by_place(theirs.matches), top


def test_write_and_edit(both, shared_sandbox, rng):
    edited = 0
    for case in range(CASES):
        content, new, replace_all = text(rng) + "a", text(rng, 4), rng.random() < 0.5
        start = rng.randrange(len(content))
        old = content[start : start + rng.randint(1, 6)]
        old = rng.choice([old, old, old.replace("\r\n", "\n"), old.replace("\n", "\r\n"), "absent"])
        outcomes = []
        for side, backend in enumerate(both):
            path = f"/workspace/edits/{side}/{case}"
            assert asdict(backend.write(path, content)) == {"error": None, "path": path}
            result = backend.edit(path, old, new, replace_all)
            after = shared_sandbox.read_file(path)
            outcomes.append((kind_of_error(result.error), result.occurrences, after))
        assert outcomes[0] == outcomes[1], (content, old, new, replace_all)
        edited += bool(outcomes[0][1])
    assert edited


def test_an_edit_of_what_is_no_text_file(both, paths):
    for path in paths[-5:]:
        ours, theirs = (kind_of_error(backend.edit(path, "a", "b").error) for backend in both)
        assert ours and ours == theirs, path


def test_delete(both, shared_sandbox, paths, rng):
    copies = [f"/workspace/copy{side}" for side in range(2)]
    assert shared_sandbox.exec(" && ".join(f"cp -a tree {copy}" for copy in copies)).exit_code == 0
    for path in [f"{TREE}/to-a", *rng.choices(paths, k=CASES // 2), *paths[-4:]]:
        outcomes = [
            (
                kind_of_error(backend.delete(path.replace(TREE, copy)).error),
                shared_sandbox.exec("find . | sort", cwd=copy).text,
            )
            for backend, copy in zip(both, copies, strict=True)
        ]
        assert outcomes[0] == outcomes[1], path


def test_offload(both, shared_sandbox, rng):
    for case in range(CASES // 2):
        lines, status = rng.choice([0, 3, 10, 11, 12, 200, 900]), rng.choice([0, 0, 3])
        command = f"seq -f 'line %g' {lines}; exit {status}"
        # The cap falls at the end of a line.
        limits = {"max_inline_bytes": rng.choice([21, 60, 5000]), "max_capture_bytes": 6003}
        outcomes = []
        for side, backend in enumerate(both):
            path = f"/workspace/results/{side}/{case}"
            result = backend.execute_with_offload(command, path, **limits)
            (kept,) = shared_sandbox.get_files([path])
            outcomes.append((asdict(result), kept if isinstance(kept, bytes) else kept.code))
        assert outcomes[0] == outcomes[1], (command, limits)
