//! The two ways to end a create early: its caller leaves, or a Destroy names its idempotency key.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::idempotency::KeyDigest;

/// A Destroy can overtake its create, so the key is remembered for a while.
pub const REMEMBER_KEYS_FOR: Duration = Duration::from_secs(60);
pub const MAX_REMEMBERED_KEYS: usize = 4096;

/// Tells one create whether it is still wanted.
#[derive(Clone)]
pub struct Cancellation {
    caller_left: CancellationToken,
    /// Shared by all creates with one key.
    destroyed: Arc<CancellationToken>,
}

impl Cancellation {
    /// For a create that has no key.
    pub fn new(caller_left: CancellationToken) -> Self {
        Self { caller_left, destroyed: Arc::default() }
    }

    pub fn is_destroyed(&self) -> bool {
        self.destroyed.is_cancelled()
    }

    /// Drops `work` if the caller leaves or the key is destroyed.
    pub async fn or_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let result = self.caller_left.run_until_cancelled(self.or_destroyed(work)).await;
        result.unwrap_or_else(|| {
            Err(Failure::new(ErrorReason::ShuttingDown, "the create was cancelled: try again"))
        })
    }

    /// Drops `work` only if the key is destroyed.
    pub async fn or_destroyed<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.destroyed.run_until_cancelled(work).await.unwrap_or_else(|| Err(key_destroyed()))
    }
}

pub fn key_destroyed() -> Failure {
    Failure::invalid("idempotency_key", "a Destroy with this key undid the create: use a new key")
}

/// Passes a Destroy by key to the creates with that key, both those under way and late ones.
#[derive(Default)]
pub struct DestroyedKeys(Mutex<Keys>);

#[derive(Default)]
struct Keys {
    under_way: HashMap<KeyDigest, Weak<CancellationToken>>,
    /// Oldest first.
    destroyed: VecDeque<(KeyDigest, Instant)>,
}

impl DestroyedKeys {
    pub fn subscribe(&self, key: KeyDigest, caller_left: CancellationToken) -> Cancellation {
        let mut keys = self.0.lock().unwrap();
        let expired = keys.destroyed.partition_point(|(_, at)| at.elapsed() >= REMEMBER_KEYS_FOR);
        keys.destroyed.drain(..expired);
        keys.under_way.retain(|_, token| token.strong_count() > 0);

        let destroyed = keys.under_way.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        if keys.destroyed.iter().any(|(other, _)| *other == key) {
            destroyed.cancel();
        } else {
            keys.under_way.insert(key, Arc::downgrade(&destroyed));
        }
        Cancellation { caller_left, destroyed }
    }

    pub fn insert(&self, key: KeyDigest) {
        let mut keys = self.0.lock().unwrap();
        if let Some(token) = keys.under_way.remove(&key).and_then(|token| token.upgrade()) {
            token.cancel();
        }
        if keys.destroyed.len() == MAX_REMEMBERED_KEYS {
            keys.destroyed.pop_front();
        }
        keys.destroyed.push_back((key, Instant::now()));
    }
}
