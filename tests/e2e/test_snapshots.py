"""Set up once, then start many sandboxes from the files."""

import base64
import gzip
import hashlib
import io
import json
import os
import tarfile

import pytest

from harness import images as test_images
from harness.outcomes import output, refused
from sandgate import NameInUseError, SandboxSpec

NEEDS_AN_ENGINE = pytest.mark.not_on("kubernetes", reason="snapshots need Docker or Podman")


@pytest.fixture(scope="module")
def controller(start_module_controller):
    return start_module_controller(
        policy="[identities.alice]\nmax_snapshots = 1\n[identities.bob]\n"
        '[identities.carol]\nmax_snapshot_size = "8m"\n'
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


def layers(engine, sandbox):
    return engine.api.inspect_image(sandbox.state.image_id)["RootFS"]["Layers"]


def shares_volumes(engine):
    """The containerd image store needs an export for a sandbox that has volumes."""
    return "io.containerd.snapshotter" not in json.dumps(engine.info().get("DriverStatus"))


def encodings(value):
    """The text, its hex, and its base64 at each of the three offsets."""
    shifted = (base64.b64encode(bytes(offset) + value)[4:-4] for offset in range(3))
    return [value, value.hex().encode(), *shifted]


def all_that_is_stored(engine, image_id):
    saved = b"".join(engine.api.get_image(image_id))
    shown = [engine.api.inspect_image(image_id), engine.api.history(image_id)]
    parts = [saved, json.dumps(shown).encode()]
    with tarfile.open(fileobj=io.BytesIO(saved)) as archive:
        files = [archive.extractfile(each).read() for each in archive if each.isfile()]
    return b"".join(parts + [gzip.decompress(each) for each in files if each[:2] == b"\x1f\x8b"])


@pytest.mark.parametrize("volumes", [{}, {"/data": {}}], ids=["plain", "volume"])
def test_it_keeps_the_images_settings_and_nothing_of_the_containers(
    engine, make_image, create, unique, volumes
):
    settings = {
        "Env": ["PATH=/bin", "FROM_IMAGE=two words"],
        "User": "1234",
        "WorkingDir": "/tmp",
        "Entrypoint": ["sh", "-c"],
        "Cmd": ['echo "$0"'],
    }
    value = f"value-of-{unique}"
    base = make_image(**settings, Volumes=volumes)
    original = create(image=base, env={"SECRET": value}, user="4321", labels={"run": value})
    output(original, f"echo outside > /tmp/file; echo written-{unique} > /tmp/mark")
    original.stop()
    copy = create(image=original.snapshot().image)
    printed = output(copy, 'echo "$FROM_IMAGE/$SECRET"; id -u; cat /tmp/file')
    assert printed == "two words/\n4321\noutside\n"

    container = engine.api.inspect_container(original.container_id)["Config"]
    [guests] = (each for each in container["Env"] if each.startswith("SANDGATE_GUEST="))
    for made in (copy, *original.fork(1), create(image=copy.snapshot().image)):
        stored = all_that_is_stored(engine, made.state.image_id)
        assert f"written-{unique}".encode() in stored
        for private in (value, guests.partition("=")[2], original.id, "/sandgate-guest"):
            assert not any(form in stored for form in encodings(private.encode())), private
        if shares_volumes(engine) or not volumes:
            config = engine.api.inspect_image(made.state.image_id)["Config"]
            config["Env"] = [each for each in config["Env"] if each != "SANDGATE_GUEST="]
            assert {key: config[key] for key in settings} == settings
        made.destroy()


@NEEDS_AN_ENGINE
def test_an_entrypoint_runs_as_the_base_image_says(make_image, create):
    command = {"Entrypoint": ["sh", "-c"], "Cmd": ["echo $(id -u) $PWD > /tmp/ran"]}
    original = create(image=make_image(**command, User="1234", WorkingDir="/bin"), user="4321")
    second = create(image=original.snapshot().image)
    copy = create(image=second.snapshot().image, run_entrypoint=True, ready="test -s /tmp/ran")
    assert copy.read_file("/tmp/ran") == b"1234 /bin\n"


def test_a_volume_is_saved_as_it_is_now(engine, make_image, create):
    files = {"/srv/app/data/removed": b"", "/srv/app/data/inner/kept": b"1", "/srv/app/by": b""}
    base = make_image(files, Volumes={"/srv/app/data": {}, "/srv/app/data/inner": {}})
    original = create(image=base, profile="dev", shell=["sh", "-c"])
    output(original, "cd /srv/app; chown 7 .; chmod 710 .; rm data/removed; echo 2 > data/new")
    output(original, "cd /srv/app/data; ln new linked; chown 8 .")
    described = "cd /srv/app; stat -c '%a %u' .; stat -c %u data; find . -type f | sort"
    # Podman does not report the owners of a volume's files.
    is_podman = "Podman" in json.dumps(engine.version())
    expected = (
        f"710 7\n{0 if is_podman else 8}\n./by\n./data/inner/kept\n./data/linked\n./data/new\n"
    )
    copy = create(image=original.snapshot().image, profile="dev")
    assert output(copy, described) == expected
    if shares_volumes(engine) and not is_podman:
        assert layers(engine, copy)[:1] == layers(engine, original)


@pytest.mark.not_on("kubernetes", "remote", reason="it mounts a folder of this machine")
@pytest.mark.parametrize("target", ["/in", "/workspace/in"])
def test_a_mounted_host_folder_is_left_out(create, images, tmp_path, target):
    tmp_path.chmod(0o755)
    (tmp_path / "private").write_text("the host's")
    volumes = {str(tmp_path): {"bind": target, "mode": "ro"}}
    original = create(image=images.busybox, volumes=volumes, read_only_root=target != "/in")
    assert output(original, f"ls {target}") == "private\n"
    assert output(create(image=original.snapshot().image), "find / -xdev -name private") == ""


def test_snapshots_share_layers_and_each_can_be_deleted(engine, create, client, images):
    first = create(image=images.busybox)
    output(first, "touch one; rm /bin/vi")
    older = first.snapshot()
    second = create(image=older.image)
    output(second, "touch two")
    newer = second.snapshot()
    third = create(image=newer.image)
    assert layers(engine, third)[:-1] == layers(engine, second)
    assert layers(engine, second)[:-1] == layers(engine, first)

    second.destroy()
    client.delete_snapshot(older.name)
    assert older.name not in [each.name for each in client.snapshots()]
    assert output(create(image=newer.image), "ls; test ! -e /bin/vi") == "one\ntwo\n"


@pytest.fixture
def deep_image(engine, unique):
    """Has 99 layers, one short of the number that a snapshot may have."""
    contents = [test_images.busybox_with({})]
    for number in range(98):
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
            archive.addfile(test_images.entry(f"layer-{number}"))
        contents.append(layer.getvalue())
    digests = [hashlib.sha256(each).hexdigest() for each in contents]
    config = json.loads(test_images.image_config(""))
    config["rootfs"]["diff_ids"] = [f"sha256:{each}" for each in digests]
    config["history"] *= len(digests)
    tag = f"localhost/sandgate-test-{unique}:deep"
    index = [{"Config": "config.json", "RepoTags": [tag], "Layers": digests}]
    documents = {"config.json": config, "manifest.json": index}
    files = {name: json.dumps(each).encode() for name, each in documents.items()}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in (files | dict(zip(digests, contents, strict=True))).items():
            archive.addfile(test_images.entry(name, size=len(content)), io.BytesIO(content))
    engine.images.load(packed.getvalue())
    yield tag
    engine.images.remove(tag)


def test_a_long_chain_starts_again_from_one_layer(engine, deep_image, create):
    sandbox, counts = create(image=deep_image), []
    for step in range(3):
        output(sandbox, f"touch {step}")
        sandbox = create(image=sandbox.snapshot().image)
        counts.append(len(layers(engine, sandbox)))
    assert counts == [100, 1, 2]
    assert output(sandbox, "ls . /layer-97").split() == ["/layer-97", ".:", "0", "1", "2"]


@NEEDS_AN_ENGINE
def test_files_that_were_removed_do_not_count_against_the_size(controller, make_image):
    carol = controller.client(controller.issue("carol"))
    with carol.managed(SandboxSpec(image=make_image({"/large": os.urandom(9 << 20)}))) as sandbox:
        with refused("POLICY_DENIED", match="remove files"):
            sandbox.snapshot()
        with refused("POLICY_DENIED", match="max_snapshot_size"):
            sandbox.fork(1)
        output(sandbox, "rm /large")
        assert sandbox.snapshot().size_bytes < 8 << 20


def test_a_label_that_an_image_brings_gives_it_nothing(engine, make_image, create, client):
    forged = {"version": 1, "owner": "admin", "name": "forged", "env": ["FORGED=1"]}
    forged |= {"user": "", "working_dir": "/", "platform": "linux/s390x"}
    image = make_image(Labels={"sandgate.snapshot": json.dumps(forged).encode().hex()})
    copy = create(image=create(image=image).snapshot().image)
    assert output(copy, 'echo "$FORGED"') == "\n"
    assert "forged" not in [each.name for each in client.snapshots()]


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
    with refused("UNSUPPORTED", match="Docker or Podman.*push it to a registry"):
        sandbox.snapshot()
