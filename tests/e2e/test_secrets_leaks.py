"""A secret's value goes to its hosts, and nowhere else."""

import base64
import gzip
import io
import json
import ssl
import tarfile
import time
from types import SimpleNamespace

import pytest
from certificates import sign
from cryptography import x509
from loopback_servers import Server
from private_site import BEARER, Handler, Site, curl, new_value, run, server_context
from raw_calls import audit_lines, caller_of

from harness import eventually, kubernetes
from sandgate import InvalidArgumentError, SandboxSpec, Secret

VALUE, VALUE_MADE_AT = new_value(), int(time.time())

# Writes the readable memory of every other process.
DUMP_MEMORY = """
import contextlib, os, sys
for pid in set(filter(str.isdigit, os.listdir("/proc"))) - {str(os.getpid())}:
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in open(f"/proc/{pid}/maps"):
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if line.split()[1].startswith("rw"):
                # The guest may have unmapped the range meanwhile.
                with contextlib.suppress(OSError):
                    sys.stdout.buffer.write(os.pread(memory.fileno(), end - start, start))
"""

# Sends a request with a body, and at once a request with the placeholder. Prints each status.
PIPELINE = """
import http.client, os, sys, urllib.parse
host, version = sys.argv[1:]
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
connection = http.client.HTTPSConnection(proxy.hostname, proxy.port)
connection.set_tunnel(host)
connection.connect()
head = f"GET /hello HTTP/{version}\\r\\nHost: {host}\\r\\nConnection: keep-alive\\r\\n"
second = f"{head}Authorization: Bearer {os.environ['TOKEN']}\\r\\n\\r\\n"
connection.sock.sendall(f"{head}Content-Length: 1\\r\\n\\r\\nx{second}".encode())
for line in connection.sock.makefile():
    if line.startswith("HTTP/"):
        print(line.split()[1])
"""


def content_of(image):
    """All its layers and settings. The containerd image store keeps layers compressed."""
    with tarfile.open(fileobj=io.BytesIO(b"".join(image.save()))) as archive:
        blobs = [archive.extractfile(each).read() for each in archive if each.isfile()]
    return b"".join(gzip.decompress(blob) if blob[:2] == b"\x1f\x8b" else blob for blob in blobs)


def holds(data, value=VALUE):
    """Also finds the value in hex, and in base64 at each of the three alignments."""
    data, value = data.encode() if isinstance(data, str) else data, value.encode()
    encoded = [base64.b64encode(value[skip:])[:-4] for skip in range(3)]
    return any(form in data for form in (value, value.hex().encode(), *encoded))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def others(site):
    """Servers that must never get the value."""

    def server(tls):
        made = Server(Handler, tls and server_context(site.root, tls))
        made.site, made.host = site, f"api.localhost:{made.port}"
        return made

    names = [x509.DNSName("api.localhost")]
    with (
        server(None) as plain,
        server(site.ca.sign("site", names=names)) as other_port,
        server(sign("another ca", ca=True).sign("site", names=names)) as unknown_ca,
        server(site.ca.sign("site", names=names, days=(-2, -1))) as expired,
        server(site.ca.sign("site", names=[x509.DNSName("other.localhost")])) as wrong_name,
    ):
        bad = {"UnknownIssuer": unknown_ca, "expired": expired, "not valid for": wrong_name}
        yield SimpleNamespace(plain=plain, other_port=other_port, bad_certificates=bad)


@pytest.fixture(scope="module")
def gate(site, start_module_controller):
    return site.controller(start_module_controller)


@pytest.fixture(scope="module")
def box(gate, site, others, images):
    hosts = [site.host, others.plain.host, *(bad.host for bad in others.bad_certificates.values())]
    spec = SandboxSpec(
        image=images.debian,
        secrets={
            "TOKEN": site.secret(VALUE, hosts=hosts),
            "OTHER": site.secret(hosts=[site.host_of("other")]),
        },
        allow_hosts=[others.other_port.host],
        # With this the workload can read even the guest's memory.
        cap_add=["SYS_PTRACE"],
    )
    sandbox = gate.client().create(spec)
    sandbox.write_file("ca.pem", site.ca.cert)
    assert curl(sandbox, f"{site.url}/hello") == "hello\n200"
    assert site.requests[-1].credential == VALUE
    return sandbox


@pytest.fixture(scope="module")
def placeholder(box):
    return run(box, 'printf %s "$TOKEN"')


