"""A pytest plugin that deselects the tests that do not apply to this host, and reports why."""

from collections import Counter

import pytest

from harness.host import ENGINES, HOSTS, host_name

LEFT_OUT = pytest.StashKey[dict]()


def reason_to_leave_out(item, host):
    names = {host, "podman"} if host == "rootless" else {host}
    for mark in item.iter_markers():
        if mark.name not in ("not_on", "only_on"):
            continue
        if not mark.args or not set(mark.args) <= set(HOSTS) or "reason" not in mark.kwargs:
            raise pytest.UsageError(f"{item.nodeid}: {mark.name} takes some of {HOSTS} and reason=")
        if bool(names & set(mark.args)) == (mark.name == "not_on"):
            return mark.kwargs["reason"]
    if host not in ENGINES and "engine" in item.fixturenames:
        return "it uses Docker's API"
    if host == "remote" and "engine_proxy" in item.fixturenames:
        return "it reads the engine's requests, which TLS hides"
    return None


def pytest_collection_modifyitems(config, items):
    reasons = {item: reason_to_leave_out(item, host_name()) for item in items}
    items[:] = [item for item, reason in reasons.items() if not reason]
    config.hook.pytest_deselected(items=[item for item, reason in reasons.items() if reason])
    config.stash[LEFT_OUT] = dict(Counter(filter(None, reasons.values())))
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = config.stash[LEFT_OUT]


def pytest_testnodedown(node):
    # Under xdist only the workers collect, and each of them collects everything.
    if left_out := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[LEFT_OUT] = left_out


def pytest_terminal_summary(terminalreporter, config):
    for reason, count in sorted(config.stash.get(LEFT_OUT, {}).items()):
        terminalreporter.line(f"not on {host_name()}: {count} deselected, because {reason}")
