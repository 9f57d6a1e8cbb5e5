"""What happened in sandboxes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from sandgate._errors import invalid
from sandgate._events import Exit, read_exit
from sandgate._wire import enum_name
from sandgate.v1 import history_pb2 as pb

PAGE_SIZE = 1000


@dataclass(frozen=True, kw_only=True)
class HistoryEvent:
    """One event. A field that does not apply to its kind is None."""

    time: datetime
    kind: str
    """Such as `created`, `stopped`, `command`, `file_written` or `host_refused`. A `gap` says
    that events before it are missing."""
    summary: str
    """The fields from `user` on, as one line for people."""
    sandbox_id: str | None
    sandbox_name: str | None
    owner: str | None
    identity: str | None
    """The certificate of the call that caused it."""
    token_id: str | None
    user: str | None
    process_id: str | None
    command: str | None
    """None unless the operator has turned on `history.command_text`."""
    exit: Exit | None
    """None while the command runs, and with `outcome_unknown`."""
    outcome_unknown: bool
    path: str | None
    target: str | None
    """A move's new path, a host and port, a new sandbox's image, or a snapshot's name."""
    reason: str | None
    count: int | None
    """How many connections, files or lost events this one stands for."""


def request(
    sandbox: str | None, identity: str | None, owner: str | None, since: datetime | timedelta | None
) -> pb.ListHistoryRequest:
    for field, value in {"sandbox": sandbox, "identity": identity, "owner": owner}.items():
        if value is not None and not (isinstance(value, str) and value):
            raise invalid(field, f"must be text that is not empty, or None for all, not {value!r}")
    if isinstance(since, timedelta):
        since = datetime.now(UTC) - since
    if not isinstance(since, datetime | None):
        raise invalid("since", f"must be a datetime or a timedelta, not {since!r}")
    stamp = None
    if since is not None:
        stamp = Timestamp()
        # As elsewhere in Python, a datetime with no zone is local time.
        stamp.FromDatetime(since.astimezone(UTC))
    return pb.ListHistoryRequest(
        sandbox=sandbox or "",
        identity=identity or "",
        owner=owner or "",
        since=stamp,
        page_size=PAGE_SIZE,
    )


def read_event(event: pb.HistoryEvent) -> HistoryEvent:
    return HistoryEvent(
        time=event.time.ToDatetime(UTC),
        kind=enum_name(pb.HistoryKind, event.kind),
        summary=event.summary,
        sandbox_id=event.sandbox_id or None,
        sandbox_name=event.sandbox_name or None,
        owner=event.owner or None,
        identity=event.identity or None,
        token_id=event.token_id or None,
        user=event.user or None,
        process_id=event.process_id or None,
        command=event.command or None,
        exit=read_exit(event.exit) if event.HasField("exit") else None,
        outcome_unknown=event.outcome_unknown,
        path=event.path or None,
        target=event.target or None,
        reason=event.reason or None,
        count=event.count or None,
    )
