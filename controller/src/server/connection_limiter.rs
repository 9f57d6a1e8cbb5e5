//! Limits the open connections of each identity.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::model::Identity;

pub struct ConnectionLimiter {
    /// For each identity.
    pub limit: NonZeroU32,
    open: Mutex<HashMap<Identity, u32>>,
}

/// Counts as one open connection until it is dropped.
pub struct ConnectionPermit<'a> {
    limiter: &'a ConnectionLimiter,
    identity: Identity,
}

impl ConnectionLimiter {
    pub fn new(limit: NonZeroU32) -> Self {
        Self { limit, open: Mutex::default() }
    }

    pub fn try_acquire(&self, identity: &Identity) -> Option<ConnectionPermit<'_>> {
        let mut open = self.lock();
        let count = open.entry(identity.clone()).or_default();
        (*count < self.limit.get()).then(|| {
            *count += 1;
            ConnectionPermit { limiter: self, identity: identity.clone() }
        })
    }

    pub fn total(&self) -> u32 {
        self.lock().values().sum()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Identity, u32>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ConnectionPermit<'_> {
    fn drop(&mut self) {
        let mut open = self.limiter.lock();
        match open.get_mut(&self.identity) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(&self.identity)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_identity_has_its_own_limit_and_a_closed_connection_frees_its_permit() {
        let limiter = ConnectionLimiter::new(NonZeroU32::new(2).unwrap());
        let (busy, other) = (Identity::parse("busy").unwrap(), Identity::parse("other").unwrap());
        let held = [limiter.try_acquire(&busy).unwrap(), limiter.try_acquire(&busy).unwrap()];
        assert!(limiter.try_acquire(&busy).is_none());
        assert!(limiter.try_acquire(&other).is_some());
        assert_eq!(limiter.total(), 2);
        drop(held);
        assert!(limiter.lock().is_empty());
    }
}
