"""The limits of the history's events and pages."""

from harness import eventually
from limits.edges import KIB, path_of
from sandgate import SandboxSpec


def test_a_commands_text(start_controller, images):
    client = start_controller("history.command_text = true").client()
    box = client.create(SandboxSpec(image=images.busybox))
    command = "true ".ljust(4 * KIB, "x")
    box.exec(command)
    box.exec(command + "y")

    def texts():
        return [event.command for event in client.history(box.id) if event.command]

    eventually(lambda: len(texts()) == 2)
    assert texts() == [command, command]


def test_a_page(client, raw, sandbox):
    for batch in range(10):
        sandbox.put_files([(f"{batch}-{number}", b"") for number in range(100)])
    eventually(lambda: len(list(client.history(sandbox.id))) > 1000)
    page = raw.call("ListHistory", sandbox=sandbox.id, page_size=1000)
    assert len(page.events) == 1000 and page.next_page_token


def test_the_entries_of_an_upload(client, sandbox):
    def counts():
        events = client.history(sandbox.id)
        return [event.count for event in events if event.kind == "file_written"]

    sandbox.put_files([(f"a{number}", b"") for number in range(100)])
    eventually(lambda: counts() == [None] * 100)
    sandbox.put_files([(f"b{number}", b"") for number in range(102)])
    eventually(lambda: len(counts()) > 200)
    assert [count for count in counts() if count] == [2] and len(counts()) == 201


def test_the_bytes_of_a_page(client, raw, sandbox):
    for batch in range(2):
        sandbox.put_files([(f"{path_of(4000)}{batch}-{number}", b"") for number in range(100)])
    eventually(lambda: len(list(client.history(sandbox.id))) > 200)
    page = raw.call("ListHistory", sandbox=sandbox.id, page_size=1000)
    for event in page.events:
        event.ClearField("summary")
    assert page.next_page_token and abs(page.ByteSize() - 512 * KIB) < 16 * KIB
