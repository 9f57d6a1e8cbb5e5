"""The section that times HTTP and JSON beside gRPC."""

import base64
import json
import ssl
import struct
import tomllib
from http.client import HTTPSConnection

from bench.measure import Figure, growth, race
from bench.speed import OURS, STREAM, STREAM_BYTES, streamed

JSON = "JSON over HTTP/1.1"


class JsonClient:
    def __init__(self, controller, sandbox_id):
        keys = tomllib.loads(controller.config.read_text())
        ca, cert, key = (controller.config.parent / keys[name] for name in ("ca", "cert", "key"))
        context = ssl.create_default_context(cafile=ca)
        context.load_cert_chain(cert, key)
        self.connection = HTTPSConnection(controller.endpoint, context=context)
        self.sandbox_id = sandbox_id

    def post(self, rpc, content_type, body):
        path = f"/sandgate.v1.Processes/{rpc}"
        self.connection.request("POST", path, body, {"Content-Type": content_type})
        return self.connection.getresponse()

    def request(self, command):
        return json.dumps({"sandbox_id": self.sandbox_id, "command": command}).encode()

    def run(self, command):
        result = json.load(self.post("Run", "application/json", self.request(command)))
        return base64.b64decode(result["stdout"]).decode()

    def count_output(self, command):
        # The controller may have closed the connection while it was idle.
        self.connection.close()
        request = self.request(command)
        body = struct.pack(">BI", 0, len(request)) + request
        response, count = self.post("Exec", "application/connect+json", body), 0
        while prefix := response.read(5):
            event = json.loads(response.read(struct.unpack(">BI", prefix)[1]))
            count += len(base64.b64decode(event.get("stdout", {}).get("data", "")))
        return count


def in_json(stage):
    """Python's own HTTP client, beside the SDK's gRPC."""
    sandbox = stage.sandbox
    client = JsonClient(stage.controller, sandbox.id)
    contenders = {
        OURS: (lambda: sandbox.exec("echo hi").text, 1000),
        JSON: (lambda: client.run("echo hi"), 1000),
    }
    yield race('`exec("echo hi")`', "hi\n", contenders)

    with growth({"controller": stage.controller.pid}) as rise:
        if client.count_output(STREAM) != STREAM_BYTES:
            raise AssertionError("the stream in JSON lost bytes")
    yield Figure("Growth of the controller in 256 MiB of JSON", rise["controller"], "MiB", 32)

    contenders = {OURS: (streamed(sandbox), 5), JSON: (lambda: client.count_output(STREAM), 5)}
    yield race("256 MiB of stdout, beside JSON", STREAM_BYTES, contenders)
