"""Calls on grpcio's blocking API. The hand-written twin of `_async.transport`."""

from collections.abc import Iterator
from typing import Any, TypeVar

import grpc

from sandgate._channel import BaseChannel

T = TypeVar("T")


class Channel(BaseChannel):
    def _open(self, target: str, tls: grpc.ChannelCredentials, options: Any) -> Any:
        self._channel = grpc.secure_channel(target, tls, options)
        self._closed = False
        return self._channel

    def usable_here(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def cancel(self, call: Any) -> None:
        call.cancel()

    def answer(self, response: T) -> T:
        """A blocking stub has already waited."""
        return response

    answer_to_upload = answer

    def read(self, call: Any) -> Any:
        return next(call, None)


def close(channel: BaseChannel) -> None:
    channel.close()


def request_stream(messages: Iterator[T], *, from_disk: bool) -> Iterator[T]:
    return messages