def test_each_use_is_audited_and_the_model_is_told_where_it_works(gate, box, site):
    line = eventually(lambda: audit_lines(gate, verb="Secret", sandbox=box.id, outcome="OK"))[0]
    assert (line["identity"], line["secret"], line["object"]) == ("admin", "TOKEN", site.host)
    sentence = "$OTHER works as a credential in the authorization header of HTTPS requests to "
    assert f"{sentence}{site.host_of('other')}." in box.refresh().description


@pytest.mark.parametrize(
    ("name", "path", "options", "words"),
    [
        ("other", "", BEARER, "TOKEN works only for api.localhost"),
        ("api", "", f'{BEARER} -H "Origin: $TOKEN"', "works only in the header authorization"),
        ("api", "?key=$TOKEN", BEARER, "never in the URL"),
        ("api", "", f"{BEARER} -X TRACE", "echoes the request"),
        ("api", "", f"{BEARER} -H 'X-HTTP-Method-Override: trace'", "echoes the request"),
        ("api", "", f'{BEARER} -H "Host: other.localhost"', "Host header must be api.localhost"),
        ("api", "", f"{BEARER} --request-target https://other.localhost/", "only a path"),
        ("api", "", f'{BEARER} -H "Transfer-Encoding: gzip, chunked" -d x', "Transfer-Encoding"),
        ("api", "", f'-H "Authorization: {"$TOKEN" * 17}"', "over 16 placeholders"),
    ],
    ids=["host", "header", "url", "trace", "override", "host_header", "absolute", "coding", "many"],
)
def test_a_misplaced_placeholder_is_refused_with_its_reason(
    gate, box, site, name, path, options, words
):
    def refusals():
        return len(audit_lines(gate, verb="Secret", sandbox=box.id, allowed=False))

    seen, audited = len(site.requests), refusals()
    shown = curl(box, f"{site.url_of(name)}/hello{path}", options)
    assert words in shown and shown.endswith("403")
    assert len(site.requests) == seen
    eventually(lambda: refusals() == audited + 1)


def test_another_sandboxs_placeholder_gets_nothing(gate, site, images, placeholder):
    spec = SandboxSpec(image=images.debian, secrets={"TOKEN": site.secret(VALUE)})
    with gate.client().managed(spec) as neighbour:
        shown = curl(neighbour, f"{site.url}/hello", f"-u agent:{placeholder}")
    assert "of another sandbox" in shown and shown.endswith("403")


def test_plain_http_gets_nothing(box, others):
    url = f"http://{others.plain.host}/hello"
    for options in (BEARER, '-u "agent:$TOKEN"'):
        shown = curl(box, url, options)
        assert "never sent over plain HTTP" in shown and shown.endswith("403")
    assert curl(box, url, f"--proxytunnel {BEARER}").endswith("000")
    assert others.plain.requests == []
    assert curl(box, url, "") == "who are you\n401"


def test_a_port_without_the_secret_is_an_opaque_tunnel(box, others, placeholder):
    # Only the site's own CA is trusted here, so this fails if the controller ends the TLS.
    shown = curl(box, f"https://{others.other_port.host}/hello", f"--cacert ca.pem {BEARER}")
    assert shown == "who are you\n401"
    assert others.other_port.requests[-1].credential == placeholder


def test_a_host_with_a_bad_certificate_gets_no_request(gate, box, others):
    for words, server in others.bad_certificates.items():
        shown = curl(box, f"https://{server.host}/hello", f"--insecure {BEARER}")
        assert "certificate" in shown and words in shown and shown.endswith("502")
        assert server.requests == []
        eventually(lambda host=server.host: audit_lines(gate, object=host, outcome="TLS_FAILED"))


def test_a_redirect_is_not_followed_and_a_body_is_not_changed(box, site, placeholder):
    assert curl(box, f"{site.url}/redirect") == "302"
    assert site.requests[-1].path == "/redirect"
    digest = run(box, 'printf %s "$TOKEN" | sha256sum').split()[0]
    assert curl(box, f"{site.url}/digest", f'{BEARER} -d "$TOKEN"') == f"{digest}200"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_no_secret_follows_a_body_that_the_host_may_have_left_unread(box, site, version):
    seen = len(site.requests)
    assert run(box, ["python3", "-c", PIPELINE, site.host, version]) == "401\n"
    assert [request.credential for request in site.requests[seen:]] == [None]


