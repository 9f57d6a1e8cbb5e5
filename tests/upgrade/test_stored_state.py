"""The current controller opens all that the release stored.

The part runs this file twice: with the current Python package and command line, and with the
release's. So it may use only what the release's package has.
"""

import json
import os
import re
import subprocess
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest
from loopback_servers import file_server

import sandgate
from harness import eventually, program
from harness.host import remove_container
from harness.outcomes import output, refused
from sandgate import SandboxSpec
from upgrade import release, store

HERE = Path(__file__).parent
OLD_CLIENTS = os.environ["SANDGATE_TEST_CLIENTS"] == "release"
CLI_DIR = release.BIN_DIR if OLD_CLIENTS else None


def sample(name, **placeholders):
    text = (HERE / name).read_text()
    for placeholder, value in placeholders.items():
        text = text.replace(placeholder, value)
    return text


def full_pool(controller):
    """Waits until the pool's one sandbox is ready, and gives the id of its container."""
    # The log is written in the background, so it may lag behind the start.
    addresses = eventually(lambda: re.findall(r"monitoring.*?(127[\d.:]+)", controller.log_text()))
    url = f"http://{addresses[-1]}/metrics"

    def is_ready():
        with build_opener(ProxyHandler({})).open(url) as metrics:
            return b'pool_ready{pool="warm"} 1\n' in metrics.read()

    eventually(is_ready, interval=0.2)
    [member] = unclaimed_containers(controller)
    return member


def unclaimed_containers(controller):
    claimed = {sandbox.container_id for sandbox in controller.client().list()}
    return {each["Id"] for each in controller.containers()} - claimed


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "page").write_text("allowed\n")
    with file_server(directory) as server:
        yield f"files.localhost:{server.port}"


@pytest.fixture(scope="module")
def container_to_adopt(engine, images):
    options = {"network_mode": "none", "working_dir": "/tmp", "detach": True}
    container = engine.containers.run(images.busybox, ["sleep", "3600"], **options)
    yield container
    remove_container(engine, container.id)


@pytest.fixture(scope="module")
def upgraded(container_to_adopt, site, start_module_controller, images):
    controller = start_module_controller(
        sample("controller.toml", POOL_IMAGE=images.busybox),
        sample("policy.toml", ALLOWED_HOST=site),
        bin_dir=release.BIN_DIR,
    )
    configs = {name: str(controller.issue(name)) for name in ("alice", "bob")}
    configs["admin"] = str(controller.config)
    setup = store.Setup(images.busybox, site, container_to_adopt.id, configs)
    pool_member = full_pool(controller)
    stored = release.run_script(store.__file__, json.dumps(setup._asdict()))
    installation_id = controller.installation_id

    release.upgrade(controller)
    return SimpleNamespace(
        controller=controller,
        setup=setup,
        specs=store.specs(setup),
        pool_member=pool_member,
        installation_id=installation_id,
        ids=stored["ids"],
        token=stored["token"],
        before=stored["observed"],
        # Taken now, since the tests go on to change the sandboxes.
        after=store.observe(setup, CLI_DIR),
        **{name: controller.client(config) for name, config in configs.items()},
    )


@pytest.fixture
def cli(upgraded):
    def run(identity, *args, **env):
        return store.run_cli(CLI_DIR, upgraded.setup.configs[identity], *args, **env)

    return run


def leaves(value, path=()):
    """Each innermost value of a JSON document, by its path."""
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}
    return {path: value}


def assert_has_the_stored_files(sandbox):
    assert sandbox.read_file("link") == store.CONTENT
    assert output(sandbox, "stat -c %a dir/data; readlink link") == "640\ndir/data\n"


def test_the_package_is_the_one_that_was_asked_for():
    assert Path(sandgate.__file__).is_relative_to(release.PYTHON_PACKAGE) == OLD_CLIENTS


def test_each_identity_sees_the_same_sandboxes(upgraded):
    assert upgraded.controller.installation_id == upgraded.installation_id
    owned = {"alice": ["running", "stopped"], "bob": ["keyed", "pooled", "by-cli"]}
    for identity, names in {**owned, "admin": upgraded.ids}.items():
        assert set(upgraded.after["listed"][identity]) == {upgraded.ids[name] for name in names}


