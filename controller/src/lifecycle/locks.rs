//! Locks by key. A key's lock exists only while a task holds it or waits for it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::OwnedMutexGuard;

use crate::runtime::QualifiedName;

/// A name is locked while its sandbox is created, started or swept. Stop and Destroy never wait
/// for this lock, since they must be able to end the work that holds it.
pub type NameLocks = KeyedLocks<QualifiedName>;

pub struct KeyedLocks<K>(Mutex<HashMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K> Default for KeyedLocks<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> KeyedLocks<K> {
    pub async fn lock(&self, key: &K) -> OwnedMutexGuard<()> {
        self.mutex_for(key).lock_owned().await
    }

    pub fn try_lock(&self, key: &K) -> Option<OwnedMutexGuard<()>> {
        self.mutex_for(key).try_lock_owned().ok()
    }

    pub fn is_locked(&self, key: &K) -> bool {
        self.try_lock(key).is_none()
    }

    fn mutex_for(&self, key: &K) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock().unwrap();
        locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = Arc::default();
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        })
    }
}
