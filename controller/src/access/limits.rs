//! The limits on callers, tokens and the policy.

use std::{num::NonZeroU32, time::Duration};

/// What one identity may have under way, so that it cannot starve another.
pub struct CallLimits {
    pub calls_per_identity: NonZeroU32,
    pub streams_per_identity: NonZeroU32,
    /// Also the size of a burst.
    pub calls_per_second_per_identity: NonZeroU32,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self {
            calls_per_identity: const { NonZeroU32::new(256).unwrap() },
            streams_per_identity: const { NonZeroU32::new(2048).unwrap() },
            calls_per_second_per_identity: const { NonZeroU32::new(10_000).unwrap() },
        }
    }
}

/// A request that is not for a guest. Lists within its spec are bounded by this alone.
pub const MAX_CONTROL_REQUEST_BYTES: usize = 1 << 20;

/// How long a caller with too many calls under way is told to wait.
pub const BUSY_RETRY_DELAY: Duration = Duration::from_millis(250);

pub const MAX_TOKEN_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
pub const MAX_TOKEN_BYTES: usize = 4096;

pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// Of a name that the caller chose, this much goes into its audit line.
pub const MAX_AUDITED_NAME_BYTES: usize = 256;

/// How long a refused call's request is awaited, to name its sandbox in the audit line.
pub const REFUSED_REQUEST_WAIT: Duration = Duration::from_secs(1);

/// Expiry goes by the wall clock, which can jump, so an open call looks at it this often.
pub const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(30);
