"""Opens the gRPC channel, and holds what the package knows of grpcio's ways."""

import sys
from typing import Any

import grpc

from sandgate import _limits as limits
from sandgate._config import Config, Credentials


def open_channel(config: Config, credentials: Credentials, *, use_proxy: bool) -> grpc.Channel:
    options: dict[str, int | str] = {
        # The caller's thread reads its own responses, with no thread started for the call.
        "SingleThreadedUnaryStream": 1,
        "grpc.enable_http_proxy": int(use_proxy and not config.is_loopback),
        "grpc.use_local_subchannel_pool": 1,
        "grpc.service_config_disable_resolution": 1,
        "grpc.max_send_message_length": limits.MAX_REQUEST_BYTES,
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
    if config.server_name:
        options["grpc.ssl_target_name_override"] = config.server_name
    tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.cert)
    return grpc.secure_channel(f"dns:///{config.endpoint}", tls, list(options.items()))


def release(call: Any) -> None:
    """Frees a single-threaded call that has ended or been cancelled.

    grpcio keeps such a call, with its buffers, until each of its events is taken, and has no
    public way to take them after a failure.
    """
    due = getattr(getattr(call, "_state", None), "due", None)
    if due and hasattr(call, "_consume_next_event") and not sys.is_finalizing():
        # After a message that cannot be decoded, `call.cancel()` leaves the stream open.
        call._call.cancel(grpc.StatusCode.CANCELLED.value[0], "released")
        while due:
            call._consume_next_event()


def trace_headers() -> list[tuple[str, str]]:
    """The W3C context of the current span, in a program that uses OpenTelemetry."""
    if "opentelemetry.trace" not in sys.modules:
        return []
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return list(carrier.items())
