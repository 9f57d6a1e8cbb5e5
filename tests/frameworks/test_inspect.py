"""Real evals of Inspect AI, with a scripted model."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor
from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
    sandbox,
)

from harness import ROOT, eventually, program
from harness.markdown import code_blocks
from sandgate import AsyncSandbox, SandboxSpec, UnavailableError
from sandgate.inspect import SandgateEnvironment

MODEL = "mockllm/model"
INSPECT = Path(sys.executable).with_name("inspect")
OF_INSPECT = {"inspect.run": ""}


@pytest.fixture(scope="module")
def controller(start_module_controller):
    """One of its own, since `inspect sandbox cleanup` removes whatever it finds."""
    return start_module_controller(policy="[identities.other]\nprofiles = ['dev']\n")


@pytest.fixture(scope="module")
def client(controller):
    return controller.client()


@pytest.fixture(autouse=True)
def _leaves_nothing(controller, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SANDGATE_CONFIG", str(controller.config))
    monkeypatch.setenv("PATH", str(program("sandgate").parent), prepend=os.pathsep)
    yield
    assert controller.containers() == []


def run(*tasks, model=MODEL, **options):
    logs = eval(list(tasks), model=model, display="none", **options)
    assert [log.error.traceback for log in logs if log.error] == []
    assert [log.status for log in logs] == ["success"] * len(tasks)
    return logs[0]


def task_of(work, config=None, samples=None):
    """A task whose solver awaits `work`, and stores what that gives."""

    @solver
    def scripted():
        async def solve(state, generate):
            state.store.set("result", await work())
            return state

        return solve

    where = SandboxEnvironmentSpec("sandgate", config)
    return Task(samples or [Sample("go")], solver=scripted(), sandbox=where)


def results(log):
    return [sample.store["result"] for sample in log.samples]


async def sh(script, service=None, **options):
    result = await sandbox(service).exec(["sh", "-c", script], **options)
    assert result.success, result.stderr
    return result.stdout.strip()


def tool_messages(image, *calls):
    outputs = [ModelOutput.for_tool_call(MODEL, name, arguments) for name, arguments in calls]
    outputs.append(ModelOutput.from_content(MODEL, "done"))
    for output in outputs:
        # Without it the mock counts tokens, with a tokenizer that it downloads.
        output.usage = ModelUsage()
    model = get_model(MODEL, custom_outputs=outputs)
    tools = use_tools(bash(), python(), text_editor(), bash_session())
    task = Task([Sample("go")], solver=[tools, generate()], sandbox=("sandgate", image))
    return [each for each in run(task, model=model).samples[0].messages if each.role == "tool"]


def test_inspects_own_tools_work(images):
    messages = tool_messages(
        images.debian,
        ("text_editor", {"command": "create", "path": "/tmp/a.py", "file_text": "print(6 * 7)"}),
        ("bash", {"command": "python3 /tmp/a.py; ls /sys/class/net"}),
        ("python", {"code": "print(open('/tmp/a.py').read())"}),
        ("bash_session", {"action": "type_submit", "input": "kept=$(python3 /tmp/a.py)"}),
        ("bash_session", {"action": "type_submit", "input": "echo $((kept + 1))"}),
    )
    assert [message.error for message in messages] == [None] * 5
    assert [message.text for message in messages[1:3]] == ["42\nlo\n", "print(6 * 7)\n"]
    assert "43" in messages[4].text


def test_a_models_mistakes_do_not_end_the_sample(images):
    null, long, after = tool_messages(
        images.debian,
        ("bash", {"command": "echo \0"}),
        ("bash", {"command": "echo " + "x" * 200_000}),
        ("bash", {"command": "echo alive"}),
    )
    assert null.error.type == "parsing"
    assert "128 KiB" in long.text
    assert after.text == "alive\n"


def test_failures_reach_a_solver_as_inspects_own(images):
    async def work():
        box = sandbox()
        with override_sandbox_output_limit(4, "exec"):
            cut = await box.exec(["sh", "-c", "seq 100000; echo abcdef >&2"])
        assert (cut.stdout, cut.stderr) == ("000\n", "def\n")
        with pytest.raises(SandboxTimeoutError) as late:
            await box.exec(["sh", "-c", "echo begun; sleep 60"], timeout=1)
        assert (late.value.reason, late.value.truncated_output) == ("command", "begun\n")
        assert (await box.exec(["missing"])).returncode == 127
        assert (await box.exec(["sh", "-c", "exit 126"])).returncode == 126
        assert "/gone" in (await box.exec(["true"], cwd="/gone")).stderr
        with pytest.raises(SandboxUserUnsupportedError, match="nobody-here"):
            await box.read_file("/bin/sh", user="nobody-here")
        assert (await box.exec(["true"], user="", timeout=0)).success
        for call in (box.read_file("\0"), box.write_file("\0", ""), box.exec(["true"], cwd="\0")):
            with pytest.raises(ValueError, match="embedded null byte"):
                await call
        await box.write_file("/tmp/lines", "a\r\nb")
        assert await box.read_file("/tmp/lines") == "a\r\nb"
        with pytest.raises(UnicodeDecodeError):
            await box.read_file("/bin/busybox")
        await box.as_type(SandgateEnvironment).sandbox.stop()
        with pytest.raises(SandboxUnavailableError):
            await box.exec(["true"])
        return "checked"

    assert results(run(task_of(work, images.busybox))) == ["checked"]


def test_a_limit_that_is_hit_is_noted_in_the_samples_log(images):
    write_compose(images.busybox, "mem_limit: 64m")

    async def work():
        await sandbox().exec(["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"])

    log = run(task_of(work))
    (note,) = (each.message.message for each in log.samples[0].events if each.event == "logger")
    assert "out_of_memory" in note


def test_a_destroy_that_fails_costs_no_sample_and_is_tried_again(images, monkeypatch):
    destroy = AsyncSandbox.destroy

    async def fail_once(_):
        monkeypatch.setattr(AsyncSandbox, "destroy", destroy)
        raise UnavailableError("the engine is busy", "UNAVAILABLE")

    monkeypatch.setattr(AsyncSandbox, "destroy", fail_once)
    assert results(run(task_of(lambda: sh("echo scored"), images.busybox))) == ["scored"]
    assert AsyncSandbox.destroy is destroy


def test_with_no_config_the_image_is_inspects_default(images, monkeypatch):
    from inspect_ai.util._sandbox.docker.config import COMPOSE_GENERIC_YAML

    from sandgate.inspect import _config

    assert f'"{_config.DEFAULT_IMAGE}"' in COMPOSE_GENERIC_YAML
    monkeypatch.setattr(_config, "DEFAULT_IMAGE", images.busybox)
    assert results(run(task_of(lambda: sh("ls /sys/class/net")))) == ["lo"]


def test_a_dockerfile_beside_the_task_is_found_and_its_entrypoint_runs(images, tmp_path):
    (tmp_path / "start").write_text('echo started >/tmp/mark; exec "$@"')
    (tmp_path / "Dockerfile").write_text(
        f'FROM {images.busybox}\nWORKDIR /task\nCOPY start .\nENTRYPOINT ["sh", "start"]\n'
    )
    script = "until [ -s /tmp/mark ]; do usleep 10000; done; pwd; cat /tmp/mark"
    assert results(run(task_of(lambda: sh(script, timeout=60)))) == ["/task\nstarted"]


COMPOSE = """
x-small: &small
  image: IMAGE
  mem_limit: 0.25GB
  networks: [inner]
