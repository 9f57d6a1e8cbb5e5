"""The API as plain HTTP and JSON, through curl and `buf curl`."""

import base64
import io
import json
import random
import subprocess
import tarfile

import pytest
from certificates import files_of
from curl_calls import JSON, JSON_STREAM, CurlCaller, envelope, path_of
from raw_calls import audit_lines, caller_of, request

from harness import eventually

MIB = 1 << 20


@pytest.fixture(scope="module")
def gate(start_module_controller):
    policy = 'identities.viewer.capabilities = ["inspect"]'
    return start_module_controller('log.level = "debug"', policy=policy)


@pytest.fixture(scope="module")
def admin(gate):
    return caller_of(gate)


@pytest.fixture(scope="module")
def box(admin, images):
    return admin.create(images.busybox).id


@pytest.fixture(params=["--http1.1", "--http2"])
def curl(request, gate):
    return CurlCaller(gate.config, request.param)


@pytest.fixture
def http2(gate):
    return CurlCaller(gate.config, "--http2")


def audited(gate, response):
    [line] = eventually(lambda: audit_lines(gate, request_id=response.headers["x-request-id"]))
    return line


def encoded(data):
    return base64.b64encode(data).decode()


def buf_curl(gate, rpc):
    """It speaks Connect in protobuf, and reads the messages to send from its input."""
    files = files_of(gate.config)
    command = ["buf", "curl", "--protocol", "connect", "--timeout", "60s", "--data", "@-"]
    command += ["--cacert", files["ca"], "--cert", files["cert"], "--key", files["key"]]
    return [*command, f"https://{gate.endpoint}{path_of(rpc)}"]


def runs(admin, box, marker):
    return marker in admin.run(box, "ps")


def test_a_command_in_json(curl, gate, box):
    trace_id = "ab" * 16
    fields = {"sandboxId": box, "command": "cat; exit 3", "stdin": encoded("é\n".encode())}
    trace = f"traceparent: 00-{trace_id}-{'cd' * 8}-01"
    response = curl.post("Run", fields | {"timeout": "30s"}, "-H", JSON, "-H", trace)
    [result] = response
    assert (result["stdout"], result["exit"]["code"]) == (encoded("é\n".encode()), 3)
    line = audited(gate, response)
    assert (line["outcome"], line["sandbox"], line["trace_id"]) == ("OK", box, trace_id)


def test_json_as_windows_saves_it(curl, box):
    text = f'\ufeff{{\r\n  "sandbox_id": "{box}",\r\n  "command": "echo 報告"\r\n}}\r\n\r\n'
    content_type = "content-type: Application/JSON; charset=UTF-8"
    [result] = curl.post("Run", text.encode(), "-H", content_type)
    assert result["stdout"] == encoded("報告\n".encode())
    assert "UTF-8" in curl.post("Run", text.encode("utf-16"), "-H", JSON).error().message


def test_a_token_is_a_header(curl, gate, admin, box):
    stranger = CurlCaller(gate.issue("stranger"), curl.version)
    assert stranger.holding(admin.delegate(box, ["exec"])).run(box, "echo hi") == "hi\n"
    error = stranger.holding("forged").refusal("Run", sandbox_id=box, command="true")
    assert (error.status, error.code) == (401, "INVALID_TOKEN")


def test_an_error_has_its_status_reason_and_metadata(curl, box):
    error = curl.refusal("ReadFile", sandbox_id=box, path="/absent")
    assert (error.status, error.connect_code, error.code) == (404, "not_found", "FILE_NOT_FOUND")
    assert error.metadata == {"path": "/absent"}


def test_a_stream_gives_each_message_as_it_comes(curl, gate, admin, box, unique):
    fields = {"sandbox_id": box, "process_id": unique}
    events = curl.stream("Exec", **fields, command="echo one; cat", keep_stdin_open=True)
    assert next(events).HasField("started") and next(events).stdout.data == b"one\n"
    admin.call("WriteStdin", **fields, data=b"two\n", close=True)
    assert next(events).stdout.data == b"two\n"
    assert [event.WhichOneof("event") for event in events] == ["exit"]
    assert audited(gate, events)["outcome"] == "OK"


