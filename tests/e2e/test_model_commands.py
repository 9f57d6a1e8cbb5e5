"""What a model types works in a hardened sandbox, or it is told what works instead."""

import io
import tarfile

import pytest

from harness import eventually
from harness.outcomes import output


@pytest.fixture(scope="module")
def typed(raw):
    """Runs a command as an agent's backend does, and gives its exit code and text."""

    def run(sandbox, command, **fields):
        fields = {"annotate": True, "prefer_bash": True, **fields}
        ran = raw.call("Run", sandbox_id=sandbox.id, command=command, **fields)
        return ran.exit.code, ran.stdout.decode()

    return run


def test_a_model_gets_bash_and_a_program_keeps_sh(box, typed, unique):
    venv = f"python3 -m venv --without-pip {unique} && source {unique}/bin/activate"
    assert typed(box, f"{venv} && command -v python") == (0, f"/workspace/{unique}/bin/python\n")
    assert typed(box, "echo {a,b}; [[ a == a ]]") == (0, "a b\n")
    assert output(box, "echo {a,b}") == "{a,b}\n"
    assert "under bash" in box.refresh().description


def test_an_image_without_bash_and_a_spec_with_its_own_shell_still_work(create, images, typed):
    plain = create(image=images.busybox)
    assert typed(plain, "echo $0") == (0, "sh\n")
    assert "there is no bash" in plain.state.description
    assert typed(create(shell=["python3", "-c"]), "print(6 * 7)") == (0, "42\n")


@pytest.mark.parametrize(
    "text",
    [
        "-x",
        "# only a comment",
        "cat <<'E'\n$a \"b\" \\\nE",
        "echo 'a\nb' &\nwait",
        "env|grep SAND",
    ],
)
def test_a_models_command_means_what_it_means_to_bash(box, typed, text):
    expected = box.exec(["bash", "-c", "--", text], merge_output=True)
    assert typed(box, text) == (expected.exit_code, expected.text)


@pytest.mark.parametrize("padding", [0, 200_000], ids=["short", "long"])
def test_a_command_does_not_find_itself(sandbox, typed, padding):
    typed(sandbox, "python3 -m http.server >/dev/null 2>&1 &")
    eventually(lambda: typed(sandbox, "curl -s localhost:8000")[0] == 0)
    restart = f"pkill -f http.server; echo restarted #{'x' * padding}"
    assert typed(sandbox, restart) == (0, "restarted\n")
    eventually(lambda: typed(sandbox, "pgrep -f http.server") == (1, ""))


def test_what_python_printed_survives_its_timeout(box, typed):
    script = "python3 -c 'import time; print(\"begun\"); time.sleep(600)'"
    _, text = typed(box, script, timeout={"seconds": 5})
    assert text.startswith("begun\n[The command timed out")


def test_an_archive_of_another_owner_unpacks_with_its_modes(box, typed, unique):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo(unique)
        member.uid, member.gid, member.mode = 1001, 1001, 0o775
        archive.addfile(member)
    box.write_file(f"{unique}.tgz", packed.getvalue())
    assert typed(box, f"tar xzf {unique}.tgz && stat -c %a {unique}") == (0, "775\n")


def test_git_commits_with_no_set_up_and_follows_its_own_configuration(box, typed, unique):
    commit = "git commit -q --allow-empty -m x && git log -1 --format=%ae"
    assert typed(box, f"git init -q {unique}; cd {unique}; {commit}") == (
        0,
        "root@sandbox.invalid\n",
    )
    own = f"git config user.email a@example.org; {commit}"
    assert typed(box, own, cwd=unique) == (0, "a@example.org\n")


def test_a_helpful_default_yields_to_the_spec_and_the_call(create):
    sandbox = create(env={"PYTHONUNBUFFERED": "", "USER": "spec"})
    assert output(sandbox, "echo [$PYTHONUNBUFFERED] $USER", env={"USER": "call"}) == "[] call\n"


def test_programs_size_themselves_by_the_sandboxs_limits(create):
    fill = (
        "from multiprocessing.shared_memory import SharedMemory\n"
        "shared = SharedMemory(create=True, size=100 << 20)\n"
        "shared.buf[:] = bytes(100 << 20)\n"
        "shared.unlink()"
    )
    sandbox = create(cpus=1)
    assert output(sandbox, ["python3", "-c", fill]) == ""
    assert output(sandbox, "nproc") == "1\n"


@pytest.mark.parametrize("read_only_root", [False, True])
def test_a_number_without_an_account_has_a_name(create, read_only_root):
    sandbox = create(user="1234", read_only_root=read_only_root)
    assert output(sandbox, "python3 -c 'import getpass; print(getpass.getuser())'").strip()


@pytest.mark.not_on("kubernetes", reason="a pod's files cannot be changed before it starts")
def test_a_number_is_given_an_account(create):
    assert output(create(user="1234"), "whoami; stat -c %a /etc/passwd") == "sandbox\n644\n"


def test_the_sandboxs_own_server_is_not_sent_to_the_proxy(create, typed):
    sandbox = create(allow_hosts=["example.invalid"])
    typed(sandbox, "echo page >f; python3 -m http.server >/dev/null 2>&1 &")
    for host in ["localhost", "0.0.0.0", "$(hostname)"]:
        fetch = f"curl -s http://{host}:8000/f"
        eventually(lambda fetch=fetch: typed(sandbox, fetch) == (0, "page\n"), message=host)


def test_a_failure_for_want_of_a_capability_says_what_works(box, typed, unique):
    code, text = typed(box, f"touch {unique}; chown 5 {unique}")
    assert code == 1 and "no Linux capabilities" in text and 'profile "dev"' in text
    assert typed(box, "cat /absent") == (1, "cat: /absent: No such file or directory\n")


@pytest.mark.not_on("kubernetes", reason="a pod has a network interface, and a name server")
def test_a_failure_for_want_of_the_network_says_what_works(box, typed):
    code, text = typed(box, "curl -sS http://example.invalid")
    assert code == 6 and "[This sandbox has no network." in text


def test_text_in_an_old_encoding_is_read_and_edited_byte_for_byte(box, raw, unique):
    at = {"sandbox_id": box.id, "path": unique, "latin1_fallback": True}
    box.write_file(unique, b"/* caf\xe9 */\nint answer = 41;\n")
    assert raw.call("ReadText", **at).text.text == "/* café */\nint answer = 41;"
    raw.call("EditFile", **at, old_text="41", new_text="42")
    assert box.read_file(unique) == b"/* caf\xe9 */\nint answer = 42;\n"
    raw.call("EditFile", **at, old_text="café", new_text="thé")
    assert raw.refusal("EditFile", **at, old_text="thé", new_text="茶").code == "NOT_TEXT"
    assert box.read_file(unique) == b"/* th\xe9 */\nint answer = 42;\n"

    box.write_file(unique, b"\xff\x00 41")
    assert raw.call("ReadText", **at).binary == b"\xff\x00 41"
    assert raw.refusal("EditFile", **at, old_text="41", new_text="42").code == "NOT_TEXT"


def test_a_miss_names_the_file_that_was_meant(box, raw, unique):
    box.write_file(f"{unique}/a.py", "")
    error = raw.refusal("ReadText", sandbox_id=box.id, path=f"/{unique}/a.py")
    assert error.metadata["suggested_path"] == f"/workspace/{unique}/a.py"
    assert f"did you mean '/workspace/{unique}/a.py'" in str(error)
    assert "suggested_path" not in raw.refusal("Stat", sandbox_id=box.id, path="/absent").metadata