services:
  web_site:
    <<: *small
    build: {context: site, args: [PAGE=built]}
    command: httpd -f -p 80 -h /www
    healthcheck: {test: [CMD, wget, -qO-, "http://localhost/page"], interval: 1s}
    networks: {inner: {aliases: [www.example.test]}}
    image: site
  seed:
    <<: *small
    command: wget -qO- http://web_site/page
    depends_on: {web_site: {condition: service_healthy}}
  agent:
    <<: *small
    x-default: true
    init: true
    command: tail -f /dev/null
    working_dir: /tmp
    env_file: agent.env
    environment: [FLAG=$SAMPLE_METADATA_THE_FLAG]
    volumes: ["./site:/site:ro"]
    depends_on: {seed: {condition: service_completed_successfully}}
networks:
  inner: {internal: true}
"""


def test_a_compose_file_gives_each_sample_its_own_services(images, tmp_path):
    (tmp_path / "compose.yaml").write_text(COMPOSE.replace("IMAGE", images.busybox))
    (tmp_path / "agent.env").write_text("MODE=test\n")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/Dockerfile").write_text(
        f"FROM {images.busybox}\nARG PAGE\nRUN mkdir /www && echo $PAGE >/www/page\n"
    )

    async def work():
        limits = sandbox().as_type(SandgateEnvironment).sandbox.state.limits
        assert limits.memory_bytes == 256 << 20
        assert (
            await sh("ls /sys/class/net; ls /site; touch /site/x || pwd") == "lo\nDockerfile\n/tmp"
        )
        await sh(f"echo {await sh('echo $FLAG $MODE')} >>/www/page", "web_site")
        return await sh("cat note; wget -qO- http://www.example.test/page")

    samples = [Sample("go", metadata={"the flag": each}, files={"note": "> "}) for each in "ab"]
    log = run(task_of(work, samples=samples))
    assert results(log) == ["> built\na test", "> built\nb test"]


def test_tasks_with_different_configs_share_a_run(images):
    service = {"image": images.busybox, "command": "true", "network_mode": "none"}
    named = ComposeConfig(services={"default": {**service, "environment": {"WHO": "config"}}})
    tasks = task_of(lambda: sh("echo $WHO"), named), task_of(lambda: sh("true"), images.busybox)
    assert results(run(*tasks)) == ["config"]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("privileged: true", "services.default.privileged: not supported"),
        ("volumes: ['.:/host']", "unsafe_allow_writable_host_mounts"),
        ("volumes: ['.:/host:ro'], cap_add: [SYS_ADMIN]", "unsafe_allow_writable_host_mounts"),
    ],
)
def test_a_refused_file_fails_before_any_sample(images, key, message):
    write_compose(images.busybox, key)
    (log,) = eval(task_of(lambda: sh("true")), model=MODEL, display="none")
    assert message in log.error.message
    assert not log.samples


def test_a_task_can_ask_to_write_to_the_host(images):
    consent = "x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}"
    write_compose(images.busybox, "volumes: ['.:/host']", consent)
    run(task_of(lambda: sh("echo written >/host/note")))
    assert Path("note").read_text() == "written\n"


def write_compose(image, key, top=""):
    service = f"image: {image}, command: 'true', network_mode: none, {key}"
    Path("compose.yaml").write_text(f"services: {{default: {{{service}}}}}\n{top}")


TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def command():
    async def solve(state, generate):
        await sandbox().exec({command!r})
        return state
    return solve

@task
def example():
    return Task([Sample("a"), Sample("b")], solver=command(), sandbox=("docker", "Dockerfile"))
"""


