"""The controller as its operator meets it: start, config, logs, metrics, reloads and the drain."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import grpc
import pytest
from certificates import channel, files_of, who_am_i
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness import eventually, program
from harness.controller import StartError
from sandgate import SandboxError, SandboxSpec
from sandgate.v1 import files_pb2, files_pb2_grpc, processes_pb2, processes_pb2_grpc

MONITORED = """
log.format = "json"
monitoring.listen = "127.0.0.1:0"
"""
HEALTH = health_pb2.HealthCheckResponse


def run(*args, **options):
    command = [program("sandgate-controller"), *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def logged(controller, message):
    """The whole lines of a JSON log that have this message."""
    lines = map(json.loads, controller.log_text().split("\n")[:-1])
    return [line for line in lines if line["message"].startswith(message)]


def fetch(controller, path):
    address = eventually(lambda: logged(controller, "monitoring"))[-1]["address"]
    connection = HTTPConnection(address, timeout=60)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def metrics(controller):
    _, page = fetch(controller, "/metrics")
    assert page.endswith("# EOF\n")
    samples = (line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    return {name.removeprefix("sandgate_"): float(value) for name, value in samples}


@pytest.mark.not_on("kubernetes", reason="with no config the runtime is Docker")
def test_it_serves_from_the_default_directory_and_ends_with_stdin(host, tmp_path):
    env = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
    env.pop("SANDGATE_CONFIG", None)
    command = [program("sandgate-controller"), "serve", "--listen=localhost:0", "--exit-with-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as serve:
        assert re.fullmatch(rb"listening on \S+:[1-9]\d*\n", serve.stdout.readline())
        listed = subprocess.run([program("sandgate"), "ls"], env=env, capture_output=True)
        assert serve.communicate(timeout=60) == (b"", None)
    host.remove_installation((tmp_path / "sandgate/installation-id").read_text().strip())
    assert (listed.returncode, serve.returncode) == (0, 0), listed.stderr


def test_a_bad_config_or_policy_stops_the_start_with_its_line(tmp_path):
    config, policy = tmp_path / "controller.toml", tmp_path / "policy.toml"
    policy.write_text("\n\nnonsense = 1\n")
    for text, complaint in [
        ("\ufeff\r\n[limits]\r\nconections = 3\r\n", f"{config}: line 3: unknown field `conect"),
        ('policy = "policy.toml"', f"{policy}: line 3: "),
        ('policy = "absent.toml"', f"cannot read {tmp_path}/absent.toml"),
        ('log.audit_file = "no/audit"', f"cannot write {tmp_path}/no/audit"),
        ('client_folders = [{ identity = "a", dir = "." }]', "overlaps the state directory"),
    ]:
        config.write_bytes(text.encode())
        done = run("serve", "--config", config, "--state-dir", tmp_path, "--listen=127.0.0.1:0")
        assert (done.returncode, done.stdout) == (1, "")
        assert complaint in done.stderr


def test_a_start_that_fails_says_why_and_redirects_no_client(controller, tmp_path):
    no_engine = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    for options, complaint in [
        (["--listen", controller.endpoint], f"cannot listen on {controller.endpoint}"),
        (["--listen", "127.0.0.1:0"], "absent.sock"),
        (["--installation-id", "Not/Valid"], "lower-case letters and digits"),
    ]:
        done = run("serve", "--state-dir", tmp_path, *options, env=no_engine)
        assert done.returncode != 0
        assert complaint in done.stderr
        assert not (tmp_path / "client.toml").exists()


def test_replicas_with_one_key_file_are_one_installation(start_controller, images, tmp_path):
    key = tmp_path / "key"
    key.write_text("too short\n")
    config = f'installation_key_file = "{key}"'
    with pytest.raises(StartError, match="shorter than 32 bytes"):
        start_controller(config)

    key.write_text(os.urandom(32).hex())
    first, second = start_controller(config), start_controller(config)
    sandbox = first.client().create(SandboxSpec(image=images.busybox))
    assert second.client().get(sandbox.id).exec("echo shared").stdout == b"shared\n"


def test_help_has_examples_and_bash_completes_a_flag():
    for command in [[], ["serve"], ["issue"]]:
        assert "Examples:\n  sandgate-controller " in run(*command, "--help").stdout
    script = run("completions", "bash").stdout
    script += """
        COMP_WORDS=(sandgate-controller serve --lis) COMP_CWORD=2
        function=$(complete -p sandgate-controller | grep -o '_sandgate[^ ]*')
        $function sandgate-controller --lis serve
        echo "$COMPREPLY"
    """
    shell = subprocess.run(["bash"], input=script, text=True, capture_output=True)
    assert shell.stdout == "--listen\n", shell.stderr


def test_health_and_reflection_cover_the_api(controller):
    over = controller.channel()
    services = ProtoReflectionDescriptorDatabase(over).get_services()
    ours = [name for name in services if name.startswith("sandgate.")]
    names = ["Access", "Builds", "Files", "History", "Network", "Processes", "Sandboxes"]
    assert sorted(ours) == [f"sandgate.v1.{name}" for name in names]
    for name in ["", *ours]:
        request = health_pb2.HealthCheckRequest(service=name)
        assert health_pb2_grpc.HealthStub(over).Check(request).status == HEALTH.SERVING


def test_metrics_count_calls_denials_sandboxes_and_pools(start_controller, images):
    pool = f'[[sandboxes.pools]]\nname = "warm"\nsize = 1\nspec = {{ image = "{images.empty}" }}'
    controller = start_controller(MONITORED + pool)
    assert fetch(controller, "/healthz") == fetch(controller, "/readyz") == (200, "ok\n")
    assert fetch(controller, "/")[0] == 404

    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    for _ in range(3):
        sandbox.exec("true")
    with pytest.raises(SandboxError):
        controller.client(controller.issue("agent")).adopt("anything")
    with channel(controller.endpoint, files_of(controller.config)["ca"].read_bytes()) as stranger:
        who_am_i(stranger)

    expected = {
        'calls_total{method="Exec",outcome="OK"}': 3,
        'call_duration_seconds_count{method="Exec"}': 3,
        'denials_total{method="AdoptSandbox",reason="CAPABILITY_MISSING"}': 1,
        'refused_connections_total{cause="no_certificate"}': 1,
        'sandboxes{status="running"}': 1,
        'sandboxes{status="stopped"}': 0,
        'pool_size{pool="warm"}': 1,
        'pool_ready{pool="warm"}': 1,
        "connections": 2,
    }
    eventually(lambda: expected.items() <= metrics(controller).items())


def doctor_on_policy(config):
    command = [program("sandgate"), "doctor", "--json", "--config", config]
    checks = json.loads(subprocess.run(command, capture_output=True).stdout)
    return [check["detail"] for check in checks if check["name"] == "policy"]


def test_a_bad_policy_keeps_the_old_and_shows_in_the_metrics_and_to_the_doctor(start_controller):
    policy = '[identities.agent]\ncapabilities = ["inspect"]\n'
    controller = start_controller(MONITORED, policy=policy)
    agent = controller.client(controller.issue("agent"))

    controller.write_policy(policy + "nonsense = 1\n")
    [complaint] = eventually(lambda: logged(controller, "policy not reloaded"))
    assert "policy.toml: line 3" in complaint["error"]
    assert metrics(controller)['reload_failed{subject="policy"}'] == 1
    assert list(agent.list()) == []
    [for_admin], [for_agent] = map(doctor_on_policy, (controller.config, controller.issue("agent")))
    assert "policy.toml: line 3" in for_admin
    assert "policy.toml" not in for_agent

    controller.write_policy(policy.replace("inspect", "exec"))
    controller.process.send_signal(signal.SIGHUP)
    eventually(lambda: logged(controller, "policy reloaded"))
    assert metrics(controller)['reload_failed{subject="policy"}'] == 0
    assert doctor_on_policy(controller.config) == []
    with pytest.raises(SandboxError, match="inspect"):
        list(agent.list())


def test_no_audit_line_is_lost_to_rotation_or_to_the_end(start_controller, tmp_path):
    audit, rotated = tmp_path / "audit", tmp_path / "audit.1"
    controller = start_controller(f'[log]\nlevel = "error"\naudit_file = "{audit}"')
    over = controller.channel()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(who_am_i, [over] * 200))
        audit.rename(rotated)
        list(pool.map(who_am_i, [over] * 200))
    assert controller.stop() == 0

    lines = [json.loads(line) for line in (rotated.read_text() + audit.read_text()).splitlines()]
    assert {(line["identity"], line["verb"]) for line in lines} == {("admin", "WhoAmI")}
    assert len({line["request_id"] for line in lines}) == len(lines) == 400
    assert audit.stat().st_mode & 0o777 == 0o600
    assert controller.log_text() == ""


def test_audit_lines_go_to_stderr_when_their_file_cannot_be_written(start_controller, tmp_path):
    (tmp_path / "logs").mkdir()
    controller = start_controller(f'log.audit_file = "{tmp_path}/logs/audit"')
    (tmp_path / "logs").rename(tmp_path / "gone")
    who_am_i(controller.channel())
    eventually(lambda: '"verb":"WhoAmI"' in controller.log_text())


def test_even_the_debug_log_holds_no_secret_and_no_colour(start_controller, images):
    controller = start_controller(args=["--log-level", "debug"])
    spec = SandboxSpec(image=images.busybox, env={"KEY": "hunter2"})
    controller.client().create(spec).exec("echo hunter2", env={"OTHER": "hunter2"})
    assert controller.stop() == 0
    assert '"verb":"Exec"' in controller.log_text()
    assert not re.search("hunter2|\x1b", controller.log_text())


def test_a_drain_ends_streams_and_lets_an_upload_finish(start_controller, images):
    controller = start_controller(MONITORED + 'shutdown.timeout = "10m"')
    sandbox = controller.client().create(SandboxSpec(image=images.busybox))
    over, drained = controller.channel(), threading.Event()

    def upload():
        header = files_pb2.EntryHeader(path="/workspace/late")
        yield files_pb2.PutFilesRequest(sandbox_id=sandbox.id, parts=[{"header": header}])
        drained.wait(120)
        yield files_pb2.PutFilesRequest(parts=[{"data": b"whole", "last": True}])

    uploaded = files_pb2_grpc.FilesStub(over).PutFiles.future(upload(), timeout=120)
    request = processes_pb2.ExecRequest(sandbox_id=sandbox.id, command="sleep 600")
    events = processes_pb2_grpc.ProcessesStub(over).Exec(request, timeout=120)
    next(events)

    controller.process.terminate()
    with pytest.raises(grpc.RpcError) as ended:
        list(events)
    assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
    assert fetch(controller, "/readyz")[0] == 503
    assert fetch(controller, "/healthz")[0] == 200
    assert who_am_i(controller.channel()).code() == grpc.StatusCode.UNAVAILABLE

    drained.set()
    uploaded.result()
    assert controller.process.wait(60) == 0
    controller.kill()
    assert controller.start().client().get(sandbox.id).read_file("late") == b"whole"


def test_calls_are_served_during_the_delay_and_a_second_signal_ends_it(start_controller):
    controller = start_controller(MONITORED + 'shutdown.delay = "10m"')
    controller.process.terminate()
    eventually(lambda: fetch(controller, "/readyz")[0] == 503)
    over = controller.channel()
    assert who_am_i(over) == "admin"
    health = health_pb2_grpc.HealthStub(over).Check(health_pb2.HealthCheckRequest())
    assert health.status == HEALTH.NOT_SERVING
    assert controller.stop() == 0
    assert logged(controller, "stopped without draining")


def test_a_call_that_never_ends_is_cut_at_the_timeout_and_audited(start_controller):
    controller = start_controller(MONITORED + 'shutdown.timeout = "100ms"')
    over, done = controller.channel(), threading.Event()
    never = (request for _ in iter(done.wait, True) for request in ())
    upload = files_pb2_grpc.FilesStub(over).PutFiles.future(never, timeout=120)
    try:
        assert who_am_i(over) == "admin"
        assert controller.stop() == 0
    finally:
        done.set()
    assert upload.code() == grpc.StatusCode.UNAVAILABLE
    assert logged(controller, "calls cut")
    assert [line["verb"] for line in logged(controller, "call") if "verb" in line][-1] == "PutFiles"


def test_a_service_manager_is_told_when_it_serves(start_controller, tmp_path_factory):
    path = tmp_path_factory.mktemp("n") / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(path))
        manager.settimeout(60)
        start_controller(env={"NOTIFY_SOCKET": path})
        assert manager.recv(64) == b"READY=1"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
def test_the_limit_on_open_files_is_raised(start_controller):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        controller = start_controller()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(controller.pid, resource.RLIMIT_NOFILE) == (hard, hard)
