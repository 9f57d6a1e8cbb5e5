//! The limits on connections. Most of them apply before the client is authenticated.

use std::time::Duration;

/// From the accept to the end of the TLS handshake, or of the response that refuses the client.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Connections that are not authenticated yet. A further connection closes the oldest.
pub const MAX_PENDING_HANDSHAKES: usize = 1024;

/// A connection has this many HTTP/2 streams beyond the calls that the limiter admits. They carry
/// the calls that are being refused, and finished calls whose response the client has yet to read.
pub const SPARE_STREAMS: u32 = 4096;

/// A revoked certificate's connection stays open this long, so that its calls can learn why they end.
pub const REVOKED_LINGER: Duration = Duration::from_secs(3);

/// Concurrent calls on a refused connection.
pub const MAX_REFUSED_STREAMS: u32 = 32;

/// The metrics count every refused connection, but the log takes only this many.
pub const MAX_REFUSALS_LOGGED_PER_SECOND: u32 = 20;

/// A silent connection is pinged after this long, and closed if no answer comes in the same time.
pub const PING_INTERVAL: Duration = Duration::from_secs(20);

/// Connections to the monitoring port. A further connection closes the oldest.
pub const MAX_MONITORING_CONNECTIONS: usize = 64;

/// From the accept on the monitoring port to the end of the response.
pub const MONITORING_TIMEOUT: Duration = Duration::from_secs(10);

/// From the start of an HTTP/1 connection, or the end of a response, to the end of the next head.
pub const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the rest of a refused HTTP/1 request is read and discarded.
pub const HTTP1_LINGER: Duration = Duration::from_secs(5);

/// A request's headers. Past this a gRPC client sees only a broken stream, so there is room for a
/// token that is far too long, which is then refused by name.
pub const MAX_HEADER_BYTES: usize = 32 << 10;
