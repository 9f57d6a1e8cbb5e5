"""On overlay2 over XFS with project quotas, the kernel holds `disk_limit`."""

from harness.outcomes import output

MIB = 1 << 20


def test_a_write_past_the_quota_fails_and_the_sandbox_goes_on(create, images):
    sandbox = create(image=images.busybox, disk_limit="8m")
    assert sandbox.state.limits.disk_enforcement == "quota"
    assert sandbox.exec(f"dd if=/dev/zero of=big bs={MIB} count=24").disk_full
    assert 4 * MIB < int(output(sandbox, "stat -c %s big")) <= 8 * MIB
    assert output(sandbox, "rm big; echo again > small; cat small") == "again\n"


def test_a_sandbox_with_a_volume_of_its_own_is_watched(create, images):
    sandbox = create(image=images.busybox, disk_limit="8m", read_only_root=True)
    assert sandbox.state.limits.disk_enforcement == "watched"
