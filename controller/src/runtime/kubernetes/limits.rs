//! How long the runtime waits, and how much it keeps.

use std::time::Duration;

/// For one request to the API server.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How often a request is sent again to an API server that is busy.
pub const MAX_RETRIES: u32 = 5;

/// Between two runs of the kubeconfig's plugin, while requests keep failing.
pub const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// How long a registry may fail. The kubelet tries again after about 10, 30 and 70 seconds.
pub const PULL_RETRY_TIMEOUT: Duration = Duration::from_secs(2 * 60);

/// Long enough for an autoscaler to add a node.
pub const DEFAULT_SCHEDULE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// From the create to the guest's start, scheduling and the pull included.
pub const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// How long a node may take to end a pod. Then a stop fails, and a destroy forces the deletion.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(45);

/// How long a guest with a shorter idle timeout than this waits for its first link.
pub const FIRST_LINK_SECONDS: u32 = 60;

/// How long a node that counts as lost is still tried. It may only be unwell, or have just returned.
pub const LOST_NODE_WAIT: Duration = Duration::from_secs(2);

/// How far `extend` can move a deadline past the end of the sandbox's lifetime.
pub const DEFAULT_MAX_EXTENSION: Duration = Duration::from_secs(30 * 24 * 3600);

/// The size of a working directory's claim.
pub const DEFAULT_CLAIM_BYTES: u64 = 10 << 30;

/// The records that one replica brings up to date at once.
pub const MAX_RECONCILES: usize = 16;

/// How long, and for how many pods, a controller remembers why someone else deleted them.
pub const DELETED_RETENTION: Duration = Duration::from_secs(10 * 60);
pub const MAX_DELETED: usize = 4096;

/// Changes that a watcher may fall behind by.
pub const MAX_QUEUED_CHANGES: usize = 4096;

/// One WebSocket message to the bridge.
pub const MAX_FRAME_BYTES: usize = 64 * 1024;

/// How many images' entrypoints a controller remembers.
pub const MAX_PROBED_IMAGES: usize = 1024;