@pytest.mark.parametrize("report", ["listed", "cli", "snapshots", "callers"])
def test_every_field_that_the_release_reported_is_unchanged(upgraded, report):
    """Ids, owners, fingerprints, limits, times and rights. New fields may stand beside them."""
    before, after = leaves(upgraded.before[report]), leaves(upgraded.after[report])
    # A claimed sandbox's end is worked out from the time that its guest says is left.
    for path in (path for path in before if upgraded.ids["pooled"] in path):
        if path[-1] == "expires_at":
            first, second = (datetime.fromisoformat(each[path]) for each in (before, after))
            assert abs(second - first) < timedelta(seconds=10)
            after[path] = before[path]
    assert {path: after.get(path, "missing") for path in before} == before


def test_the_upgrade_gives_nobody_more_capabilities(upgraded):
    for identity in ("alice", "bob"):
        before, after = (each["callers"][identity] for each in (upgraded.before, upgraded.after))
        assert after["capabilities"] == before["capabilities"]


@pytest.mark.parametrize("name", ["running", "keyed", "pooled", "adopted", "by-cli"])
def test_a_running_sandbox_has_its_files(upgraded, name):
    assert_has_the_stored_files(upgraded.admin.get(upgraded.ids[name]))


def test_a_running_sandbox_has_its_variables_user_and_labels(upgraded):
    [sandbox] = upgraded.alice.list({"team": "a b"})
    assert output(sandbox, 'echo "$SECRET"; id -u; pwd') == f"{store.SECRET}\n1234\n/work\n"


def test_a_running_sandbox_still_reaches_its_allowed_host(upgraded, site):
    sandbox = upgraded.alice.find("running")
    assert output(sandbox, f"wget -q -O - http://{site}/page") == "allowed\n"


@pytest.mark.parametrize("name", ["running", "adopted"])
def test_a_detached_command_runs_on_and_has_its_earlier_output(upgraded, name):
    with upgraded.admin.get(upgraded.ids[name]).attach("waiting") as process:
        process.write("the upgrade\n")
        assert process.wait().text == "before\nafter the upgrade\n"


def test_a_stopped_sandbox_starts_with_its_files_and_variables(upgraded):
    sandbox = upgraded.alice.find("stopped")
    with refused("SANDBOX_NOT_RUNNING", stop_reason="requested"):
        upgraded.alice.get_or_create(upgraded.specs["stopped"])
    sandbox.start()
    assert_has_the_stored_files(sandbox)
    assert output(sandbox, 'echo "$SECRET"') == f"{store.SECRET}\n"


def test_the_same_spec_gives_the_stored_sandbox_and_another_is_refused(upgraded, images):
    assert upgraded.alice.get_or_create(upgraded.specs["running"]).id == upgraded.ids["running"]
    with refused("SPEC_MISMATCH", mismatch="different_spec"):
        upgraded.alice.get_or_create(SandboxSpec(image=images.busybox, name="running"))


def test_a_new_sandbox_of_a_stored_spec_has_the_stored_fingerprint(upgraded):
    stored = upgraded.before["listed"]["admin"][upgraded.ids["running"]]
    with upgraded.admin.managed(upgraded.specs["running"]) as sandbox:
        assert sandbox.state.fingerprint == stored["fingerprint"]


@pytest.mark.parametrize(("name", "key"), [("keyed", "first key"), ("pooled", "second key")])
def test_an_idempotency_key_gives_the_stored_sandbox(upgraded, name, key):
    assert upgraded.bob.create(upgraded.specs[name], idempotency_key=key).id == upgraded.ids[name]


def test_a_claimed_sandbox_is_kept_and_the_pool_fills_again(upgraded, images):
    assert upgraded.bob.find("pooled").container_id == upgraded.pool_member
    member = full_pool(upgraded.controller)
    with upgraded.bob.managed(SandboxSpec(image=images.busybox, env={"POOLED": "yes"})) as sandbox:
        assert sandbox.container_id == member


def test_the_pool_of_a_killed_release_is_removed(start_controller, images):
    config = sample("controller.toml", POOL_IMAGE=images.busybox)
    controller = start_controller(config, bin_dir=release.BIN_DIR)
    orphan = full_pool(controller)
    controller.bin_dir = None
    controller.restart()
    eventually(lambda: orphan not in {each["Id"] for each in controller.containers()})


def test_adopting_the_container_again_gives_the_stored_sandbox(upgraded, container_to_adopt):
    assert upgraded.admin.adopt(container_to_adopt.id).id == upgraded.ids["adopted"]


