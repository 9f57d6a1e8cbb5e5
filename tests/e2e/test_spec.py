"""Each field of a spec takes effect in the sandbox, or is refused by its name."""

import json
import re

import grpc
import pytest

from harness.outcomes import output, refused
from sandgate import SandboxError, SandboxSpec
from sandgate.v1 import sandboxes_pb2, sandboxes_pb2_grpc

STATUS = "grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status"
NO_HOST_PATHS = pytest.mark.not_on("kubernetes", reason="a pod mounts only claims")


def status(sandbox):
    return dict(line.split(":\t") for line in output(sandbox, STATUS).splitlines())


def interfaces(sandbox):
    return set(re.findall(r"^\s*(\S+):", output(sandbox, "cat /proc/net/dev"), re.M))


def test_by_default_nothing_can_gain_a_privilege(shared_sandbox):
    none = "0" * 16
    expected = {"CapEff": none, "CapBnd": none, "NoNewPrivs": "1", "Seccomp": "2"}
    assert status(shared_sandbox) == expected


@pytest.mark.not_on("kubernetes", reason="a pod has an interface, which a policy closes")
def test_by_default_there_is_only_loopback(shared_sandbox):
    assert interfaces(shared_sandbox) == {"lo"}


def test_the_state_gives_the_default_limits(shared_sandbox):
    state = shared_sandbox.state
    limits = state.limits
    assert (state.status, state.working_dir, state.adopted) == ("running", "/workspace", False)
    assert (limits.memory_bytes, limits.max_lifetime_seconds) == (2 << 30, 3600)
    assert limits.network_mode == "none"
    assert 0 < limits.cpus <= 2
    assert limits.pids == 512 or "pids_limit" in state.unenforced
    assert output(shared_sandbox, "pwd") == "/workspace\n"


def test_the_engine_holds_the_default_limits(shared_sandbox, engine):
    container = engine.containers.get(shared_sandbox.container_id)
    config = container.attrs["HostConfig"]
    assert (config["Memory"], config["MemorySwap"], config["PidsLimit"]) == (2 << 30, 2 << 30, 512)
    assert container.labels["created-by"] == "sandgate"


@pytest.mark.parametrize("fields", [{}, {"user": "1234", "read_only_root": True}], ids=str)
def test_localhost_resolves_and_the_host_name_is_in_its_file(create, fields):
    sandbox = create(**fields)
    lookup = "import socket; print(socket.gethostbyname('localhost'))"
    assert output(sandbox, ["python3", "-c", lookup]) == "127.0.0.1\n"
    assert output(sandbox, "cat /etc/hostname").split() == output(sandbox, "uname -n").split()


@pytest.mark.not_on("kubernetes", reason="with cgroup v2 the whole pod is killed")
def test_the_memory_limit_bites(create):
    sandbox = create(mem_limit="64M")
    result = sandbox.exec(["python3", "-c", "b'x' * (256 << 20)"])
    assert (result.exit_code, result.out_of_memory) == (137, True)
    assert output(sandbox, ["python3", "-c", "print(len(b'x' * (8 << 20)))"]) == f"{8 << 20}\n"


@pytest.mark.not_on("kubernetes", reason="a pod has no process limit of its own")
def test_the_process_limit_bites(create):
    forks = (
        "import os, time\n"
        "for count in range(100):\n"
        "    try: child = os.fork()\n"
        "    except BlockingIOError: break\n"
        "    if not child: time.sleep(600); os._exit(0)\n"
        "print(count)"
    )
    assert 0 < int(output(create(pids_limit=40), ["python3", "-c", forks])) < 40


def test_the_cpu_limit_reaches_the_kernel(create, images):
    sandbox = create(image=images.busybox, cpus=0.5)
    either = "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us"
    quota, period = map(int, output(sandbox, either).split())
    assert quota / period == sandbox.state.limits.cpus == 0.5


def test_none_means_unlimited(engine, create, images):
    sandbox = create(image=images.busybox, mem_limit=None, cpus=None, pids_limit=None)
    limits = sandbox.state.limits
    assert (limits.memory_bytes, limits.cpus, limits.pids) == (None, None, None)
    config = engine.api.inspect_container(sandbox.container_id)["HostConfig"]
    assert (config["Memory"], config["NanoCpus"], config["CpuQuota"]) == (0, 0, 0)
    assert config["PidsLimit"] in (None, 0, -1)


