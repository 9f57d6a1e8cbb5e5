"""One job of the real `harbor` command, with the oracle agent on a task of each kind."""

import json

import pytest
from loopback_servers import file_server

from harness import ROOT
from harness.harbor_jobs import Job, load_image
from harness.host import remove_container
from harness.markdown import code_blocks
from harness.waiting import eventually

CONFIG = '[sandboxes.egress]\nupstream_proxy = ""'

DOCKERFILE = """
FROM {image}
RUN mkdir /app && chown app /app && wget -qO /fetched http://{neighbour}/
COPY entry.sh /etc/app/
ENV FROM_IMAGE=built
WORKDIR /app
USER app
ENTRYPOINT ["sh", "/etc/app/entry.sh"]
CMD ["false"]
"""
ENTRY = 'echo "$(id -un) $GREETING: $*" >started.new; mv started.new started; exec "$@"'

COMPOSE = """
services:
  main:
    build:
      context: ${CONTEXT_DIR}
    image: ${MAIN_IMAGE_NAME}
    environment:
      - SHOP=http://shop:${PORT}
    depends_on:
      shop:
        condition: service_healthy
  shop:
    image: IMAGE
    command: sh -c "mkdir /www; echo 42 >/www/price; exec httpd -f -p ${PORT} -h /www"
    expose: ["8000"]
    healthcheck:
      test: ["CMD", "wget", "-qO-", "http://127.0.0.1:8000/price"]
      interval: 1s
      retries: 60
"""
OLD_COMPOSE = """
services:
  main:
    image: ${PREBUILT_IMAGE_NAME}
    command: ["sh", "-c", "sleep infinity"]
    network_mode: ${NETWORK_MODE:-none}
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
    deploy:
      resources:
        limits:
          cpus: ${CPUS}
          memory: ${MEMORY}
"""
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>&-"
# Prints `up` or `down`, by whether the server that the agent left in the main container answers.
PROBE_MAIN = "wget -qO /dev/null http://main:8001/answer && echo up || echo down"


def add_image_tasks(job, images):
    job.add(
        "prebuilt",
        images.debian,
        solve='pwd; cat data.txt; echo "$GREETING $HINT"',
        check='echo "$GREETING $RUBRIC ${HINT:-no hint}"',
        files={"environment/data.txt": "loose file\n"},
        environment={"workdir": "/srv/task", "env": {"GREETING": "${FROM_HOST}"}},
        solution={"env": {"HINT": "hint"}},
        verifier={"env": {"RUBRIC": "rubric"}},
    )
    job.add("wrong", images.busybox, answer="echo 41 >/tmp/answer; exit 3")
    job.add("bad-image", "localhost/Not A Name")
    job.add(
        "outputs",
        images.debian,
        solve="mkdir -p /out/cache /logs/agent/deep; echo trace >/logs/agent/deep/trace.txt\n"
        "echo published >/logs/artifacts/report.txt; echo one >/one.txt; chmod 0 /one.txt\n"
        "echo kept >/out/kept.txt; echo junk >/out/cache/junk.txt",
        check="mkfifo /logs/verifier/pipe; echo details >/logs/verifier/details.txt",
        artifacts=[
            {"source": "/one.txt", "destination": "one.txt"},
            {"source": "/out", "destination": "out", "exclude": ["cache"]},
            "/absent.txt",
        ],
    )
    job.add(
        "slow-agent",
        images.busybox,
        solve="echo begun; sleep 600 & sleep 600",
        check="ps | grep -c 'sleep 60[0]'",
        agent={"timeout_sec": 3},
    )
    job.add("slow-verifier", images.busybox, check="sleep 600", verifier={"timeout_sec": 1})
    job.add(
        "memory",
        images.busybox,
        solve=f"{MEMORY_LIMIT}; dd if=/dev/zero of=/dev/null bs=200M count=1 2>&-; echo $?",
        environment={"memory_mb": 64},
    )


