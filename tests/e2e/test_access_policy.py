"""The policy's ceilings and its reloads, on real sandboxes."""

import pytest
from cli_runs import succeeded
from raw_calls import Caller, Requests, caller_of, error_of, reload, request

from harness import eventually

LISTED = "[identities.ci]\n"


@pytest.fixture(scope="module")
def module_gate(start_module_controller):
    return start_module_controller(policy=LISTED)


@pytest.fixture
def gate(module_gate):
    reload(module_gate, LISTED)
    return module_gate


@pytest.fixture(scope="module")
def ci(module_gate):
    return caller_of(module_gate, "ci")


@pytest.fixture(scope="module")
def admin(module_gate):
    return caller_of(module_gate)


@pytest.fixture(scope="module")
def own(module_gate, ci, images):
    reload(module_gate, LISTED)
    return ci.create(images.busybox).id


def pasted(error):
    return f"{error.metadata['policy_table']}\n{error.metadata['policy_line']}"


def test_with_no_policy_an_identity_gets_hardened_sandboxes_only(controller, images, unique):
    caller = caller_of(controller, unique)
    for field, spec in {
        "volumes": {"volumes": [{"source": "/usr", "target": "/mnt"}]},
        "network_mode": {"network_mode": "bridge"},
        "allow_hosts": {"allow_hosts": ["example.org"]},
        "cap_add": {"cap_add": ["CHOWN"]},
        "cap_drop_all": {"cap_drop_all": False},
        "mem_limit": {"mem_limit": "unlimited"},
    }.items():
        error = caller.refusal("CreateSandbox", spec={"image": images.busybox, **spec})
        assert (error.code, error.metadata["field"]) == ("POLICY_DENIED", field)
    assert caller.refusal("AdoptSandbox", container="any").code == "CAPABILITY_MISSING"

    sandbox = caller.create(images.busybox)
    assert (sandbox.owner, caller.run(sandbox.id, "echo hi")) == (unique, "hi\n")
    caller.call("Destroy", sandbox_id=sandbox.id)


def test_defaults_shrink_and_a_restart_is_held_to_the_policy_of_its_day(gate, ci, images):
    reload(gate, f'{LISTED}max_memory = "256M"\nmax_lifetime = "10m"')
    sandbox = ci.create(images.busybox)
    assert (sandbox.limits.memory_bytes, sandbox.limits.max_lifetime_seconds) == (256 << 20, 600)
    ci.call("StopSandbox", sandbox_id=sandbox.id)

    reload(gate, f'{LISTED}max_memory = "128m"')
    error = ci.refusal("StartSandbox", sandbox_id=sandbox.id)
    assert error.code == "POLICY_DENIED"
    assert error.message.endswith('[identities.ci]: max_memory = "256m"')

    reload(gate, pasted(error))
    ci.call("StartSandbox", sandbox_id=sandbox.id)
    ci.call("Destroy", sandbox_id=sandbox.id)


def test_the_line_of_a_quotas_refusal_allows_one_more(gate, ci, own, images):
    reload(gate, f"{LISTED}max_sandboxes = 0")
    error = ci.refusal("CreateSandbox", spec={"image": images.busybox})
    assert error.code == "QUOTA_EXCEEDED"

    reload(gate, pasted(error))
    another = ci.create(images.busybox)
    assert ci.refusal("CreateSandbox", spec={"image": images.busybox}).code == "QUOTA_EXCEEDED"
    ci.call("Destroy", sandbox_id=another.id)


def test_an_image_that_may_not_run_may_not_be_pulled(gate, ci, images):
    reload(gate, f'{LISTED}images = ["{images.debian}"]')
    error = ci.refusal("PullImage", image=images.busybox)
    assert (error.code, error.metadata["field"]) == ("POLICY_DENIED", "image")
    assert ci.refusal("CreateSandbox", spec={"image": images.busybox}).code == "POLICY_DENIED"
    error = ci.refusal("PullImage", image=images.debian, platform="linux/arm64")
    assert error.metadata["policy_line"] == 'platforms = ["linux/arm64"]'


@pytest.mark.not_on("kubernetes", reason="it takes no snapshots")
def test_a_snapshot_is_held_to_its_size(gate, ci, own):
    reload(gate, f'{LISTED}max_snapshot_size = "1m"')
    ci.run(own, "head -c 2000000 /dev/urandom > large")
    assert ci.refusal("SnapshotSandbox", sandbox_id=own).code == "POLICY_DENIED"
    assert not ci.call("ListSnapshots").snapshots


