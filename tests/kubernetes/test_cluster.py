"""What the other tests rely on, in the cluster and in the harness."""

from pathlib import Path

from harness import eventually, kubernetes
from harness.controller import Controller
from harness.kubernetes import NAMESPACE
from harness.outcomes import output


def test_the_calls_of_one_client_reach_both_replicas(controller, create, images):
    sandbox = create(image=images.busybox, user="0")
    for _ in range(6):
        sandbox.exec("true")
    for log in (Controller.log_text(controller), controller.second.log_text()):
        assert sum(sandbox.id in line and "Exec" in line for line in log.splitlines()) >= 2


def test_a_volume_is_provisioned_for_its_user_and_deleted_with_its_claim(create, images, unique):
    kubernetes.make_claim(unique)
    volumes = {unique: {"bind": "/data", "mode": "rw"}}
    sandbox = create(image=images.busybox, user="1234", volumes=volumes)
    output(sandbox, "echo kept > /data/note")
    name = kubernetes.get(NAMESPACE, "pvc", unique)["spec"]["volumeName"]
    directory = Path(kubernetes.get(NAMESPACE, "pv", name)["spec"]["local"]["path"])
    assert (directory / "note").read_text() == "kept\n"

    sandbox.destroy()
    kubernetes.kubectl("delete", "pvc", "-n", NAMESPACE, unique)
    eventually(lambda: not kubernetes.get(NAMESPACE, "pv", name), interval=0.5)
    assert not directory.exists()