def add_built_tasks(job, images, neighbour):
    built = {
        "environment/Dockerfile": DOCKERFILE.format(image=images.busybox, neighbour=neighbour),
        "environment/entry.sh": ENTRY,
    }
    job.add(
        "dockerfile",
        solve="cat started; id -un; pwd; echo $FROM_IMAGE; cat /fetched",
        files=built,
        environment={
            "env": {"GREETING": "hello"},
            "healthcheck": {"command": "test -e started", "interval_sec": 0.1, "retries": 600},
        },
    )
    job.add(
        "users",
        solve="id -un; touch /app/mine 2>&- || echo refused",
        check="id -un; stat -c %U /tmp/answer",
        files=built,
        agent={"user": "agent"},
        verifier={"user": 1003},
    )
    job.add(
        "bad-build",
        files={"environment/Dockerfile": f"FROM {images.busybox}\nRUN echo no-$((6*7)); false\n"},
    )
    job.add(
        "compose",
        answer="wget -qO /tmp/answer $SHOP/price; httpd -p 8001 -h /tmp",
        check="ls /app 2>&- || echo elsewhere",
        files={
            **built,
            "environment/docker-compose.yaml": COMPOSE.replace("IMAGE\n", f"{images.busybox}\n"),
            "tests/Dockerfile": f"FROM {images.busybox}\nCOPY test.sh /tests/\n",
        },
        environment={"env": {"PORT": "8000"}, "storage_mb": 1024},
        artifacts=[
            "/tmp/answer",
            {"source": "/tmp/before.txt", "destination": "before.txt"},
            {"source": "/www", "destination": "www", "service": "shop"},
            {"source": "/tmp/after.txt", "destination": "after.txt", "service": "shop"},
        ],
        verifier={
            "environment_mode": "separate",
            "collect": [
                {"command": f"({PROBE_MAIN}) >/tmp/before.txt"},
                {"command": f"({PROBE_MAIN}) >/tmp/after.txt", "service": "shop"},
            ],
        },
    )
    job.add(
        "old-compose",
        images.busybox,
        solve=f"{MEMORY_LIMIT}; ls /sys/class/net",
        files={"environment/docker-compose.yaml": OLD_COMPOSE},
        environment={"cpus": 1, "memory_mb": 128, "network_mode": "public"},
    )
    job.add(
        "privileged",
        images.busybox,
        files={"environment/docker-compose.yaml": "services: {main: {privileged: true}}"},
    )


def add_network_tasks(job, images, port, neighbour):
    curl = "curl -s -m 60 -o /dev/null -w '%{http_code}\\n'"

    def fetch(*hosts):
        """Prints the status for each name of this machine, asked through the proxy."""
        return "\n".join(f"{curl} --noproxy '' http://{host}:{port}/" for host in hosts)

    plain, around = f"{curl} http://{neighbour}/", f"{curl} --noproxy '*' http://{neighbour}/"
    job.add("public", images.debian, solve=around, environment={"network_mode": "public"})
    job.add("no-network", images.debian, solve=f"{plain}\n{around}")
    job.add(
        "allowlist",
        images.debian,
        solve="\n".join([fetch("a.localhost", "x.b.localhost", "c.localhost"), plain, around]),
        environment={
            "network_mode": "allowlist",
            "allowed_hosts": ["a.localhost", "*.b.localhost", neighbour],
        },
    )
    both = fetch("a.localhost", "c.localhost")
    job.add(
        "phases",
        images.debian,
        solve=both,
        check=both,
        environment={"network_mode": "public"},
        agent={"network_mode": "allowlist", "allowed_hosts": ["a.localhost"]},
    )
    job.add(
        "opened-and-closed",
        images.debian,
        solve=both,
        check=both,
        agent={"network_mode": "public"},
    )


@pytest.fixture(scope="module")
def images(images, host):
    return images._replace(busybox=load_image(host))


@pytest.fixture(scope="module")
def neighbour(engine, images):
    """The address of a web server in a container on the engine's default network."""
    command = ["sh", "-c", "echo hi >/tmp/index.html; httpd -p 80 -h /tmp; echo up; sleep 3600"]
    container = engine.containers.create(images.busybox, command)
    try:
        container.start()
        eventually(container.logs)
        container.reload()
        (network,) = container.attrs["NetworkSettings"]["Networks"].values()
        yield network["IPAddress"]
    finally:
        remove_container(engine, container.id)


@pytest.fixture(scope="module")
def gate(start_module_controller, neighbour):
    (policy,) = (each for each in code_blocks(ROOT / "docs/evals.md") if each.language == "toml")
    addresses = f'private_addresses = ["127.0.0.1", "{neighbour}"]'
    return start_module_controller(CONFIG, policy.code + addresses)