@pytest.mark.not_on("remote", "kubernetes", reason="the controller cannot resolve the host's links")
def test_a_host_path_is_mounted_only_if_its_links_stay_inside(gate, ci, images, tmp_path):
    granted, secret = tmp_path / "granted", tmp_path / "secret"
    (granted / "real").mkdir(parents=True)
    secret.mkdir()
    (granted / "real/note").write_text("shared")
    (granted / "in").symlink_to("real")
    (granted / "out").symlink_to(secret)
    reload(gate, f'{LISTED}host_paths = ["{granted}"]')

    def mounting(name, **options):
        volume = {"source": str(granted / name), "target": "/mnt", **options}
        return {"image": images.busybox, "volumes": [volume]}

    assert ci.refusal("CreateSandbox", spec=mounting("out")).code == "POLICY_DENIED"
    assert ci.refusal("CreateSandbox", spec=mounting("in", writable=True)).code == "POLICY_DENIED"
    sandbox = ci.call("CreateSandbox", spec=mounting("in")).sandbox
    assert ci.run(sandbox.id, "cat /mnt/note") == "shared"

    # The path that was asked for still leads inside; the one that the engine mounts does not.
    ci.call("StopSandbox", sandbox_id=sandbox.id)
    (granted / "real").rename(granted / "moved")
    (granted / "real").symlink_to(secret)
    (granted / "in").unlink()
    (granted / "in").symlink_to("moved")
    assert str(granted / "real") in ci.refusal("StartSandbox", sandbox_id=sandbox.id).message
    ci.call("Destroy", sandbox_id=sandbox.id)


def test_removing_an_identity_cuts_its_streams_and_its_tokens(gate, ci, admin, own):
    holder = admin.holding(ci.delegate(own, ["exec"]))
    watch = ci.stream("WatchSandboxes")
    next(watch)
    parts = Requests(request("PutFiles", sandbox_id=own, parts=[{"header": {"path": "cut"}}]))
    streams = [ci.sleep(own), holder.sleep(own), watch, ci.open("PutFiles", parts)]
    spared = admin.sleep(own)

    reload(gate, "version = 1")
    for stream in streams:
        error = error_of(lambda stream=stream: list(stream))
        assert error.code == "CAPABILITY_MISSING" and error.request_id
    assert admin.refusal("Stat", sandbox_id=own, path="cut").code == "FILE_NOT_FOUND"

    def running():
        processes = admin.call("ListProcesses", sandbox_id=own).processes
        return [each for each in processes if not each.HasField("exit")]

    eventually(lambda: len(running()) == 1)
    assert spared.is_active()
    spared.cancel()
    parts.end()


def test_a_reload_cuts_only_what_it_takes_away(gate, ci, own):
    command, watch = ci.sleep(own), ci.stream("WatchSandboxes")
    next(watch)
    reload(gate, f'{LISTED}capabilities = ["exec"]')
    error = error_of(lambda: list(watch))
    assert error.metadata["policy_line"] == 'capabilities = ["exec", "inspect"]'
    assert ci.run(own, "echo still") == "still\n" and command.is_active()
    command.cancel()


def test_a_former_administrator_is_cut_out_of_others_sandboxes(gate, own):
    reload(gate, f"{LISTED}[identities.ops]\nadministrator = true")
    ops = caller_of(gate, "ops")
    command = ops.sleep(own)
    reload(gate, f"{LISTED}[identities.ops]")
    assert "no longer an administrator" in error_of(lambda: list(command)).message
    assert ops.refusal("GetSandbox", sandbox_id=own).code == "SANDBOX_NOT_FOUND"


def test_a_dashboard_sees_all_sandboxes_until_that_is_taken_away(gate, own, cli):
    dashboard = f'{LISTED}[identities.dashboard]\ncapabilities = ["inspect"]\n'
    reload(gate, f"{dashboard}view_all = true")
    config = gate.issue("dashboard")
    for verb in (["ls"], ["inspect", own[:8]], ["stats"]):
        assert own[:8] in succeeded(cli("--config", config, *verb))
    caller = Caller(gate.channel(config))
    watch = caller.stream("WatchSandboxes")
    assert next(watch).changed.owner == "ci"
    reload(gate, dashboard)
    assert "no longer has `view_all`" in error_of(lambda: list(watch)).message
    assert not caller.call("ListSandboxes").sandboxes


def test_the_hint_for_an_unlisted_identity_makes_it_work(gate, images, cli):
    reload(gate, LISTED)
    config = gate.issue("newcomer")
    caller = Caller(gate.channel(config))
    reload(gate, LISTED + pasted(caller.refusal("CreateSandbox", spec={"image": images.busybox})))
    assert succeeded(cli("--config", config, "run", "--rm", images.busybox, "echo", "hi")) == "hi\n"
    assert not caller.call("ListSandboxes").sandboxes


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"{LISTED}capabilites = []", "line 3: unknown"),
        ("", "it is empty"),
        (f"{LISTED}max_cpus =\u00a02", "no-break space"),
        (f"{LISTED}max_memory = \u201c2g\u201d", "curly quotes"),
        ("[identities.ci.example.org]", 'write [identities."ci.example.org"]'),
    ],
)
def test_a_bad_reload_keeps_the_old_policy(gate, ci, own, text, complaint):
    reload(gate, text)
    assert complaint in gate.log_text()
    assert ci.run(own, "echo still") == "still\n"
