//! What a connection may cost, above all before it has proved who it is.

use std::time::Duration;

/// From the accept to the end of the handshake, or of the answer that refuses it.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The connections that have not proved an identity. One more closes the oldest.
pub const MAX_STRANGERS: usize = 1024;

/// The calls at once on a refused connection.
pub const MAX_REFUSED_STREAMS: u32 = 32;

/// The refused connections that are logged in a second. All of them are counted.
pub const MAX_REFUSALS_LOGGED_PER_SECOND: u32 = 20;

/// A silent connection is pinged after this long, and closed after as long again.
pub const PING_INTERVAL: Duration = Duration::from_secs(20);

/// The connections to the monitoring port. One more closes the oldest.
pub const MAX_MONITORING_CONNECTIONS: usize = 64;

/// From the accept on the monitoring port to the end of its one answer.
pub const MONITORING_TIMEOUT: Duration = Duration::from_secs(10);
