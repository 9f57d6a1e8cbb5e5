"""A build at each limit gives an image."""

import contextlib

import pytest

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
