"""A spec that asks for its own image's entrypoint."""

import pytest

from harness import eventually
from sandgate import InvalidArgumentError, NotReadyError, SandboxError

ECHO = {"Entrypoint": ["sh", "-c", 'echo "$PWD $A $*"', "-"], "Cmd": ["cmd"], "WorkingDir": "/tmp"}


def final_logs(sandbox):
    sandbox.attach("entrypoint").wait()
    return sandbox.logs()


def test_it_runs_only_if_asked_and_by_dockers_rules(make_image, create):
    image = make_image(**ECHO)
    with pytest.raises(SandboxError, match="run_entrypoint"):
        create(image=image).logs()
    for fields, expected in [
        ({"run_entrypoint": True, "env": {"A": "a"}}, "/tmp a cmd"),
        ({"command": ["x y"], "working_dir": "/work"}, "/work  x y"),
        ({"entrypoint": "echo own"}, "own"),
        ({"entrypoint": [], "command": "echo $((6 * 7))"}, "42"),
    ]:
        logs = final_logs(create(image=image, **fields))
        assert (logs.text, logs.exit_code) == (f"{expected}\n", 0)


def test_a_fork_runs_the_entrypoint_again(make_image, create):
    image = make_image(Cmd=["sh", "-c", "echo >>runs; wc -l <runs"])
    box = create(image=image, run_entrypoint=True, working_dir="/tmp")
    assert final_logs(box).text == "1\n"
    (fork,) = box.fork(1)
    try:
        assert final_logs(fork).text == "2\n"
    finally:
        fork.destroy()


def test_an_image_with_nothing_to_run_is_refused(create, images):
    with pytest.raises(InvalidArgumentError, match="command: is required"):
        create(image=images.busybox, run_entrypoint=True)


def test_an_error_before_it_is_ready_fails_the_create(create, images):
    with pytest.raises(NotReadyError, match=r"(?s)code 127.*absent: command not found") as failure:
        create(image=images.busybox, command="absent", ready="false")
    assert failure.value.service is None


def test_ready_is_awaited_after_an_entrypoint_that_leaves_a_daemon(create, images):
    box = create(image=images.busybox, command="(sleep 1; touch /tmp/up) &", ready="ls /tmp/up")
    assert box.exec("ls /tmp/up").exit_code == 0
    assert [each.id for each in box.processes() if each.command != "ls /tmp/up"] == ["entrypoint"]


def test_a_check_that_hangs_is_run_again(create, images):
    box = create(image=images.busybox, ready="if mkdir /tmp/first; then sleep 999; fi")
    assert "sleep 999" not in box.exec(["ps"]).text


def test_a_stop_sends_the_images_signal_and_a_start_runs_it_again(make_image, create):
    script = "trap 'sleep 0.3; echo stopped >>log; exit' USR2; echo started >>log; sleep 999 & wait"
    image = make_image(Cmd=["sh", "-c", script], StopSignal="SIGUSR2")
    ready = "tail -1 log | grep started"
    box = create(image=image, run_entrypoint=True, working_dir="/tmp", ready=ready)
    assert box.stop().stop_reason == "requested"
    box.start()
    assert box.read_file("log") == b"started\nstopped\nstarted\n"


def test_one_that_ignores_the_signal_is_still_stopped_as_idle(create, images):
    box = create(image=images.busybox, command="trap '' TERM; sleep 999", idle_timeout_seconds=1)
    assert eventually(lambda: box.refresh().stop_reason, interval=0.2) == "idle"


def test_logs_keep_the_end_of_much_output(create, images):
    logs = final_logs(create(image=images.busybox, command="seq 400000; echo last >&2"))
    assert len(logs.text) == 1 << 20
    assert logs.text.endswith("400000\nlast\n")
