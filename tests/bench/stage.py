"""What the sections share, each part started when it is first needed."""

import functools

from bench import rivals
from harness import images
from sandgate import SandboxSpec
from sandgate.deepagents import SandgateBackend


class Stage:
    def __init__(self, stack, host, start_controller):
        self.stack = stack
        self.host = host
        self.start_controller = start_controller
        self.image = images.load(host).debian
        self.spec = SandboxSpec(image=self.image)

    @functools.cached_property
    def controller(self):
        return self.start_controller()

    @functools.cached_property
    def client(self):
        return self.controller.client()

    def tenant(self, config=""):
        """A new controller, and the client of an identity with a quota, which `admin` lacks."""
        policy = "[identities.tenant]\nmax_sandboxes = 1000"
        controller = self.start_controller(config, policy=policy)
        return controller, controller.client(controller.issue("tenant"))

    @functools.cached_property
    def sandbox(self):
        return self.client.create(self.spec)

    @functools.cached_property
    def backend(self):
        """Under sh, as its rivals are."""
        return SandgateBackend(self.sandbox, prefer_bash=False)

    @functools.cached_property
    def run_container(self):
        sleeper = rivals.hardened(self.host.engine, self.image, ["sleep", "3600"], init=True)
        return self.stack.enter_context(sleeper)

    @functools.cached_property
    def engine_exec(self):
        return rivals.EngineExec(self.run_container())

    @functools.cached_property
    def swe_rex(self):
        return rivals.SweRex(self.stack, self.host.engine, self.image)

    def pid_of(self, container_id):
        return self.host.engine.api.inspect_container(container_id)["State"]["Pid"]