def test_hardening_can_be_loosened_piece_by_piece(create, images):
    added = status(create(image=images.busybox, cap_add=["chown", "CAP_KILL"]))
    assert (int(added["CapEff"], 16), added["NoNewPrivs"]) == (1 << 0 | 1 << 5, "1")
    loose = status(create(image=images.busybox, cap_drop_all=False, no_new_privileges=False))
    assert int(loose["CapEff"], 16).bit_count() > 5
    assert loose["NoNewPrivs"] == "0"


def test_bridge_gives_a_network(create, images):
    assert "eth0" in interfaces(create(image=images.busybox, network_mode="bridge"))


def test_user_shell_shared_memory_and_working_dir(create):
    sandbox = create(
        user="1234:567", shell=("bash", "-uc"), shm_size="5m", working_dir="/new/deep dir"
    )
    script = 'echo "$0 $(id -u):$(id -g) $PWD"; touch mine; df --output=size -k /dev/shm | tail -1'
    facts, kibibytes = output(sandbox, script).splitlines()
    assert (facts, int(kibibytes)) == ("bash 1234:567 /new/deep dir", 5 << 10)


@pytest.mark.not_on("kubernetes", reason="a pod takes its user by number")
def test_a_user_can_be_named(create):
    assert output(create(user="nobody"), "touch mine && id -un") == "nobody\n"


def test_a_read_only_root_leaves_the_working_dir_and_tmp(create, images):
    sandbox = create(image=images.busybox, read_only_root=True)
    assert b"Read-only file system" in sandbox.exec("touch /bin/new").stderr
    assert output(sandbox, "touch /tmp/a; echo 'echo ran' > s; chmod +x s; ./s") == "ran\n"


def test_values_of_env_reach_commands_and_no_label(engine, create, images):
    value = "hunter2 'quoted' $HOME\nsecond line é"
    sandbox = create(image=images.busybox, env={"SECRET": value}, labels={"team": "a=b, c"})
    assert output(sandbox, 'printf %s "$SECRET"') == value
    labels = engine.containers.get(sandbox.container_id).labels
    assert labels["team"] == "a=b, c"
    assert "hunter2" not in json.dumps(labels) + repr(sandbox.refresh())


def test_the_images_settings_apply_but_its_programs_do_not_run(make_image, create):
    image = make_image(
        {"/app/kept": b"from the image"},
        User="1234",
        WorkingDir="/app",
        Entrypoint=["touch", "/tmp/ran"],
        Healthcheck={"Test": ["CMD", "touch", "/tmp/ran"], "Interval": 1_000_000},
    )
    sandbox = create(image=image, working_dir=None)
    assert sandbox.state.working_dir == "/app"
    assert output(sandbox, "id -u; cat kept; ls /tmp") == "1234\nfrom the image"


@pytest.mark.parametrize("read_only_root", [False, True])
def test_the_working_dir_hides_nothing_of_the_image(make_image, create, read_only_root):
    image = make_image({"/workspace/kept": b"here"})
    assert output(create(image=image, read_only_root=read_only_root), "cat kept") == "here"


@pytest.mark.parametrize("profile", ["hardened", "dev"])
@pytest.mark.parametrize("volume", [None, "/srv/work"], ids=["read-only root", "image's volume"])
def test_a_working_dir_that_is_a_volume_belongs_to_the_user(
    make_image, start_controller, engine, volume, profile
):
    image = make_image({"/srv/work/kept": b"here"}, Volumes={volume: {}} if volume else None)
    controller = start_controller()
    fields = {"user": "1234:567", "working_dir": "/srv/work", "read_only_root": not volume}
    sandbox = controller.client().create(SandboxSpec(image=image, profile=profile, **fields))
    assert output(sandbox, "touch mine && stat -c %u:%g . && cat kept") == "1234:567\nhere"
    sandbox.stop()
    sandbox.start()
    assert output(sandbox, "touch more && ls") == "kept\nmine\nmore\n"

    [container] = controller.containers()
    mounts = engine.api.inspect_container(container["Id"])["Mounts"]
    [name] = [mount["Name"] for mount in mounts if mount["Destination"] == "/srv/work"]
    sandbox.destroy()
    assert name not in [each.name for each in engine.volumes.list()]


def test_an_image_adds_nothing_to_the_volume_that_holds_the_guest(
    make_image, start_controller, images
):
    planted = {f"/.sandgate/bin/{name}": b"x" for name in ("complete", "sandgate-guest", "extra")}
    client = start_controller().client()
    for image in (make_image(planted), images.busybox):
        sandbox = client.create(SandboxSpec(image=image))
        assert output(sandbox, "ls /.sandgate/bin") == "complete\nsandgate-guest\n"


