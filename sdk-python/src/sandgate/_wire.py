"""Converts between protobuf's values and Python's."""

import math
import os
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from sandgate._errors import invalid

User: TypeAlias = str | int | None

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_DURATION_SECONDS = 315_576_000_000


def new_id() -> str:
    """For a process id, a request id or an idempotency key."""
    return os.urandom(16).hex()


def optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def timestamp(message: Message, field: str) -> datetime | None:
    """None if unset, or beyond Python's calendar, as a file's time can be."""
    if (stamp := optional(message, field)) is None:
        return None
    try:
        return _EPOCH + timedelta(seconds=stamp.seconds, microseconds=stamp.nanos // 1000)
    except OverflowError:
        return None


def duration(field: str, value: float | timedelta) -> Duration:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not 0 < seconds <= _MAX_DURATION_SECONDS:
        raise invalid(field, f"must be a positive, finite number of seconds, not {value!r}")
    whole, nanos = divmod(math.ceil(seconds * 1_000_000_000), 1_000_000_000)
    return Duration(seconds=whole, nanos=nanos)


def user_name(user: User) -> str:
    """On the wire, the empty name stands for the sandbox's default user."""
    if user == "" or isinstance(user, bool) or not isinstance(user, User):
        raise invalid("user", f"must be a name or a number, not {user!r}")
    return "" if user is None else str(user)


def enum_name(enum: Any, number: int) -> str:
    """Such as `out_of_memory`; `unknown` for a value of a later release."""
    values = enum.DESCRIPTOR.values_by_number
    if not number or number not in values:
        return "unknown"
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return str(values[number].name.removeprefix(prefix).lower())
