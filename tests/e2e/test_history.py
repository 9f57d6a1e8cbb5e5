"""What the history records, and who may read it."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from loopback_servers import file_server
from raw_calls import Requests, audit_lines, caller_of, request

from harness import eventually
from harness.outcomes import refused
from sandgate import FileError, SandboxSpec, Service

CONFIG = '[history]\ncommand_text = true\n[sandboxes.egress]\nupstream_proxy = ""'
POLICY = """
[identities]
admin.private_addresses = ["127.0.0.0/8"]
ann.capabilities = ["create", "exec", "inspect", "destroy", "delegate", "history"]
bob = {}
"""


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller(CONFIG, POLICY, alone=True)


@pytest.fixture(scope="module")
def admin(gate):
    return gate.client()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with file_server(tmp_path_factory.mktemp("site")) as server:
        yield f"site.localhost:{server.port}"


@pytest.fixture(scope="module")
def box(admin, images, site):
    return admin.create(SandboxSpec(image=images.debian, name="box", allow_hosts=[site]))


@pytest.fixture
def news(admin, box):
    """Gives the events of `box` since the test began."""
    began = datetime.now(UTC)
    return lambda: list(admin.history(box.id, since=began))


@pytest.fixture
def history(cli, gate):
    return lambda *args: cli("history", *args, env={"SANDGATE_CONFIG": str(gate.config)})


def story(client, sandbox):
    return [(event.kind, event.identity, event.reason) for event in client.history(sandbox)]


def exit_codes(events):
    return [event.exit and event.exit.exit_code for event in events]


@pytest.mark.not_on("kubernetes", reason="a pod's stop and start take too long for this part")
def test_a_sandboxs_life_is_told_after_it_is_gone(admin, images):
    sandbox = admin.create(SandboxSpec(image=images.busybox, name="life"))
    admin.get_or_create(SandboxSpec(image=images.busybox, name="life"))
    sandbox.extend(600)
    sandbox.end_processes()
    for step in (sandbox.stop, sandbox.start, sandbox.destroy):
        step()
        step()
    expected = [
        ("created", "admin", None),
        ("extended", "admin", None),
        ("updated", "admin", None),
        ("stopped", "admin", "requested"),
        ("started", "admin", None),
        ("destroyed", "admin", None),
    ]
    for text in ("life", sandbox.id, sandbox.id[:8]):
        assert story(admin, text) == expected
    assert next(admin.history("life")).target == images.busybox


@pytest.mark.not_on("kubernetes", reason="it kills and removes a container through the engine")
def test_stops_that_no_call_caused_appear_though_nobody_looks(admin, images, engine):
    limits = {
        "killed": {},
        "idle": {"idle_timeout_seconds": 2, "resume_on_use": True},
        "expired": {"max_lifetime_seconds": 2},
    }
    made = {why: admin.create(SandboxSpec(image=images.busybox, **limits[why])) for why in limits}
    engine.api.kill(made["killed"].state.container_id)
    for why, sandbox in made.items():
        eventually(lambda: len(story(admin, sandbox.id)) > 1)  # noqa: B023
        assert story(admin, sandbox.id)[1:] == [("stopped", None, why)]

    made["idle"].exec("true")
    assert story(admin, made["idle"].id)[2:4] == [
        ("started", "admin", None),
        ("command", "admin", None),
    ]
    engine.api.remove_container(made["killed"].state.container_id)
    with refused("SANDBOX_NOT_FOUND"):
        made["killed"].refresh()
    assert story(admin, made["killed"].id)[2:] == [("destroyed", None, None)]


def test_a_create_that_is_undone_leaves_no_event(admin, images):
    with refused("NOT_READY"):
        admin.create(
            SandboxSpec(image=images.busybox, name="undone", entrypoint=["false"], ready="false")
        )
    assert story(admin, "undone") == []


def test_commands_and_cells_have_their_text_exit_and_duration(box, news):
    box.exec("sleep 0.1; exit 3")
    box.exec(["sh", "-c", "sleep 9"], timeout=0.05)
    box.run_code("1 / 0")
    with refused("INVALID_ARGUMENT"):
        box.exec("true", env={"A=": "b"})
    slept, timed_out, cell = news()
    assert (slept.kind, slept.command, slept.exit.exit_code) == ("command", "sleep 0.1; exit 3", 3)
    assert (slept.identity, slept.owner, slept.sandbox_name) == ("admin", "admin", "box")
    assert slept.exit.duration >= 0.1
    assert (timed_out.command, timed_out.exit.timed_out) == ("sh -c 'sleep 9'", True)
    assert (cell.kind, cell.command, cell.exit.exit_code) == ("cell", "1 / 0", 1)


def test_a_request_that_is_repeated_or_resumed_is_one_event(gate, box, news):
    raw = caller_of(gate)
    boot_id = raw.call("GetSandbox", sandbox_id=box.id).sandbox.boot_id
    command = {"command": "echo hello; exit 4", "process_id": "once"}
    move = {"source": "here", "target": "there", "request_id": "once"}
    box.write_file("here", b"")
    for rpc, fields in [
        *[("Run", command), ("MovePath", move)] * 2,
        ("Exec", {**command, "output_offset": 3}),
    ]:
        raw.call(rpc, sandbox_id=box.id, boot_id=boot_id, **fields)
    box.attach("once").wait()
    assert [event.kind for event in news()] == ["file_written", "command", "file_moved"]


def test_a_command_that_no_stream_follows_gets_its_exit(gate, box, news):
    raw = caller_of(gate)
    waiting = "until [ -e /tmp/go ]; do sleep 0.02; done; exit 5"
    for fields in ({"command": waiting, "detach": True}, {"command": "sleep 600"}):
        events = raw.stream("Exec", sandbox_id=box.id, **fields)
        next(events)
        events.cancel()
    # The history does not count as a stream, so the command that is not detached is ended.
    eventually(lambda: exit_codes(news()) == [None, 143])
    assert news()[0].summary == f"running: {waiting}"
    box.write_file("/tmp/go", b"")
    eventually(lambda: exit_codes(news()[:2]) == [5, 143])


def test_a_caller_that_leaves_at_once_hides_no_command(gate, box, news):
    raw = caller_of(gate)
    for number in range(30):
        command = f"exit {number}"
        events = raw.stream("Exec", sandbox_id=box.id, command=command, detach=True)
        # From no wait to a few round trips, so that some leave between the request and its answer.
        for _ in range(number % 4):
            raw.call("WhoAmI")
        events.cancel()

    def ran():
        return sorted(each.command for each in box.processes() if each.command.startswith("exit "))

    eventually(lambda: sorted(event.command for event in news() if event.exit) == ran() != [])


def test_file_changes_are_recorded_unless_they_failed(box, news):
    box.make_dir("/tmp/d")
    box.write_file("/tmp/d/a", b"old")
    box.edit_file("/tmp/d/a", "old", "new")
    box.read_file("/tmp/d/a")
    with pytest.raises(FileError):
        box.write_file("/tmp/d/a/below", b"")
    box.move("/tmp/d/a", "/tmp/d/b")
    box.remove("/tmp/d", recursive=True)
    assert [(event.kind, event.summary) for event in news()] == [
        ("directory_made", "/tmp/d"),
        *[("file_written", "/tmp/d/a")] * 2,
        ("file_moved", "/tmp/d/a to /tmp/d/b"),
        ("file_removed", "/tmp/d"),
    ]


def test_different_edits_with_one_request_id_are_two_events(gate, box, news):
    box.write_file("/tmp/twice", b"a")
    raw, ids = caller_of(gate), {"sandbox_id": box.id, "request_id": "same"}
    ids["boot_id"] = raw.call("GetSandbox", sandbox_id=box.id).sandbox.boot_id
    for old, new in ("ab", "ab", "bc"):
        raw.call("EditFile", path="/tmp/twice", old_text=old, new_text=new, **ids)
    assert [event.summary for event in news()] == ["/tmp/twice"] * 3


def test_a_services_commands_are_found_after_its_sandbox_is_gone(admin, images):
    services = {"db": Service(image=images.busybox, entrypoint="sleep 600")}
    with admin.managed(SandboxSpec(image=images.busybox, name="pair", services=services)) as pair:
        pair.service("db").exec("exit 7")
        pair.exec("exit 8")
    assert [event.exit.exit_code for event in admin.history("pair/db") if event.exit] == [7]
    assert list(admin.history("pair/absent")) == list(admin.history("absent/db")) == []


def test_an_upload_lists_its_first_entries_and_counts_the_rest(gate, box, news):
    raw = caller_of(gate)

    def upload(paths):
        parts = [{"header": {"path": path}, "last": True} for path in paths]
        return request("PutFiles", sandbox_id=box.id, parts=parts)

    paths = [f"/proc/refused{n}" if n in (1, 120) else f"/tmp/up/{n}" for n in range(150)]
    assert len(next(raw.open("PutFiles", [upload(paths)])).failures) == 2
    *listed, rest = news()
    assert [event.path for event in listed] == paths[:1] + paths[2:100]
    assert (rest.path, rest.count) == (paths[100], 49)

    unfinished = raw.open("PutFiles", Requests(upload(["/tmp/cut"])))
    eventually(lambda: box.glob("cut", "/tmp").matches)
    unfinished.cancel()
    eventually(lambda: news()[-1].summary == "outcome unknown: /tmp/cut")


def test_hosts_are_recorded_as_reached_or_refused(gate, box, news, site):
    fetch = "import sys, urllib.request as u\nfor _ in range(3): u.urlopen('http://' + sys.argv[1])"
    for host in (site, "other.localhost"):
        box.exec(["python3", "-c", fetch, host])
    reached = [event for event in news() if event.kind == "host_reached"]
    # One event for each minute that the connections fell in.
    assert {event.target for event in reached} == {site} and len(reached) < 3
    assert sum(event.count for event in reached) == 3
    [refusal] = [event for event in news() if event.kind == "host_refused"]
    assert (refusal.target, refusal.reason) == ("other.localhost:80", "host_not_allowed")
    assert eventually(lambda: audit_lines(gate, verb="Egress"))[0]["sandbox_name"] == "box"


def test_an_owner_needs_the_capability_and_sees_only_its_own(gate, admin, box, images):
    ann, bobs_config = gate.client(gate.issue("ann")), gate.issue("bob")
    with ann.managed(SandboxSpec(image=images.busybox, name="box")) as hers:
        admin.get(hers.id).exec("true")
        gate.client(bobs_config, token=hers.delegate(["exec"], ttl=60)).get(hers.id).exec("false")
        with refused("INVALID_ARGUMENT"):
            hers.delegate(["history"], ttl=60)
    with refused("CAPABILITY_MISSING", capability="history"):
        next(gate.client(bobs_config).history())

    events = list(ann.history())
    assert [event.identity for event in events] == ["ann", "admin", "bob", "ann"]
    assert [bool(event.token_id) for event in events] == [False, False, True, False]
    assert list(ann.history("box")) == list(admin.history(owner="ann")) == events
    assert list(ann.history(identity="admin")) == events[1:2]
    assert list(admin.history(identity="bob", since=timedelta(hours=1))) == events[2:3]
    assert list(ann.history(box.id)) == list(ann.history(owner="admin")) == []
    assert {event.owner for event in admin.history("box")} == {"admin", "ann"}


def test_the_audit_log_has_the_name_and_exit_code_but_no_command_or_path(gate, box):
    box.exec("exit 77 # private")
    box.write_file("private", b"")
    [line] = eventually(lambda: audit_lines(gate, exit_code=77))
    assert (line["sandbox"], line["sandbox_name"]) == (box.id, "box")
    assert audit_lines(gate, verb="CreateSandbox", sandbox=box.id, sandbox_name="box")
    assert "private" not in gate.log_text()


def test_the_command_line_shows_hostile_text_harmlessly(box, history):
    hostile = "\x1b[2J\x9b1m\u202e\nforged"
    box.write_file(hostile, b"")
    box.exec(f"exit 6 # {hostile}")

    text = history("box", "--since", "1h", "-n", 2).stdout.decode()
    assert text.replace("\n", "").isprintable()
    header, written, command = (line.split(maxsplit=4) for line in text.splitlines())
    assert header == ["TIME", "SANDBOX", "BY", "EVENT", "DETAIL"]
    assert written[1:] == ["box", "admin", "file_written", r"\u{1b}[2J\u{9b}1m\u{202e}\nforged"]
    assert command[4].startswith("exit 6 in ")

    text = history(box.id, "--json", "--identity", "admin", "--since", written[0]).stdout.decode()
    assert text.replace("\n", "").isprintable()
    *_, written, command = map(json.loads, text.splitlines())
    assert (written["path"], command["exit"]["code"]) == (hostile, 6)


def test_the_command_line_explains_bad_input_and_an_empty_answer(history):
    for args, message in {
        ("--since", "yesterday"): "such as 2h",
        ("",): "a value is required",
        ("no good",): "is not a sandbox's name",
    }.items():
        done = history(*args)
        assert done.returncode != 0 and message in done.stderr.decode()
    done = history("never")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"sandgate: no event matches\n")
