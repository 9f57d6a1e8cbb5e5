"""A sandbox cannot write much more than its `disk_limit`."""

import contextlib

import pytest

from harness import eventually
from harness.outcomes import output, stop_reason
from sandgate import NotRunningError, SandboxSpec

pytestmark = pytest.mark.not_on("kubernetes", reason="the kubelet holds a pod's disk limit")
MIB = 1 << 20


def write(path, mebibytes):
    return f"dd if=/dev/zero of={path} bs={MIB} count={mebibytes}"


def assert_held(sandbox, command):
    """A quota fails the write. With none, the sandbox is stopped."""
    if sandbox.state.limits.disk_enforcement == "quota":
        assert sandbox.exec(command).disk_full
        return
    assert sandbox.state.limits.disk_enforcement == "watched"
    with contextlib.suppress(NotRunningError):
        sandbox.exec(command)
    assert stop_reason(sandbox) == "disk_limit"


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/bin/big", {}), ("big", {"read_only_root": True}), ("/tmp/big", {"user": "1234"})],
    ids=["root", "own volume", "tmp"],
)
def test_writing_past_the_limit_is_stopped(create, images, path, fields):
    sandbox = create(image=images.busybox, disk_limit="8m", **fields)
    assert sandbox.state.limits.disk_bytes == 8 * MIB
    assert_held(sandbox, write(path, 24))


def test_a_file_that_has_no_name_counts(create, images):
    sandbox = create(image=images.busybox, disk_limit="8m")
    fill = f"dd if=/dev/zero bs={MIB} count=24 >&3"
    assert_held(sandbox, f"exec 3>hidden; rm hidden; {fill} && {{ sleep 600 & }}")


def test_small_files_count_with_their_blocks(create, images):
    sandbox = create(image=images.busybox, disk_limit="4m")
    assert_held(sandbox, "for n in $(seq 3000); do echo x >/bin/small$n || exit; done")


def test_a_file_deep_in_the_image_counts(create):
    sandbox = create(disk_limit="8m")
    output(sandbox, "ls -l /var /var/lib /var/lib/dpkg")
    assert_held(sandbox, write("/var/lib/dpkg/info/big", 24))


def test_a_directory_that_the_guest_cannot_read_counts(create, images):
    sandbox = create(image=images.busybox, disk_limit="8m")
    fill = f"dd if=/dev/zero bs={MIB} count=24 >&3"
    assert_held(sandbox, f"mkdir closed; exec 3>closed/big; chmod 0 closed; {fill}")


def test_the_image_mounted_folders_and_holes_do_not_count(create, tmp_path):
    tmp_path.chmod(0o777)
    volumes = {str(tmp_path): {"bind": "/host", "mode": "rw"}}
    sandbox = create(disk_limit="8m", volumes=volumes)
    output(sandbox, f"{write('/host/big', 24)} && truncate -s 1G sparse && {write('small', 4)}")
    if sandbox.state.limits.disk_enforcement == "watched":
        eventually(lambda: 4 * MIB <= (sandbox.stats().disk_bytes or 0) < 8 * MIB, interval=0.2)
    assert sandbox.refresh().status == "running"


def test_a_restarted_controller_still_holds_the_limit(start_controller, images):
    controller = start_controller()
    sandbox = controller.client().create(SandboxSpec(image=images.busybox, disk_limit="8m"))
    controller.kill()
    assert_held(controller.start().client().get(sandbox.id), write("big", 24))
