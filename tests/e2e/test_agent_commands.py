"""Ordinary commands of an agent that sandboxes often get wrong, through the Deep Agents backend."""

import pytest
from workloads import await_release, exists, release, sleeping

from harness import eventually
from sandgate.deepagents import SandgateBackend


@pytest.fixture
def backend(shared_sandbox):
    return SandgateBackend(shared_sandbox)


def outcome(response):
    return response.output, response.exit_code


def test_a_child_that_holds_the_pipes_neither_delays_the_result_nor_dies(backend, shared_sandbox):
    command = f"({await_release('late')}; echo late; touch alive) & echo up"
    assert outcome(backend.execute(command)) == ("up\n", 0)
    release(shared_sandbox, "late")
    eventually(lambda: exists(shared_sandbox, "alive"))


def test_a_command_that_reads_finds_its_input_ended(backend):
    assert outcome(backend.execute('cat; read a; echo "rc=$?"')) == ("rc=1\n", 0)


def test_a_timeout_ends_a_command_that_ignores_term(backend, shared_sandbox):
    response = backend.execute("trap '' TERM; echo begun; while :; do sleep 0.1; done", timeout=3)
    assert response.exit_code == 124 and response.output.startswith("begun\n")
    ended = shared_sandbox.processes()[-1].exit
    assert (ended.timed_out, ended.signal) == (True, 9) and ended.duration >= 5


def test_exit_124_is_no_timeout(backend):
    assert outcome(backend.execute("exit 124")) == ("", 124)


def test_a_timeout_ends_its_own_descendants_only(backend, shared_sandbox):
    backend.execute("sleep 613 >/dev/null 2>&1 &")
    assert backend.execute("setsid sleep 611 & sleep 612", timeout=1).exit_code == 124
    assert [sleeping(shared_sandbox, seconds) for seconds in (611, 612, 613)] == [0, 0, 1]


@pytest.mark.not_on("gvisor", reason="the host's OOM killer ends the whole sandbox")
@pytest.mark.parametrize("user", ["0", "1234"])
def test_a_command_that_exhausts_memory_is_told_so_and_the_next_works(create, user):
    backend = SandgateBackend(create(mem_limit="128m", user=user))
    response = backend.execute("python3 -c \"b = b'x' * (512 << 20)\"")
    assert response.exit_code == 137 and "memory" in response.output
    assert "memory" not in backend.execute("kill -9 $$").output
    assert outcome(backend.execute("echo next")) == ("next\n", 0)


def test_bytes_are_not_altered(backend, shared_sandbox):
    command = r"printf '\n\nx\r\n10%%\r\0tail\342\202'; sleep 0.3; printf '\254\377'"
    assert shared_sandbox.exec(command).stdout == b"\n\nx\r\n10%\r\0tail\xe2\x82\xac\xff"
    assert backend.execute(command).output == "\n\nx\r\n10%\r\0tail€\ufffd"


def test_both_outputs_keep_their_order(backend):
    response = backend.execute("for i in $(seq 200); do echo o$i; echo e$i >&2; done")
    assert response.output == "".join(f"o{n}\ne{n}\n" for n in range(1, 201))


def test_huge_output_keeps_its_code_and_both_ends(backend):
    response = backend.execute("seq 1 3000000; exit 3")
    assert (response.exit_code, response.truncated) == (3, True)
    assert response.output.startswith("1\n2\n") and "\n2999999\n3000000\n" in response.output


def test_a_huge_command_runs(backend):
    assert outcome(backend.execute(f"#{'x' * 300_000}\necho ok")) == ("ok\n", 0)


@pytest.mark.parametrize("read_only_root", [False, True])
def test_a_user_other_than_root_owns_its_work(create, read_only_root):
    backend = SandgateBackend(create(user="1234", read_only_root=read_only_root))
    uploads = backend.upload_files([("p/q/in.txt", b"in\n"), ("go.sh", b"#!/bin/sh\necho ran")])
    assert [upload.error for upload in uploads] == [None, None]
    assert outcome(backend.execute("echo more >>p/q/in.txt && touch p/q/out new")) == ("", 0)
    assert outcome(backend.execute("chmod +x go.sh && ./go.sh")) == ("ran\n", 0)
    assert outcome(backend.execute("git config --global user.name Agent")) == ("", 0)


def test_each_variable_comes_from_the_last_layer_that_sets_it(make_image, create):
    image = make_image({"/etc/profile": b"export A=login"}, Env=["A=image", "B=image", "C=image"])
    sandbox = create(image=image, env={"B": "spec", "C": "spec"})
    assert sandbox.exec("echo $A $B $C", env={"C": "call"}).text == "image spec call\n"
    assert SandgateBackend(sandbox).execute("echo $A $B $C").output == "image spec spec\n"
    # This image sets no PATH.
    assert sandbox.exec(["true"]).exit_code == 0