def test_a_stream_that_is_not_read_holds_its_command_back(curl, admin, box, unique):
    events = curl.stream("Exec", sandbox_id=box, command="yes", process_id=unique)
    assert next(events).HasField("started")
    sizes = [0]

    def stalled():
        processes = admin.call("ListProcesses", sandbox_id=box).processes
        sizes.extend(each.output_bytes for each in processes if each.process_id == unique)
        return sizes[-1] > MIB and sizes[-5:] == [sizes[-1]] * 5

    eventually(stalled, interval=0.1)
    events.cancel()
    # curl's own HTTP/2 window is 32 MiB.
    assert sizes[-1] < 64 * MIB


def test_an_upload_and_a_download_in_many_messages(http2, box, unique):
    content, archive = random.Random(1).randbytes(MIB), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("data")
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    chunks = iter(lambda: archive.read(100_000), b"")
    requests = [request("PutArchive", sandbox_id=box, path=unique)]
    requests += [request("PutArchive", data=chunk) for chunk in chunks]
    [result] = http2.open("PutArchive", requests)
    assert (result.written, result.failures) == (1, [])
    responses = http2.stream("GetFiles", sandbox_id=box, paths=[f"{unique}/data"])
    assert b"".join(part.data for each in responses for part in each.parts) == content


