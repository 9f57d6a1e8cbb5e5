"""Calls any RPC in JSON, through curl. `CurlCaller` can stand in for `raw_calls.Caller`."""

import base64
import contextlib
import json
import struct
import subprocess
import tomllib

import pytest
from certificates import files_of
from google.protobuf.json_format import MessageToJson, ParseDict
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2
from raw_calls import CALL_SECONDS, RPCS, Caller, request

JSON = "Content-Type: application/json"
JSON_STREAM = "Content-Type: application/connect+json"


def path_of(rpc):
    return f"/{RPCS[rpc].containing_service.full_name}/{rpc}"


def envelope(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", 0, len(data)) + data


class ConnectError(Exception):
    """Has the attributes of the SDK's errors, read from the details' `debug` alone."""

    def __init__(self, error, response):
        super().__init__(error)
        self.status, self.headers = response.status, response.headers
        self.connect_code, self.message = error["code"], error["message"]
        self.request_id = response.headers.get("x-request-id")
        self.details = {}
        for detail in error.get("details", []):
            name = detail["type"].removeprefix("google.rpc.")
            kind = getattr(error_details_pb2, name)
            binary = kind.FromString(base64.b64decode(detail["value"] + "=="))
            assert ParseDict(detail["debug"], kind()) == binary
            self.details[name] = detail["debug"]
        info = self.details.get("ErrorInfo", {})
        self.code, self.metadata = info.get("reason"), info.get("metadata", {})


class Response:
    """A curl that runs. Iterating gives the messages as they come, or raises the error."""

    def __init__(self, process, parse):
        self.process, self._parse = process, parse
        self.status, self.headers = None, {}
        self._messages = self._read()

    def initial_metadata(self):
        while self.status in (None, 100):
            first = self.process.stdout.readline()
            assert first, self.process.stderr.read()
            self.status = int(first.split()[1])
            while line := self.process.stdout.readline().decode().strip():
                name, _, value = line.partition(":")
                self.headers[name.lower()] = value.strip()
        return self.headers

    def cancel(self):
        with self.process:
            self.process.kill()

    def error(self):
        with pytest.raises(ConnectError) as raised:
            list(self)
        return raised.value

    def __iter__(self):
        return self

    def __next__(self):
        return self._parse(next(self._messages))

    def _read(self):
        output, error = self.process.stdout, None
        with contextlib.ExitStack() as end:
            end.callback(self.cancel)
            if self.initial_metadata()["content-type"] == "application/connect+json":
                assert self.status == 200
                while True:
                    flags, length = struct.unpack(">BI", output.read(5))
                    message = json.loads(output.read(length))
                    if flags == 2:
                        error = message.get("error")
                        break
                    assert flags == 0
                    yield message
            elif self.status == 200:
                yield json.load(output)
            else:
                error = json.load(output)
            if error is not None:
                raise ConnectError(error, self)
            assert (output.read(), self.process.wait()) == (b"", 0)


class CurlCaller(Caller):
    """`version` is curl's flag for it, such as `--http2`."""

    def __init__(self, config, version, token=None):
        self.config, self.version, self._token = config, version, token

    def holding(self, token):
        return CurlCaller(self.config, self.version, token)

    def start(self, path, *options, parse=lambda message: message):
        """Runs curl with only the options given, and leaves its input open."""
        files = files_of(self.config)
        endpoint = tomllib.loads(self.config.read_text())["endpoint"].removeprefix("https://")
        command = ["curl", "--disable", "--silent", "--show-error", "--no-buffer", self.version]
        command += ["--noproxy", "*", "--max-time", str(CALL_SECONDS), "--dump-header", "-"]
        command += ["--cacert", files["ca"], "--cert", files["cert"], "--key", files["key"]]
        command += ["-H", f"Authorization: Bearer {self._token}"] if self._token else []
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*command, *options, f"https://{endpoint}{path}"], **pipes)
        return Response(process, parse)

    def post(self, rpc, body, *options, **parse):
        """Sends bytes as they are, and anything else as JSON."""
        response = self.start(path_of(rpc), "--data-binary", "@-", *options, **parse)
        with response.process.stdin as stdin:
            stdin.write(body if isinstance(body, bytes) else json.dumps(body).encode())
        return response

    def open(self, rpc, requests, *options):
        """A stream of requests goes over HTTP/2, whatever the caller's version."""
        method = RPCS[rpc]
        messages = [MessageToJson(message).encode() for message in requests]
        if method.client_streaming or method.server_streaming:
            body, options = b"".join(map(envelope, messages)), ["-H", JSON_STREAM, *options]
        else:
            [body], options = messages, ["-H", JSON, *options]
        options += ["--http2"] if method.client_streaming else []
        output = GetMessageClass(method.output_type)
        return self.post(rpc, body, *options, parse=lambda message: ParseDict(message, output()))

    def refusal(self, rpc, **fields):
        return self.open(rpc, [request(rpc, **fields)]).error()
