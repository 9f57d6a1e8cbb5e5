"""An administrator builds images from Dockerfiles."""

import asyncio
import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from loopback_servers import file_server

from harness import eventually, mirror
from harness import images as test_images
from harness.dockerfiles import NEEDS_AN_ENGINE, STAMP, printed, unnamed_images, write
from harness.host import list_images
from harness.outcomes import output, refused
from sandgate import AsyncClient, BuildError, SandboxSpec

LIST = r"cd /copy && find . -mindepth 1 | sort | xargs stat -c '%a %u %N'"
ON_THIS_MACHINE = pytest.mark.only_on("docker", "podman", reason="it looks at the engine's host")


@NEEDS_AN_ENGINE
def test_the_image_keeps_its_settings_and_is_a_snapshot(client, engine, images, tmp_path):
    write(
        tmp_path,
        f"""
        FROM {images.busybox}
        ENV GREETING="it's \\"two\\" \\\\ words" PATH=/opt:$PATH
        WORKDIR /app
        USER 1234
        ENTRYPOINT ["echo"]
        CMD ["hello"]
        """,
    )
    built = client.build(tmp_path)
    assert (built.owner, built.cached) == ("admin", False)
    with client.managed(SandboxSpec(image=built.image, working_dir=None)) as sandbox:
        seen = output(sandbox, r'printf "%s\n" "$GREETING" "${PATH%%:*} $PWD $(id -u)"')
        assert seen == 'it\'s "two" \\ words\n/opt /app 1234\n'
        config = engine.api.inspect_image(sandbox.state.image_id)["Config"]
        assert (config["Entrypoint"], config["Cmd"]) == (["echo"], ["hello"])
        with refused("SNAPSHOT_IN_USE"):
            client.delete_snapshot(built.name)
    assert built.image in [each.image for each in client.snapshots()]
    client.delete_snapshot(built.name)
    with refused("SNAPSHOT_NOT_FOUND"):
        client.create(SandboxSpec(image=built.image))


@NEEDS_AN_ENGINE
@pytest.mark.parametrize("through", ["python", "cli"])
def test_the_context_arrives_exactly_without_what_is_ignored(
    through, client, cli, images, tmp_path, monkeypatch
):
    ignore = "\ufeff# why\r\n/.env\r\n**/*.log\r\nvendor\r\n!vendor/*/keep\r\ndeep/\r\n"
    ignored = [".env", "a.log", "src/b.log", "vendor/one/drop", "vendor/two/drop", "deep/file"]
    files = {".dockerignore": ignore, "run": "", "src/.env": "", "vendor/one/keep": ""}
    context = write(tmp_path / "context", "not this one", files | dict.fromkeys(ignored, "x"))
    (context / "src/large").write_bytes(large := os.urandom(1_500_000))
    (context / "empty").mkdir()
    (context / "link").symlink_to("../nowhere//at/all")
    for path in context.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o644)
    for name, mode in {"run": 0o750, "empty": 0o1777, "src": 0o711}.items():
        (context / name).chmod(mode)
    # To read this tree would fail, since its paths are too long.
    monkeypatch.chdir(context / "deep")
    for _ in range(20):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)
    monkeypatch.chdir(context)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    outside = write(tmp_path, f"FROM {images.busybox}\nCOPY . /copy\n# {through}") / "Dockerfile"

    if through == "python":
        built = client.build(context, "../Dockerfile")
    else:
        done = cli("build", "-f", outside)
        assert done.returncode == 0, done.stderr
        built = client.build(context, outside)
        assert (done.stdout.decode(), built.cached) == (f"{built.image}\n", True)
    with client.managed(SandboxSpec(image=built.image)) as sandbox:
        assert sandbox.read_file("/copy/src/large") == large
        assert sandbox.read_file("/copy/.dockerignore") == ignore.encode()
        assert output(sandbox, LIST).replace("'", "").splitlines() == [
            "644 0 ./.dockerignore",
            "644 0 ./Dockerfile",
            "1777 0 ./empty",
            "777 0 ./link -> ../nowhere//at/all",
            "750 0 ./run",
            "711 0 ./src",
            "644 0 ./src/.env",
            "644 0 ./src/large",
            "755 0 ./vendor",
            "755 0 ./vendor/one",
            "644 0 ./vendor/one/keep",
        ]
    client.delete_snapshot(built.name)


