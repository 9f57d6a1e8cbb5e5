"""The state that a client shares with all of its handles, blocking or async."""

import copy
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from sandgate._channel import BaseChannel, OpenCall
from sandgate._config import Config
from sandgate._errors import ConfigError, error_for, invalid
from sandgate._limits import MAX_TOKEN_BYTES
from sandgate.v1.processes_pb2 import SignalRequest
from sandgate.v1.sandboxes_pb2 import DestroyRequest

C = TypeVar("C", bound=BaseChannel)
CleanupRequest: TypeAlias = DestroyRequest | SignalRequest


class Connection:
    """The credentials and the channels for one controller. Safe to share between threads."""

    def __init__(
        self, config: Config, token: str | None, retry_timeout: float, use_proxy: bool
    ) -> None:
        # An empty token must not pass for no token, which has the certificate's rights.
        if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
            raise invalid("token", "must be a string that `Sandbox.delegate` gave")
        if token is not None and len(token.strip()) > MAX_TOKEN_BYTES:
            raise error_for("INVALID_TOKEN", "the token is too long: pass what `delegate` gave")
        self.config = config
        self.token = token and token.strip()
        self.retry_timeout = retry_timeout
        self.use_proxy = use_proxy
        self.credentials = config.read_credentials()
        self.has_answered = False
        self.closed = False
        # The requests that closing must send, because their senders could no longer do so.
        self.pending_cleanups: dict[object, CleanupRequest] = {}
        self.stop_controller: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._channels: list[BaseChannel] = []
        self._pid: int | None = None

    def channel_for(self, call: OpenCall, kind: type[C]) -> C:
        """Registers `call` with the blocking channel, or with that of the running event loop."""
        if self.is_forked():
            raise RuntimeError(
                "this client was in use before the process forked, and its connection cannot be "
                "shared. Use multiprocessing's `spawn` or `forkserver`, and a new Client there"
            )
        with self._lock:
            self.require_open()
            for channel in self._channels:
                if (
                    isinstance(channel, kind)
                    and self._is_current(channel)
                    and channel.usable_here()
                ):
                    break
            else:
                self._pid = os.getpid()
                self._drop_unused_channels()
                channel = kind(self.config, self.credentials, self.use_proxy)
                self._channels.append(channel)
            channel.calls.add(call)
            return channel

    def headers(self) -> tuple[tuple[str, str], ...]:
        """The token, and the current span in a program that uses OpenTelemetry."""
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        if "opentelemetry.trace" in sys.modules:
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            TraceContextTextMapPropagator().inject(headers)
        return tuple(headers.items())

    def reload_credentials(self) -> None:
        """Takes up renewed certificates. Open calls stay on their old channels."""
        try:
            credentials = self.config.read_credentials()
        except ConfigError:
            return  # The files may be in the middle of their renewal.
        self.credentials = credentials

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError("the client is closed") from None

    def shut(self) -> tuple[list[BaseChannel], list[CleanupRequest]]:
        """Refuses new calls. Gives the channels to close and the clean-ups to send."""
        was_closed, self.closed = self.closed, True
        if was_closed or self.is_forked():
            return [], []
        with self._lock:
            channels, self._channels = self._channels, []
        return channels, list(self.pending_cleanups.copy().values())

    def reopened(self) -> "Connection":
        """An open connection with the same settings, for the clean-ups of a closed one."""
        other = copy.copy(self)
        other.closed, other.has_answered, other._channels = False, False, []
        return other

    def is_forked(self) -> bool:
        return self._pid not in (None, os.getpid())

    def _is_current(self, channel: BaseChannel) -> bool:
        return channel.credentials == self.credentials

    def _drop_unused_channels(self) -> None:
        for channel in self._channels:
            if not self._is_current(channel) and not channel.calls:
                channel.close()
        self._channels = [channel for channel in self._channels if not channel.is_closed()]
