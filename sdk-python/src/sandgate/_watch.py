"""Follows sandboxes' changes across lost links."""

import contextlib
from collections.abc import Generator

from sandgate._connection import Connection
from sandgate._errors import SandboxError, error_for
from sandgate._retry import Backoff
from sandgate._state import SandboxState, WatchEvent, read_state
from sandgate.v1 import sandboxes_pb2 as pb


def watch(connection: Connection, labels: dict[str, str]) -> Generator[WatchEvent, None, None]:
    """After a lost link, gives only what changed meanwhile."""
    request = pb.WatchSandboxesRequest(labels=labels)
    known: dict[str, SandboxState] = {}
    synced = False
    backoff = None
    while True:
        unconfirmed = set(known)
        stream = connection.stream("Sandboxes/WatchSandboxes", request, pb.WatchSandboxesResponse)
        try:
            with contextlib.closing(stream):
                for message in stream:
                    if message.HasField("changed"):
                        state = read_state(message.changed)
                        unconfirmed.discard(state.id)
                        if known.get(state.id) != state:
                            known[state.id] = state
                            yield WatchEvent("changed", state)
                    elif message.HasField("removed"):
                        unconfirmed.discard(message.removed.id)
                        known.pop(message.removed.id, None)
                        yield WatchEvent("removed", read_state(message.removed))
                    elif message.HasField("synced"):
                        backoff = None
                        while unconfirmed:
                            yield WatchEvent("removed", known.pop(unconfirmed.pop()))
                        if not synced:
                            synced = True
                            yield WatchEvent("synced", None)
            raise error_for("UNAVAILABLE", "the controller ended the watch")
        except SandboxError as error:
            backoff = backoff or Backoff(connection.patience)
            connection.recover(error, backoff)
