"""Compose files as people write them. `test_inspect.py` and Harbor's tests run what they give."""

import asyncio
import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from harness import ROOT
from harness.markdown import code_blocks
from sandgate import SandboxSpec, Service, compose
from sandgate.compose import ComposeError

PLAIN = SandboxSpec(
    image="app", profile="dev", working_dir=None, network_mode=None, run_entrypoint=True
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cases():
    seed, count = os.environ.get("PROPTEST_RNG_SEED", "1"), os.environ.get("PROPTEST_CASES", "200")
    return (random.Random(f"{seed}/{case}") for case in range(int(count)))


def write(name, content):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def spec_of(*sources, env=None):
    """A string is a file's content. Only a build would use the client."""
    files = [
        each if isinstance(each, dict) else write(f"compose-{number}.yaml", each)
        for number, each in enumerate(sources)
    ]
    return asyncio.run(compose.load(*files, env=env or {}).spec(client=None))


def file(default="", db=None, top=""):
    other = "" if db is None else f"  db: {{image: db, {db}}}\n"
    return f"services:\n  default: {{image: app, {default}}}\n{other}{top}"


def problems(*sources, env=None):
    with pytest.raises(ComposeError) as caught:
        spec_of(*sources, env=env)
    assert all(problem in str(caught.value) for problem in caught.value.problems)
    return "\n".join(caught.value.problems)


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        ("init: true, tty: yes, restart: no, stop_grace_period: 1m30s, x-local: true", {}),
        ("ports: [], privileged: false, expose: [80, '53/udp'], pull_policy: missing", {}),
        ("command: sh -c 'echo $$HOME; ls'", {"command": ["sh", "-c", "echo $HOME; ls"]}),
        ("command: [sleep, 1.10]", {"command": ["sleep", "1.10"]}),
        ("entrypoint: ['']", {"entrypoint": []}),
        ("entrypoint: []", {"entrypoint": []}),
        ("user: 1000:10, working_dir: /app", {"user": "1000:10", "working_dir": "/app"}),
        (
            "environment: {A: no, B: 22:22, C: 0755, D: 1e3, E: 2024-01-01, F: '', G: null}",
            {"env": {"A": "no", "B": "22:22", "C": "0755", "D": "1e3", "E": "2024-01-01", "F": ""}},
        ),
        ("environment: [A=b=c, B=, UNSET]", {"env": {"A": "b=c", "B": ""}}),
        ("labels: [team=a]", {"labels": {"team": "a"}}),
        *((f"mem_limit: {n}", {"mem_limit": 2 << 30}) for n in ("2G", "2gb", "2 GiB", "2048m")),
        ("mem_limit: 0.5gb, memswap_limit: 512m", {"mem_limit": 512 << 20}),
        ("pids_limit: -1, shm_size: 1024", {"pids_limit": None, "shm_size": 1024}),
        (
            "cpus: 0.5, deploy: {resources: {limits: {cpus: '.50', memory: 1G, pids: 9}}}",
            {"cpus": 0.5, "mem_limit": 1 << 30, "pids_limit": 9},
        ),
        ("network_mode: none", {"network_mode": "none"}),
        ("network_mode: bridge", {}),
        ("network_mode: host", {"network_mode": "host"}),
        ("cap_add: [cap_sys_ptrace], cap_drop: [NET_RAW]", {"cap_add": ["SYS_PTRACE"]}),
        ("cap_drop: [ALL], cap_add: [KILL]", {"profile": "hardened", "cap_add": ["KILL"]}),
        (
            "cap_drop: [SETUID, SETGID, CHOWN, FSETID, KILL]",
            {"profile": "hardened", "cap_add": ["DAC_OVERRIDE", "FOWNER"]},
        ),
        ("security_opt: ['no-new-privileges:true']", {"no_new_privileges": True}),
        ("hostname: Box, extra_hosts: ['a.test:127.0.0.1']", {"aliases": ["box", "a.test"]}),
        ("healthcheck: {test: ls /}", {"ready": "ls /", "ready_timeout_seconds": 180}),
        (
            "healthcheck: {test: [CMD, ls], interval: 500ms, timeout: 2s, retries: 4,"
            " start_period: 1m}",
            {"ready": ["ls"], "ready_timeout_seconds": 70},
        ),
        ("healthcheck: {test: ls, disable: true}", {}),
        (
            "volumes: [{type: bind, source: /a, target: /b/,"
            " bind: {create_host_path: false}}, /bc]",
            {"volumes": {"/a": {"bind": "/b", "mode": "rw"}}},
        ),
        (
            "volumes: ['/a:/b:ro', '/c:/d', /e,"
            " {type: bind, source: /f, target: /g, read_only: true}]",
            {
                "volumes": {
                    "/a": {"bind": "/b"},
                    "/c": {"bind": "/d", "mode": "rw"},
                    "/f": {"bind": "/g"},
                }
            },
        ),
    ],
)
def test_a_key_becomes_its_field(keys, fields):
    stated = {"image": "app", "profile": "dev", "working_dir": None, "network_mode": None}
    assert spec_of(file(keys)) == SandboxSpec(**stated | fields, run_entrypoint=True)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (file("ports: [22:22]"), "services.default.ports: not supported. Use `expose`"),
        (file("imgae: x"), "services.default.imgae: not supported. Check its spelling"),
        (file("restart: always"), "services.default.restart: "),
        (file("read_only: true"), "services.default.read_only: "),
        (file("pull_policy: never"), "services.default.pull_policy: "),
        (file("mem_limit: 1g, memswap_limit: 2g"), "services.default.memswap_limit: "),
        (file("mem_limit: '1,5g'"), "services.default.mem_limit: must be a size"),
        (file("cpus: 1, deploy: {resources: {limits: {cpus: 2}}}"), "limits.cpus: "),
        (file("deploy: {resources: {reservations: {devices: [a]}}}"), "reservations: "),
        (file("security_opt: [seccomp=unconfined]"), "seccomp=unconfined is not supported"),
        (file("extra_hosts: ['a:host-gateway']"), "extra_hosts: a can only be 127.0.0.1"),
        (file("environment: [A: b]"), "environment: must be a mapping, or a list"),
        (file("command: echo 'open"), "command: No closing quotation"),
        (file("command: sleep\xa09"), "command: the program's name holds a no-break space"),
        (file("healthcheck: {interval: 5, test: ls}"), "interval: must be a duration"),
        (file("healthcheck: {retries: 5}"), "healthcheck.test: missing"),
        (file("build: {context: 'https://example.test/a.git'}"), "build.context: must be a folder"),
        (file("build: {ssh: [default]}"), "services.default.build.ssh: not supported"),
        (file("volumes: ['/a:/b:z']"), "volumes./b.mode: z is not supported"),
        (file("volumes: [{type: tmpfs, target: /b}]"), "volumes./b.type: "),
        (file("volumes: ['/a:/b', '/a:/c']"), "volumes./c.source: "),
        (file("volumes: [{type: bind, source: $UNSET, target: /b}]"), "volumes./b.source: empty"),
        (file("volumes: ['$UNSET:/b']"), "volumes./b.source: empty"),
        (file("volumes: ['/a:$UNSET']"), "target: must be an absolute path"),
        (file("volumes: [/b/answers, '/a:/b:ro']"), "/b/answers.target: a volume cannot hide"),
        (file("volumes: ['v:/a', 'v:/b']", top="volumes: {v: }"), "volumes./b.source: "),
        (file("x-sandgate: {network_mode: none}"), "services.default.x-sandgate: "),
        (file("volumes: ['data:/b']"), "data is not declared. Start a path with `./`"),
        (file("volumes: ['v:/a']", "volumes: ['v:/b']", "volumes: {v: }"), "share no volume"),
        (file(top="volumes: {v: {external: true}}"), "volumes.v.external: "),
        (file(top="networks: {n: {external: true}}"), "networks.n.external: "),
        (file("networks: [n]"), "n is not declared"),
        (file("expose: [80]", "expose: [80/tcp]"), "services.db.expose: default also has port 80"),
        (file("depends_on: [cache]"), "depends_on.cache: there is no such service"),
        (file(db="depends_on: [default]"), "services.db.depends_on.default: "),
        (file(db="depends_on: [db]"), "services.db.depends_on: a circle"),
        (file("depends_on: {db: {condition: service_healthy}}", ""), "db has no `healthcheck`"),
        (file(db="tty: true"), "services.db.tty: "),
        (file(db="cpus: 0"), "services.db.cpus: "),
        (file(db="runtime: runsc"), "services.db.runtime: "),
        (file(top="x-sandgate: {alow_hosts: [a]}"), "x-sandgate.alow_hosts: "),
        (file(top="secrets: {a: {file: b}}"), "secrets: not supported"),
        (file("env_file: missing.env"), "cannot be read"),
        (file("user: '${WHO:?name a user}'"), "default.user: set the variable WHO: name a user"),
        (file("user: '${WHO'"), "services.default.user: `${` must start"),
        (file("image: again"), "line 2: the key 'image' is repeated"),
        (file("command: !reset null"), "line 2: the tag !reset"),
        ("services: {a: {image: a}, b: {image: b}}", "give it `x-default: true`"),
        ("services: {default: {}}", "Give `image` or `build`"),
        ("services:\n\tdefault: {}", "line 2: "),
        ("", "must be a mapping with the key `services`"),
        (file().encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(source, problem):
    assert problem in problems(source)


def test_one_error_lists_every_refused_key():
    found = problems(file("privileged: true, ports: [80]", "ulimits: {nofile: 9}"))
    assert sorted(re.findall(r"^services\.(\S+):", found, re.MULTILINE)) == [
        "db.ulimits",
        "default.ports",
        "default.privileged",
    ]


NETWORKS = "networks: {a: {internal: true}, b: {internal: true}, out: {driver: bridge}}\n"


@pytest.mark.parametrize(
    ("default", "db", "top", "mode"),
    [
        ("", "", "", None),
        ("", "", "networks: {default: {internal: true}}", "none"),
        ("networks: [a, b]", "networks: {a: }", NETWORKS, "none"),
        ("networks: [a, out]", "networks: [out]", NETWORKS, None),
        ("network_mode: none", "network_mode: 'service:default'", "", "none"),
        (
            "networks: [a, out]",
            "networks: [a]",
            NETWORKS + "x-sandgate: {allow_hosts: [a]}",
            "none",
        ),
    ],
)
def test_a_group_has_egress_only_if_each_service_has(default, db, top, mode):
    assert spec_of(file(default, db, top)).network_mode == mode


@pytest.mark.parametrize(
    ("default", "db", "problem"),
    [
        ("networks: [a, out]", "networks: [a]", "services.db.networks: it has no egress"),
        ("networks: [a]", "networks: [b]", "it shares no network with default"),
        ("network_mode: none", "network_mode: none", "it shares no network with default"),
        ("network_mode: host", "", "it shares no network with default"),
    ],
)
def test_no_service_reaches_more_than_the_file_lets_it(default, db, problem):
    assert problem in problems(file(default, db, NETWORKS))


def test_services_keep_their_order_names_and_anchors():
    source = """
        x-first: &first {image: db, mem_limit: 1k}
        x-second: &second {image: other, user: app}
        services:
          default: {image: app, depends_on: {seed: {condition: service_completed_successfully}}}
          db: {<<: [*first, *second], container_name: pg, hostname: db, healthcheck: {test: ok}}
          seed: {mem_limit: 2k, <<: *first, depends_on: [db]}
          debug: {image: debug, profiles: [tools], privileged: true}
    """
    db = Service(image="db", profile="dev", mem_limit=1024)
    assert spec_of(source) == replace(
        PLAIN,
        aliases=["default"],
        services={
            "db": replace(db, user="app", aliases=["pg"], ready="ok", ready_timeout_seconds=180),
            "seed": replace(db, mem_limit=2048, depends_on=["db"], one_shot=True),
        },
    )


def test_a_later_file_overrides_whatever_form_each_uses():
    base = {"command": ["a", "b"], "cpus": 1, "environment": {"A": 1, "B": True}}
    base |= {"image": "base", "volumes": ["/old:/data:ro"], "cap_add": ["NET_RAW"]}
    later = file(
        "command: [c], environment: [A=2], deploy: {resources: {limits: {cpus: 2}}},"
        "volumes: [{type: bind, source: /new, target: /data}], cap_add: [MKNOD]"
    )
    assert spec_of({"services": {"default": base}}, later, "services: {default: }") == replace(
        PLAIN,
        command=["c"],
        cpus=2.0,
        env={"A": "2", "B": "true"},
        volumes={"/new": {"bind": "/data", "mode": "rw"}},
        cap_add=["MKNOD", "NET_RAW"],
    )


def test_an_included_file_has_its_own_folder(tmp_path):
    write("db/compose.yaml", "services: {db: {image: $IMAGE, volumes: ['./data:/data:ro']}}")
    write("db/.env", "IMAGE=postgres")
    db = spec_of(file(top="include: [{path: db/compose.yaml}]")).services["db"]
    assert (db.image, list(db.volumes)) == ("postgres", [str(tmp_path / "db/data")])


def test_an_included_file_cannot_seem_to_close_the_network():
    write("closed.yaml", "x-sandgate: {network_mode: none}")
    assert "x-sandgate: not supported in an included" in problems(
        file(top="include: [closed.yaml]")
    )


def test_a_name_with_no_value_hides_that_of_an_env_file():
    write("all.env", "KEY=secret\nMODE=test\n")
    assert spec_of(file("env_file: all.env, environment: [KEY]")).env == {"MODE": "test"}


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_variables_come_from_the_process_then_from_dotenv(save):
    write(".env", save("A=file\n\n# Note\nexport B = \"${A} two\" # Note\nC='$A'\n"))
    write("more.env", save("D=$B\nE=low\nA\n"))
    keys = "env_file: [more.env, {path: no.env, required: false}], environment: [E=$C, B]"
    assert spec_of(save(file(keys)), env={"A": "one"}).env == {
        "A": "one",
        "B": "one two",
        "D": "one two",
        "E": "$A",
    }


def test_an_error_names_the_line_and_does_not_show_it():
    write(".env", "A=1\n\nKEY='hunter2\n")
    assert problems(file()) == "line 3: must be NAME=value, with its quotes closed"
    write(".env", "")
    assert "hunter2" not in problems(file("environment: {KEY: 'hunter2}"))


def doubling(first, step):
    return "".join(
        f"x-{n}: &a{n} {step.replace('@', f'*a{n - 1}') if n else first}\n" for n in range(20)
    )


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (doubling("[a]", "[@, @, @]"), "more than 100000 values"),
        (doubling("{a: b}", "{<<: [@, @, @]}"), "nested more than 32 deep|more than 100000"),
        ("a: &a [*a]", "nested more than 32 deep"),
        ("[" * 2000, "nested more than 32 deep"),
        ("#" * (2 << 20), "larger than 1048576 characters"),
        ("include: [compose-0.yaml]", "more than 64 files"),
        (file(f"user: '{'${A:-' * 40}{'}' * 40}'"), "nested more than 32 deep"),
        (file(f"user: '{'$BIG' * 20}'"), "more than 1048576 characters"),
        (file(f"command: [{'$BIG,' * 200}]"), "more than 16777216 characters"),
        (file() + "".join(f"  s{n}: {{image: a}}\n" for n in range(17)), "at most 17"),
    ],
    ids=range(10),
)
def test_a_file_past_a_limit_is_refused(source, problem):
    assert re.search(problem, problems(source, env={"BIG": "x" * 100_000}))


