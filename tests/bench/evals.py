"""An eval of Inspect AI, beside the same on Inspect's own Docker provider."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from bench.measure import Row
from bench.speed import OURS
from harness import CACHE, images
from harness.controller import Controllers
from harness.host import EngineHost
from hosts.engines import DOCKER_26, Docker26

DOCKER = "Inspect's Docker provider"
SAMPLES = CALLS = 20
RUNS = 3


def evals(stage):
    """An Inspect eval beside Inspect's Docker provider, each with its default concurrency."""
    engine = stage.stack.enter_context(Docker26())
    host = EngineHost("docker")
    host.engine = engine.client()
    host.load_image(images.recipes()[0])
    work = Path(stage.stack.enter_context(tempfile.TemporaryDirectory()))
    start = stage.stack.enter_context(Controllers(host, work))
    controller = start(env={"DOCKER_HOST": engine.env["DOCKER_HOST"]})

    # What Inspect writes for a task with no config.
    service = {"image": stage.image, "command": "tail -f /dev/null", "init": True}
    service |= {"network_mode": "none", "stop_grace_period": "1s"}
    (work / "compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    (work / "cli-plugins").symlink_to(DOCKER_26 / "libexec/docker/cli-plugins")
    env = engine.env | {"SANDGATE_CONFIG": str(controller.config), "DOCKER_CONFIG": str(work)}
    env |= {"PATH": f"{DOCKER_26}/bin{os.pathsep}{env['PATH']}", "XDG_DATA_HOME": str(work)}

    def seconds(provider):
        command = [
            CACHE / "frameworks-venv/bin/python",
            Path(__file__).with_name("inspect_timer.py"),
        ]
        command += [provider, work / "compose.yaml", str(SAMPLES), str(CALLS)]
        return float(subprocess.check_output(command, cwd=work, env=env).split()[-1])

    times = {OURS: [], DOCKER: []}
    for _ in range(RUNS):
        times[OURS].append(seconds("sandgate"))
        times[DOCKER].append(seconds("docker"))
    yield Row(f"An Inspect eval of {SAMPLES} samples with {CALLS} tool calls", times, {DOCKER: 5})
