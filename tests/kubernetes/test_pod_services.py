"""Services as containers of one pod. tests/environments has what holds on every host."""

import platform

import pytest

from harness import eventually, kubernetes
from harness.kubernetes import NAMESPACE
from harness.outcomes import output, refused
from sandgate import Service


def test_an_image_alone_runs_as_its_entrypoint_user_and_directory_say(make_image, create, images):
    script = 'printf "[%s]" "$(id -u)" "$PWD" "$@"; exec sleep 999'
    words = ["", "two words", "$(HOME)", "line\nbreak"]
    # A static program by a relative path, which only the node can resolve.
    settings = {"Entrypoint": ["./sh", "-c", script, "-"], "WorkingDir": "/bin", "User": "1234"}
    service = Service(image=make_image(Cmd=words, **settings), mem_limit="64m")
    box = create(image=images.busybox, services={"My_db": service})
    expected = "".join(f"[{word}]" for word in ["1234", "/bin", *words])
    eventually(lambda: box.service("My_db").logs().text == expected)

    own, main = kubernetes.get(NAMESPACE, "pod", box.container_id)["spec"]["containers"]
    assert own["name"].startswith("my-db-")
    assert own["resources"]["limits"]["memory"] != main["resources"]["limits"]["memory"]
    assert "sleep 999" not in output(box, "ps")
    owners = [pod["metadata"].get("ownerReferences", ()) for pod in kubernetes.pods(NAMESPACE, "")]
    assert box.container_id not in [
        each["name"] for of_pod in owners for each in of_pod if each["kind"] == "Pod"
    ]


def test_an_entrypoint_that_cannot_be_read_gives_a_remedy_that_works(make_image, create, images):
    image = make_image(Entrypoint=["absent"])
    with refused("START_FAILED", "absent.*State `entrypoint`", field="services.a.entrypoint"):
        create(image=images.busybox, services={"a": Service(image=image)})
    box = create(image=images.busybox, services={"a": Service(image=image, entrypoint="sleep 999")})
    assert box.service("a").logs().exit_code is None


def test_a_service_that_cannot_be_pulled_is_named(create, images):
    service = Service(image="localhost/Not-A-Name:1", profile="hardened")
    with refused("IMAGE_NOT_FOUND", "service a: .*Not-A-Name", service="a"):
        create(image=images.busybox, services={"a": service})


@pytest.mark.parametrize(
    "fields",
    [
        {"platform": "linux/amd64" if platform.machine() == "aarch64" else "linux/arm64"},
        {"user": "postgres", "profile": "hardened"},
        {"volumes": {"/srv": {"bind": "/srv", "mode": "ro"}}},
    ],
)
def test_what_a_pod_cannot_give_a_service_is_refused_by_its_field(create, images, fields):
    services = {"a": Service(image=images.busybox, **fields)}
    with refused("UNSUPPORTED", field=f"services.a.{next(iter(fields))}"):
        create(image=images.busybox, platform=platform.machine(), services=services)
