"""What a blocking and an asyncio channel share: the options, the stubs and the open calls."""

import abc
import weakref
from typing import Any, Protocol

import grpc

from sandgate import _limits as limits
from sandgate._config import Config, Credentials
from sandgate.v1.access_pb2_grpc import AccessStub
from sandgate.v1.builds_pb2_grpc import BuildsStub
from sandgate.v1.files_pb2_grpc import FilesStub
from sandgate.v1.history_pb2_grpc import HistoryStub
from sandgate.v1.network_pb2_grpc import NetworkStub
from sandgate.v1.processes_pb2_grpc import ProcessesStub
from sandgate.v1.sandboxes_pb2_grpc import SandboxesStub

_OPTIONS: dict[str, int | str] = {
    # Otherwise gRPC would share one connection, and its failures, between clients.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.service_config_disable_resolution": 1,
    # Probing would grow the window past what the guest can replay.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": limits.STREAM_WINDOW_BYTES,
    "grpc.http2.max_frame_size": limits.STREAM_WINDOW_BYTES,
    "grpc.keepalive_time_ms": limits.KEEPALIVE_SECONDS * 1000,
    "grpc.keepalive_timeout_ms": limits.KEEPALIVE_SECONDS * 1000,
    "grpc.http2.ping_timeout_ms": limits.KEEPALIVE_SECONDS * 1000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # Despite its name, this is how long one attempt to connect may take.
    "grpc.min_reconnect_backoff_ms": limits.KEEPALIVE_SECONDS * 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
}


class Stubs:
    def __init__(self, channel: grpc.Channel) -> None:
        self.access = AccessStub(channel)
        self.builds = BuildsStub(channel)
        self.files = FilesStub(channel)
        self.history = HistoryStub(channel)
        self.network = NetworkStub(channel)
        self.processes = ProcessesStub(channel)
        self.sandboxes = SandboxesStub(channel)


class OpenCall(Protocol):
    def close(self) -> None: ...


class BaseChannel(abc.ABC):
    """One HTTP/2 connection to the controller, which gRPC reopens when it breaks."""

    def __init__(self, config: Config, credentials: Credentials, use_proxy: bool) -> None:
        self.credentials = credentials
        # Weak, so that a dropped `Process` ends its stream.
        self.calls: weakref.WeakSet[OpenCall] = weakref.WeakSet()
        options = {**_OPTIONS, "grpc.enable_http_proxy": int(use_proxy and not config.is_loopback)}
        if config.server_name:
            options["grpc.ssl_target_name_override"] = config.server_name
        tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.cert)
        self.stubs = Stubs(self._open(f"dns:///{config.endpoint}", tls, list(options.items())))

    @abc.abstractmethod
    def _open(self, target: str, tls: grpc.ChannelCredentials, options: Any) -> Any:
        """Gives grpcio's channel."""

    @abc.abstractmethod
    def usable_here(self) -> bool:
        """Whether the running code may make calls on this channel."""

    @abc.abstractmethod
    def is_closed(self) -> bool: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Ends all of its calls. Any thread may do this."""