def test_a_named_volume_outlives_its_sandbox(engine, create, images, unique, request):
    request.addfinalizer(engine.volumes.create(unique).remove)
    for command, printed in (("echo kept > /data/f", ""), ("cat /data/f", "kept\n")):
        sandbox = create(image=images.busybox, volumes={unique: {"bind": "/data", "mode": "rw"}})
        try:
            assert output(sandbox, command) == printed
        finally:
            sandbox.destroy()


BAD_VALUES = [
    ("image", ""),
    ("image", "../containers/json"),
    ("name", "two words"),
    ("working_dir", "relative"),
    ("max_lifetime_seconds", 0),
    ("mem_limit", "2 gigs"),
    ("mem_limit", "512"),
    ("cpus", 0),
    ("cpus", float("nan")),
    ("pids_limit", 0),
    ("network_mode", "container:other"),
    ("cap_add", ["FLY"]),
    ("volumes", [{"source": "./here", "target": "/data"}]),
    ("labels", {"created-by": "me"}),
    ("labels", {"sandgate.installation": "another"}),
    ("env", {"A=B": "c"}),
    ("user", "a:b:c"),
    ("shell", [""]),
    ("platform", "linux amd64"),
    ("shm_size", "-1m"),
    ("runtime", "../runc"),
    ("idle_timeout_seconds", 0),
    ("disk_limit", "lots"),
    ("allow_hosts", ["https://example.org/path"]),
]


def test_a_bad_value_is_refused_by_name_before_the_engine_hears_of_it(
    engine_proxy, start_controller, unique
):
    controller = start_controller(env=engine_proxy.env)
    sandboxes = sandboxes_pb2_grpc.SandboxesStub(controller.channel())
    for field, value in BAD_VALUES:
        request = sandboxes_pb2.CreateSandboxRequest(spec={"image": unique, field: value})
        with pytest.raises(grpc.RpcError) as caught:
            sandboxes.CreateSandbox(request)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, (field, value)
        assert field in caught.value.details(), (field, value)
    assert engine_proxy.sent
    assert unique.encode() not in engine_proxy.sent
    assert b"/create" not in engine_proxy.sent


@pytest.mark.parametrize(("field", "key"), [("pids_limit", b'"Pids'), ("mem_limit", b'"Memory')])
def test_a_limit_that_the_engine_drops_is_an_error(
    engine_proxy, start_controller, images, field, key
):
    controller = start_controller(env=engine_proxy.env)
    engine_proxy.rewrite = lambda data: data.replace(key, b'"_' + key[2:])
    with refused("NOT_ENFORCED", field=field):
        controller.client().create(SandboxSpec(image=images.busybox, pids_limit=77))
    assert controller.containers() == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("user", "absent-user"),
        ("runtime", "absent-runtime"),
        ("network_mode", "absent-network"),
        ("working_dir", "/bin/busybox"),
    ],
)
def test_a_setting_that_cannot_be_applied_fails_and_leaves_nothing(
    engine, client, images, unique, field, value
):
    with pytest.raises(SandboxError, match=value) as caught:
        client.create(SandboxSpec(image=images.busybox, labels={unique: "1"}, **{field: value}))
    assert caught.value.code in ("START_FAILED", "INVALID_ARGUMENT", "NOT_ENFORCED")
    assert engine.api.containers(all=True, filters={"label": unique}) == []


@NO_HOST_PATHS
def test_a_missing_host_path_is_an_error_and_is_not_created(create, images, tmp_path):
    # Named as an engine reports a name in use, for which it must not be taken.
    absent = tmp_path / "container already exists"
    with pytest.raises(SandboxError, match=absent.name):
        create(image=images.busybox, volumes={str(absent): {"bind": "/d", "mode": "rw"}})
    assert not absent.exists()


@NO_HOST_PATHS
def test_a_comma_in_a_path_never_adds_an_option_to_a_mount(host, create, images, tmp_path):
    (tmp_path / "private").touch()
    working_dir = f"/w,type=bind,source={tmp_path}"
    fields = {"image": images.busybox, "read_only_root": True, "working_dir": working_dir}
    if host.name in ("podman", "rootless"):
        with refused("UNSUPPORTED", match="comma"):
            create(**fields)
    else:
        assert output(create(**fields), "pwd; find /w* -name private") == f"{working_dir}\n"
