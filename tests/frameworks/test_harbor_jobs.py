"""How a job of the real `harbor` command begins and ends."""

import signal

import pytest

from harness import ROOT
from harness.harbor_jobs import JOB_SECONDS, Job, load_image
from harness.markdown import code_blocks
from harness.waiting import eventually


@pytest.fixture(scope="module")
def images(images, host):
    return images._replace(busybox=load_image(host))


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller()


@pytest.fixture
def private_job(host, tmp_path):
    yield Job(tmp_path, None)
    for file in tmp_path.rglob("installation-id"):
        host.remove_installation(file.read_text().strip())


def test_the_manuals_line_runs_a_task_on_a_private_controller(private_job, images, engine):
    private_job.add("hello", images.busybox)
    (line,) = (b.code for b in code_blocks(ROOT / "docs/evals.md") if "harbor run" in b.code)
    with private_job.start(["sh", "-ec", line]) as process:
        assert process.wait(JOB_SECONDS) == 0, private_job.log.read_text()
    assert private_job.trials()["hello"].reward == 1
    (file,) = private_job.directory.rglob("installation-id")
    ours = {"label": f"sandgate.installation={file.read_text().strip()}"}
    assert engine.api.containers(all=True, filters=ours) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_an_interrupted_job_leaves_nothing(gate, images, tmp_path, number):
    job, client = Job(tmp_path, gate.config), gate.client()
    job.add("working", images.busybox, solve="touch /tmp/begun; sleep 600")
    never_ready = f"""
        services:
          main: {{depends_on: {{db: {{condition: service_healthy}}}}}}
          db:
            image: {images.busybox}
            command: sleep 600
            healthcheck: {{test: "false", interval: 10s, retries: 60}}
    """
    job.add("starting", images.busybox, files={"environment/docker-compose.yaml": never_ready})

    def both_are_under_way():
        assert not job.trials(), [trial.error for trial in job.trials().values()]
        working = [
            sandbox
            for sandbox in client.list({"harbor.session": ""})
            if sandbox.state.labels["harbor.session"].startswith("working")
            and sandbox.state.status == "running"
        ]
        running = [each for each in gate.containers() if each["State"] == "running"]
        return len(running) == 3 and working and working[0].exec("ls /tmp/begun").exit_code == 0

    with job.running() as process:
        eventually(both_are_under_way, 120, interval=0.2)
        process.send_signal(number)
        process.wait(JOB_SECONDS)
    assert gate.containers() == []


def test_a_job_with_a_bad_configuration_stops_before_its_first_trial(images, tmp_path):
    job = Job(tmp_path, tmp_path / "absent.toml")
    job.add("hello", images.busybox)
    with job.running() as process:
        assert process.wait(JOB_SECONDS) == 1
    assert "absent.toml" in job.log.read_text()
    assert "Traceback" not in job.log.read_text()
    assert job.trials() == {}
