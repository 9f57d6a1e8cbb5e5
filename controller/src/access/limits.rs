//! The limits on callers, tokens and the policy.

use std::{num::NonZeroU32, time::Duration};

use sandgate_proto::limits::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

use crate::egress::RECHECK_INTERVAL;

/// What one certificate or token may have in progress, so that it cannot starve another.
#[derive(Clone, Copy)]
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

/// All the tokens that one identity presents may together use this many times its limits.
pub const ALL_TOKENS_LIMIT_FACTOR: u32 = 4;

/// The calls on one connection that stream their requests. When such a call stalls, it holds a
/// stream's window of unread data. Together they must leave some of the connection's window free,
/// or the client could not send a Signal.
pub const MAX_REQUEST_STREAMS_PER_CONNECTION: u32 = 2000;
const _: () =
    assert!(MAX_REQUEST_STREAMS_PER_CONNECTION < CONNECTION_WINDOW_BYTES / STREAM_WINDOW_BYTES);

/// A request that is not relayed to a guest. This is the only bound on the lists in a spec.
pub const MAX_CONTROL_REQUEST_BYTES: usize = 1 << 20;

/// The retry delay for a caller that has too many calls in progress.
pub const BUSY_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The retry delay during a drain. It is short because another replica may be ready.
pub const DRAIN_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The retry delay while the audit log's reader is stalled.
pub const AUDIT_RETRY_DELAY: Duration = Duration::from_secs(1);

pub const MAX_TOKEN_TTL: Duration = Duration::from_secs(365 * 24 * 3600);
pub const MAX_TOKEN_BYTES: usize = 4096;

/// A token carries the id of each token that it was delegated from.
pub const MAX_TOKEN_ANCESTORS: usize = 32;

/// The revocations in force that one identity has made. They fit in one ConfigMap.
pub const MAX_REVOCATIONS: usize = 2000;
/// Those among them that end tokens.
pub const MAX_TOKEN_REVOCATIONS: usize = 1500;
/// Those among them that the holders of its tokens have made.
pub const MAX_REVOCATIONS_BY_ALL_HOLDERS: usize = 1000;
pub const MAX_REVOCATIONS_BY_ONE_HOLDER: usize = 100;
pub const REVOCATIONS_PER_PAGE: usize = 1000;

/// A revocation outlasts its token by this much, for a replica whose clock is behind.
pub const EXPIRED_REVOCATION_RETENTION: Duration = Duration::from_secs(300);

/// With the egress's own interval, this must stay below the two seconds that a revocation may take.
pub const REVOCATIONS_POLL_INTERVAL: Duration = Duration::from_millis(500);
const _: () = assert!(REVOCATIONS_POLL_INTERVAL.as_millis() + RECHECK_INTERVAL.as_millis() < 2000);

pub const REVOCATIONS_READ_TIMEOUT: Duration = Duration::from_secs(5);
/// While the store is out of reach, calls are checked against its last reading for this long.
pub const MAX_REVOCATIONS_AGE: Duration = Duration::from_secs(30);

pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// A name that the caller chose is truncated to this length in an audit line.
pub const MAX_AUDITED_NAME_BYTES: usize = 256;

/// A refused call's request is read only to name its sandbox in the audit line. A request that is
/// slower or larger than this is not read.
pub const REFUSED_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
pub const MAX_REFUSED_REQUEST_BYTES: usize = 2 << 20;

/// Expiry follows the wall clock, which can jump, so an open call checks it at least this often.
pub const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// The users that a token may list, and the length of each.
pub const MAX_TOKEN_USERS: usize = 16;
pub const MAX_USER_BYTES: usize = 65;
