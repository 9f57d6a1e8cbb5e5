"""The profile `dev`, and a user for each command and file call."""

import pytest
from raw_calls import caller_of, capability_numbers, reload

from harness.outcomes import output

SET_UP = """
useradd -m ann && useradd -m bob && groupadd team && usermod -aG team bob
echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
install -d -m 770 -g team /srv/team; install -m 600 /etc/hostname /root/secret
"""


class Dev:
    """A sandbox under `dev`, through bare calls."""

    def __init__(self, raw, sandbox):
        self.raw, self.id = raw, sandbox.id

    def call(self, rpc, **fields):
        return self.raw.call(rpc, sandbox_id=self.id, **fields)

    def refusal(self, rpc, **fields):
        return self.raw.refusal(rpc, sandbox_id=self.id, **fields)

    def run(self, command, user="", **fields):
        ran = self.call("Run", command=command, user=user, merge_output=True, **fields)
        assert ran.exit.code == 0, ran.stdout
        return ran.stdout.decode()


@pytest.fixture(scope="module")
def create_dev(raw, images):
    made = []

    def create(**spec):
        made.append(raw.create(spec.pop("image", images.debian), profile="dev", **spec))
        return Dev(raw, made[-1])

    yield create
    for sandbox in made:
        raw.call("Destroy", sandbox_id=sandbox.id)


@pytest.fixture(scope="module")
def dev(create_dev):
    sandbox = create_dev()
    sandbox.run(SET_UP)
    return sandbox


def test_dev_adds_seven_capabilities_and_keeps_the_limits(dev, host):
    assert dev.run("grep CapBnd /proc/self/status").split()[1] == "00000000000000fb"
    limits = dev.call("GetSandbox").sandbox.limits
    pids = 0 if host.name == "kubernetes" else 512
    assert (limits.profile, limits.network_mode, limits.pids) == ("dev", "none", pids)
    assert dev.run("echo {a,b}") == "a b\n"
    assert dev.run("echo {a,b}", prefer_bash=False) == "{a,b}\n"


def test_a_field_that_the_spec_states_wins_over_the_profile(create_dev):
    stated = create_dev(shell=["sh", "-c"], no_new_privileges=True)
    assert stated.run("echo {a,b}; useradd ann") == "{a,b}\n"
    assert stated.call("Run", command="sudo -n true", user="ann").stderr.count(b"no new priv")


def test_a_command_has_its_users_ids_home_and_no_capability(dev):
    command = "id -un; id -Gn; echo $HOME $USER >/dev/stdout; grep CapPrm /proc/self/status"
    *who, _, capabilities = dev.run(command, "bob").split()
    assert (who, int(capabilities, 16)) == (["bob", "bob", "team", "/home/bob", "bob"], 0)
    assert dev.run("id -u; id -G", "4321:77").split() == ["4321", "77"]
    assert dev.run(f"id -un #{'x' * 200_000}", "bob") == "bob\n"
    assert dev.refusal("Run", command="true", user="absent").metadata["field"] == "user"


def test_the_specs_user_is_the_default_and_may_have_sudo(create_dev):
    sandbox = create_dev(user="1234")
    sandbox.run("echo 'ALL ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/all; pwconv", "root")
    sandbox.call("WriteFile", path="f")
    assert sandbox.run("id -u; stat -c %u f .; sudo -n id -u").split() == [*["1234"] * 3, "0"]


@pytest.mark.not_on("kubernetes", reason="the working directory is a mount")
def test_a_removed_working_directory_comes_back_for_its_user_and_through_no_link(create_dev):
    sandbox = create_dev(user="1234", working_dir="/srv/work/repo")
    sandbox.run("rmdir /srv/work/repo", "root")
    sandbox.call("StopSandbox")
    sandbox.call("StartSandbox")
    assert sandbox.run("stat -c %u .") == "1234\n"

    sandbox.run("rm -r /srv/work; chown 1234 /srv", "root")
    sandbox.run("ln -s /etc /srv/work", cwd="/")
    assert sandbox.refusal("Run", command="true").code == "SPAWN_FAILED"
    sandbox.run("test ! -e /etc/repo && rm /srv/work", cwd="/")
    assert sandbox.run("stat -c %u . ..") == "1234\n1234\n"


def test_sudo_keeps_the_proxy(create_dev):
    sandbox = create_dev(allow_hosts=["example.invalid"])
    sandbox.run(SET_UP)
    assert sandbox.run("sudo -n printenv https_proxy", "ann") == sandbox.run("echo $https_proxy")


def test_root_works_in_another_users_repository(dev, unique):
    dev.run(f"git init -q {unique}; echo a >{unique}/f; chown -R ann: {unique}")
    dev.call("EditFile", path=f"{unique}/f", old_text="a", new_text="b")
    status = dev.run("touch new; git status --short; stat -c %U f", cwd=unique)
    assert status == "?? f\n?? new\nann\n"


