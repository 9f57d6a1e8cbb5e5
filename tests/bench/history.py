"""The section that shows what the history costs a command."""

import statistics

from bench.measure import Figure, cpu_seconds, timed
from sandgate.deepagents import SandgateBackend

ROUNDS, CALLS = 40, 100
CONFIGS = {"on": "history.command_text = true", "off": "history.enabled = false"}


def history(stage):
    """`execute` through two controllers, of which one keeps a history with the commands' text."""
    controllers = {name: stage.start_controller(config) for name, config in CONFIGS.items()}
    clients = {name: controller.client() for name, controller in controllers.items()}
    backends = {
        name: SandgateBackend(client.create(stage.spec), prefer_bash=False)
        for name, client in clients.items()
    }

    def run(name):
        execute = backends[name].execute
        return [timed(lambda: execute("echo hi").output, "hi\n") for _ in range(CALLS)]

    for name in CONFIGS:
        run(name)
    before = {name: cpu_seconds(controller.pid) for name, controller in controllers.items()}
    times = {name: [] for name in CONFIGS}
    # Short turns in changing order, since the difference is smaller than the machine's drift.
    for number in range(ROUNDS):
        for name in sorted(CONFIGS, reverse=number % 2 == 0):
            times[name] += run(name)
    cpu = {name: cpu_seconds(each.pid) - before[name] for name, each in controllers.items()}

    exits = [event.exit for event in clients["on"].history() if event.kind == "command"]
    if len(exits) != (ROUNDS + 1) * CALLS or not all(exits):
        raise AssertionError(f"the history has {len(exits)} commands, or lacks an exit")

    for what, measure in {"median": statistics.median, "mean": statistics.mean}.items():
        ratio = measure(times["on"]) / measure(times["off"])
        yield Figure(f"`execute` with the history beside without, {what}", ratio, "x", 1.05)
    extra = (cpu["on"] - cpu["off"]) / (ROUNDS * CALLS)
    yield Figure("The controller's CPU time for the history of a command", extra * 1e6, "µs")
