"""The default user under `dev`, which no API of Kubernetes tells."""

import pytest

from harness import kubernetes
from harness.outcomes import output, refused
from sandgate import SandboxSpec

WHO = "id -un; id -G; touch new; stat -c %u ."


@pytest.fixture
def image(make_image):
    files = {
        "/etc/passwd": b"root:x:0:0::/:/bin/sh\napp:x:70:71::/:/bin/sh\nother:x:80:81::/:/bin/sh\n",
        "/etc/group": b"team:x:72:app\n",
    }
    return make_image(files, User="app")


def test_it_is_the_images_user_with_its_groups(image, create):
    sandbox = create(image=image, profile="dev")
    assert (sandbox.state.user, output(sandbox, WHO)) == ("app", "app\n71 72\n70\n")
    assert sandbox.exec("id -u", user="root").text == "0\n"


def test_the_spec_may_name_it(image, create):
    assert output(create(image=image, profile="dev", user="other"), WHO) == "other\n81\n80\n"
    with refused("START_FAILED", match='the image has no user "absent"'):
        create(image=image, profile="dev", user="absent")


def test_the_templates_user_comes_before_the_images(image, client_with, namespace):
    kubernetes.make_namespace(namespace, {"pod-security.kubernetes.io/enforce": "baseline"})
    client = client_with(template={"user": "90:91"})
    sandbox = client.create(SandboxSpec(image=image, profile="dev"))
    assert output(sandbox, WHO) == "sandbox\n91\n90\n"