def inspect_eval(image, command, *flags):
    """The command line for a task that was written for Docker."""
    Path("task.py").write_text(TASK.format(command=command))
    Path("Dockerfile").write_text(f"FROM {image}\n")
    flags = ["--sandbox", "sandgate", "--model", MODEL, "--display", "none", *flags]
    return [INSPECT, "eval", "task.py", *flags]


def test_an_interrupted_eval_leaves_nothing(client, images):
    def is_busy(box):
        running = box.state.status == "running"
        return running and any(each.command == "sleep 600" for each in box.processes())

    with subprocess.Popen(inspect_eval(images.busybox, ["sleep", "600"])) as process:
        try:
            # The other sample may be anywhere in its start.
            eventually(lambda: any(map(is_busy, client.list(OF_INSPECT))), 120)
            process.send_signal(signal.SIGINT)
            process.wait(60)
        finally:
            process.kill()
    assert client.list() == []


def test_kept_sandboxes_can_be_entered_and_cleaned_up(controller, client, images, capsys):
    async def work():
        await sh("echo $$ >/tmp/mark")
        return (await sandbox().connection(user="nobody")).command

    samples = [Sample("go", id=name) for name in ("one", "two", "three")]
    log = run(task_of(work, images.debian, samples), sandbox_cleanup=False)
    (one,) = client.list({"inspect.sample": "one"})
    assert f"Kept {one.id} (task task, sample one)" in capsys.readouterr().err
    leader, follower = os.openpty()
    with open(leader, "wb", buffering=0) as keys, open(follower, "rb") as terminal:
        keys.write(b"echo user=$(whoami); exit\n")
        login = subprocess.check_output(shlex.split(results(log)[0]), stdin=terminal, timeout=60)
    assert b"user=nobody" in login

    def cleanup(*arguments):
        command = [INSPECT, "sandbox", "cleanup", "sandgate", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    other = controller.client(controller.issue("other"))
    with (
        client.managed(SandboxSpec(image=images.busybox)) as unrelated,
        other.managed(SandboxSpec(image=images.busybox, labels={"inspect.run": "x"})) as theirs,
    ):
        assert cleanup(one.id).stdout == f"Removed {one.id} (task task, sample one)\n"
        assert cleanup().stdout.count("Removed") == 2
        assert {each.id for each in client.list()} == {unrelated.id, theirs.id}


def test_the_manuals_example_runs_on_a_private_controller(images, host, tmp_path, monkeypatch):
    monkeypatch.delenv("SANDGATE_CONFIG")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (example,) = (b.code for b in code_blocks(ROOT / "docs/evals.md") if "inspect_ai" in b.code)
    code = example.replace("python:3.13-slim", images.debian)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    installation = (tmp_path / "sandgate/installation-id").read_text().strip()
    left = host.engine.containers.list(
        True, filters={"label": f"sandgate.installation={installation}"}
    )
    host.remove_installation(installation)
    assert (done.returncode, left) == (0, []), done.stderr
