# Generated from _async/watch.py by scripts/generate_blocking.py. Do not edit.
"""Follows changes to sandboxes across lost connections."""

from collections.abc import Generator

from sandgate._blocking import calls
from sandgate._connection import Connection
from sandgate._errors import SandboxError, error_for
from sandgate._retry import Retry
from sandgate._state import SandboxState, WatchEvent, read_state
from sandgate.v1 import sandboxes_pb2 as pb


def watch(connection: Connection, labels: dict[str, str]) -> Generator[WatchEvent, None, None]:
    """A new stream sends every sandbox again, and only the differences are passed on."""
    request = pb.WatchSandboxesRequest(labels=labels)
    retry = Retry(connection, resumes=True)
    known: dict[str, SandboxState] = {}
    synced = False
    while True:
        unconfirmed = set(known)
        try:
            with calls.Stream(retry, lambda api: api.sandboxes.WatchSandboxes, request) as stream:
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
                        while unconfirmed:
                            yield WatchEvent("removed", known.pop(unconfirmed.pop()))
                        if not synced:
                            synced = True
                            yield WatchEvent("synced", None)
            raise error_for("UNAVAILABLE", "the controller ended the watch")
        except SandboxError as error:
            calls.recover(retry, error)
