"""The manual's examples run, and its links lead somewhere.

Each fenced `python` or `sh` block runs on its own, in an empty directory, unless the line before
it is `<!-- not run: reason -->`.
"""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from harness import ROOT, program
from harness.markdown import anchors, code_blocks, links

PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("*/README.md"), *ROOT.glob("docs/**/*.md")})
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-e", "-c"]}
# Another name for these languages would let an example escape this test unnoticed.
ALIASES = {"py", "python3", "bash", "shell", "zsh", "typescript"}


def name(page):
    return str(page.relative_to(ROOT))


def marks(block):
    """The part `environments` runs the examples that need its image."""
    return [pytest.mark.databases] if "postgres:17" in block.code else []


EXAMPLES = [
    pytest.param(block, id=f"{name(page)}:{block.line}", marks=marks(block))
    for page in PAGES
    for block in code_blocks(page)
    if block.language in INTERPRETERS and not block.excused
]


@pytest.fixture(scope="module")
def manuals_controller(start_module_controller):
    """One of its own, since examples list and remove whatever they find."""
    return start_module_controller()


@pytest.mark.parametrize("block", EXAMPLES)
def test_example_runs(block, manuals_controller, images, host, tmp_path, request):
    work, state = tmp_path / "work", tmp_path / "state"
    work.mkdir()
    programs = (program("sandgate").parent, Path(sys.executable).parent, os.environ["PATH"])
    env = {
        **os.environ,
        "PATH": os.pathsep.join(map(str, programs)),
        "SANDGATE_CONFIG": str(manuals_controller.config),
        "XDG_STATE_HOME": str(state),
    }
    code = block.code.replace("python:3.13-slim", images.debian)
    if '"analysis"' in code:
        code = code.replace('"analysis"', repr(request.getfixturevalue("analysis_image")))
    if "postgres:17" in code:
        code = code.replace("postgres:17", request.getfixturevalue("databases_image"))
    try:
        done = subprocess.run(
            [*INTERPRETERS[block.language], code],
            cwd=work,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=180,
        )
    finally:
        for sandbox in list(manuals_controller.client().list()):
            sandbox.destroy()
        # An example may have started a controller itself.
        for file in tmp_path.rglob("installation-id"):
            host.remove_installation(file.read_text().strip())
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_examples_name_their_language_plainly(page):
    assert [block.line for block in code_blocks(page) if block.language in ALIASES] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert [name(page) for page in ROOT.glob("docs/*.md") if page not in linked] == []


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if target.suffix == ".md" and target.exists() and url.fragment:
        return unquote(url.fragment) in anchors(target)
    return target.exists()
