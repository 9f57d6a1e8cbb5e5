"""Builds of callers who are not administrators."""

import base64
import json
import os

import pytest
from raw_calls import Caller

from harness import eventually
from harness.dockerfiles import NEEDS_AN_ENGINE, STAMP, printed, unnamed_images, write
from harness.outcomes import refused
from harness.registry import PASSWORD, USER, Registry
from sandgate import SandboxError, SandboxSpec

pytestmark = NEEDS_AN_ENGINE

POLICY = """
[default]
capabilities = ["build", "create", "destroy", "exec", "snapshot"]
[identities]
listed.images = ["localhost/sandgate-test-busybox"]
online.networks = ["default"]
small = { max_memory = "64m", max_cpus = 0.5, max_lifetime = "10m", max_snapshots = 1 }
tiny.max_snapshot_size = "1m"
confined.required_runtime = "runsc"
"""


@pytest.fixture(scope="module")
def controller(start_module_controller):
    return start_module_controller(policy=POLICY)


@pytest.fixture(scope="module")
def client_of(controller):
    return lambda name: controller.client(controller.issue(name))


def test_no_policy_grants_it_by_default(start_controller, tmp_path):
    controller = start_controller()
    with refused("CAPABILITY_MISSING", capability="build"):
        controller.client(controller.issue("alice")).build(write(tmp_path, "FROM scratch"))


@pytest.mark.parametrize(
    "dockerfile",
    [
        "FROM {other}",
        "ARG BASE={allowed}\nFROM $BASE",
        "FROM {allowed}\nCOPY --from={other} /bin/sh /",
        "FROM {allowed}\nARG BASE\nCOPY --from=$BASE /bin/sh /",
        "FROM {other} AS a\nFROM {allowed}\nCOPY --from=a /bin/sh /",
    ],
)
def test_every_image_obeys_the_policy(dockerfile, client_of, images, tmp_path):
    write(tmp_path, dockerfile.format(allowed=images.busybox, other=images.debian))
    with refused("POLICY_DENIED", match=images.debian, field="image"):
        client_of("listed").build(tmp_path, build_args={"BASE": images.debian})


def test_what_would_get_around_the_policy_is_refused(client_of, images, tmp_path):
    alice, base = client_of("alice"), f"FROM {images.busybox}"
    for field, dockerfile, options in [
        ("dockerfile", f"# syntax=docker/dockerfile:1\n{base}", {}),
        ("dockerfile", f"{base}\nARG URL\nADD $URL /", {"build_args": {"URL": "http://a.invalid"}}),
        ("dockerfile", f"{base} AS a\nONBUILD RUN true\nFROM a", {}),
        ("platform", f"FROM --platform=linux/s390x {images.busybox}", {}),
        ("network", base, {"network": "default"}),
        ("timeout", base, {"timeout": 601}),
    ]:
        with refused("POLICY_DENIED", field=field):
            client_of("small").build(write(tmp_path, dockerfile), **options)
    with refused("UNSUPPORTED", match="--mount"):
        alice.build(write(tmp_path, f"{base}\nRUN --mount=from={images.debian},target=/a true"))
    with refused("POLICY_DENIED", match="runsc", field="runtime"):
        client_of("confined").build(write(tmp_path, base))


def test_only_an_administrator_builds_on_onbuild(make_image, controller, client_of, tmp_path):
    write(tmp_path, f"FROM {make_image(OnBuild=['RUN touch /triggered'])}")
    with refused("POLICY_DENIED", match="ONBUILD"):
        client_of("alice").build(tmp_path)
    admin = controller.client()
    built = admin.build(tmp_path)
    assert printed(admin, built, "ls /triggered") == "/triggered\n"
    admin.delete_snapshot(built.name)


