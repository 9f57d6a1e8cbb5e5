"""The `sandgate` program when its certificate expires, or a create's answer is lost."""

import re
import shutil
import signal

from certificates import who_am_i
from cli_runs import running

from harness import eventually
from harness.link_proxy import LinkProxy

WAIT = 120


def test_a_command_outlives_the_certificate_that_started_it(start_controller, images, tmp_path):
    folder = tmp_path / "agent"
    own = start_controller(
        f"""
        tls.valid_for = "8s"
        client_folders = [{{ identity = "agent", dir = "{folder}" }}]
        """,
        policy='[identities.agent]\ncapabilities = ["create", "exec", "destroy"]',
    )
    script = "echo once; read word; echo $word; exit 5"
    args = ("run", "--rm", "-i", images.busybox, "sh", "-c", script)
    with running(folder / "client.toml", *args) as process:
        assert process.stdout.readline() == b"once\n"
        with own.channel(shutil.copytree(folder, tmp_path / "old") / "client.toml") as old:
            eventually(lambda: "expired" in str(who_am_i(old)))
        assert process.communicate(b"later\n", WAIT) == (b"later\n", b"")
        assert process.returncode == 5
    assert own.containers() == []


def test_an_interrupted_create_leaves_nothing(engine_proxy, start_controller, images):
    own = start_controller(env=engine_proxy.env)
    engine_proxy.hold(re.compile(rb"/containers/create"))
    with LinkProxy(own) as link, running(link.config, "create", images.busybox) as process:
        assert engine_proxy.holding.wait(WAIT)
        link.lose("answers")
        engine_proxy.release()
        # Only the create's answer is this large.
        eventually(lambda: link.lost_bytes > 300)
        assert len(own.containers()) == 1
        process.send_signal(signal.SIGINT)
        eventually(lambda: not own.containers())
        link.cut()
        assert (process.wait(WAIT), process.stdout.read()) == (130, b"")
