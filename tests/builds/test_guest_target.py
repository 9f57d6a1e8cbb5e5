"""What the real build.rs and setup.sh do on macOS and Fedora.

Neither system is here. Scripts stand in for its rustc, cc, rustup and cargo, and answer as the real
ones do: rustc prints a target's directory whether or not it exists, and cc prints the bare name of
a library that it lacks.
"""

import os
import subprocess

import pytest

from harness import ROOT

MAC, LINUX = "aarch64-apple-darwin", "x86_64-unknown-linux-gnu"
ARM_MUSL, X86_MUSL = "aarch64-unknown-linux-musl", "x86_64-unknown-linux-musl"

RUSTC = """
case $2 in
  host-tuple) echo "$HOST" ;;
  sysroot) echo "$SYSTEM" ;;
  target-libdir) echo "$SYSTEM/targets/$4" ;;
esac
"""
RUSTUP = """
case $1 in
  which) echo "$RUSTUPS_RUSTC" ;;
  target) mkdir "$SYSTEM/targets/$3" ;;
esac
"""
# Its guest holds the target and the flags that it was built with.
CARGO = """
case $8 in *-gnu) [ -n "$LIBC_DIR" ] || exit 101 ;; esac
mkdir -p "${10}/$8/debug"
echo "$8 $CARGO_ENCODED_RUSTFLAGS" >"${10}/$8/debug/sandgate-guest"
"""


@pytest.fixture(scope="module")
def build_script(tmp_path_factory):
    path = tmp_path_factory.mktemp("build") / "build-script"
    command = ["rustc", "--edition=2024", ROOT / "controller/build.rs", "-o", path]
    subprocess.run(command, check=True)
    return path


@pytest.fixture
def system(tmp_path):
    """Gives the variables of a system with these targets of Rust."""

    def make(host, *targets, static_libc=False, rustup="in use"):
        for target in (host, *targets):
            (tmp_path / "targets" / target).mkdir(parents=True)
        (tmp_path / "bin").mkdir()
        scripts = {"rustc": RUSTC, "cargo": CARGO, "cc": 'echo "${LIBC_DIR}libc.a"'}
        for name, script in {**scripts, "rustup": RUSTUP}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / "bin" / name).chmod(0o755)
        (out_dir := tmp_path / "debug/build/controller/out").mkdir(parents=True)
        return {
            "PATH": f"{tmp_path}/bin:{os.defpath}",
            "SYSTEM": str(tmp_path),
            "LIBC_DIR": "/usr/lib/" if static_libc else "",
            "RUSTUPS_RUSTC": f"{tmp_path}/bin/rustc" if rustup == "in use" else "/elsewhere/rustc",
            "HOST": host,
            "TARGET": host,
            "CARGO_CFG_TARGET_ARCH": host.split("-")[0],
            "CARGO_CFG_TARGET_OS": "macos" if host == MAC else "linux",
            "PROFILE": "debug",
            "OUT_DIR": str(out_dir),
            "RUSTC": "rustc",
            "CARGO": "cargo",
        }

    return make


def embedded(build_script, env):
    """The content of each guest that the controller would hold."""
    subprocess.run([build_script], env=env, check=True)
    with open(f"{env['OUT_DIR']}/guests.rs") as listing:
        paths = listing.read().split('"')[1::2]
    return [(ROOT / path).read_text() for path in paths]


def refusal(build_script, env):
    done = subprocess.run([build_script], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("cargo::error=")]
    return line


def need_rust(env):
    command = ["bash", "-c", ". tests/setup.sh; need_rust"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def test_a_mac_without_the_musl_target_is_told_the_command(build_script, system):
    assert f"`rustup target add {ARM_MUSL}`" in refusal(build_script, system(MAC))


def test_fedora_is_told_both_remedies(build_script, system):
    line = refusal(build_script, system(LINUX))
    assert "glibc-static" in line
    assert f"`rustup target add {X86_MUSL}`" in line


@pytest.mark.parametrize(("host", "target"), [(MAC, ARM_MUSL), (LINUX, X86_MUSL)])
def test_the_scripts_add_the_target_and_the_build_then_uses_it(build_script, system, host, target):
    env = system(host)
    assert need_rust(env).returncode == 0
    (guest,) = embedded(build_script, env)
    assert guest.startswith(target)
    # Apple's linker cannot make a Linux program.
    assert ("-Clinker=rust-lld" in guest) == (host == MAC)


@pytest.mark.parametrize(("host", "remedy"), [(MAC, "rustup's Rust"), (LINUX, "glibc-static")])
def test_with_a_rust_that_is_not_rustups_the_scripts_say_one_line(system, host, remedy):
    done = need_rust(system(host, rustup="beside"))
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert remedy in line


def test_the_images_script_names_the_library_that_fedora_lacks(system):
    env = system(LINUX)
    done = subprocess.run([ROOT / "deploy/image/build"], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "glibc-static" in done.stderr


def test_a_system_with_static_glibc_gets_no_target_added(build_script, system):
    env = system(LINUX, static_libc=True)
    assert need_rust(env).returncode == 0
    (guest,) = embedded(build_script, env)
    assert guest.startswith(LINUX)


def test_a_second_guest_is_built_only_when_asked_for(build_script, system):
    env = system(LINUX, X86_MUSL, ARM_MUSL)
    assert len(embedded(build_script, env)) == 1
    guests = embedded(build_script, {**env, "SANDGATE_EMBED_CPUS": "x86_64,arm64"})
    assert [guest.split()[0] for guest in guests] == [X86_MUSL, ARM_MUSL]


def test_a_second_cpu_whose_target_is_missing_is_refused(build_script, system):
    env = {**system(LINUX, X86_MUSL), "SANDGATE_EMBED_CPUS": "x86_64,aarch64"}
    assert f"`rustup target add {ARM_MUSL}`" in refusal(build_script, env)


@pytest.mark.parametrize("names", [["one"], ["with:colon"], ["one", "two"]])
def test_prebuilt_guests_need_no_target(build_script, system, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text(name)
    paths = ":".join(str(tmp_path / name) for name in names)
    env = {**system(MAC, rustup="beside"), "SANDGATE_EMBED_GUEST": paths}
    assert need_rust(env).returncode == 0
    assert embedded(build_script, env) == names


def test_a_prebuilt_guest_that_is_missing_is_named(build_script, system):
    env = {**system(MAC), "SANDGATE_EMBED_GUEST": "/absent/guest"}
    assert '"/absent/guest" does not exist' in refusal(build_script, env)
