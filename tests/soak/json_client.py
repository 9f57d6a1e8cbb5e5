"""Calls in JSON over HTTP/1.1, with the retries that docs/other-languages.md describes."""

import json
import ssl
import time
import tomllib
from http.client import HTTPException, HTTPSConnection
from typing import NamedTuple

from sandgate import SandboxError

JSON = {"Content-Type": "application/json"}
RETRY_SECONDS = 10


class Address(NamedTuple):
    endpoint: str
    ca: str
    cert: str
    key: str

    @classmethod
    def of(cls, config):
        keys = tomllib.loads(config.read_text())
        files = (str(config.parent / keys[name]) for name in ("ca", "cert", "key"))
        return cls(keys["endpoint"].removeprefix("https://"), *files)


def read_error(error):
    """A Connect error as the SDK's. Its code is UNKNOWN if it has no reason."""
    details = {each["type"]: each["debug"] for each in error.get("details", ())}
    info = details.get("google.rpc.ErrorInfo", {})
    metadata = info.get("metadata", {})
    if retry := details.get("google.rpc.RetryInfo"):
        metadata["retry_seconds"] = retry["retryDelay"].removesuffix("s")
    return SandboxError(error["message"], info.get("reason", "UNKNOWN"), metadata)


class JsonClient:
    """One connection, for one thread."""

    def __init__(self, config, timeout=None):
        address = Address.of(config)
        context = ssl.create_default_context(cafile=address.ca)
        context.load_cert_chain(address.cert, address.key)
        self._connection = HTTPSConnection(address.endpoint, timeout=timeout, context=context)
        self._boot_ids = {}

    def close(self):
        self._connection.close()

    def send(self, method, path, headers, body):
        """One attempt. Gives the answer's status and body."""
        try:
            self._connection.request(method, path, body, headers)
            response = self._connection.getresponse()
            return response.status, response.read()
        except BaseException:
            self.close()
            raise

    def call(self, rpc, token=None, **request):
        """`rpc` is such as `Files/ReadFile`. A request's `bootId` is kept up to date."""
        headers = {**JSON, "Authorization": f"Bearer {token}"} if token else JSON
        deadline, may_have_arrived = None, False
        while True:
            try:
                status, body = self.send(
                    "POST", f"/sandgate.v1.{rpc}", headers, json.dumps(request).encode()
                )
                if status == 200:
                    return json.loads(body)
                error = read_error(json.loads(body))
            except (OSError, HTTPException) as failure:
                error = SandboxError(repr(failure), "UNAVAILABLE", {"retry_seconds": "0.1"})
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            if time.monotonic() > deadline:
                raise error
            if boot_id := error.metadata.get("boot_id"):
                request["bootId"] = self._boot_ids[request["sandboxId"]] = boot_id
                if may_have_arrived:
                    raise error
            elif delay := error.metadata.get("retry_seconds"):
                may_have_arrived = True
                time.sleep(float(delay))
            else:
                raise error

    def run(self, sandbox_id, process_id, command):
        return self.call(
            "Processes/Run",
            sandboxId=sandbox_id,
            bootId=self._boot_ids.get(sandbox_id, "unknown"),
            processId=process_id,
            disconnectGrace="60s",
            command=command,
        )
