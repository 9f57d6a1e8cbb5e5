"""Pods whose controller, or whose path to the API server, fails."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from harness import eventually, kubernetes
from harness.kubernetes import NAMESPACE
from harness.link_proxy import LinkProxy
from harness.outcomes import output, stop_reason
from sandgate import SandboxSpec


def test_the_bridge_and_the_watch_come_back_after_a_cut(controller, start_controller, images):
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = config["clusters"][0]["cluster"]
    endpoint = cluster["server"].removeprefix("https://")
    # The proxy also writes a client.toml, for which it borrows another controller's.
    server = SimpleNamespace(
        **vars(controller) | {"endpoint": endpoint, "config": controller.config}
    )
    with LinkProxy(server) as proxy:
        cluster |= {"server": f"https://{proxy.endpoint}", "tls-server-name": "kubernetes"}
        kubeconfig = proxy.config.with_name("kubeconfig")
        kubeconfig.write_text(json.dumps(config))
        client = start_controller(env={"KUBECONFIG": kubeconfig}).client()
        sandbox = client.create(SandboxSpec(image=images.busybox, user="0"))

        process = sandbox.spawn("echo run >> runs; until [ -e go ]; do sleep 0.1; done; seq 9999")
        proxy.cut()
        output(sandbox, "touch go")
        assert process.wait().stdout.split() == [b"%d" % n for n in range(1, 10000)]
        assert output(sandbox, "cat runs") == "run\n"

        proxy.stall()
        kubernetes.kubectl("delete", "pod", "-n", NAMESPACE, sandbox.container_id)
        proxy.cut()
        proxy.resume()
        assert stop_reason(sandbox) == "deleted"


def test_an_idle_pod_stops_with_its_controller_dead(start_controller, images):
    controller = start_controller()
    spec = SandboxSpec(image=images.busybox, user="0", idle_timeout_seconds=10)
    sandbox = controller.client().create(spec)
    controller.kill()

    def has_ended():
        return kubernetes.get(NAMESPACE, "pod", sandbox.container_id)["status"]["phase"] == "Failed"

    eventually(has_ended, interval=1)
    assert stop_reason(controller.start().client().get(sandbox.id)) == "idle"
    eventually(lambda: not kubernetes.get(NAMESPACE, "pod", sandbox.container_id), interval=0.5)