@NEEDS_AN_ENGINE
def test_a_dockerfiles_own_ignore_file_wins(client, images, tmp_path):
    files = {".dockerignore": "a", "Dockerfile.dockerignore": "*\n!a", "a": "", "b": ""}
    built = client.build(write(tmp_path, f"FROM {images.busybox}\nCOPY . /copy", files))
    assert printed(client, built, "ls -A /copy") == "a\n"


@NEEDS_AN_ENGINE
def test_it_is_cached_by_content(make_image, start_controller, engine, tmp_path, unique):
    client, base = start_controller().client(), f"localhost/{unique}"
    engine.api.tag(make_image(), base)
    dockerfile = f"FROM {base} AS first\n{STAMP}\nFROM first\nARG A\nCOPY data /\nRUN echo $A >/a"
    context = write(tmp_path / "one", dockerfile, {"data": "1", ".dockerignore": "noise"})
    with ThreadPoolExecutor() as pool:
        equal = list(pool.map(client.build, [context] * 3))
    assert sorted(each.cached for each in equal) == [False, True, True]
    first = equal[0]

    context = shutil.copytree(context, tmp_path / "two", copy_function=shutil.copy)
    (context / "noise").touch()
    log = []
    again = client.build(context, progress=log.append)
    assert (again.image, again.cached, log) == (first.image, True, [])

    # The same size and time do not hide a change.
    before = (context / "data").stat()
    (context / "data").write_text("2")
    os.utime(context / "data", ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = client.build(context, progress=log.append)
    assert f"Step 2/5: {STAMP}\nCached\n" in "".join(log)
    with_arg = client.build(context, build_args={"A": "b"})
    stamp = printed(client, first, "cat /stamp")
    assert printed(client, with_arg, "cat /stamp /data /a") == f"{stamp}2b\n"
    stage = client.build(context, target="first")
    engine.api.tag(make_image(), base)
    rebased = client.build(context, target="first")
    assert len({each.image for each in (first, edited, with_arg, stage, rebased)}) == 5


@NEEDS_AN_ENGINE
def test_no_cache_replaces_the_image(controller, client, engine, images, tmp_path):
    write(tmp_path, f"FROM {images.busybox}\nLABEL test=replace\n{STAMP}")
    first = client.build(tmp_path)
    stamp = printed(client, first, "cat /stamp")
    second = client.build(tmp_path, no_cache=True)
    assert (second.image, second.cached) == (first.image, False)
    assert printed(client, second, "cat /stamp") != stamp
    assert unnamed_images(engine, controller) == []


@NEEDS_AN_ENGINE
def test_newer_syntax_works_on_every_engine(controller, client, engine, images, tmp_path):
    dockerfile = f"""\
        # syntax=docker/dockerfile:1
        ARG BASE={images.busybox}
        FROM --platform=$BUILDPLATFORM $BASE AS tools
        ARG TARGETARCH WHO=nobody
        ARG WHO="$WHO!"
        RUN --mount=type=cache,target=/cache <<EOF
        mkdir /out
        echo "$TARGETARCH $WHO" >/out/run
        EOF
        RUN <<'EOF'
        #!/bin/awk -f
        BEGIN {{ print "awk" >"/out/shebang" }}
        EOF
        FROM absent.invalid/never-needed
        FROM $BASE
        SHELL ["env", "VIA=shell", "sh", "-c"]
        ARG WHO
        COPY --link --from=tools /out /out
        COPY --from={images.busybox} /bin/busybox /out/busybox
        RUN cat >/out/piped <<-A && cat << 'B' >>/out/piped
        \t$VIA
        \tA
        # $VIA
        B
        COPY --chmod=604 --chown=7:8 <<EOF /out/copied
        "$WHO" \\$WHO
        EOF
        COPY --chmod=0755 *.sh "odd name's" /out/
        """
    context = write(tmp_path, dockerfile, {"a.sh": "", "odd name's": ""})
    who = 'it\'s "$ME" \\n'
    built = client.build(context, build_args={"WHO": who})
    seen = printed(client, built, "cd /out; cat run shebang piped copied; stat -c '%a %u %n' *")
    assert seen.splitlines() == [
        f"{test_images.ARCHITECTURE} {who}",
        "awk",
        "shell",
        "# $VIA",
        f'"{who}" $WHO',
        "755 0 a.sh",
        "755 0 busybox",
        "604 7 copied",
        "755 0 odd name's",
        "644 0 piped",
        "644 0 run",
        "644 0 shebang",
    ]
    assert unnamed_images(engine, controller) == []


@NEEDS_AN_ENGINE
def test_it_builds_on_an_earlier_build(client, images, tmp_path):
    base = client.build(write(tmp_path, f"FROM {images.busybox}\nENV FROM_BASE=yes"))
    write(tmp_path, "ARG BASE\nFROM $BASE\nRUN echo $FROM_BASE >/seen")
    built = client.build(tmp_path, build_args={"BASE": base.image})
    assert printed(client, built, "cat /seen") == "yes\n"


@ON_THIS_MACHINE
@pytest.mark.skipif(not test_images.release(), reason="the mirror needs this machine's apt")
def test_steps_install_packages(client, images, tmp_path):
    with file_server(mirror.directory()) as server:
        dockerfile = f"""
            FROM {images.debian}
            ARG MIRROR
            ADD $MIRROR/simple/six/six-1.17.0.tar.gz /
            RUN rm -f /etc/apt/sources.list.d/* \\
             && echo "deb [trusted=yes] $MIRROR/apt ./" >/etc/apt/sources.list \\
             # Comments may stand between the lines.
             && apt-get update && apt-get install -y redis-server
            """
        build_args = {"MIRROR": f"http://127.0.0.1:{server.port}"}
        built = client.build(write(tmp_path, dockerfile), build_args=build_args, network="host")
    assert "Redis server" in printed(client, built, "test -f /six-*.tar.gz && redis-server -v")


@NEEDS_AN_ENGINE
def test_a_failure_names_its_step_and_no_argument_is_logged(
    start_controller, engine, images, tmp_path
):
    controller = start_controller(env={"SANDGATE_LOG_LEVEL": "debug"})
    client = controller.client()
    step = "RUN seq 1000; echo no luck with ${#TOKEN}; exit 3"
    write(tmp_path, f"FROM {images.busybox}\nARG TOKEN\n\nRUN echo earlier\n{step}\nRUN true")
    log = []
    with refused("BUILD_FAILED", line="5", exit_code="3") as caught:
        client.build(tmp_path, build_args={"TOKEN": "hunter2"}, progress=log.append)
    error, text = caught.value, "".join(log)
    assert isinstance(error, BuildError) and error.step == step and step in error.message
    assert error.message.endswith("\n999\n1000\nno luck with 7")
    assert text.startswith(
        f"Step 1/5: FROM {images.busybox}\nStep 2/5: ARG TOKEN\n"
        f"Step 3/5: RUN echo earlier\nearlier\nStep 4/5: {step}\n1\n2\n"
    )
    assert "hunter2" not in text + error.message + controller.log_text()
    assert unnamed_images(engine, controller) == []

    with refused("BUILD_FAILED", match="absent", step="COPY absent /"):
        client.build(write(tmp_path, f"FROM {images.busybox}\nCOPY absent /"))


def is_running(mark):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (process / "cmdline").read_bytes():
                return True
        except OSError:
            continue
    return False


@ON_THIS_MACHINE
@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_stopped_build_leaves_nothing(how, controller, client, engine, images, tmp_path, unique):
    step = f"RUN echo begun; sh -c 'sleep 300; : {unique}'"
    write(tmp_path, f"FROM {images.busybox}\nLABEL test={unique}\n{step}")

    async def cancel():
        loop, begun = asyncio.get_running_loop(), asyncio.Event()

        def note(text):
            if text == "begun\n":
                loop.call_soon_threadsafe(begun.set)

        async with AsyncClient(controller.config) as other:
            build = asyncio.create_task(other.build(tmp_path, progress=note))
            await begun.wait()
            await asyncio.to_thread(eventually, lambda: is_running(unique))
            build.cancel()
            await asyncio.wait([build])

    if how == "cancel":
        asyncio.run(cancel())
    else:
        with refused("BUILD_TIMED_OUT", match="`timeout`"):
            client.build(tmp_path, timeout=3)
    ours = {"label": f"test={unique}"}
    eventually(lambda: not is_running(unique), message="the step ends")
    eventually(lambda: not list_images(engine, all=True, filters=ours), message="its images go")
    assert engine.api.containers(all=True, filters=ours) == []


@NEEDS_AN_ENGINE
def test_a_build_starts_over_after_its_controller_is_killed(start_controller, images, tmp_path):
    controller, restarts = start_controller(), []

    def restart_once(_):
        if not restarts:
            restarts.append(controller.restart())

    client = controller.client()
    built = client.build(write(tmp_path, f"FROM {images.busybox}\n{STAMP}"), progress=restart_once)
    assert restarts and printed(client, built, "cat /stamp")


@NEEDS_AN_ENGINE
def test_the_sweep_removes_what_a_killed_controller_left(start_controller, engine, tmp_path):
    controller = start_controller()
    controller.kill()
    # The first image is years old, and loses its tag to the second.
    root, archive = tmp_path / "root", tmp_path / "image"
    name = f"localhost/{controller.installation_id}"
    for tag, mark in (("1", f"{controller.installation_id}.owner"), ("2", "another.owner")):
        root.write_bytes(test_images.busybox_with({"/mark": mark.encode()}))
        test_images.pack(root, f"{name}:{tag}", archive, {"Labels": {"sandgate.build": mark}})
        engine.images.load(archive.read_bytes())
    engine.api.tag(f"{name}:2", name, "1")
    for tag in ("1", "2"):
        engine.images.remove(f"{name}:{tag}")
    assert len(unnamed_images(engine, controller)) == 1
    controller.start()
    eventually(lambda: not unnamed_images(engine, controller))


@pytest.mark.only_on("docker", reason="Docker stores the output, and one host shows the limit")
def test_output_that_is_not_shown_still_counts(client, images, tmp_path):
    write(tmp_path, f"FROM {images.busybox}\nRUN head -c 70000000 /dev/zero")
    with refused("BUILD_FAILED", match="quieter"):
        client.build(tmp_path)


@ON_THIS_MACHINE
def test_a_url_is_fetched_at_each_build(client, images, tmp_path):
    context = write(tmp_path / "context", f"FROM {images.busybox}\nARG URL\nADD $URL /added")
    with file_server(tmp_path) as server:
        for text in ("one", "two"):
            (tmp_path / "file").write_text(text)
            built = client.build(
                context, build_args={"URL": f"http://127.0.0.1:{server.port}/file"}
            )
            assert printed(client, built, "cat /added") == text


@NEEDS_AN_ENGINE
def test_a_shell_may_be_the_child_of_a_program_that_captures_its_output(client, images, tmp_path):
    shell = json.dumps(["sh", "-c", 'out=$("$@" 2>&1); echo "$out" >/out', "-", "sh", "-c"])
    built = client.build(write(tmp_path, f"FROM {images.busybox}\nSHELL {shell}\nRUN echo ran"))
    assert printed(client, built, "cat /out") == "ran\n"


@NEEDS_AN_ENGINE
def test_bad_input_is_refused_with_its_cause(client, images, tmp_path):
    with refused("FILE_NOT_FOUND", match="Dockerfile"):
        client.build(tmp_path)
    write(tmp_path, f"FROM {images.busybox} AS only")
    for field, options in {
        "target": {"target": "other"},
        "network": {"network": "container:other"},
        "platform": {"platform": "windows/amd64"},
        "timeout": {"timeout": 7 * 3600},
        "build_args": {"build_args": {"A": "two\nlines"}},
    }.items():
        with refused("INVALID_ARGUMENT", field=field):
            client.build(tmp_path, **options)
    for code, line in {
        "INVALID_ARGUMENT": "LABEL sandgate.snapshot=mine",
        "UNSUPPORTED": "RUN --mount=type=secret,id=a true",
    }.items():
        with refused(code, line="2"):
            client.build(write(tmp_path, f"FROM {images.busybox}\n{line}"))
    with refused("INVALID_ARGUMENT", match="UTF-8", field="dockerignore"):
        (tmp_path / ".dockerignore").write_text(".env", encoding="utf-16")
        client.build(tmp_path)


@NEEDS_AN_ENGINE
def test_the_command_line_logs_to_stderr_and_prints_the_image(cli, images, tmp_path):
    write(tmp_path, f"FROM {images.busybox} AS a\nARG A B\nRUN echo $A-$B\nFROM a\nRUN exit 9")
    variables = {"B": "two"}
    flags = ["--build-arg", "A=one", "--build-arg", "B", "--network", "none", tmp_path]
    done = cli("build", "--target", "a", *flags, env=variables)
    assert (done.returncode, b"\none-two\n" in done.stderr) == (0, True), done.stderr
    again = json.loads(cli("build", "--json", "--target", "a", *flags, env=variables).stdout)
    assert (again["image"], again["cached"]) == (done.stdout.decode().strip(), True)
    failed = cli("build", "--quiet", *flags, env=variables)
    assert (failed.returncode, failed.stdout) == (1, b"")
    assert b"RUN exit 9" in failed.stderr and b"Step" not in failed.stderr


@pytest.mark.only_on("kubernetes", reason="the other hosts build")
def test_kubernetes_refuses_with_the_remedy(client, tmp_path):
    with refused("UNSUPPORTED", match="push it to a registry"):
        client.build(write(tmp_path, "FROM scratch"))
