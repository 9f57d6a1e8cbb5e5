"""The environment's methods, called as Harbor's agents and trials call them."""

import asyncio
import contextlib
import uuid

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from harbor.models.trial.paths import TrialPaths

from harness.harbor_jobs import load_image
from sandgate import FileError, SandboxError, TransferError
from sandgate.compose import ComposeError
from sandgate.harbor import SandgateEnvironment, _calls

CLOSED = NetworkPolicy(network_mode="no-network")
PUBLIC = NetworkPolicy(network_mode="public")


@pytest.fixture(scope="module")
def images(images, host):
    return images._replace(busybox=load_image(host))


@pytest.fixture
def make(controller, images, tmp_path, monkeypatch):
    monkeypatch.setenv("SANDGATE_CONFIG", str(controller.config))
    (tmp_path / "environment").mkdir()

    def environment(task=None, **options):
        return SandgateEnvironment(
            environment_dir=tmp_path / "environment",
            environment_name="task",
            session_id=f"task__{uuid.uuid4().hex}__env",
            trial_paths=TrialPaths(tmp_path / "trial"),
            task_env_config=EnvironmentConfig(**{"docker_image": images.busybox, **(task or {})}),
            **{"network_policy": CLOSED, **options},
        )

    return environment


@contextlib.asynccontextmanager
async def started(environment, force_build=False):
    try:
        await environment.start(force_build)
        yield environment
    finally:
        await environment.stop(delete=True)


def sandboxes_of(environment, client):
    return client.list({"harbor.session": environment.session_id})


async def test_a_command_runs_under_bash_and_gives_both_streams(make, images):
    environment = make({"docker_image": images.debian}, persistent_env={"A": "job", "B": "job"})
    async with started(environment):
        command = "echo {1,2} $A $B $PWD; printf '\\xff' >&2; exit 7"
        result = await environment.exec(command, cwd="/etc", env={"B": "call"})
        assert (result.stdout, result.stderr) == ("1 2 job call /etc\n", "\ufffd")
        assert result.return_code == 7
        with pytest.raises(RuntimeError, match="Command timed out after 1 seconds"):
            await environment.exec("sleep 600", timeout_sec=1)


async def test_the_shell_is_bash_in_main_and_sh_in_a_service(make, images, tmp_path):
    service = f"{{image: '{images.debian}', command: sleep 600}}"
    source = f"services: {{main: {{cap_drop: [ALL]}}, db: {service}}}"
    (tmp_path / "environment/docker-compose.yaml").write_text(source)
    async with started(make({"docker_image": images.debian})) as environment:
        assert (await environment.exec("echo {1,2}")).stdout == "1 2\n"
        assert (await environment.service_exec("echo {1,2}", service="db")).stdout == "{1,2}\n"


async def test_a_limit_that_is_hit_gets_a_warning(make, caplog):
    async with started(make({"memory_mb": 64})) as environment:
        await environment.exec("dd if=/dev/zero of=/dev/null bs=200M count=1")
    assert "hit a limit: out_of_memory" in caplog.text


async def test_output_reaches_a_callback_while_the_command_runs(make):
    pieces = asyncio.Queue()

    async def note(text, stream):
        await pieces.put((text, stream))

    # The first write ends within a character.
    command = "printf 'a\\303'; until [ -e /go ]; do usleep 10000; done; printf '\\251'"
    async with started(make()) as environment:
        with environment.scoped_output_callback(note):
            running = asyncio.create_task(environment.exec(command))
        assert await pieces.get() == ("a", "stdout")
        await environment.exec("touch /go")
        assert (await running).stdout == "aé"
        assert await pieces.get() == ("é", "stdout")


async def test_output_over_the_limit_loses_its_middle_and_says_so(make, monkeypatch):
    monkeypatch.setattr(_calls, "MAX_OUTPUT_BYTES", 8)
    async with started(make()) as environment:
        result = await environment.exec("printf head-middle-tail")
    assert (result.stdout, result.stderr) == ("headtail", "\n[8 bytes of output left out]\n")


async def test_transfers_act_as_root_and_report_what_failed(make, tmp_path):
    (tmp_path / "key").write_text("secret")
    (tmp_path / "key").chmod(0o600)
    async with started(make()) as environment:
        with environment.with_default_user(1234):
            await environment.upload_file(tmp_path / "key", "/new/deep/key")
            assert (await environment.exec("stat -c '%u %a' /new/deep/key")).stdout == "0 600\n"
            await environment.download_file("/new/deep/key", tmp_path / "back/key")
        assert (tmp_path / "back/key").read_text() == "secret"
        with pytest.raises(FileError, match="absent"):
            await environment.download_dir("/absent", tmp_path / "absent")
        (tmp_path / "back/deep").write_text("a file in a directory's place")
        with pytest.raises(TransferError, match="deep"):
            await environment.download_dir("/new", tmp_path / "back")


async def test_the_tasks_resources_and_the_options_become_limits(make, client):
    task = {"cpus": 0.5, "memory_mb": 100, "storage_mb": 50}
    options = {"override_memory_mb": 200, "pids_limit": 99, "max_lifetime_seconds": 777}
    async with started(make(task, **options)) as environment:
        (sandbox,) = sandboxes_of(environment, client)
    limits = sandbox.state.limits
    assert (limits.cpus, limits.memory_bytes, limits.disk_bytes) == (0.5, 200 << 20, 50 << 20)
    assert (limits.pids, limits.max_lifetime_seconds) == (99, 777)
    assert sandboxes_of(environment, client) == []


