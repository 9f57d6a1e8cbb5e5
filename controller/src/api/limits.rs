//! How long a guest may keep the controller waiting, and how much it may send.

use std::time::Duration;

/// For what takes no work: to start a command, signal it, describe a path or open a port.
pub const PROMPT: Duration = Duration::from_secs(30);

/// For work on files, and between two steps of a transfer.
pub const FILE_WORK: Duration = Duration::from_secs(300);

/// The two ends of a capture's preview.
pub const CAPTURE_PREVIEW_BYTES: u64 = 2 * 2000;
