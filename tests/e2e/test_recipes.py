"""The recipes of docs/profiles.md."""

import hashlib

import pytest
from loopback_servers import file_server

from harness.outcomes import output

pytestmark = pytest.mark.not_on(
    "kubernetes", "remote", reason="they use this machine's folders and network"
)

APT_DOWNLOADS = "/var/lib/apt/lists/partial /var/cache/apt/archives/partial"
CONTROL = """\
Package: greeting
Version: 1.0
Architecture: all
Maintainer: Sandgate tests
Description: says hello
"""


@pytest.fixture
def mirror(shared_sandbox, tmp_path):
    """The URL of an apt repository on loopback, with one package."""
    shared_sandbox.write_file("p/DEBIAN/control", CONTROL.encode())
    shared_sandbox.write_file("p/usr/bin/greeting", b"#!/bin/sh\necho hello\n", mode=0o755)
    output(shared_sandbox, "dpkg-deb --build p greeting.deb")
    package = shared_sandbox.read_file("greeting.deb")
    (tmp_path / "greeting.deb").write_bytes(package)
    (tmp_path / "Packages").write_text(
        f"{CONTROL}Filename: greeting.deb\nSize: {len(package)}\n"
        f"SHA256: {hashlib.sha256(package).hexdigest()}\n"
    )
    with file_server(tmp_path) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.fixture
def folder_of_another_user(tmp_path, create, images):
    """A host folder that only user 4321 may enter. A sandbox makes it, which needs no root."""
    volumes = {str(tmp_path): {"bind": "/host", "mode": "rw"}}
    helper = create(image=images.busybox, volumes=volumes, cap_drop_all=False)
    output(helper, "cd /host; mkdir -m 700 theirs; echo private > theirs/f; chown -R 4321 theirs")
    yield tmp_path / "theirs"
    output(helper, "rm -r /host/theirs")


def install_from(mirror):
    return (
        "rm -f /etc/apt/sources.list.d/*\n"
        f"echo 'deb [trusted=yes] {mirror} ./' > /etc/apt/sources.list\n"
        "apt-get -qq update && apt-get -qq install greeting >&2 && greeting"
    )


def test_apt_get_fails_in_a_hardened_sandbox(create, mirror):
    result = create(network_mode="host").exec(install_from(mirror))
    assert result.exit_code == 100
    assert b"Operation not permitted" in result.stderr


@pytest.mark.parametrize(
    ("more", "first"),
    [([], f"install -d -o root -m 770 {APT_DOWNLOADS}"), (["DAC_OVERRIDE"], "true")],
    ids=["three capabilities", "four"],
)
def test_apt_get_installs_with_capabilities_added_back(create, mirror, more, first):
    sandbox = create(network_mode="host", cap_add=["SETUID", "SETGID", "CHOWN", *more])
    output(sandbox, first)
    assert output(sandbox, install_from(mirror)) == "hello\n"


def test_a_folder_of_another_user_needs_dac_override(create, images, folder_of_another_user):
    volumes = {str(folder_of_another_user): {"bind": "/data", "mode": "rw"}}
    hardened = create(image=images.busybox, volumes=volumes)
    assert b"Permission denied" in hardened.exec("cat /data/f").stderr
    sandbox = create(image=images.busybox, volumes=volumes, cap_add=["DAC_OVERRIDE"])
    assert output(sandbox, "echo more >> /data/f; cat /data/f") == "private\nmore\n"


def test_a_mounted_working_dir_keeps_its_owner(create, images, folder_of_another_user):
    volumes = {str(folder_of_another_user): {"bind": "/workspace", "mode": "rw"}}
    before = folder_of_another_user.stat()
    assert (
        output(create(image=images.busybox, volumes=volumes, user="4321"), "cat f") == "private\n"
    )
    create(image=images.busybox, volumes=volumes, cap_add=["DAC_OVERRIDE"])
    after = folder_of_another_user.stat()
    assert (after.st_uid, after.st_mode) == (before.st_uid, before.st_mode)


def test_a_read_only_mount(create, images, tmp_path):
    folder = tmp_path / "odd: name=with 'marks'"
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "input").write_text("given")
    sandbox = create(image=images.busybox, volumes={str(folder): {"bind": "/in", "mode": "ro"}})
    assert output(sandbox, "cat /in/input") == "given"
    assert b"Read-only file system" in sandbox.exec("touch /in/new").stderr
    assert [path.name for path in folder.iterdir()] == ["input"]


def test_a_user_other_than_root(create):
    sandbox = create(user="1000:1000", env={"HOME": "/workspace"})
    sandbox.write_file("src/main.py", b"print('ran')")
    script = "python src/main.py; git config --global a.b c; stat -c %u:%g . src/main.py .gitconfig"
    assert output(sandbox, script) == "ran\n" + "1000:1000\n" * 3
    assert b"Permission denied" in sandbox.exec("touch /etc/new").stderr
