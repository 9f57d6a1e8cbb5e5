"""Task folders for Harbor, and jobs of the real `harbor` command on them."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from harness import images
from harness.controller import merged
from harness.paths import program
from harness.waiting import SLOWDOWN

JOB_SECONDS = 280 * SLOWDOWN
SOLVE = "echo 42 >/tmp/answer"
GRADE = "grep -qsx 42 /tmp/answer && r=1 || r=0; echo $r >/logs/verifier/reward.txt"
USERS = {"root": 0, "app": 1001, "agent": 1002, "judge": 1003}


def load_image(host):
    """Gives the name of a busybox image with accounts, since Harbor asks for `root` by name."""
    passwd = "".join(f"{name}:x:{uid}:{uid}::/tmp:/bin/sh\n" for name, uid in USERS.items())

    def write_root(root):
        root.write_bytes(images.busybox_with({"/etc/passwd": passwd.encode()}))

    recipe = images.Recipe("accounts", (images.recipes()[1].digest, passwd), write_root)
    host.load_image(recipe)
    return recipe.tag


@dataclass(frozen=True)
class Trial:
    directory: Path

    @property
    def result(self):
        return json.loads(self.text("result.json"))

    @property
    def reward(self):
        assert self.result["verifier_result"], self.text("exception.txt")
        return self.result["verifier_result"]["rewards"]["reward"]

    @property
    def error(self):
        """The exception's type and message, or None."""
        info = self.result["exception_info"]
        return info and f"{info['exception_type']}: {info['exception_message']}"

    @property
    def agent_lines(self):
        assert (self.directory / "agent/oracle.txt").exists(), self.error
        return self.text("agent/oracle.txt").splitlines()

    @property
    def verifier_lines(self):
        return self.text("verifier/test-stdout.txt").splitlines()

    def text(self, path):
        return (self.directory / path).read_text()


class Job:
    """A folder of tasks. `config` is a client.toml, or None for a private controller."""

    def __init__(self, directory, config):
        self.directory = directory
        self.log = directory / "harbor.log"
        self.env = {
            **{key: value for key, value in os.environ.items() if key != "SANDGATE_CONFIG"},
            **({"SANDGATE_CONFIG": str(config)} if config else {}),
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "HOME": str(directory),
            "XDG_STATE_HOME": str(directory / "state"),
            "PATH": os.pathsep.join(
                map(str, [program("sandgate").parent, Path(sys.executable).parent, os.defpath])
            ),
        }

    def add(self, name, image=None, *, solve="", check="", answer=SOLVE, files=None, **settings):
        """Writes a task. `solve` runs before the answer is written, and `check` before grading.

        `settings` are the tables of task.toml. A task has no network unless they give it one.
        """
        environment = {"network_mode": "no-network", **({"docker_image": image} if image else {})}
        content = {
            "instruction.md": "Write 42 to /tmp/answer.\n",
            "task.toml": tomli_w.dumps(merged({"environment": environment}, settings)),
            "solution/solve.sh": f"#!/bin/sh\n{solve}\n{answer}\n",
            "tests/test.sh": f"#!/bin/sh\n{check}\n{GRADE}\n",
            **(files or {}),
        }
        task = self.directory / "tasks" / name
        (task / "environment").mkdir(parents=True)
        for path, text in content.items():
            (task / path).parent.mkdir(parents=True, exist_ok=True)
            (task / path).write_text(text)

    @contextlib.contextmanager
    def running(self, *args):
        command = ["harbor", "run", "-p", "tasks", "-a", "oracle", "--yes", *args]
        with self.start([*command, "-e", "sandgate.harbor:SandgateEnvironment"]) as process:
            yield process

    @contextlib.contextmanager
    def start(self, command):
        with self.log.open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def run(self, *args):
        with self.running(*args) as process:
            assert process.wait(JOB_SECONDS) == 0, self.log.read_text()
        return self.trials()

    def trials(self):
        """By the task's name."""
        found = (Trial(path.parent) for path in self.directory.glob("jobs/*/*/result.json"))
        return {trial.result["task_name"]: trial for trial in found}
