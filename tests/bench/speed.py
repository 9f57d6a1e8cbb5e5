"""The sections that time Sandgate beside its rivals. Each yields rows and figures."""

import asyncio
import random
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench.measure import MIB, Figure, Row, race, timed
from bench.rivals import WORKSPACE, EngineExec, local_shell
from harness import eventually
from sandgate import SandboxSpec, Stdout
from sandgate.deepagents import SandgateBackend

OURS, ENGINE, REX, LOCAL = "Sandgate", "engine exec", "SWE-ReX", "local sh -c"
COLD = "a cold create"
TEXT = "\n".join(f"line {number} of a small file" for number in range(40))
STREAM_BYTES = 256 * MIB
STREAM = f"dd if=/dev/zero bs=1M count={STREAM_BYTES // MIB} status=none"


def echo(backend):
    return lambda: backend.execute("echo hi").output


def streamed(sandbox):
    return lambda: sum(len(e.data) for e in sandbox.stream(STREAM) if isinstance(e, Stdout))


def streamed_by_engine(stage):
    return lambda: sum(map(len, stage.engine_exec.stream(STREAM)))


def both(stage, call, our_count, engine_count):
    return {
        OURS: (lambda: call(stage.backend), our_count),
        ENGINE: (lambda: call(stage.engine_exec), engine_count),
    }


def calls(stage):
    """Small tool calls."""
    rex, path = stage.swe_rex, f"{WORKSPACE}/small.txt"
    contenders = both(stage, lambda backend: echo(backend)(), 1000, 50)
    contenders[REX] = (lambda: rex.execute("echo hi"), 300)
    contenders[LOCAL] = (lambda: local_shell("echo hi"), 1000)
    yield race('`execute("echo hi")`', "hi\n", contenders, {ENGINE: 20, REX: 2.5, LOCAL: 0.71})

    contenders = {
        OURS: (echo(SandgateBackend(stage.sandbox)), 1000),
        "local bash -c": (lambda: local_shell("echo hi", "bash"), 1000),
    }
    yield race("The same under bash, the backend's default", "hi\n", contenders)

    contenders = both(stage, lambda backend: backend.write(path, TEXT).error, 1000, 25)
    contenders[REX] = (lambda: rex.write(path, TEXT), 300)
    yield race("`write`, 1 KiB", None, contenders, {ENGINE: 50, REX: 3.5})

    contenders = both(stage, lambda backend: backend.read(path).file_data["content"], 1000, 25)
    contenders[REX] = (lambda: rex.read(path), 300)
    yield race("`read`, 1 KiB", TEXT, contenders, {ENGINE: 50, REX: 3})

    tree = [(f"{WORKSPACE}/tree/{n % 4}/{n}.txt", TEXT.encode()) for n in range(20)]
    for backend in (stage.backend, stage.engine_exec):
        backend.upload_files(tree)

    def search(backend):
        return len(backend.grep("line 7 ", f"{WORKSPACE}/tree").matches)

    yield race("`grep` in 20 files", 20, both(stage, search, 500, 25), {ENGINE: 25})


def transfers(stage):
    """Many files, large files and long output."""
    data = random.Random(1).randbytes
    many = [(f"{WORKSPACE}/many/{number}", data(1024)) for number in range(100)]
    large = [(f"{WORKSPACE}/large", data(64 * MIB))]
    for name, files, count, up_goal, down_goal in (
        ("100 files of 1 KiB", many, 50, 500, 100),
        ("64 MiB", large, 10, 1.2, 2),
    ):

        def up(backend, files=files):
            return {response.error for response in backend.upload_files(files)}

        def down(backend, files=files):
            return [(r.path, r.content) for r in backend.download_files([p for p, _ in files])]

        engine_count = 5 if files is many else count
        yield race(f"{name}, up", {None}, both(stage, up, count, engine_count), {ENGINE: up_goal})
        yield race(
            f"{name}, down", files, both(stage, down, count, engine_count), {ENGINE: down_goal}
        )

    def up_anew(backend):
        directory = f"{WORKSPACE}/{time.time_ns()}"
        files = [(f"{directory}/{number}", content) for number, (_, content) in enumerate(many)]
        return {response.error for response in backend.upload_files(files)}

    yield race("100 new files of 1 KiB, up", {None}, both(stage, up_anew, 50, 5), {ENGINE: 500})

    contenders = {OURS: (streamed(stage.sandbox), 10), ENGINE: (streamed_by_engine(stage), 10)}
    yield race("256 MiB of stdout", STREAM_BYTES, contenders, {ENGINE: 3})


def creates(stage):
    """A new sandbox and its first command."""
    count = 20

    def first_command(client):
        return lambda: echo(SandgateBackend(client.create(stage.spec)))()

    contenders = {
        OURS: (first_command(stage.tenant()[1]), count),
        ENGINE: (lambda: echo(EngineExec(stage.run_container()))(), count),
    }
    cold = race("Create and first command, cold", "hi\n", contenders, {ENGINE: 2})
    yield cold

    pooled, client = stage.tenant(f'[[sandboxes.pools]]\nsize = 2\nspec.image = "{stage.image}"')
    warm = []
    claim = first_command(client)
    for claimed in range(count + 1):
        eventually(
            lambda n=claimed + 2: [c["State"] for c in pooled.containers()] == ["running"] * n
        )
        time.sleep(0.2)  # A container runs a moment before its pool has it.
        warm.append(timed(claim, "hi\n"))
    times = {OURS: warm[1:], ENGINE: cold.times[ENGINE]}
    yield Row("The same from a warm pool", times, {ENGINE: 25})


