"""deploy/image/Dockerfile, compiling from source for a CPU that the builder does not have."""

import os
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest

from harness import ROOT, images
from hosts.arm64 import BUSYBOX
from hosts.packages import unpacked

SYSTEM = ("base-files", "bash", "coreutils", "dash", "libc-bin", "sed", "tar", "zlib1g")
COMPILERS = ("gcc", "libc6-dev", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross")


@pytest.fixture
def rust_image(engine, tmp_path):
    """Stands for the public image of Rust. It has the crates too, so the build needs no network."""
    sysroot = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    registry = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", "registry")
    subprocess.run(["cargo", "fetch", "--locked", "--quiet"], cwd=ROOT, check=True)
    with tarfile.open(root := tmp_path / "root.tar", "w") as archive:
        archive.add(unpacked(*SYSTEM, *COMPILERS), ".")
        archive.addfile(images.entry("usr/bin/cc", type=tarfile.SYMTYPE, linkname="gcc"))
        for folder in ("bin", "lib"):
            archive.add(sysroot / folder, f"usr/local/{folder}")
        for folder in ("index", "cache"):
            archive.add(registry / folder, f"cargo/registry/{folder}")
    tag = f"localhost/sandgate-test-rust:{uuid.uuid4().hex}"
    env = f"ENV {images.SEARCH_PATH} CARGO_HOME=/cargo CARGO_NET_OFFLINE=true"
    with root.open("rb") as layer:
        engine.api.import_image_from_data(layer, *tag.split(":"), changes=[env])
    root.unlink()
    yield tag
    engine.images.remove(tag)


@pytest.mark.timeout(7200)
def test_an_x86_builder_makes_an_image_that_runs_on_arm64(
    engine, arm64_engine, rust_image, run_container
):
    tag = f"localhost/sandgate-test-image:{uuid.uuid4().hex}"
    profile = "dev" if os.environ.get("SANDGATE_INSTALL_UNOPTIMISED") else "release"
    build = [*os.environ["SANDGATE_BUILDX"].split(), "build", "--platform=linux/arm64", "--load"]
    build += [f"--build-arg=RUST_IMAGE={rust_image}", f"--build-arg=PROFILE={profile}"]
    build += ["--network=none", "--file=deploy/image/Dockerfile", f"--tag={tag}", "."]
    subprocess.run(build, cwd=ROOT, check=True)
    try:
        image = engine.images.get(tag)
        assert (image.attrs["Architecture"], image.attrs["Config"]["User"]) == (
            "arm64",
            "65532:65532",
        )
        arm64_engine.images.load(b"".join(image.save(named=True)))
    finally:
        engine.images.remove(tag)

    assert "sandgate-guest" in run_container(
        arm64_engine, tag, ["version"], entrypoint=["sandgate-guest"]
    )
    assert "sandgate" in run_container(arm64_engine, tag, ["--version"], entrypoint=["sandgate"])
    controller = arm64_engine.containers.run(
        tag,
        detach=True,
        network_mode="none",
        volumes=["/var/run/docker.sock:/var/run/docker.sock"],
        group_add=["0"],
    )
    try:
        logs = controller.logs(stream=True)
        assert any(b"listening on" in line for line in logs), controller.logs()
        command = ["sandgate", "run", "--rm", BUSYBOX, "uname", "-m"]
        assert controller.exec_run(command) == (0, b"aarch64\n")
    finally:
        controller.remove(force=True)
