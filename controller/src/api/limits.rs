//! How long a guest may keep the controller waiting, and how much it may send.

use std::time::Duration;

/// For what takes no work: to start a command, signal it, describe a path or open a port.
pub const FAST_CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// For work on files, and between two steps of a transfer.
pub const FILE_CALL_TIMEOUT: Duration = Duration::from_secs(300);

/// The two ends of a capture's preview.
pub const CAPTURE_PREVIEW_BYTES: u64 = 2 * 2000;

/// A stream has one gap for output dropped before it began, and one for the cap or the capture.
pub const MAX_GAPS: usize = 2;

/// A path in a tree: more than the greatest depth times the longest name.
pub const MAX_NAME_BYTES: usize = 128 << 10;

/// The names in Grep's `exclude_dirs`, and the length of each.
pub const MAX_EXCLUDED_DIRS: usize = 256;
pub const MAX_FILE_NAME_BYTES: usize = 255;

/// How many entries of one upload the history lists by path. It counts the rest.
pub const MAX_RECORDED_ENTRIES: usize = 100;
