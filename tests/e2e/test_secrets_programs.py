"""Unchanged programs use a secret that they cannot read."""

import hashlib
import importlib.util
import random
import subprocess
import threading
from pathlib import Path

import pytest
import websockets.sync.server
from certificates import sign
from loopback_servers import write_repository, write_wheel
from private_site import BEARER, BLOCK, Site, curl, new_value, run

from sandgate import SandboxSpec

VALUE = new_value()
LIBRARIES = ["requests", "urllib3", "idna", "certifi", "charset_normalizer"]
LIBRARIES += ["httpx", "httpcore", "h11", "websockets"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def websocket_host(site):
    def reverse(connection):
        is_known = connection.request.headers["Authorization"] == f"Bearer {VALUE}"
        for message in connection:
            connection.send(message[::-1] if is_known else "who are you")

    with websockets.sync.server.serve(reverse, "127.0.0.1", 0, ssl=site.tls) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"api.localhost:{server.socket.getsockname()[1]}"


@pytest.fixture(scope="module")
def gate(site, start_module_controller):
    return site.controller(start_module_controller)


@pytest.fixture(scope="module")
def box(gate, site, websocket_host, images):
    """As confined as a sandbox can be, with the libraries from the tests' own environment."""
    secrets = {
        "TOKEN": site.secret(VALUE, hosts=[site.host, websocket_host, f"127.0.0.1:{site.port}"]),
        "KEY": site.secret(f"{VALUE}-key", headers=["X-Api-Key"]),
    }
    spec = SandboxSpec(image=images.debian, secrets=secrets, user=1234, read_only_root=True)
    sandbox = gate.client().create(spec)
    folders = [Path(importlib.util.find_spec(name).origin).parent for name in LIBRARIES]
    sandbox.put_files(
        (str(file.relative_to(folder.parent)), file.read_bytes())
        for folder in folders
        for file in folder.rglob("*")
        if file.suffix in (".py", ".pem")
    )
    return sandbox


def python(sandbox, script, *args):
    return run(sandbox, ["python3", "-c", f"import os, sys\n{script}", *args])


def test_curl_sends_each_secret_in_its_own_header(box, site):
    for url, options, value in [
        (site.url, BEARER, VALUE),
        (site.url, '-u "agent:$TOKEN"', VALUE),
        (site.url, '-H "X-Api-Key: $KEY"', f"{VALUE}-key"),
        (f"https://127.0.0.1:{site.port}", BEARER, VALUE),
    ]:
        assert curl(box, f"{url}/hello", options) == "hello\n200"
        assert site.requests[-1].credential == value
    assert curl(box, f"{site.url}/hello", "") == "who are you\n401"


def test_git_clones_and_pushes(box, site):
    write_repository(site.root / "project")
    bare = site.root / "git/project.git"
    subprocess.run(["git", "clone", "-q", "--bare", site.root / "project", bare], check=True)
    # Past git's buffer of 1 MiB, so that the push is sent in chunks.
    data = random.Random(1).randbytes(2 << 20)
    box.write_file("data", data)
    shown = run(
        box,
        f"git clone -q https://agent:$TOKEN@{site.host}/git/project.git && cd project && cat README"
        " && cp ../data . && git add data && git -c user.name=agent commit -qm Second"
        " && git push -q origin HEAD",
    )
    assert shown == "hello from git\n"
    assert subprocess.check_output(["git", "-C", bare, "show", "HEAD:data"]) == data
    assert site.requests[-1].credential == VALUE and "chunked" in site.requests[-1].headers


def test_pip_installs_from_a_private_index(box, site):
    write_wheel(site.root / "simple/greeter")
    pip = "python3 -m pip install --disable-pip-version-check --target installed greeter"
    index = f"--index-url https://__token__:$TOKEN@{site.host}/simple"
    shown = run(box, f"{pip} {index} && cd installed && python3 -m greeter")
    assert shown.endswith("hello from a wheel\n")
    assert site.requests[-1].credential == VALUE


@pytest.mark.parametrize("session", ["requests.Session()", "httpx.Client()"])
def test_a_python_session_keeps_one_connection(box, site, session):
    script = f"""
import {session.partition(".")[0]}
session, url = {session}, sys.argv[1]
session.headers["Authorization"] = "Bearer " + os.environ["TOKEN"]
print(session.get(url + "/hello").text, session.post(url + "/digest", json=7).text)
print(session.get(url + "/hello").status_code)
"""
    digest = hashlib.sha256(b"7").hexdigest()
    assert python(box, script, site.url).split() == ["hello", digest, "200"]
    assert len({(seen.credential, seen.client_port) for seen in site.requests[-3:]}) == 1


def test_the_certificates_pass_the_strict_checks_of_python_3_13(box, site):
    script = """
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
request = urllib.request.Request(sys.argv[1], headers={"X-Api-Key": os.environ["KEY"]})
print(urllib.request.urlopen(request, context=context).status)
"""
    assert python(box, script, f"{site.url}/hello") == "200\n"


def test_a_streamed_response_arrives_as_it_is_sent(box, site):
    with box.spawn(f"curl -sSN {BEARER} {site.url}/events", timeout=120) as process:
        assert next(process).data == b"first\n"
        site.proceed.release()
        assert next(process).data == b"second\n"


def test_a_body_that_the_host_cuts_does_not_look_complete(box, site):
    assert curl(box, f"{site.url}/ending/closed") == "partial\n200"
    with box.spawn(f"curl -sN {BEARER} {site.url}/ending/reset", timeout=120) as process:
        assert next(process).data == b"partial\n"
        site.proceed.release()
        assert process.wait().exit_code == 56


def test_a_websocket_is_opened_with_the_secret(box, websocket_host):
    script = """
from websockets.sync.client import connect
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
with connect(sys.argv[1], additional_headers=headers, compression=None) as socket:
    for message in ["olleh", os.urandom(500_000)]:
        socket.send(message)
        print(socket.recv() == message[::-1])
print(socket.close_code)
"""
    assert python(box, script, f"wss://{websocket_host}").split() == ["True", "True", "1000"]


def test_large_bodies_pass_both_ways_without_being_held(box, gate, site):
    def peak_mib():
        status = Path(f"/proc/{gate.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) >> 10

    blocks, before = 64, peak_mib()
    # The download waits for the upload, so a relay without back pressure would fill up.
    down = f"curl -sS {BEARER} {site.url}/blocks/{blocks}"
    shown = run(box, f"{down} | (sleep 1; curl -sS {BEARER} -T - {site.url}/digest)")
    assert shown == hashlib.sha256(BLOCK * blocks).hexdigest()
    assert peak_mib() - before < blocks / 4


def test_the_bundle_keeps_the_images_roots(box):
    bundle = box.exec('cat "$SSL_CERT_FILE"').stdout
    assert box.read_file("/etc/ssl/certs/ca-certificates.crt") in bundle


@pytest.mark.not_on("kubernetes", reason="the image is made through Docker's API")
def test_an_image_without_system_roots_gets_the_controllers_and_keeps_those_it_names(
    make_image, gate, site
):
    own = sign("the image's ca", ca=True).cert
    image = make_image({"/own.pem": own}, Env=["PATH=/bin", "NODE_EXTRA_CA_CERTS=/own.pem"])
    spec = SandboxSpec(image=image, secrets={"TOKEN": site.secret()}, shm_size="4k")
    with gate.client().managed(spec) as sandbox:
        bundle = sandbox.exec('cat "$NODE_EXTRA_CA_CERTS"').stdout
    assert own in bundle and site.ca.cert in bundle.replace(b"\r", b"")


def test_under_dev_each_user_and_sudo_can_use_the_secret(gate, site, images):
    spec = SandboxSpec(image=images.debian, profile="dev", secrets={"TOKEN": site.secret()})
    with gate.client().managed(spec) as sandbox:
        fetch = f"curl -sS {BEARER} {site.url}/hello"
        assert run(sandbox, fetch, user="nobody") == "hello\n"
        assert run(sandbox, f"sudo -u nobody {fetch}") == "hello\n"