def test_steps_have_a_network_only_if_it_is_granted_and_asked_for(client_of, images, tmp_path):
    client = client_of("online")
    step = "RUN (grep -c : /proc/net/dev; stat -L -c %i /proc/self/ns/net) >/network"
    write(tmp_path, f"FROM {images.busybox}\n{step}")
    # The first build's layer must not serve the second.
    online, offline = client.build(tmp_path, network="default"), client.build(tmp_path)
    online, offline = (printed(client, each, "cat /network").split() for each in (online, offline))
    assert int(online[0]) > int(offline[0]) == 1
    if os.path.exists(own := "/proc/self/ns/net"):
        assert str(os.stat(own).st_ino) not in (online[1], offline[1])


def test_images_and_layers_are_one_owners(controller, client_of, engine, images, tmp_path):
    alice, bob = client_of("alice"), client_of("bob")
    write(tmp_path, f"FROM {images.busybox}\n{STAMP}")
    hers, his = alice.build(tmp_path), bob.build(tmp_path)
    assert printed(alice, hers, "cat /stamp") != printed(bob, his, "cat /stamp")
    assert [each.image for each in bob.snapshots()] == [his.image]

    with alice.managed(SandboxSpec(image=hers.image)) as sandbox:
        stored = engine.api.inspect_image(sandbox.state.image_id)
    names = {hers.image: "SNAPSHOT_NOT_FOUND"}
    names |= dict.fromkeys([*stored["RepoTags"], stored["Id"], stored["Parent"]], "IMAGE_NOT_FOUND")
    for name, code in names.items():
        with refused(code):
            bob.create(SandboxSpec(image=name))
        for dockerfile in (f"FROM {name}", f"FROM scratch\nCOPY --from={name} /stamp /"):
            with refused(code):
                bob.build(write(tmp_path, dockerfile))

    callers = [Caller(controller.channel(controller.issue(name))) for name in ("alice", "bob")]
    context_id = callers[0].call("PutBuildContext").context_id
    assert callers[1].refusal("BuildImage", context_id=context_id).code == "BUILD_CONTEXT_NOT_FOUND"


def test_ceilings_and_quotas_apply(controller, client_of, engine, images, tmp_path):
    small, base = client_of("small"), f"FROM {images.busybox}"
    with refused("BUILD_FAILED", line="2"):
        small.build(write(tmp_path, f"{base}\nRUN dd if=/dev/zero of=/dev/null bs=200M count=1"))
    quota = "RUN cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us >/quota; true"
    built = small.build(write(tmp_path, f"{base}\n{quota}"))
    assert printed(small, built, "cat /quota").split()[0] == "50000"
    assert small.build(tmp_path).cached
    with refused("QUOTA_EXCEEDED", policy_line="max_snapshots = 2"):
        small.build(write(tmp_path, base))

    tiny = client_of("tiny")
    with refused("POLICY_DENIED", match="max_snapshot_size"):
        tiny.build(write(tmp_path, f"{base}\nRUN head -c 2000000 /dev/urandom >/large"))
    assert (tiny.snapshots(), unnamed_images(engine, controller)) == ([], [])


def test_bases_are_pulled_by_the_controller_and_checked_at_each_call(
    start_controller, engine, tmp_path, unique, request
):
    (tmp_path / "registry").mkdir()
    with Registry(tmp_path / "registry") as registry:
        base = registry.push(f"team/{unique}", {"/mark": unique.encode()})
        login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        env = {"DOCKER_AUTH_CONFIG": json.dumps({"auths": {registry.address: login}})}
        controller = start_controller(policy=POLICY, env=env)
        alice, log = controller.client(controller.issue("alice")), []
        context = write(tmp_path / "context", f"FROM {base}")
        built = alice.build(context, progress=log.append)
    request.addfinalizer(lambda: engine.api.remove_image(base))
    assert log[0] == f"Pulling {base}\n"
    assert printed(alice, built, "cat /mark") == unique

    def refusal():
        try:
            assert alice.build(context).cached
        except SandboxError as error:
            return error.code

    controller.write_policy(f'{POLICY}\nalice.images = ["other"]')
    assert eventually(refusal) == "POLICY_DENIED"