def test_a_stream_in_both_directions(gate, admin, box):
    """Through buf, since curl reads no response while its upload waits."""
    server = admin.stream("Exec", sandbox_id=box, command="nc -l -p 8000 -e cat")
    eventually(lambda: ":8000" in admin.run(box, "netstat -ltn"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(buf_curl(gate, "ForwardPort"), **pipes) as buf:
        print(json.dumps({"sandboxId": box, "port": 8000}), file=buf.stdin, flush=True)
        for word in map(encoded, (b"ping", b"pong")):
            print(json.dumps({"data": word}), file=buf.stdin, flush=True)
            assert any(word in line for line in buf.stdout)
        buf.stdin.close()
        assert '"eof": true' in buf.stdout.read()
    assert buf.returncode == 0
    server.cancel()


@pytest.mark.parametrize("ending", ["INVALID_ARGUMENT", "CANCELLED"])
def test_an_upload_that_breaks_leaves_the_old_file(ending, http2, gate, admin, box, unique):
    admin.run(box, f"echo old > {unique}")
    response = http2.start(path_of("PutFiles"), "-X", "POST", "-T", ".", "-H", JSON_STREAM)

    def send(message):
        response.process.stdin.write(envelope(message))
        response.process.stdin.flush()

    mark = {"header": {"path": "mark"}, "last": True}
    send({"sandboxId": box, "parts": [mark, {"header": {"path": unique}, "data": "bmV3"}]})
    eventually(lambda: admin.run(box, "rm mark && echo begun"))
    if ending == "CANCELLED":
        response.cancel()
    else:
        send({"parts": [{"last": "yes"}]})
        response.process.stdin.close()
        assert response.error().metadata == {"field": "parts[0].last"}
    eventually(lambda: audit_lines(gate, verb="PutFiles", sandbox=box, outcome=ending))
    assert admin.run(box, f"cat {unique}") == "old\n"


@pytest.mark.parametrize("rpc", ["Run", "Exec"])
@pytest.mark.parametrize("ending", ["disconnect", "timeout"])
def test_a_call_that_ends_early_ends_its_command(rpc, ending, curl, gate, admin, box, unique):
    fields = {"sandbox_id": box, "argv": ["sh", "-c", f"sleep 600; : {unique}"]}
    trace_id = random.randbytes(16).hex()
    options = ["-H", f"traceparent: 00-{trace_id}-{'cd' * 8}-01"]
    options += ["-H", "Connect-Timeout-Ms: 500"] if ending == "timeout" else []
    response = curl.open(rpc, [request(rpc, **fields)], *options)
    if ending == "timeout":
        error = response.error()
        assert error.connect_code == "deadline_exceeded"
        assert error.status == (504 if rpc == "Run" else 200)
    else:
        eventually(lambda: runs(admin, box, unique))
        response.cancel()
    eventually(lambda: audit_lines(gate, trace_id=trace_id, outcome="CANCELLED"))
    eventually(lambda: not runs(admin, box, unique))


def test_a_file_of_any_age_can_be_listed(curl, admin, box):
    touch = "mkdir -p /dev/shm/old && touch -d @300000000000 /dev/shm/old/file"
    admin.run(box, touch)
    [listed] = curl.post("ListDir", {"sandbox_id": box, "path": "/dev/shm/old"}, "-H", JSON)
    assert listed["entries"][0]["modifiedAt"] == "9999-12-31T23:59:59Z"


MISTAKES = {
    "the root": ("/", [], 404, "/sandgate.v1.Processes/Run"),
    "an unknown RPC": ("/sandgate.v1.Access/whoami", ["--json", "{}"], 404, "has no RPC"),
    "GET": ("WhoAmI", [], 405, "POST one JSON object"),
    "curl's form type": ("WhoAmI", ["-d", "{}"], 415, f"`{JSON}`"),
    "no type": ("WhoAmI", ["-X", "POST"], 415, "Content-Type is missing"),
    "gRPC-Web": ("WhoAmI", ["-d", "", "-H", "Content-Type: application/grpc-web"], 415, JSON),
    "a stream's type": ("WhoAmI", ["-d", "{}", "-H", JSON_STREAM], 415, f"`{JSON}`"),
    "a unary call's type": ("Exec", ["--json", "{}"], 415, f"`{JSON_STREAM}`"),
    "no envelope": ("Exec", ["-d", '{"command": "ls"}', "-H", JSON_STREAM], 200, "zero byte"),
    "no message": ("Exec", ["-d", "", "-H", JSON_STREAM], 200, "Missing request message"),
    "no body": ("WhoAmI", ["--json", ""], 400, "such as {}"),
    "gzip": ("WhoAmI", ["--json", "{}", "-H", "Content-Encoding: gzip"], 501, "compression"),
    "gzip in a stream": (
        "Exec",
        ["-d", "", "-H", JSON_STREAM, "-H", "Connect-Content-Encoding: gzip"],
        200,
        "without compression",
    ),
    "a timeout's unit": ("WhoAmI", ["--json", "{}", "-H", "Connect-Timeout-Ms: 5s"], 400, "millis"),
    "a version": ("WhoAmI", ["--json", "{}", "-H", "Connect-Protocol-Version: 2"], 400, "be 1"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_told_what_to_send_and_is_audited(mistake, curl, gate):
    target, options, status, words = MISTAKES[mistake]
    error = curl.start(target if "/" in target else path_of(target), *options).error()
    assert error.status == status and words in error.message
    assert error.headers.get("allow") == ("POST" if status == 405 else None)
    assert audited(gate, error)["outcome"] == error.code


@pytest.mark.parametrize(
    ("rpc", "content_type"),
    [("PutFiles", "connect+json"), ("ForwardPort", "connect+json"), ("WhoAmI", "grpc")],
)
def test_what_needs_http2_says_so(rpc, content_type, gate):
    options = ["-H", f"Content-Type: application/{content_type}"]
    error = CurlCaller(gate.config, "--http1.1").post(rpc, envelope({}), *options).error()
    assert error.status == 505 and "needs HTTP/2" in error.message


@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_a_web_page_is_refused(method, curl, gate, admin, box):
    fields = {"sandbox_id": box, "command": "touch from-a-page"}
    error = curl.post("Run", fields, "-X", method, "-H", JSON, "-H", "Origin: null").error()
    assert error.status == 403 and "Origin" in error.message
    assert not [name for name in error.headers if name.startswith("access-control")]
    assert not audited(gate, error)["allowed"]
    assert "from-a-page" not in admin.run(box, "ls")


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        (b'{"comand": "hunter2"}', "comand", "command, argv"),
        (b'{"env": {"KEY": ["hunter2"]}}', "env.KEY", "must be a string"),
        (b'{"timeout": "hunter2"}', "timeout", '"30s"'),
        (b'{"command":\n hunter2}', "request", "line 2 column 2"),
    ],
)
def test_bad_json_is_named_and_audited_without_its_values(body, field, words, curl, gate):
    error = curl.post("Run", body, "-H", JSON).error()
    assert (error.status, error.metadata) == (400, {"field": field}) and words in error.message
    assert audited(gate, error)["outcome"] == "INVALID_ARGUMENT"
    assert "hunter2" not in error.message + gate.log_text()


def test_capability_token_and_size_come_before_the_json(curl, gate):
    def reason(caller, body, *options):
        return caller.post("CreateSandbox", body, "-H", JSON, *options).error().code

    too_large = b"?" * (2 * MIB + 1)
    assert reason(curl, too_large[:-1]) == "INVALID_ARGUMENT"
    assert reason(CurlCaller(gate.issue("viewer"), curl.version), b"?") == "CAPABILITY_MISSING"
    assert reason(curl.holding("forged"), b"?") == "INVALID_TOKEN"
    assert reason(curl, too_large) == "LIMIT_EXCEEDED"
    assert reason(curl, too_large, "-H", "Transfer-Encoding: chunked") == "LIMIT_EXCEEDED"
    announced = curl.post("Exec", b"\0\xff\xff\xff\xff", "-H", JSON_STREAM).error()
    assert announced.metadata == {"limit_bytes": str(32 * MIB)}


def test_a_refusal_arrives_although_its_large_request_is_unread(curl, box):
    error = curl.holding("forged").refusal("WriteFile", sandbox_id=box, data=bytes(8 * MIB))
    assert error.code == "INVALID_TOKEN"


def test_an_unread_answer_counts_against_its_callers_limit(start_controller, images):
    controller = start_controller("limits.calls_per_identity = 1")
    admin, curl = caller_of(controller), CurlCaller(controller.config, "--http1.1")
    fields = {"sandbox_id": admin.create(images.busybox).id, "path": "large"}
    admin.call("WriteFile", **fields, data=b"\1" * (3 * MIB))
    assert curl.call("ReadFile", **fields).data == b"\1" * (3 * MIB)
    # In JSON each of these bytes takes six, which is more than the sockets hold.
    admin.call("WriteFile", **fields, data=(b"\1" * 999 + b"\n") * 2500)
    unread = curl.stream("Grep", **fields, pattern="\1")
    unread.initial_metadata()
    assert (unread.status, admin.refusal("Stat", **fields).code) == (200, "OVERLOADED")
    assert len(next(unread).matches) == 2500


def test_json_carries_as_much_as_grpc_and_no_more(gate, admin, box):
    curl, fields = CurlCaller(gate.config, "--http1.1"), {"sandbox_id": box, "path": "large"}
    curl.call("WriteFile", **fields, data=bytes(16 * MIB - 1000))
    assert admin.call("Stat", **fields).info.size == 16 * MIB - 1000
    error = curl.refusal("WriteFile", **fields, data=bytes(16 * MIB))
    assert error.metadata == {"limit_bytes": str(16 * MIB)}
    many = curl.post("Run", {"sandbox_id": box, "argv": [""] * (1 << 17)}, "-H", JSON).error()
    assert many.code == "LIMIT_EXCEEDED" and "131072 values" in many.message


def test_headers_have_a_limit(curl):
    response = curl.post("WhoAmI", {}, "-H", JSON, "-H", f"X-Long: {'x' * (32 << 10)}")
    response.initial_metadata()
    response.cancel()
    assert response.status == 431


def test_health(curl):
    [health] = curl.start("/grpc.health.v1.Health/Check", "--json", "{}")
    assert health == {"status": "SERVING"}


def test_buf_curl_finds_the_api_by_reflection_and_calls_it(gate, box, unique):
    def buf(rpc, *messages):
        data = "".join(map(json.dumps, messages))
        return subprocess.run(buf_curl(gate, rpc), input=data, capture_output=True, text=True)

    first = {"sandbox_id": box, "parts": [{"header": {"path": unique}, "data": encoded(b"a")}]}
    put = buf("PutFiles", first, {"parts": [{"data": encoded(b"b"), "last": True}]})
    assert json.loads(put.stdout) == {"written": "1"}
    for rpc in ("Run", "Exec"):
        ran = buf(rpc, {"sandbox_id": box, "command": f"cat {unique}"})
        assert ran.returncode == 0 and encoded(b"ab") in ran.stdout
    assert json.loads(buf("MakeDir", {"sandbox_id": box, "path": "made"}).stdout) == {}
    for rpc in ("Run", "Exec"):
        failed = buf(rpc, {"sandbox_id": "absent", "command": "true"})
        assert json.loads(failed.stderr)["code"] == "not_found"
