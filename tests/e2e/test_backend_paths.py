"""A model can pass what one tool gave it to the next, and gets the shell that it writes for."""

import ast
import re

import pytest
from scripted_agent import ScriptedAgent

from harness.outcomes import output
from sandgate.deepagents import SandgateBackend

FILE = "/workspace/src/a.py"


@pytest.fixture(scope="module")
def project(create_shared):
    sandbox = create_shared()
    sandbox.put_files({FILE: "needle = 1\n", "/opt/a.py": "", "/workspace/sub/lib/b.py": "pin\n"})
    output(sandbox, "ln -s src to-src && ln -s src/a.py to-a && ln -s absent dangling")
    return sandbox


@pytest.fixture(scope="module", params=[False, True], ids=["invoke", "ainvoke"])
def agent(request, project):
    return ScriptedAgent(SandgateBackend(project), asynchronous=request.param)


def listed(text):
    return ast.literal_eval(text.splitlines()[0])


@pytest.mark.parametrize("where", [{}, {"path": "."}, {"path": "./"}, {"path": "/workspace"}])
def test_a_path_from_a_search_can_be_read(agent, where):
    assert agent("grep", pattern="needle", **where) == FILE
    assert listed(agent("glob", pattern="src/*.py", **where)) == [FILE]
    assert "needle = 1" in agent("read_file", file_path=FILE)


def test_a_dot_is_the_working_directory_and_a_slash_is_the_root(agent):
    assert "/workspace/src" in listed(agent("ls", path="."))
    assert "/workspace" in listed(agent("ls", path="/"))


def test_with_no_path_the_working_directorys_matches_come_first_and_once(agent):
    assert listed(agent("glob", pattern="{src,opt}/a.py")) == [FILE, "/opt/a.py"]
    assert listed(agent("glob", pattern="a.py"))[:2] == [FILE, "/opt/a.py"]
    assert listed(agent("glob", pattern="/workspace/src/*.py")) == [FILE]


@pytest.mark.parametrize(
    ("tool", "args", "meant"),
    [
        ("read_file", {"file_path": "src/a.py"}, FILE),
        ("edit_file", {"file_path": "src/a.py", "old_string": "1", "new_string": "2"}, FILE),
        ("delete", {"file_path": "src/a.py"}, FILE),
        ("ls", {"path": "src"}, "/workspace/src"),
        ("glob", {"pattern": "*", "path": "src"}, "/workspace/src"),
        ("grep", {"pattern": "needle", "path": "src"}, "/workspace/src"),
    ],
)
def test_a_miss_names_the_path_that_was_meant(agent, project, tool, args, meant):
    assert f"Did you mean '{meant}'?" in agent(tool, **args)
    assert project.read_file(FILE) == b"needle = 1\n"


def test_a_miss_with_no_likely_path_suggests_none(agent):
    assert agent("read_file", file_path="src/absent.py").endswith("file_not_found")


def test_the_backends_own_working_directory_takes_the_sandboxs_place(project):
    agent = ScriptedAgent(SandgateBackend(project, working_dir="sub"))
    meant = "/workspace/sub/lib/b.py"
    assert agent("grep", pattern="pin") == meant
    assert listed(agent("glob", pattern="lib/b.py")) == [meant]
    assert f"Did you mean '{meant}'?" in agent("read_file", file_path="lib/b.py")
    assert SandgateBackend(project, working_dir="absent").glob("opt/a.py").matches


def test_transfers_keep_the_exact_word_for_a_miss(project):
    assert SandgateBackend(project).download_files(["/src/a.py"])[0].error == "file_not_found"


def test_a_link_to_a_directory_is_listed_as_a_directory(project):
    entries = SandgateBackend(project).ls("/workspace").entries
    directories = [entry["path"] for entry in entries if entry["is_dir"]]
    assert directories == ["/workspace/src", "/workspace/sub", "/workspace/to-src"]


def test_text_in_an_old_encoding_is_read_and_edited(agent, project):
    project.write_file("/tmp/old.c", b"/* caf\xe9 */\nint answer = 41;\n")
    assert "/* café */" in agent("read_file", file_path="/tmp/old.c")
    agent("edit_file", file_path="/tmp/old.c", old_string="41", new_string="42")
    assert project.read_file("/tmp/old.c") == b"/* caf\xe9 */\nint answer = 42;\n"


@pytest.mark.parametrize(
    ("options", "shell", "printed"),
    [({}, "bash", "a b\n"), ({"prefer_bash": False}, "sh", "{a,b}\n")],
)
def test_the_description_names_the_shell_that_runs(project, options, shell, printed):
    backend = SandgateBackend(project, **options)
    assert backend.execute("echo {a,b}").output == printed
    assert re.findall(r"\b(?:ba)?sh\b", backend.describe()) == [shell]