def test_a_snapshot_starts_sandboxes_for_its_owner_alone(upgraded):
    spec = SandboxSpec(image="snapshot://saved")
    with upgraded.alice.managed(spec) as sandbox:
        assert_has_the_stored_files(sandbox)
        assert output(sandbox, 'echo "$SECRET"') == "\n"
    with refused("SNAPSHOT_NOT_FOUND"):
        upgraded.bob.create(spec)


def test_a_stored_snapshot_is_the_base_of_new_ones(upgraded):
    admin = upgraded.admin
    with upgraded.alice.managed(SandboxSpec(image="snapshot://saved")) as sandbox:
        snapshot = admin.get(sandbox.id).snapshot()
    with admin.managed(SandboxSpec(image=snapshot.image)) as copy:
        assert_has_the_stored_files(copy)
    admin.delete_snapshot(snapshot.name)


def test_a_stored_sandbox_forks_with_its_env_which_no_image_gets(upgraded, engine):
    # Through the current command line, since the release's clients have no fork.
    [forked] = json.loads(
        store.run_cli(
            None, upgraded.setup.configs["admin"], "fork", upgraded.ids["running"], "--json"
        )
    )
    fork = upgraded.admin.get(forked["id"])
    assert_has_the_stored_files(fork)
    assert output(fork, 'echo "$SECRET"') == f"{store.SECRET}\n"
    variables = engine.api.inspect_container(upgraded.alice.find("running").container_id)["Config"][
        "Env"
    ]
    [encoded] = (each for each in variables if each.startswith("SANDGATE_GUEST="))
    assert encoded.encode() not in b"".join(engine.api.get_image(fork.state.image_id))
    fork.destroy()


def test_a_token_allows_what_it_did_and_no_more(upgraded):
    folder = upgraded.controller.directory / "agent"
    agent = upgraded.controller.client(folder / "client.toml", token=upgraded.token)
    assert agent.who_am_i().capabilities == store.TOKEN_CAPABILITIES
    sandbox = agent.get(upgraded.ids["running"])
    assert_has_the_stored_files(sandbox)
    with refused("CAPABILITY_MISSING"):
        sandbox.write_file("new", b"")


def test_the_policy_still_refuses(upgraded, images):
    with refused("POLICY_DENIED", field="mem_limit"):
        upgraded.alice.create(SandboxSpec(image=images.busybox, mem_limit="1g"))
    with refused("SANDBOX_NOT_FOUND"):
        upgraded.bob.get(upgraded.ids["running"])


def test_the_command_line_works_with_what_was_stored(upgraded, cli, tmp_path):
    assert cli("bob", *store.cli_create(upgraded.setup)).strip() == upgraded.ids["by-cli"]
    assert cli("bob", "exec", "by-cli", "sh", "-c", "echo $A") == "1\n"
    cli("bob", "cp", "-r", "by-cli:dir", tmp_path / "copy")
    assert (tmp_path / "copy/data").read_bytes() == store.CONTENT
    cli("bob", "cp", "-r", tmp_path / "copy", "by-cli:back")
    assert cli("bob", "exec", "by-cli", "cmp", "dir/data", "back/data") == ""
    user = cli("bob", "exec", upgraded.ids["running"], "id", "-u", SANDGATE_TOKEN=upgraded.token)
    assert user == "1234\n"


def test_a_token_can_be_revoked_with_those_delegated_from_it(upgraded):
    """This test must follow all that use the token."""
    config = upgraded.setup.configs["bob"]
    holder = upgraded.controller.client(config, token=upgraded.token)
    child = holder.get(upgraded.ids["running"]).delegate(["exec"], ttl=60)
    # The release's clients cannot revoke, so this is always the current command line.
    revoke = [program("sandgate"), "--config", upgraded.setup.configs["alice"], "revoke", "-"]
    subprocess.run(revoke, input=upgraded.token.encode(), check=True, capture_output=True)
    for token in (upgraded.token, child):
        with refused("INVALID_TOKEN", cause="revoked"):
            upgraded.controller.client(config, token=token).who_am_i()


def test_all_that_was_stored_can_be_removed(upgraded, container_to_adopt):
    """This test must stay the last in the file."""
    for sandbox in upgraded.admin.list():
        sandbox.destroy()
    upgraded.alice.delete_snapshot("saved")
    assert (upgraded.admin.list(), upgraded.alice.snapshots()) == ([], [])
    upgraded.controller.stop()
    assert upgraded.controller.containers() == []
    container_to_adopt.reload()
    assert container_to_adopt.status == "running"
