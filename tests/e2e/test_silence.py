"""What happens while nothing is said: the idle timeout, quiet commands, and links that die."""

import signal
import socket

from raw_calls import caller_of
from workloads import BRIEF_SECONDS, exit_of

from harness import eventually
from harness.outcomes import stop_reason
from sandgate import SandboxSpec
from sandgate.deepagents import SandgateBackend

LISTEN = """
import socket
server = socket.create_server(('', 8000))
print(flush=True)
connection, _ = server.accept()
connection.send(b'x')
connection.recv(1)
"""


def test_a_command_and_an_open_port_are_activity_and_looking_is_not(create):
    with_port = create(idle_timeout_seconds=BRIEF_SECONDS)
    with_port.exec(f'(python3 -c "{LISTEN}" &) | head -1')
    with (
        with_port.forward_port(8000) as forward,
        socket.create_connection(("127.0.0.1", forward.port)) as connection,
    ):
        assert connection.recv(1) == b"x"
        with_command = create(idle_timeout_seconds=BRIEF_SECONDS)
        command = with_command.spawn("sleep 600", detach=True)
        # It starts last, so the others have been silent for longer when it stops.
        watched = create(idle_timeout_seconds=BRIEF_SECONDS)
        watched.exec("sleep 600 &")
        watched.stats()
        assert stop_reason(watched) == "idle"
        assert [each.refresh().status for each in (with_port, with_command)] == ["running"] * 2
    command.cancel()
    assert [stop_reason(each) for each in (with_port, with_command)] == ["idle"] * 2


def test_the_idle_timeout_holds_with_the_controller_dead(start_controller, images, engine):
    controller = start_controller()
    spec = SandboxSpec(image=images.busybox, idle_timeout_seconds=BRIEF_SECONDS)
    sandbox = controller.client().create(spec)
    sandbox.exec("true")
    controller.kill()
    eventually(lambda: engine.containers.get(sandbox.container_id).status == "exited")
    controller.start()
    assert stop_reason(sandbox) == "idle"


def test_a_command_that_outlasts_a_proxys_idle_limit_runs_once(sandbox, controller, link_proxy):
    backend = SandgateBackend(controller.client(link_proxy.config).get(sandbox.id))
    link_proxy.idle_limit = 1
    response = backend.execute("echo x >>runs; echo before; sleep 3; echo after")
    assert (response.output, response.exit_code) == ("before\nafter\n", 0)
    assert link_proxy.idle_drops > 0
    assert sandbox.read_file("runs") == b"x\n"


def test_a_link_that_dies_in_silence_is_noticed_and_a_quiet_one_is_kept(start_controller, images):
    config = "[sandboxes]\nshared_socket = false"
    frozen = start_controller(config)
    sandbox_id = frozen.client().create(SandboxSpec(image=images.busybox)).id
    lively = start_controller(config, state_dir=frozen.state_dir)
    quiet, lost = caller_of(lively).sleep(sandbox_id), caller_of(frozen).sleep(sandbox_id)
    sandbox = lively.client().get(sandbox_id)
    quiet_id, lost_id = (info.id for info in sandbox.processes())
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        assert exit_of(sandbox, lost_id).cancelled
    finally:
        lost.cancel()
        frozen.kill()
    sandbox.attach(quiet_id).signal(signal.SIGUSR1)
    assert next(quiet).exit.signal == signal.SIGUSR1
