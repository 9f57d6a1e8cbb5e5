"""Only the console's own page, with the token, gets any data or changes anything."""

import http.client
import http.server
import json
import socket
import stat
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from console.driver import Console, rows
from harness import ROOT, eventually, program

PAGE_FILES = sorted(path.name for path in (ROOT / "client/src/cli/ui/page").iterdir())


def send(console, method="POST", path="/api", body=None, **changes):
    """A request as the page makes it, with some headers changed, or with None left out."""
    host = f"127.0.0.1:{console.port}"
    headers = {"Host": host, "Origin": console.origin, "Authorization": f"Bearer {console.token}"}
    data = body if isinstance(body, bytes) else json.dumps(body).encode() if body else b""
    connection = http.client.HTTPConnection(host)
    connection.putrequest(method, path, skip_host=True)
    for name, value in {**headers, "Content-Length": len(data), **changes}.items():
        if value is not None:
            connection.putheader(name, value.format(c=console) if isinstance(value, str) else value)
    connection.endheaders(data)
    with connection.getresponse() as response:
        response.text = response.read().decode()
        return response


@pytest.fixture(scope="module")
def target(create_shared, images):
    return create_shared(image=images.busybox)


@pytest.fixture(scope="module")
def other_site():
    """Another program's web server on loopback, which notes each request that it gets."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(f"{self.path}\n{self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer " + "0" * 64}, 401),
        ({"Authorization": "Bearer {c.token:.63}"}, 401),
        ({"Authorization": "Bearer {c.token}0"}, 401),
        ({"Authorization": None, "Cookie": "token={c.token}"}, 401),
        ({"Origin": None}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "{c.origin}.example.org"}, 403),
        ({"Host": None}, 403),
        ({"Host": "example.org:{c.port}", "Origin": "http://example.org:{c.port}"}, 403),
        ({"Host": "127.0.0.1:1", "Origin": "http://127.0.0.1:1"}, 403),
    ],
)
def test_a_call_with_a_wrong_header_is_refused(console, target, changes, status):
    assert target.id in send(console, body={"call": "sandbox", "id": target.id}).text
    response = send(console, body={"call": "destroy", "id": target.id}, **changes)
    assert response.status == status
    assert target.refresh().status == "running"


def test_it_serves_its_files_and_its_few_calls_and_nothing_else(console, target):
    for name in PAGE_FILES:
        response = send(console, "GET", f"/{name}", Authorization=None, Origin=None)
        assert (response.status, response.getheader("set-cookie")) == (200, None), name
        assert "default-src 'none'" in response.getheader("content-security-policy")
    assert send(console, "GET", "/", Host="example.org:{c.port}", Origin=None).status == 403
    for method, path in [("GET", "/api"), ("GET", "/../mod.rs"), ("OPTIONS", "/api")]:
        assert send(console, method, path).status == 404
    for body in [{"call": "exec", "id": target.id}, {"call": "stop"}, b"\xff", b"[" * 4000]:
        assert send(console, body=body).status == 400
    assert send(console, body={"call": "stop", "id": "a" * 5000}).status == 413


def test_it_listens_only_on_loopback(console):
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in table if row[3] == "0A"]
    port = f":{console.port:04X}"
    assert [address for address in listening if address.endswith(port)] == [f"0100007F{port}"]


def test_the_token_leaves_the_address_and_reaches_no_other_port(page, console, target, other_site):
    page.goto(console.url)
    expect(rows(page).filter(has_text=target.state.name)).to_be_visible()
    assert page.url == f"{console.origin}/"
    page.reload()
    expect(rows(page).filter(has_text=target.state.name)).to_be_visible()
    page.evaluate("url => location.assign(url)", f"{other_site.url}/next")
    page.wait_for_url(f"{other_site.url}/next")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert not page.context.cookies()
    assert other_site.seen and console.token not in "".join(other_site.seen)


def test_without_the_token_the_page_is_empty_until_it_gets_one(page, console, target):
    page.goto(console.origin)
    expect(page.get_by_role("alert")).to_contain_text("open the address that `sandgate ui` printed")
    assert target.state.name not in page.content()
    page.goto(console.url)
    expect(rows(page).filter(has_text=target.state.name)).to_be_visible()


def test_another_site_can_neither_call_nor_frame_it(page, console, target, other_site):
    page.goto(other_site.url)
    destroy = """([url, token, id]) => fetch(url, {
        method: "POST",
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify({ call: "destroy", id }),
    })"""
    with pytest.raises(Error, match="Failed to fetch"):
        page.evaluate(destroy, [f"{console.origin}/api", console.token, target.id])
    assert target.refresh().status == "running"
    page.set_content(f'<iframe src="{console.url}"></iframe>')
    assert page.frames[1].url.startswith("chrome-error:")


def test_the_policy_stops_markup_inline_code_and_other_hosts(page, console, other_site):
    page.goto(console.url)
    other_site.seen.clear()
    for attempt in [
        "document.body.innerHTML = '<b>'",
        "document.createElement('script').text = '1'",
        "document.body.setAttribute('onclick', '1')",
        "trustedTypes.createPolicy('default', {})",
        f"fetch('{other_site.url}/fetch', {{ mode: 'no-cors' }})",
        f"Object.assign(new Image(), {{ src: '{other_site.url}/image' }}).decode()",
        f"import('{other_site.url}/script')",
    ]:
        with pytest.raises(Error, match="TypeError|EncodingError"):
            page.evaluate(attempt)
    assert not other_site.seen


def test_the_browser_gets_the_token_in_a_private_file(page, controller, console, tmp_path):
    opener, arguments = tmp_path / "opener", tmp_path / "arguments"
    opener.write_text(f'#!/bin/sh\necho "$@" >{arguments}\n')
    opener.chmod(0o700)
    with Console(controller.config, env={"BROWSER": str(opener)}) as second:
        assert second.token != console.token
        file = Path(eventually(lambda: arguments.exists() and arguments.read_text().strip()))
        assert second.token not in str(file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        page.goto(file.as_uri())
        expect(page.locator("#connection")).to_have_text("Live")
    assert not file.exists()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_it_does_not_start_without_a_port_or_the_right_to_list(controller):
    def failure(config, *flags):
        command = [program("sandgate"), "ui", "--no-open", "--config", config, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "inspect" in failure(controller.issue("stranger"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in failure(controller.config, "--port", str(taken.getsockname()[1]))
