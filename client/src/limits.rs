//! The client's own bounds. `docs/limits.md` lists them.

use std::time::Duration;

/// A configuration, certificate or key file.
pub const MAX_CONFIG_FILE_BYTES: u64 = 1 << 20;

/// TCP and TLS together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Pings keep a silent command's link open, and notice a dead one well within the grace.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a command waits for this client to come back.
pub const DISCONNECT_GRACE: Duration = Duration::from_secs(60);

/// How long a call is retried, from its first failure.
pub const RETRY_WINDOW: Duration = Duration::from_secs(60);

/// The same, when the controller answers and says that its engine or a guest does not.
pub const DOWNSTREAM_RETRY_WINDOW: Duration = Duration::from_secs(10);

/// The input that travels with a command. The rest follows in chunks.
pub const MAX_INLINE_STDIN_BYTES: usize = 1 << 20;

/// What one call gathers in memory, however much a sandbox sends.
pub const MAX_GATHERED_BYTES: usize = 1 << 30;

/// The failed entries of one transfer.
pub const MAX_FAILED_ENTRIES: usize = 10_000;

/// An entry's place in a downloaded tree.
pub const MAX_RELATIVE_PATH_BYTES: usize = 4096;

/// How long after a command's timeout `Backend::execute` waits for its end.
pub const ANSWER_MARGIN: Duration = Duration::from_secs(7);
