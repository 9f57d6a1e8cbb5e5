//! The history's sizes and times.

use std::time::Duration;

/// The events that wait for the writer. Past this, they are dropped and counted.
pub const MAX_QUEUED_BYTES: usize = 16 << 20;
/// Once the queue is half full, an owner's events of one class may take only this much of it.
pub const FAIR_QUEUED_BYTES: usize = 512 << 10;
/// Each text of an event, such as a command or a path, is cut to this length.
pub const MAX_TEXT_BYTES: usize = 4 << 10;
/// The smallest `max_size`.
pub const MIN_SIZE_BYTES: u64 = 1 << 20;

pub const DEFAULT_PAGE_SIZE: usize = 100;
pub const MAX_PAGE_SIZE: usize = 1000;
/// Without the summaries, which can be five times as long. A response may have 4 MiB.
pub const MAX_PAGE_BYTES: usize = 512 << 10;

/// The events of this long share one transaction.
pub const BATCH_INTERVAL: Duration = Duration::from_secs(1);
/// How often a controller with no new events removes the expired ones.
pub const IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// How long to wait for another controller's lock on the database.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
pub const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the controller waits at exit for a stalled disk.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