def template(rng, depth=0):
    """Text that means the same to compose and to the shell."""
    name = rng.choice(["SET", "EMPTY", "UNSET"])
    choices = [lambda: rng.choice("/:-+ ="), lambda: f"${name}.", lambda: f"${{{name}}}"]
    if depth < 3:
        operator = rng.choice([":-", "-", ":+", "+"])
        choices.append(lambda: f"${{{name}{operator}{template(rng, depth + 1)}}}")
    return "".join(rng.choice(choices)() for _ in range(rng.randrange(4)))


def test_prop_variables_expand_as_in_a_shell(cases):
    templates = [template(rng) for rng in cases]
    env = {"SET": "$not {again}", "EMPTY": ""}
    script = "".join(f'echo "{each}"\n' for each in templates)
    expected = subprocess.check_output(["/bin/sh"], input=script, env=env, text=True).splitlines()
    source = {"services": {"default": {"image": "app", "command": templates}}}
    assert list(spec_of(source, env=env).command) == expected


def test_prop_any_text_survives_with_its_dollars_doubled(cases):
    for rng in cases:
        value = "".join(rng.choices("${}:-=#'\"\\\n é0no", k=rng.randrange(12)))
        escaped = value.replace("$", "$$")
        environment = rng.choice([{"A": escaped}, [f"A={escaped}"]])
        source = {"services": {"default": {"image": "app", "environment": environment}}}
        assert spec_of(yaml.safe_dump(source)).env == {"A": value}