@pytest.fixture(scope="module")
def trials(gate, images, neighbour, tmp_path_factory):
    """The job runs as an identity that has only what the manual grants."""
    job = Job(tmp_path_factory.mktemp("job"), gate.issue("evals"))
    job.env["FROM_HOST"] = "costs $5"
    with file_server(tmp_path_factory.mktemp("site")) as site:
        add_image_tasks(job, images)
        add_built_tasks(job, images, neighbour)
        add_network_tasks(job, images, site.port, neighbour)
        return job.run()


@pytest.mark.parametrize(
    "name",
    [
        "prebuilt",
        "outputs",
        "memory",
        "dockerfile",
        "users",
        "compose",
        "old-compose",
        "public",
        "no-network",
        "allowlist",
        "phases",
        "opened-and-closed",
    ],
)
def test_the_oracle_earns_a_reward_of_1(trials, name):
    assert (trials[name].error, trials[name].reward) == (None, 1)


def test_a_wrong_solution_earns_0(trials):
    assert (trials["wrong"].error, trials["wrong"].reward) == (None, 0)
    assert trials["wrong"].text("agent/exit-code.txt") == "3"


def test_a_prebuilt_image_gets_the_tasks_files_and_each_phases_variables(trials):
    assert trials["prebuilt"].agent_lines == ["/srv/task", "loose file", "costs $5 hint"]
    assert trials["prebuilt"].verifier_lines == ["costs $5 rubric no hint"]


def test_a_dockerfile_is_built_with_a_network_and_its_settings_apply(trials):
    started = "app hello: sh -c sleep infinity"
    assert trials["dockerfile"].agent_lines == [started, "app", "/app", "built", "hi"]


def test_agent_and_verifier_run_as_their_own_users(trials):
    assert trials["users"].agent_lines == ["agent", "refused"]
    assert trials["users"].verifier_lines == ["judge", "agent"]


def test_a_separate_verifier_has_a_sandbox_of_its_own(trials):
    assert trials["compose"].verifier_lines == ["elsewhere"]


def test_a_service_gives_its_artifacts_once_the_agents_processes_have_ended(trials):
    assert trials["compose"].text("artifacts/before.txt") == "up\n"
    assert trials["compose"].text("artifacts/after.txt") == "down\n"
    assert trials["compose"].text("artifacts/www/price") == "42\n"


def test_a_compose_file_from_harbors_old_template_keeps_its_limit_and_closed_network(trials):
    assert trials["old-compose"].agent_lines == [str(128 << 20), "lo"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("privileged", "privileged"), ("bad-build", "no-42"), ("bad-image", "Not A Name")],
)
def test_a_task_that_cannot_start_fails_alone_and_says_why(trials, name, cause):
    assert cause in trials[name].error


def test_logs_and_artifacts_come_back(trials):
    trial = trials["outputs"]
    assert trial.text("agent/deep/trace.txt") == "trace\n"
    assert trial.text("verifier/details.txt") == "details\n"
    assert trial.text("artifacts/logs/artifacts/report.txt") == "published\n"
    assert trial.text("artifacts/one.txt") == "one\n"
    assert [path.name for path in trial.directory.glob("artifacts/out/*")] == ["kept.txt"]
    manifest = json.loads(trial.text("artifacts/manifest.json"))
    assert [each["source"] for each in manifest if each["status"] != "ok"] == ["/absent.txt"]


def test_an_agents_timeout_ends_its_processes_and_keeps_its_log(trials):
    trial = trials["slow-agent"]
    assert trial.error.startswith("AgentTimeoutError")
    assert (trial.agent_lines, trial.verifier_lines, trial.reward) == (["begun"], ["0"], 0)


def test_a_verifiers_timeout_is_reported_as_one(trials):
    assert trials["slow-verifier"].error.startswith("VerifierTimeoutError")


def test_the_tasks_memory_is_a_limit(trials):
    lines = trials["memory"].agent_lines
    assert (lines[0], lines[-1]) == (str(64 << 20), "137")


@pytest.mark.parametrize(
    ("name", "agent", "verifier"),
    [
        ("public", "200", ""),
        ("no-network", "000 000", ""),
        ("allowlist", "200 200 403 200 000", ""),
        ("phases", "200 403", "200 200"),
        ("opened-and-closed", "200 200", "403 403"),
    ],
)
def test_each_phase_reaches_what_its_network_mode_allows(trials, name, agent, verifier):
    assert trials[name].agent_lines == agent.split()
    assert trials[name].verifier_lines == verifier.split()


def test_the_job_leaves_no_container(trials, gate):
    assert gate.containers() == []