def fleet(stage):
    """A create under a quota beside 500 sandboxes, and beside 5. An engine's own create is timed
    at both sizes too, since it also slows down."""
    _, client = stage.tenant()
    existing = 0
    for size in (5, 500):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: client.create(stage.spec), range(size - existing)))
        contenders = {
            OURS: (lambda: echo(SandgateBackend(client.create(stage.spec)))(), 10),
            ENGINE: (lambda: echo(EngineExec(stage.run_container()))(), 10),
        }
        yield race(f"Create and first command, beside {size} sandboxes", "hi\n", contenders)
        existing = len(client.list())


def pool(stage):
    """A create and first command from a warm pool, beside Sandgate's own cold one."""
    size, count = 2, 20
    config = f'[[sandboxes.pools]]\nsize = {size}\nspec.image = "{stage.image}"'
    pooled = stage.start_controller(f'monitoring.listen = "127.0.0.1:0"\n{config}')
    clients = {OURS: pooled.client(), COLD: stage.client}
    times, made = {name: [] for name in clients}, []

    def is_quiet():
        states = [each["State"] for each in pooled.containers()]
        is_full = pooled.gauges("pool_ready") == [size] * pooled.replicas
        return is_full and states == ["running"] * size

    def first_command(client):
        made.append(client.create(stage.spec))
        return echo(SandgateBackend(made[-1]))()

    for _ in range(count + 1):
        for name, client in clients.items():
            eventually(is_quiet, interval=0.2)
            times[name].append(timed(lambda client=client: first_command(client), "hi\n"))
            made.pop().destroy()
    goals = {COLD: 20} if stage.host.name == "kubernetes" else {}
    times = {name: each[1:] for name, each in times.items()}
    yield Row(f"Create and first command from a pool, on {stage.host.name}", times, goals)


def bridge(stage):
    """Commands over the bridge: as on a remote engine, or on Kubernetes if that is the host."""
    on_pods = stage.host.name == "kubernetes"
    where = "on Kubernetes" if on_pods else "on the bridge"
    config = "" if on_pods else "[sandboxes]\nshared_socket = false"
    sandbox = stage.start_controller(config).client().create(stage.spec)
    contenders = {
        OURS: (echo(SandgateBackend(sandbox, prefer_bash=False)), 1000),
        LOCAL: (lambda: local_shell("echo hi"), 1000),
    }
    yield race(f'`execute("echo hi")` {where}', "hi\n", contenders)
    contenders = {OURS: (streamed(sandbox), 5)}
    if not on_pods:
        contenders[ENGINE] = (streamed_by_engine(stage), 5)
    goals = {} if on_pods else {ENGINE: 1}
    yield race(f"256 MiB of stdout {where}", STREAM_BYTES, contenders, goals)


def search(stage):
    """Large trees, beside ripgrep run in the same sandbox."""
    volumes = {shutil.which("rg"): {"bind": "/usr/bin/rg", "mode": "ro"}}
    sandbox = stage.client.create(SandboxSpec(image=stage.image, volumes=volumes))
    backend = SandgateBackend(sandbox)
    for count in (10_000, 100_000):
        root = f"{WORKSPACE}/{count}"
        common, rare = TEXT.encode(), TEXT.encode() + b"\nneedle\n"
        names = ((f"{root}/{n // 100}/{n}", n % 1000 == 0) for n in range(count))
        sandbox.put_files(
            (f"{name}.rs", rare) if hit else (f"{name}.c", common) for name, hit in names
        )
        for work, ours, ripgrep in (
            ("grep", lambda root=root: backend.grep("needle", root), f"rg -uu -F needle {root}"),
            (
                "glob",
                lambda root=root: backend.glob("*.rs", root),
                f"rg -uu --files -g '*.rs' {root}",
            ),
        ):
            contenders = {
                OURS: (lambda ours=ours: len(ours().matches), 5),
                "ripgrep": (lambda line=ripgrep: sandbox.exec(line).text.count("\n"), 5),
            }
            goals = {"ripgrep": 1} if work == "grep" else {}
            yield race(f"`{work}` in {count:,} files", count // 1000, contenders, goals)
    sandbox.destroy()


def callers(stage):
    """64 threads of one Python process over 8 sandboxes, and then bursts of async calls."""
    backends = [SandgateBackend(stage.client.create(stage.spec)) for _ in range(8)]
    threads, each = 64, 100

    def work(number):
        for _ in range(each):
            timed(echo(backends[number % len(backends)]), "hi\n")

    with ThreadPoolExecutor(threads) as pool:
        began = time.perf_counter()
        list(pool.map(work, range(threads)))
    rate = threads * each / (time.perf_counter() - began)
    yield Figure('`execute("echo hi")` from 64 callers', rate, "a second")

    async def burst(count):
        began = time.perf_counter()
        calls = (backends[number % len(backends)].aexecute("echo hi") for number in range(count))
        outputs = {result.output for result in await asyncio.gather(*calls)}
        if outputs != {"hi\n"}:
            raise AssertionError(f"wrong results: {outputs!r:.400}")
        return time.perf_counter() - began

    async def ratio():
        await burst(500)
        return statistics.median([await burst(2000) / await burst(500) for _ in range(3)])

    yield Figure("2,000 async calls at once, over the time of 500", asyncio.run(ratio()), "x", 4.5)
