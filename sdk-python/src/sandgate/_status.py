"""Turns a failed gRPC call into a typed error."""

from typing import Any

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from sandgate._errors import SandboxError, error_for
from sandgate._limits import MAX_REQUEST_BYTES

# For a status without Sandgate's details. Any other such status is a broken link.
_BARE_CODES = {
    grpc.StatusCode.RESOURCE_EXHAUSTED: "LIMIT_EXCEEDED",
    grpc.StatusCode.OUT_OF_RANGE: "LIMIT_EXCEEDED",
    grpc.StatusCode.UNIMPLEMENTED: "UNSUPPORTED",
    grpc.StatusCode.UNAUTHENTICATED: "UNAUTHENTICATED",
    grpc.StatusCode.PERMISSION_DENIED: "POLICY_DENIED",
    grpc.StatusCode.INVALID_ARGUMENT: "INVALID_ARGUMENT",
}
_NOT_SENT = ("failed to connect to all addresses", "dns resolution failed", "errors resolving")


def translate(call: grpc.Call, endpoint: str) -> SandboxError:
    headers: dict[str, Any] = dict(call.initial_metadata() or ())
    headers.update(call.trailing_metadata() or ())
    request_id = headers.get("x-request-id")
    message = call.details() or call.code().name
    try:
        code, metadata = _read_details(headers.get("grpc-status-details-bin", b""))
    except (DecodeError, ValueError):
        code, metadata = None, {}
    if not code and "Sent message larger than max" in message:
        message = (
            f"the request has more than {MAX_REQUEST_BYTES} bytes; send less at a time, or write "
            "the data as a file"
        )
    if code := code or _BARE_CODES.get(call.code()):
        return error_for(code, message, metadata, request_id)
    if any(phrase in message.lower() for phrase in _NOT_SENT):
        message = (
            f"cannot reach the controller at {endpoint}: {message}. "
            "Check that it runs; `sandgate doctor` says more"
        )
        return error_for("UNAVAILABLE", message, {"sent": "false"})
    message = f"the link to the controller at {endpoint} broke: {message}"
    return error_for("UNAVAILABLE", message, request_id=request_id)


def _read_details(status: bytes) -> tuple[str | None, dict[str, str]]:
    """Reads ErrorInfo and RetryInfo from a `google.rpc.Status`.

    By field number, since the package that defines them would narrow the protobuf versions
    that users can have.
    """
    code = None
    metadata: dict[str, str] = {}
    delay: dict[str, str] = {}
    for detail in _all(status, 3):
        type_url, value = _one(detail, 1), _one(detail, 2)
        if type_url.endswith(b"/google.rpc.ErrorInfo") and _one(value, 2) == b"sandgate":
            code = _one(value, 1).decode()
            metadata |= {_one(pair, 1).decode(): _one(pair, 2).decode() for pair in _all(value, 3)}
        elif type_url.endswith(b"/google.rpc.RetryInfo"):
            delay["retry_after_ms"] = str(Duration.FromString(_one(value, 1)).ToMilliseconds())
    # Only RetryInfo sets the delay: the metadata may be a guest's, and hold anything.
    metadata.pop("retry_after_ms", None)
    return code, metadata | delay


def _all(message: bytes, number: int) -> list[bytes]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [f.data for f in fields if f.field_number == number and isinstance(f.data, bytes)]


def _one(message: bytes, number: int) -> bytes:
    return next(reversed(_all(message, number)), b"")
