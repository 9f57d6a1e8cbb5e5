"""Destroys the sandboxes and cancels the commands that nobody will come back for."""

import logging
import time
from typing import Self

from sandgate._async import calls, concurrency, transport
from sandgate._connection import CleanupRequest, Connection
from sandgate._errors import SandboxError, UnavailableError
from sandgate._limits import CANCEL_SECONDS, CANCEL_SECONDS_EACH, DISCONNECT_GRACE_SECONDS
from sandgate._retry import Retry
from sandgate.v1.processes_pb2 import SignalRequest
from sandgate.v1.sandboxes_pb2 import DestroyRequest

logger = logging.getLogger("sandgate")


class Cleanup:
    """A request that undoes some work. If the client closes first, closing sends the request.

    As a context manager it is sent if the block is interrupted, and dismissed otherwise.
    """

    def __init__(self, connection: Connection, request: CleanupRequest) -> None:
        self._connection = connection
        self._request = connection.pending_cleanups[self] = request

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        # A create that was given up may have succeeded, with its answer lost.
        may_have_created = (
            isinstance(self._request, DestroyRequest)
            and isinstance(error, UnavailableError)
            and self._connection.has_answered
        )
        if error is None or (isinstance(error, SandboxError) and not may_have_created):
            self.dismiss()
        else:
            await self.run()

    def dismiss(self) -> None:
        self._connection.pending_cleanups.pop(self, None)

    async def run(self) -> None:
        """A failure is only logged, so that it hides no exception that is on its way."""

        async def send() -> None:
            await _send(self._connection, self._request)
            self.dismiss()

        await concurrency.uninterrupted(send)


async def close_connection(connection: Connection) -> None:
    """Ends the open calls, sends the pending clean-ups, and stops a private controller."""
    channels, requests = connection.shut()

    async def close() -> None:
        try:
            await concurrency.for_each(transport.close, channels)
            if requests:
                await _send_after_close(connection, requests)
        finally:
            if connection.stop_controller:
                await concurrency.run_blocking(connection.stop_controller)

    await concurrency.uninterrupted(close)


async def _send_after_close(closed: Connection, requests: list[CleanupRequest]) -> None:
    connection = closed.reopened()
    try:
        await concurrency.for_each(lambda request: _send(connection, request), requests)
    finally:
        await concurrency.for_each(transport.close, connection.shut()[0])


async def _send(connection: Connection, request: CleanupRequest) -> None:
    if isinstance(request, DestroyRequest):
        await _destroy(connection, request)
    else:
        await _cancel(connection, request)


async def _destroy(connection: Connection, request: DestroyRequest) -> None:
    try:
        await calls.unary(connection, lambda api: api.sandboxes.Destroy, request)
    except (SandboxError, RuntimeError) as error:
        if not connection.closed:
            name = request.sandbox_id or "of an interrupted create"
            logger.warning("could not destroy sandbox %s: %s", name, error)


async def _cancel(connection: Connection, request: SignalRequest) -> None:
    """Works even if it overtakes its command, since the guest remembers the id."""
    # Thousands of cancels at once take longer than one.
    seconds = CANCEL_SECONDS + CANCEL_SECONDS_EACH * len(connection.pending_cleanups)
    retry = Retry(connection, deadline=time.monotonic() + min(seconds, DISCONNECT_GRACE_SECONDS))
    try:
        await calls.unary(retry, lambda api: api.processes.Signal, request)
    except UnavailableError as error:
        logger.warning("could not cancel command %s: %s", request.process_id, error)
    except (SandboxError, RuntimeError):
        pass  # The sandbox has ended, or the client has closed and sent this cancel itself.
