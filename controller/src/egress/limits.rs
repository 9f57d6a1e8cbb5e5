//! The limits on a sandbox's connections. `docs/limits.md` has the main ones.

use std::time::Duration;

/// One owner gets at most half of these: see `limiter`.
pub const MAX_CONNECTIONS: usize = 16384;
pub const MAX_CONNECTIONS_PER_SANDBOX: usize = 128;

/// The open connections, and the requests that are being refused.
pub const MAX_REQUESTS_PER_SANDBOX: usize = 2 * MAX_CONNECTIONS_PER_SANDBOX;

/// Each connection and each use of a secret is an audit line, so these bound the log too: 100 and
/// 500 a second, after a burst.
pub const CONNECTION_INTERVAL: Duration = Duration::from_millis(10);
pub const SECRET_REQUEST_INTERVAL: Duration = Duration::from_millis(2);
pub const BURST: u32 = 256;

/// How long an open connection can outlast a reload, a revocation or another controller's update.
pub const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A DNS lookup holds a thread, and cannot be cancelled.
pub const MAX_LOOKUPS: usize = 128;
pub const MAX_LOOKUPS_PER_OWNER: usize = 32;
pub const MAX_LOOKUPS_PER_SANDBOX: usize = 8;

/// To resolve and connect, through the upstream proxy if there is one.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// The addresses that are tried for one name. After the delay, the next attempt starts while the
/// earlier ones continue (RFC 8305).
pub const MAX_ADDRESSES: usize = 8;
pub const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);

/// For a guest to accept a refusal.
pub const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

/// A host name in a message or an audit line. No valid name is longer.
pub const MAX_HOST_BYTES: usize = 254;

/// The head of the upstream proxy's response to CONNECT.
pub const MAX_PROXY_HEAD_BYTES: usize = 16 << 10;

/// For each of the two TLS handshakes of a tunnel to a secret's host.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// Each buffer of such a tunnel, and so the head of a request or a response.
pub const MAX_HTTP_BUFFER_BYTES: usize = 128 << 10;

/// A value is longer than its placeholder, so this bounds how much a request can grow.
pub const MAX_PLACEHOLDERS_PER_REQUEST: usize = 16;
