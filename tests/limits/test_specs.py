"""A spec at each limit gives a sandbox that runs commands."""

import pytest

from harness.outcomes import output, refused, stop_reason
from limits.edges import KIB, MIB, path_of
from sandgate import Secret, Service

YEAR_SECONDS = 366 * 24 * 3600
# What each variable costs beside its name and value.
VARIABLE_BYTES = 8


def names(count, suffix=""):
    return [f"n{number}{suffix}" for number in range(count)]


def env_of(size):
    return {"A": "x" * (size - len("A") - VARIABLE_BYTES)}


def secrets(count=1, size=1, hosts=1, headers=1):
    secret = Secret(value="v" * size, hosts=names(hosts, ".localhost"), headers=names(headers))
    return dict.fromkeys(names(count), secret)


# The field, the last number that works, the first that does not, and the value for a number.
EDGES = [
    ("name", 63, 64, lambda size: "n" * size),
    # The engine puts its own directory in front, and the kernel limits the two together.
    ("working_dir", 3900, 4 * KIB + 1, path_of),
    ("labels", 4 * KIB, 4 * KIB + 1, lambda size: {"k" * size: "v" * size}),
    ("env", 64 * KIB, 64 * KIB + 1, env_of),
    ("max_lifetime_seconds", YEAR_SECONDS, YEAR_SECONDS + 1, int),
    ("idle_timeout_seconds", YEAR_SECONDS, YEAR_SECONDS + 1, int),
    ("mem_limit", 16 * MIB, 16 * MIB - 1, int),
    ("disk_limit", MIB, MIB - 1, int),
    ("shm_size", 4 * KIB, 4 * KIB - 1, int),
    ("cpus", 0.01, 0.009, float),
    ("pids_limit", 16, 15, int),
    ("pids_limit", 4_194_304, 4_194_305, int),
    ("labels", 64, 65, lambda count: dict.fromkeys(names(count), "v")),
    ("cap_add", 64, 65, lambda count: ["CHOWN"] * count),
    ("shell", 64, 65, lambda count: ["env"] * (count - 2) + ["sh", "-c"]),
    ("aliases", 64, 65, names),
    ("allow_hosts", 256, 257, lambda count: names(count, ".localhost")),
    ("secrets", 16, 17, lambda count: secrets(count, 8 * KIB, 32, 8)),
    ("secrets", 8 * KIB, 8 * KIB + 1, lambda size: secrets(size=size)),
    ("secrets", 32, 33, lambda count: secrets(hosts=count)),
    ("secrets", 8, 9, lambda count: secrets(headers=count)),
]


@pytest.fixture
def small(create, images):
    return lambda **fields: create(image=images.busybox, **fields)


@pytest.mark.parametrize(
    ("field", "last", "beyond", "value"), EDGES, ids=[f"{edge[0]}-{edge[1]}" for edge in EDGES]
)
def test_a_field(small, field, last, beyond, value):
    assert output(small(**{field: value(last)}), "echo ran") == "ran\n"
    with refused("INVALID_ARGUMENT", field=field):
        small(**{field: value(beyond)})


@pytest.mark.parametrize(
    ("field", "reason"), [("max_lifetime_seconds", "expired"), ("idle_timeout_seconds", "idle")]
)
def test_the_shortest_time(small, field, reason):
    assert stop_reason(small(**{field: 1})) == reason
    with refused("INVALID_ARGUMENT", field=field):
        small(**{field: 0})


def test_the_longest_image(engine, create, images, unique):
    name, tag = f"localhost/sandgate-test-{unique}".ljust(255, "n"), "t" * 128
    engine.api.tag(images.busybox, name, tag)
    try:
        box = create(image=f"{name}:{tag}")
        assert output(box, "echo ran") == "ran\n"
        box.destroy()
    finally:
        engine.api.remove_image(f"{name}:{tag}")
    with refused("INVALID_ARGUMENT", "is not an image", field="image"):
        create(image=f"{name}:".ljust(513, "t"))


def test_a_services_name(small, images):
    service = Service(image=images.busybox, command="sleep 600", ready="true")
    box = small(name="n" * 63, services={"s" * 63: service})
    assert output(box.service("s" * 63), "echo ran") == "ran\n"
    with refused("INVALID_ARGUMENT"):
        small(services={"s" * 64: service})


def test_the_longest_wait_for_readiness(small):
    assert small(ready="true", ready_timeout_seconds=3600).state.status == "running"
    with refused("INVALID_ARGUMENT", field="ready_timeout_seconds"):
        small(ready="true", ready_timeout_seconds=3601)


def test_all_of_the_hosts_cpus(small, engine):
    count = engine.info()["NCPU"]
    assert small(cpus=count).state.limits.cpus == count
    with refused("INVALID_ARGUMENT", field="cpus"):
        small(cpus=count + 0.01)


def test_volumes(small, tmp_path):
    def volumes(count):
        for name in names(count):
            (tmp_path / name).mkdir(exist_ok=True)
        return {tmp_path / name: {"bind": f"/mnt/{name}"} for name in names(count)}

    assert len(small(volumes=volumes(64)).list_dir("/mnt")) == 64
    with refused("INVALID_ARGUMENT", field="volumes"):
        small(volumes=volumes(65))


@pytest.mark.parametrize(
    "rest",
    [
        lambda size: {"labels": dict.fromkeys(names(16), "\1" * (size // 16))},
        lambda size: {"command": ["sh", "-c", "sleep 600", *["x" * (size // 16)] * 16]},
    ],
    ids=["labels", "command"],
)
def test_the_largest_env_beside_the_largest_rest(small, rest):
    env = env_of(64 * KIB)
    # The image's name and the fields' framing take less than 1 KiB.
    assert output(small(env=env, **rest(63 * KIB)), 'printf %s "$A"') == env["A"]
    with refused("INVALID_ARGUMENT", field="spec"):
        small(env=env, **rest(64 * KIB))


def test_services_with_as_much_env_as_fits_a_request(small, images):
    def services(count, env):
        service = Service(image=images.busybox, command="sleep 600", ready="true", env=env)
        return dict.fromkeys(names(count), service)

    env = env_of(63 * KIB)
    box = small(services=services(16, env))
    assert {output(box.service(name), 'printf %s "$A"') for name in names(16)} == {env["A"]}
    with refused("INVALID_ARGUMENT", field="services"):
        small(services=services(17, {}))
    with refused("LIMIT_EXCEEDED", limit_bytes=str(MIB)):
        small(services=services(16, env_of(64 * KIB)))


def test_a_shell_that_does_not_fit_beside_env(create):
    def shell(count):
        return ["env", *(f"{name}=".ljust(4000, "x") for name in names(count)), "sh", "-c"]

    assert output(create(env=env_of(64 * KIB), shell=shell(5)), "echo ran") == "ran\n"
    with refused("INVALID_ARGUMENT", field="shell"):
        create(env=env_of(64 * KIB), shell=shell(6))