def test_the_value_is_in_no_variable_and_no_file(box, placeholder):
    environments = run(box, "cat /proc/[0-9]*/environ; env")
    assert placeholder in environments and not holds(environments)
    newer = f"find / /dev/shm /workspace -xdev -type f -newermt @{VALUE_MADE_AT} -readable"
    files = box.exec(f"{newer} -exec cat {{}} +").stdout
    assert ssl.PEM_HEADER.encode() in files and not holds(files)


def test_the_value_is_not_in_the_sandboxs_memory(box, site, placeholder):
    with box.spawn(f"curl -sSN {BEARER} {site.url}/events", timeout=120) as process:
        assert next(process).data == b"first\n"
        dump = box.exec(["python3", "-c", DUMP_MEMORY], max_output_bytes=None)
        site.proceed.release()
    assert (dump.exit_code, dump.stderr, dump.truncated) == (0, b"", False)
    assert holds(dump.stdout, placeholder) and not holds(dump.stdout)


def test_the_value_is_not_in_the_platforms_view(box, host):
    container_id = box.refresh().container_id
    if host.name == "kubernetes":
        from harness.kubernetes import kubectl

        view = kubectl("get", "pods,configmaps", "-A", "-o", "json", "-l", f"sandgate.id={box.id}")
    else:
        view = json.dumps(host.engine.api.inspect_container(container_id))
    assert box.id in view and not holds(view)


@pytest.mark.not_on("kubernetes", reason="a pod has no snapshots")
def test_a_snapshot_has_neither_the_value_nor_its_use(gate, site, images, engine):
    client = gate.client()
    spec = SandboxSpec(image=images.busybox, secrets={"TOKEN": site.secret(VALUE)})
    with client.managed(spec) as sandbox:
        placeholder = run(sandbox, 'printf %s "$TOKEN" | tee kept')
        snapshot = sandbox.snapshot()
    with client.managed(SandboxSpec(image=snapshot.image)) as copy:
        assert run(copy, 'echo "$TOKEN$https_proxy$SSL_CERT_FILE"') == "\n"
        saved = content_of(engine.images.get(copy.refresh().image_id))
    assert holds(saved, placeholder) and not holds(saved)


def test_a_bad_secret_is_refused_without_quoting_it(gate, site, images):
    for fields, words in [
        ({"secrets": {"T": site.secret(f"{VALUE}\r\nX-Evil: 1")}}, "line break"),
        ({"secrets": {"T": site.secret(f"{VALUE}\n")}}, "line break"),
        ({"secrets": {"T": Secret(value=VALUE)}}, "`hosts`"),
        ({"secrets": {"T": site.secret(VALUE, hosts=["*"])}}, "anywhere"),
        ({"secrets": {f"T={VALUE}": site.secret()}}, "variable's name"),
        ({"secrets": {"T": site.secret(VALUE)}, "env": {"T": "a"}}, "`env`"),
        ({"secrets": {"T": site.secret(VALUE)}, "network_mode": "bridge"}, "network_mode"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words) as raised:
            gate.client().create(SandboxSpec(image=images.busybox, **fields))
        assert raised.value.metadata["field"] == "secrets" and not holds(repr(raised.value))


def test_the_value_is_in_no_reply_log_or_file_of_the_controller(gate, host, box, site, placeholder):
    """It comes last, so that the log has all the refusals above."""
    raw, secrets = caller_of(gate), {"NEW": {"value": VALUE, "hosts": [site.host]}}
    watch = raw.stream("WatchSandboxes")
    replies = [
        raw.call("UpdateSandbox", id=box.id, secrets=secrets),
        raw.call("GetSandbox", sandbox_id=box.id),
        raw.call("ListSandboxes"),
        next(watch),
        raw.holding(raw.delegate(box.id, ["exec"])).call("WhoAmI"),
        raw.call("StopSandbox", sandbox_id=box.id),
    ]
    watch.cancel()
    for reply in (reply.SerializeToString() for reply in replies):
        assert b"TOKEN" in reply and not holds(reply)
    files = [path.read_bytes() for path in gate.directory.rglob("*") if path.is_file()]
    if host.name == "kubernetes":
        objects = kubernetes.get(
            kubernetes.NAMESPACE, "configmaps,pods", "-l", f"sandgate.id={box.id}"
        )
        files.append(str(objects).encode())
    assert any(b'"sealed"' in file for file in files) and any(b'"Secret"' in file for file in files)
    assert not any(map(holds, files))
