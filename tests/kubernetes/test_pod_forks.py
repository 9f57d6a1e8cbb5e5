"""A fork of a pod gets its parent's working directory."""

import pytest
from raw_calls import caller_of

from harness import eventually, kubernetes
from harness.kubernetes import NAMESPACE
from harness.outcomes import output, refused
from sandgate import SandboxSpec

PREPARE = """
rm removed; echo changed > kept; echo outside > /tmp/outside
mkdir -p "é b/$(printf 'long%.0s' $(seq 50))" empty; seq 300000 > "é b/large"; ln kept hard
ln -s ./a//b dangling; mkfifo pipe; touch -d '2001-02-03 04:05:06' kept; chmod 751 kept
chmod 555 "é b"
"""
LISTING = """
find . ! -name . ! -type p | sort | while read -r path; do stat -c '%N %A %u' "$path"; done
stat -c '%h %Y' kept; cat kept; md5sum "é b/large"
"""


@pytest.fixture
def image(make_image):
    files = {"/workspace/kept": b"", "/workspace/removed": b""}
    return make_image(files, User="4321")


def test_forks_get_the_working_directory_alone_and_say_so(image, create):
    parent = create(image=image, env={"A": "é b"})
    output(parent, PREPARE)
    first, second = parent.fork(2)
    expected = output(parent, LISTING)
    assert "removed" not in expected and "2 981173106" in expected
    assert output(first, LISTING) == expected
    output(first, "echo more >> kept")
    parent.destroy()
    assert output(second, LISTING) == expected
    assert output(second, 'echo "$A"; ls /tmp') == "é b\n"
    assert (first.state.forked_from, first.state.forked_working_dir_only) == (parent.id, True)
    assert "copy of another container's /workspace alone" in first.state.description
    assert not parent.state.forked_working_dir_only

    # The copy is made once: a start must not bring back the parent's files, or the image's.
    first.stop()
    with refused("SANDBOX_NOT_RUNNING", match="while the parent runs"):
        first.fork(1)
    first.start()
    assert output(first, "cat hard; ls removed 2>/dev/null || true") == "changed\nmore\n"


def test_under_dev_owners_are_kept_and_a_claim_is_shared(image, create, unique):
    kubernetes.make_claim(unique)
    volumes = {unique: {"bind": "/workspace/mounts/data", "mode": "rw"}}
    parent = create(image=image, profile="dev", volumes=volumes)
    assert output(parent, "id -u; stat -c %u . kept").split() == ["4321", "4321", "0"]
    prepare = "touch own mounts/data/old; chown 7:8 own; chmod 4700 own"
    assert parent.exec(prepare, user="0").exit_code == 0
    [fork] = parent.fork(1)
    assert output(fork, "id -u; stat -c '%u:%g %a' own") == "4321\n7:8 4700\n"
    assert fork.exec("mv mounts/data/old mounts/data/new", user="0").exit_code == 0
    assert output(parent, "ls mounts/data") == "lost+found\nnew\n"


def test_the_entrypoint_of_a_fork_finds_the_copy(image, create):
    command = ["sh", "-c", "echo started >> log; sleep 600"]
    parent = create(image=image, command=command, working_dir="/workspace", ready="test -s log")
    [fork] = parent.fork(1)
    eventually(lambda: fork.read_file("log") == b"started\n" * 2)


def test_what_cannot_be_copied_whole_makes_no_fork(image, start_controller):
    controller = start_controller(policy='[identities.app]\nmax_snapshot_size = "1m"')
    client = controller.client(controller.issue("app"))
    parent = client.create(SandboxSpec(image=image))
    output(parent, "touch private; chmod 0 private")
    with refused("FILE_PERMISSION_DENIED", path="/workspace/private"):
        parent.fork(1)
    output(parent, "rm -f private; head -c 2000000 /dev/zero > large")
    with refused("QUOTA_EXCEEDED", match="max_snapshot_size"):
        parent.fork(1)
    assert [each.id for each in client.list()] == [parent.id]


def test_a_repeat_never_returns_a_killed_controllers_empty_fork(image, start_controller):
    controller = start_controller(alone=True)
    client = controller.client()
    parent = client.create(SandboxSpec(image=image))
    output(parent, "echo prepared > kept")
    request = {"id": parent.id, "count": 1, "request_id": "once"}
    ours = f"sandgate.installation={controller.installation_id},sandgate.id!={parent.id}"

    interrupted = caller_of(controller).stream("ForkSandbox", **request)
    eventually(lambda: kubernetes.pods(NAMESPACE, ours))
    controller.restart()
    interrupted.cancel()
    [fork] = caller_of(controller).call("ForkSandbox", **request).sandboxes
    assert client.get(fork.id).read_file("kept") == b"prepared\n"
    assert {each.id for each in client.list()} == {parent.id, fork.id}
