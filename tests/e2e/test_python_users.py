"""The Python client's profiles, users, directories and moves."""

import dataclasses

import pytest

from harness.outcomes import output, refused
from sandgate import PermissionDeniedError, SandboxSpec, Stdout, UserNotAllowedError

LARGE = bytes(4 << 20)

CALLS = {
    "exec": lambda box, _, **user: box.exec("true", **user),
    "exec_annotated": lambda box, _, **user: box.exec_annotated("true", timeout=60, **user),
    "stream": lambda box, _, **user: list(box.stream("true", **user)),
    "spawn": lambda box, _, **user: box.spawn("true", **user),
    "write_file": lambda box, _, **user: box.write_file("f", "", **user),
    "write_file, large": lambda box, _, **user: box.write_file("f", LARGE, **user),
    "read_file": lambda box, _, **user: box.read_file("f", **user),
    "read_file, large": lambda box, _, **user: box.read_file("f", length=len(LARGE), **user),
    "put_files": lambda box, _, **user: box.put_files({"f": ""}, **user),
    "get_files": lambda box, _, **user: box.get_files(["f"], **user),
    "upload": lambda box, _, **user: box.upload(__file__, "f", **user),
    "download": lambda box, here, **user: box.download("f", here / "f", **user),
    "upload_dir": lambda box, here, **user: box.upload_dir(here, "d", **user),
    "download_dir": lambda box, here, **user: box.download_dir(".", here, **user),
    "stat": lambda box, _, **user: box.stat("f", **user),
    "list_dir": lambda box, _, **user: box.list_dir(**user),
    "read_text": lambda box, _, **user: box.read_text("f", **user),
    "view_file": lambda box, _, **user: box.view_file("f", **user),
    "glob": lambda box, _, **user: box.glob("*", **user),
    "grep": lambda box, _, **user: box.grep("x", **user),
    "edit_file": lambda box, _, **user: box.edit_file("f", "x", "y", **user),
    "make_dir": lambda box, _, **user: box.make_dir("d", **user),
    "move": lambda box, _, **user: box.move("f", "g", **user),
    "remove": lambda box, _, **user: box.remove("f", **user),
}


@pytest.fixture(scope="module")
def dev(create_shared):
    return create_shared(profile="dev", user="1234")


@pytest.mark.parametrize("call", CALLS)
def test_every_call_names_its_user_and_a_hardened_sandbox_refuses_another(box, tmp_path, call):
    with pytest.raises(UserNotAllowedError, match="dev") as raised:
        CALLS[call](box, tmp_path, user="nobody")
    assert raised.value.user == "nobody" and isinstance(raised.value, PermissionDeniedError)


@pytest.mark.parametrize("user", ["", True, 1.0])
def test_what_is_no_user_is_refused(box, user):
    with refused("INVALID_ARGUMENT", field="user"):
        box.exec("true", user=user)


def test_the_state_has_the_user_and_the_profile(box, dev):
    assert (box.state.profile, box.state.user) == ("hardened", "root")
    assert dev.state.profile == "dev" and dev.state.user in ("1234", "sandbox")


def test_calls_act_as_their_user(dev, tmp_path):
    assert (output(dev, "id -u"), output(dev, "id -u", user=0)) == ("1234\n", "0\n")
    events = dev.stream("id -un", user="nobody")
    assert [event.data for event in events if isinstance(event, Stdout)] == [b"nobody\n"]
    with dev.spawn("cat", user="nobody") as process:
        assert {info.id: info.user for info in dev.processes()}[process.id] == "nobody"

    dev.write_file("/tmp/private/f", "secret", mode=0o600, user=0)
    with refused("FILE_PERMISSION_DENIED"):
        dev.read_file("/tmp/private/f")
    dev.download_dir("/tmp/private", tmp_path, user="root")
    assert (tmp_path / "f").read_text() == "secret"


def test_a_token_may_name_only_its_users(controller, dev):
    holder = controller.client(token=dev.delegate(["exec"], 600, users=["nobody", 7]))
    assert holder.who_am_i().token.users == ("7", "nobody")
    assert output(holder.get(dev.id), "id -u", user=7) == "7\n"
    with refused("USER_NOT_ALLOWED", user="root"):
        holder.get(dev.id).exec("true", user="root")


def test_a_profile_yields_to_what_the_spec_and_the_call_state(client, images, box, dev):
    show = "grep NoNewPrivs /proc/self/status; echo {a,b}"
    assert output(dev, show).split()[1:] == ["0", "a", "b"]
    assert output(dev, show, prefer_bash=False).split()[1:] == ["0", "{a,b}"]
    assert output(box, show, prefer_bash=True).split()[1:] == ["1", "a", "b"]
    stated = SandboxSpec(image=images.debian, no_new_privileges=True, shell=["sh", "-c"])
    with client.managed(dataclasses.replace(stated, profile="dev")) as sandbox:
        assert output(sandbox, show).split()[1:] == ["1", "{a,b}"]


def test_make_dir_move_and_the_targets_of_links(box, unique):
    for _ in range(2):
        box.make_dir(f"{unique}/a/b", mode=0o700)
    box.move(f"{unique}/a/b", f"{unique}/c/d")
    assert box.stat(f"{unique}/c/d").mode == 0o700
    with refused("FILE_NOT_FOUND"):
        box.move(f"{unique}/a/b", f"{unique}/e")
    output(box, "ln -s c link && ln -s absent lost", cwd=unique)
    kinds = [(entry.kind, entry.target_kind) for entry in box.list_dir(unique)]
    assert kinds == [*[("directory", None)] * 2, ("symlink", "directory"), ("symlink", None)]


def test_text_in_an_old_encoding_needs_the_fallback(box, unique):
    box.write_file(unique, b"caf\xe9 41\n")
    with refused("NOT_TEXT"):
        box.read_text(unique)
    assert box.edit_file(unique, "41", "42", latin1_fallback=True) == 1
    assert box.read_text(unique, latin1_fallback=True).text == "café 42"