KEYS = [
    *("image", "command", "entrypoint", "environment", "env_file", "volumes", "networks", "user"),
    *("network_mode", "depends_on", "healthcheck", "test", "deploy", "resources", "limits", "db"),
    *("memory", "mem_limit", "cpus", "expose", "cap_drop", "labels", "extra_hosts", "path", "type"),
    *("source", "target", "aliases", "condition", "profiles", "include", "x-sandgate"),
]
WORDS = [*KEYS, "", "0", "-1", "2g", "1s", "true", "none", "service:db", "./a:/b", "$", "\0", None]


def shapeless(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 0:
        return rng.choice(WORDS)
    items = [shapeless(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 1 else {rng.choice(KEYS): item for item in items}


def test_prop_any_document_gives_a_spec_or_a_compose_error(cases):
    outcomes = set()
    for rng in cases:
        services = {name: {"image": name} for name in ("default", "db")}
        source = {"services": services}
        rng.choice([source, *services.values()])[rng.choice(KEYS)] = shapeless(rng, 3)
        try:
            outcomes.add(type(spec_of(source)))
        except ComposeError:
            outcomes.add(ComposeError)
    assert outcomes == {SandboxSpec, ComposeError}


def test_the_manuals_example_runs(controller, images):
    blocks = code_blocks(ROOT / "docs/compose.md")
    first = {each.language: each.code for each in reversed(blocks)}
    write("compose.yaml", first["yaml"].replace("python:3.13-slim", images.debian))
    env = {**os.environ, "SANDGATE_CONFIG": str(controller.config)}
    subprocess.run([sys.executable, "-c", first["python"]], env=env, check=True)
