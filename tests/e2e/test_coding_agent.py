"""A Deep Agent does a real task, and reaches nothing but the test's mirror on loopback."""

import subprocess

import pytest
from loopback_servers import file_server
from scripted_agent import ScriptedAgent

from harness import images as test_images
from harness import mirror as mirror_files
from sandgate import SandboxSpec
from sandgate.deepagents import SandgateBackend

pytestmark = [
    pytest.mark.skipif(not test_images.release(), reason="the mirror needs this machine's apt"),
]

NO_UPSTREAM = '[sandboxes.egress]\nupstream_proxy = ""'
OPEN_LOOPBACK = '[identities.admin]\nprivate_addresses = ["127.0.0.1/32"]'
# The controller takes a name in `localhost` for its own loopback, and asks no resolver.
HOST = "mirror.localhost"
RELEASE = "six-1.17.0"
PROJECT = f"/workspace/{RELEASE}"
INSTALL_REDIS = "apt-get update && apt-get install -y redis-server"
RUN_TESTS = f"source venv/bin/activate && cd {RELEASE} && pytest -q"
SERVE = "python3 -m http.server --bind 127.0.0.1 -d {} >/tmp/server.log 2>&1 &"
FETCH = "curl -fsS --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000/{}"

NEW_TEST = """def test_ensure_text_takes_a_bytearray():
    assert six.ensure_text(bytearray(b"hi")) == "hi"


def test_add_doc():"""
OLD_CODE = """    if isinstance(s, binary_type):
        return s.decode(encoding, errors)
    elif isinstance(s, text_type):"""
NEW_CODE = OLD_CODE.replace("binary_type", "(binary_type, bytearray)")


@pytest.fixture(scope="module")
def mirror():
    with file_server(mirror_files.directory()) as server:
        yield f"{HOST}:{server.port}"


@pytest.fixture(scope="module")
def backend_with(start_module_controller, images, mirror):
    """Makes a sandbox whose pip and apt use the mirror. Its controller's clean-up removes it."""
    client = start_module_controller(NO_UPSTREAM, OPEN_LOOPBACK).client()

    def create(**fields):
        env = {
            "PIP_INDEX_URL": f"http://{mirror}/simple",
            "PIP_TRUSTED_HOST": HOST,
            # By default, names in `localhost` would stay in the sandbox.
            **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1"),
        }
        spec = SandboxSpec(image=images.debian, allow_hosts=[mirror], env=env, **fields)
        sandbox = client.create(spec)
        sandbox.exec("rm -f /etc/apt/sources.list.d/*")
        sandbox.write_file("/etc/apt/sources.list", f"deb [trusted=yes] http://{mirror}/apt ./\n")
        return SandgateBackend(sandbox)

    return create


def test_an_agent_changes_a_real_package_and_hands_back_the_diff(backend_with, mirror, tmp_path):
    backend = backend_with(profile="dev")
    agent = ScriptedAgent(backend, system_prompt=backend.describe())

    agent.run(f"curl -fsSO http://{mirror}/simple/six/{RELEASE}.tar.gz && tar xzf six-*.tar.gz")
    agent.run(f"cd {RELEASE} && git init -q && git add -A")
    activated = agent.run("python3 -m venv venv && source venv/bin/activate && command -v python")
    assert activated.startswith("/workspace/venv/bin/python\n")
    assert "Successfully installed" in agent.run("source venv/bin/activate && pip install pytest")
    agent.run(INSTALL_REDIS)
    assert " passed" in agent.run(RUN_TESTS)

    tests = agent("grep", pattern="def test_add_doc")
    assert tests == f"{PROJECT}/test_six.py"
    agent("edit_file", file_path=tests, old_string="def test_add_doc():", new_string=NEW_TEST)
    assert "1 failed" in agent.run(RUN_TESTS, exit_code=1)
    agent("edit_file", file_path=f"{PROJECT}/six.py", old_string=OLD_CODE, new_string=NEW_CODE)
    assert "failed" not in agent.run(RUN_TESTS)

    assert "PONG" in agent.run(
        "service redis-server start && until redis-cli ping; do sleep 1; done"
    )
    assert agent.run("ps -o user= -C redis-server").startswith("redis\n")
    agent.run(SERVE.format(PROJECT))
    assert "(binary_type, bytearray)" in agent.run(FETCH.format("six.py"))
    stop = "pkill -f http.server; while pgrep -f http.server; do sleep 0.1; done"
    agent.run(f"{stop}; {SERVE.format('/workspace/venv')}")
    assert "home = " in agent.run(FETCH.format("pyvenv.cfg"))

    agent.run(f"cd {RELEASE} && git diff >/workspace/change.diff")
    (diff,) = backend.download_files(["/workspace/change.diff"])
    archive = mirror_files.directory() / f"simple/six/{RELEASE}.tar.gz"
    subprocess.run(["tar", "-xzf", archive], cwd=tmp_path, check=True)
    subprocess.run(["git", "apply"], input=diff.content, cwd=tmp_path / RELEASE, check=True)
    assert NEW_CODE in (tmp_path / RELEASE / "six.py").read_text()
    assert NEW_TEST in (tmp_path / RELEASE / "test_six.py").read_text()


def test_under_the_default_profile_apt_fails_with_a_note_on_what_works(backend_with):
    text = ScriptedAgent(backend_with()).run(INSTALL_REDIS, exit_code=100)
    assert "venv" in text and 'profile "dev"' in text