async def test_a_runtime_is_passed_on(make):
    with pytest.raises(SandboxError, match="no-such-runtime"):
        await make(runtime="no-such-runtime").start(False)


async def test_an_allowlists_entries_get_every_port_and_loopback_stays_the_sandboxs(make, client):
    """Nothing is dialled."""
    hosts = ["a.localhost", "2001:db8::7", "localhost", "127.0.0.1", "::1"]
    policy = NetworkPolicy(network_mode="allowlist", allowed_hosts=hosts)
    async with started(make(network_policy=policy)) as environment:
        (sandbox,) = sandboxes_of(environment, client)
    assert set(sandbox.state.limits.allow_hosts) == {"a.localhost:*", "[2001:db8::7]:*"}


async def test_no_phase_opens_a_network_that_the_compose_file_closes(make, client, tmp_path):
    closed = "services: {main: {network_mode: none}}"
    (tmp_path / "environment/docker-compose.yaml").write_text(closed)
    async with started(make(phase_network_policies=[PUBLIC])) as environment:
        await environment.set_network_policy(PUBLIC)
        (sandbox,) = sandboxes_of(environment, client)
    assert (sandbox.state.limits.network_mode, sandbox.state.limits.allow_hosts) == ("none", ())


async def test_a_compose_files_x_sandgate_is_applied_or_refused(make, client, tmp_path):
    source = "x-sandgate: {max_lifetime_seconds: 555, allow_hosts: [a.localhost]}"
    (tmp_path / "environment/docker-compose.yaml").write_text(source)
    async with started(make(network_policy=PUBLIC)) as environment:
        (sandbox,) = sandboxes_of(environment, client)
    assert sandbox.state.limits.max_lifetime_seconds == 555
    assert sandbox.state.limits.allow_hosts
    with pytest.raises(ValueError, match="x-sandgate.allow_hosts"):
        await make(phase_network_policies=[PUBLIC]).start(False)


async def test_a_service_that_mounts_the_main_containers_logs_is_refused(make, tmp_path):
    shared = "services: {db: {image: db, volumes: ['${HOST_ARTIFACTS_PATH}:/out']}}"
    (tmp_path / "environment/docker-compose.yaml").write_text(shared)
    with pytest.raises(ComposeError, match="services.db.volumes"):
        await make().start(False)


async def test_a_service_has_its_own_settings_and_stops_alone(make, images, client, tmp_path):
    service = f"services: {{db: {{image: '{images.busybox}', command: sleep 600}}}}"
    (tmp_path / "environment/docker-compose.yaml").write_text(service)
    show = "echo $(id -un) $PWD $A"
    async with started(make({"workdir": "/srv", "env": {"A": "main's"}})) as environment:
        with environment.with_default_user("agent"):
            assert (await environment.service_exec(show, service="db")).stdout == "root /\n"
            await environment.stop_service("db")
            assert (await environment.exec(show)).stdout == "agent /srv main's\n"
        (sandbox,) = sandboxes_of(environment, client)
        assert sandbox.service("db").state.status == "stopped"


async def test_keep_containers_leaves_a_stopped_sandbox_with_its_files(make, client):
    async with started(make(keep_containers=True)) as environment:
        await environment.exec("echo kept >/evidence")
    (sandbox,) = sandboxes_of(environment, client)
    assert sandbox.state.status == "stopped"
    sandbox.start()
    assert sandbox.read_file("/evidence") == b"kept\n"
    sandbox.destroy()


async def test_force_build_prefers_the_dockerfile_to_the_image(make, images, tmp_path):
    (tmp_path / "environment/Dockerfile").write_text(f"FROM {images.busybox}\nENV BUILT=yes\n")
    for force_build, expected in ((False, "\n"), (True, "yes\n")):
        async with started(make(), force_build) as environment:
            assert (await environment.exec("echo $BUILT")).stdout == expected


async def test_a_jobs_mounts_and_extra_compose_files_apply(make, tmp_path):
    data, extra = tmp_path / "data", tmp_path / "extra.yaml"
    data.mkdir()
    (data / "input").write_text("mounted\n")
    extra.write_text("services: {main: {environment: {EXTRA: layered}}}")
    mount = {"type": "bind", "source": str(data), "target": "/data", "read_only": True}
    async with started(make(mounts=[mount], extra_docker_compose=[extra])) as environment:
        result = await environment.exec("cat /data/input; echo $EXTRA; touch /data/new")
    assert result.stdout == "mounted\nlayered\n"
    assert "Read-only" in result.stderr


RANGE = NetworkPolicy(network_mode="allowlist", allowed_hosts=["127.0.0.0/8"])


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ({"gpus": 1}, {}, "GPU"),
        ({"os": "windows"}, {}, "Windows"),
        ({"docker_image": None}, {}, "no environment definition"),
        ({"cpus": 1}, {"cpu_enforcement_policy": ResourceMode.GUARANTEE}, "request"),
        ({}, {"network_policy": RANGE}, "CIDR"),
        ({}, {"auto_mounting": True}, "host mounts"),
        ({}, {"pid_limit": 5}, "Unknown option 'pid_limit'"),
    ],
)
def test_what_cannot_hold_is_refused_before_the_start(make, task, options, cause):
    with pytest.raises((ValueError, RuntimeError, FileNotFoundError), match=cause):
        make(task, **options)
