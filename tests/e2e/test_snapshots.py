"""Set up once, then start many sandboxes from the files."""

import json

import pytest

from harness.outcomes import output, refused
from sandgate import NameInUseError, SandboxSpec

NEEDS_AN_ENGINE = pytest.mark.not_on("kubernetes", reason="snapshots need Docker or Podman")


@pytest.fixture(scope="module")
def controller(start_module_controller):
    return start_module_controller(
        policy="[identities.alice]\nmax_snapshots = 1\n[identities.bob]\n"
    )


@pytest.fixture(scope="module")
def client(controller):
    return controller.client()


@NEEDS_AN_ENGINE
@pytest.mark.parametrize("fields", [{}, {"read_only_root": True, "user": "1234"}], ids=str)
def test_copies_have_the_files_and_are_independent(create, images, fields):
    original = create(image=images.busybox, **fields)
    output(original, "mkdir d; echo 'echo ran' > d/go; chmod 750 d/go; ln -s d/go link")
    image = original.snapshot().image
    output(original, "touch later")

    first, second = (create(image=image, **fields) for _ in range(2))
    described = "./link; stat -c '%a %u' d/go; ls"
    expected = f"ran\n750 {fields.get('user', 0)}\nd\nlink\n"
    assert output(first, f"{described}; rm -r d") == output(second, described) == expected


def test_it_keeps_the_images_settings_and_not_the_specs_env(
    engine, make_image, create, client, unique
):
    base = make_image(Env=["PATH=/bin", "FROM_IMAGE=two words"], User="1234")
    original = create(image=base, env={"SECRET": "hunter2"})
    output(original, "echo outside > /tmp/file")
    original.stop()
    copy = create(image=original.snapshot(unique).image)
    printed = output(copy, 'echo "$FROM_IMAGE/$SECRET"; id -u; cat /tmp/file')
    assert printed == "two words/\n1234\noutside\n"
    stored = json.dumps(engine.api.inspect_image(copy.state.image_id))
    assert "hunter2" not in stored
    assert "SANDGATE_GUEST" not in stored


@NEEDS_AN_ENGINE
def test_a_mounted_host_folder_is_left_out(create, images, tmp_path):
    (tmp_path / "private").write_text("the host's")
    original = create(image=images.busybox, volumes={str(tmp_path): {"bind": "/in", "mode": "ro"}})
    assert output(create(image=original.snapshot().image), "find / -xdev -name private") == ""


@NEEDS_AN_ENGINE
def test_it_is_listed_until_it_is_deleted(create, client, images, unique):
    name = f"My.{unique}_"
    original = create(image=images.busybox)
    snapshot = original.snapshot(name)
    assert (snapshot.image, snapshot.owner) == (f"snapshot://{name}", "admin")
    with pytest.raises(NameInUseError):
        original.snapshot(name)
    original.destroy()
    [listed] = (each for each in client.snapshots() if each.name == name)
    assert listed.size_bytes > 500_000

    copy = create(image=snapshot.image)
    with refused("SNAPSHOT_IN_USE"):
        client.delete_snapshot(name)
    assert output(copy, "echo unharmed") == "unharmed\n"
    copy.destroy()
    for _ in range(2):
        client.delete_snapshot(name)
    assert name not in [each.name for each in client.snapshots()]
    with refused("SNAPSHOT_NOT_FOUND"):
        create(image=snapshot.image)


def test_it_belongs_to_its_owner_and_counts_against_a_quota(engine, controller, images):
    alice, bob = (controller.client(controller.issue(name)) for name in ("alice", "bob"))
    sandbox = alice.create(SandboxSpec(image=images.busybox))
    image = sandbox.snapshot("base").image
    with refused("QUOTA_EXCEEDED"):
        sandbox.snapshot("second")

    assert list(bob.snapshots()) == []
    with refused("SNAPSHOT_NOT_FOUND"):
        bob.create(SandboxSpec(image=image))
    bob.delete_snapshot("base")
    bob.delete_snapshot("base", owner="alice")
    with alice.managed(SandboxSpec(image=image)) as copy:
        stored = engine.images.get(copy.state.image_id)
    for engines_name in (*stored.tags, stored.id, stored.id.removeprefix("sha256:")[:12]):
        with refused("IMAGE_NOT_FOUND"):
            bob.create(SandboxSpec(image=engines_name))

    alice.delete_snapshot("base")
    assert sandbox.snapshot("second").name == "second"
    controller.client().delete_snapshot("second", owner="alice")
    assert list(alice.snapshots()) == []


@pytest.mark.only_on("kubernetes", reason="the other hosts take snapshots")
def test_kubernetes_refuses_clearly(sandbox):
    with refused("UNSUPPORTED", match="Docker or Podman"):
        sandbox.snapshot()
