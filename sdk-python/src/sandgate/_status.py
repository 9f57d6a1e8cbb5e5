"""Turns a failed gRPC call into a typed error."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import ErrorInfo, RetryInfo
from google.rpc.status_pb2 import Status

from sandgate._errors import SandboxError, error_for

# For a status without Sandgate's details. Any other such status is a failed connection.
_BARE_CODES = {
    grpc.StatusCode.RESOURCE_EXHAUSTED: "LIMIT_EXCEEDED",
    grpc.StatusCode.OUT_OF_RANGE: "LIMIT_EXCEEDED",
    grpc.StatusCode.UNIMPLEMENTED: "UNSUPPORTED",
    grpc.StatusCode.UNAUTHENTICATED: "UNAUTHENTICATED",
    grpc.StatusCode.PERMISSION_DENIED: "POLICY_DENIED",
    grpc.StatusCode.INVALID_ARGUMENT: "INVALID_ARGUMENT",
}


def translate(call: Any, endpoint: str) -> SandboxError:
    """`call` is the `RpcError` of a blocking or an asyncio call."""
    headers = dict([*(call.initial_metadata() or ()), *(call.trailing_metadata() or ())])
    request_id = headers.get("x-request-id")
    message = call.details() or call.code().name
    try:
        code, metadata = _read_details(headers.get("grpc-status-details-bin", b""))
    except (DecodeError, ValueError):
        code, metadata = "", {}
    if reason := code or _BARE_CODES.get(call.code()):
        return error_for(reason, message, metadata, request_id)
    if request_id:
        message = f"the connection to the controller at {endpoint} broke: {message}"
    else:
        message = (
            f"cannot reach the controller at {endpoint}: {message}. "
            "Check that it runs; `sandgate doctor` says more"
        )
    return error_for("UNAVAILABLE", message, request_id=request_id)


def _read_details(status: bytes) -> tuple[str, dict[str, str]]:
    """Gives the reason and the metadata, in which a RetryInfo becomes `retry_after_ms`."""
    info, retry, retryable = ErrorInfo(), RetryInfo(), False
    for detail in Status.FromString(status).details:
        detail.Unpack(info)
        retryable |= detail.Unpack(retry)
    if info.domain != "sandgate":
        return "", {}
    metadata = dict(info.metadata)
    # The metadata may come from a guest, which must not set the delay.
    metadata.pop("retry_after_ms", None)
    if retryable:
        metadata["retry_after_ms"] = str(retry.retry_delay.ToMilliseconds())
    return info.reason, metadata
