//! The client's own limits. `docs/limits.md` has the main ones.

use std::time::Duration;

/// A configuration, certificate or key file.
pub const MAX_CONFIG_FILE_BYTES: u64 = 1 << 20;

/// TCP and TLS together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Pings keep an idle connection open, and detect a dead one well within the disconnect grace.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a command is kept alive while this client is disconnected.
pub const DISCONNECT_GRACE: Duration = Duration::from_secs(60);

/// How long a call is retried without progress.
pub const RETRY_WINDOW: Duration = Duration::from_secs(60);

/// A transfer that carried this much has made progress. Less may have filled only buffers.
pub const MIN_TRANSFER_PROGRESS_BYTES: usize = 2 << 20;

/// Each attempt of a transfer starts from zero, so progress must not renew its window for ever.
pub const MAX_TRANSFER_WINDOW_RENEWALS: u32 = 20;

/// The input that is sent in the Exec request. The rest follows through WriteStdin.
pub const MAX_INLINE_STDIN_BYTES: usize = 1 << 20;

/// What one call collects in memory, however much a sandbox sends.
pub const MAX_RESULT_BYTES: usize = 1 << 30;

/// The failed entries of one transfer.
pub const MAX_FAILED_ENTRIES: usize = 10_000;

/// How long after a command's timeout `Backend::execute` waits for its result.
pub const TIMEOUT_MARGIN: Duration = Duration::from_secs(7);

/// A much longer token would break its call before the controller could refuse it.
pub(crate) const MAX_TOKEN_BYTES: usize = 4096;
