"""A build at each limit gives an image."""

import contextlib
import subprocess

import pytest

from harness import program
from harness.dockerfiles import NEEDS_AN_ENGINE, printed, write
from harness.outcomes import refused
from limits.edges import KIB, MIB, padded

pytestmark = NEEDS_AN_ENGINE


@pytest.fixture
def build(client, images, tmp_path):
    def run(steps="", size=0, ignore="", **options):
        text = f"FROM {images.busybox}\n{steps}\nRUN echo built >/mark\n"
        write(tmp_path, padded(text, size or len(text)), {".dockerignore": ignore})
        return client.build(tmp_path, **options)

    return run


EDGES = {
    "dockerfile": (256 * KIB, lambda size: {"size": size}),
    "instruction": (65_000, lambda size: {"steps": "RUN true ".ljust(size, "x")}),
    "dockerignore": (64 * KIB, lambda size: {"ignore": padded("", size)}),
    "arguments": (32 * KIB, lambda size: {"steps": "ARG A", "build_args": {"A": "%" * (size - 1)}}),
    "timeout": (6 * 3600, lambda seconds: {"timeout": seconds}),
}


@pytest.mark.parametrize(("limit", "options"), EDGES.values(), ids=EDGES)
def test_a_size_or_a_time(client, build, limit, options):
    assert printed(client, build(**options(limit)), "cat /mark") == "built\n"
    with refused("INVALID_ARGUMENT"):
        build(**options(limit + 1))


def test_stages_and_images(client, engine, build, images, unique):
    with contextlib.ExitStack() as tagged:
        others = [f"localhost/sandgate-test-{unique}:{number}" for number in range(64)]
        for name in others:
            engine.api.tag(images.busybox, *name.split(":"))
            tagged.callback(engine.api.remove_image, name)
        # Each stage needs the one before it, so that none is skipped.
        steps = "RUN echo first >/f\n" + "".join(
            f"FROM {name}\nCOPY --from={number} /f /f\n" for number, name in enumerate(others[:63])
        )
        assert printed(client, build(steps), "cat /f") == "first\n"
        with refused("INVALID_ARGUMENT", "64 stages"):
            build(f"{steps}FROM {images.busybox}\nCOPY --from=63 /f /f")
        with refused("INVALID_ARGUMENT", "64 images"):
            build(f"{steps}COPY --from={others[63]} /bin/busybox /f")


def test_the_output_of_the_steps(build):
    # The engine's own lines count too.
    assert not build(f"RUN yes {'x' * 999} | head -c {64 * MIB - 4 * KIB}").cached
    with refused("BUILD_FAILED", "64 MiB"):
        build(f"RUN yes {'x' * 999} | head -c {64 * MIB + 1}")


def test_steps(build):
    # An early step fails, which spares the engine an image for each of the others.
    def steps(count):
        return "RUN exit 3\n" + "LABEL a=b\n" * (count - len(["FROM", "exit", "mark"]))

    with refused("BUILD_FAILED", "exit 3"):
        build(steps(2000))
    with refused("INVALID_ARGUMENT", "2000 steps"):
        build(steps(2001))


def test_running_builds(start_controller, images, tmp_path_factory):
    owners = ["first", "second", "third"]
    policy = "".join(f"[identities.{owner}]\nadministrator = true\n" for owner in owners)
    controller = start_controller(policy=policy)
    first, second, third = map(controller.issue, owners)

    def news(build):
        lines = (line.split()[0] for line in build.stderr if line.startswith(("Runs", "Waiting")))
        return next(lines)

    with contextlib.ExitStack() as running:

        def start(config):
            folder = tmp_path_factory.mktemp("build")
            write(folder, f"FROM {images.busybox}\nRUN echo Runs {folder.name}; sleep 600")
            command = [program("sandgate"), "build", "--config", config, folder]
            build = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            running.enter_context(build)
            running.callback(build.terminate)
            return build

        assert [news(start(first)) for _ in range(5)] == ["Runs"] * 4 + ["Waiting"]
        builds = [start(second) for _ in range(4)]
        assert [news(build) for build in builds] == ["Runs"] * 4
        ninth = start(third)
        assert news(ninth) == "Waiting"
        builds[0].terminate()
        assert news(ninth) == "Runs"
