//! How long the runtime waits, and how much it keeps.

use std::time::Duration;

/// For one request to the API server.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Long enough for an autoscaler to add a node.
pub const DEFAULT_SCHEDULE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// From the create to the guest's start, scheduling and the pull included.
pub const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// For a node to end a pod. Past it a stop fails, and a destroy goes on without the node.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(45);

/// For the watch to tell of something that has happened, such as the end of a container.
pub const WATCH_LAG: Duration = Duration::from_secs(5);

/// How long, and for how many pods, a controller remembers why someone else deleted them.
pub const DEPARTED_RETENTION: Duration = Duration::from_secs(10 * 60);
pub const MAX_DEPARTED: usize = 4096;

/// Changes that a watcher may fall behind by.
pub const MAX_QUEUED_CHANGES: usize = 4096;

/// One WebSocket message to the bridge.
pub const MAX_FRAME_BYTES: usize = 64 * 1024;
