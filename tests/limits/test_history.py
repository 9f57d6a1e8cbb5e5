"""The limits of the history's events and pages."""

from harness import eventually
from limits.edges import KIB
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
