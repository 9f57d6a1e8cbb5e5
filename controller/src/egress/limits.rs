//! The limits on a sandbox's connections. `docs/limits.md` says what happens at each.

use std::time::Duration;

pub const MAX_CONNECTIONS: usize = 8192;
pub const MAX_CONNECTIONS_PER_SANDBOX: usize = 128;

/// The open connections, and the requests that are being refused.
pub const MAX_REQUESTS_PER_SANDBOX: usize = 2 * MAX_CONNECTIONS_PER_SANDBOX;

/// Each request is an audit line, so this bounds the log too: 100 a second, after a burst.
pub const REQUEST_INTERVAL: Duration = Duration::from_millis(10);
pub const REQUEST_BURST: u32 = 256;

/// A DNS lookup holds a thread, and cannot be cancelled.
pub const MAX_LOOKUPS: usize = 128;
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