def test_the_kernel_checks_a_file_call_as_its_user(dev, unique):
    denied = "FILE_PERMISSION_DENIED"
    dev.call("WriteFile", path=f"/srv/team/{unique}/f", data=b"x", user="bob")
    assert dev.run(f"stat -c %U /srv/team/{unique} /srv/team/{unique}/f") == "bob\nbob\n"
    for rpc, fields in {
        "ReadFile": {},
        "ReadText": {},
        "Stat": {},
        "WriteFile": {},
        "MakeDir": {},
        "RemovePath": {},
        "ListDir": {},
        "GetArchive": {},
        "Grep": {"pattern": "x"},
        "Glob": {"pattern": "*"},
        "EditFile": {"old_text": "x", "new_text": "y"},
    }.items():
        assert dev.refusal(rpc, path=f"/srv/team/{unique}/f", user="ann", **fields).code == denied
    moved = dev.refusal("MovePath", source="/root/secret", target="/tmp/mine", user="ann")
    assert moved.code == denied
    # The workers are root again.
    assert all(dev.call("ReadFile", path="/root/secret").size for _ in range(9))


def test_a_capture_is_written_as_its_commands_user(dev):
    capture = {"path": "/root/captured"}
    for command in [{"command": "seq 999"}, {"argv": ["absent"]}]:
        assert not dev.call("Run", **command, user="bob", capture=capture).exit.captured
    dev.run("test ! -e /root/captured")


def test_another_user_cannot_look_into_the_guest(dev, unique):
    dev.run(f"ln -s /proc/thread-self/fd /tmp/{unique}", "bob")
    for path in ["/proc/1/maps", "/proc/self/environ", f"/tmp/{unique}/0", "/dev/fd/1"]:
        assert dev.refusal("ReadFile", path=path, user="bob").code == "FILE_PERMISSION_DENIED"
    found = dev.call("Glob", path="/proc", pattern="/1/*", user="bob")
    assert list(found.matches) == []
    assert dev.call("ReadFile", path="/proc/meminfo", user="bob").data
    assert dev.call("Run", command="cat /proc/1/environ", user="bob").exit.code == 1


def test_a_timeout_ends_what_sudo_and_other_users_started(dev):
    command = (
        "sudo -n setsid -f sleep 7001; sudo -n -u bob setsid -f env -i sleep 7002\n"
        "sudo -n su bob -c 'nohup sleep 7003 >/dev/null 2>&1 &'; echo started; sleep 600"
    )
    ran = dev.call("Run", command=command, user="ann", timeout={"seconds": 8})
    assert (ran.stdout, ran.exit.timed_out) == (b"started\n", True)
    assert dev.run("pgrep -xf 'sleep 700.' || echo none") == "none\n"


def test_under_hardened_only_the_sandboxs_own_user_is_allowed(box, raw):
    assert raw.call("Run", sandbox_id=box.id, command="id -u", user="root").stdout == b"0\n"
    for rpc, fields in {"Run": {"command": "true"}, "ReadFile": {"path": "/etc/passwd"}}.items():
        error = raw.refusal(rpc, sandbox_id=box.id, user="nobody", **fields)
        assert error.code == "USER_NOT_ALLOWED" and 'profile="dev"' in str(error)
    assert output(box, "id -u") == "0\n"


def test_a_token_reaches_only_the_users_that_it_lists(dev, raw, unique):
    def delegate(caller, users):
        capabilities = capability_numbers(["exec", "files.read", "delegate"])
        fields = {"capabilities": capabilities, "ttl": {"seconds": 600}, "users": users}
        return raw.holding(caller.call("Delegate", **fields).token)

    holder = Dev(delegate(dev, ["bob"]), dev)
    assert holder.run("id -un", "bob") == "bob\n"
    assert holder.refusal("Run", command="true", user="ann").code == "USER_NOT_ALLOWED"
    assert holder.refusal("Stat", path="/", user="ann").code == "USER_NOT_ALLOWED"
    widen = {"capabilities": capability_numbers(["exec"]), "ttl": {"seconds": 9}, "users": ["ann"]}
    assert holder.refusal("Delegate", **widen).code == "USER_NOT_ALLOWED"

    anns = {"process_id": unique}
    shell = raw.stream("Exec", sandbox_id=dev.id, **anns, user="ann", command="sleep 600")
    next(shell)
    for rpc, fields in {"Attach": {}, "WriteStdin": {}, "Signal": {"signal": 9}}.items():
        assert holder.refusal(rpc, **anns, **fields).code == "PROCESS_NOT_FOUND"
    listed = holder.call("ListProcesses", include_os_processes=True)
    assert "ann" not in {info.user for info in [*listed.processes, *listed.os_processes.processes]}
    everyone = dev.call("ListProcesses", include_os_processes=True).os_processes.processes
    assert ("ann", unique) in {(info.user, info.process_id) for info in everyone}
    dev.call("Signal", **anns, signal=15)
    assert next(shell).exit.signal == 15


def test_only_the_policy_grants_dev(start_controller, images):
    controller = start_controller(policy="[identities.app]")
    app, spec = caller_of(controller, "app"), {"image": images.busybox, "profile": "dev"}
    error = app.refusal("CreateSandbox", spec=spec)
    assert (error.code, error.metadata["policy_line"]) == ("POLICY_DENIED", 'profiles = ["dev"]')
    reload(controller, '[identities.app]\nprofiles = ["dev"]\ncap_add = ["NET_RAW"]')
    assert app.call("CreateSandbox", spec=spec).sandbox.limits.profile == "dev"
    more = app.refusal("CreateSandbox", spec={**spec, "cap_add": ["NET_RAW"]})
    assert more.metadata["field"] == "no_new_privileges"
