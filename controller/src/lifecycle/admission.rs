//! Decides whether a create may go ahead: the controller's queue, and the owner's quota.

use std::{
    collections::HashSet,
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::locks::KeyedLocks;
use crate::{
    model::Identity,
    runtime::{QualifiedName, Runtime},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Limits how many creates work on the platform at once, and how many wait.
pub struct CreateQueue {
    working: Semaphore,
    working_or_waiting: Semaphore,
}

impl CreateQueue {
    pub fn new(max_working: NonZeroU32, max_waiting: u32) -> Self {
        let working = max_working.get() as usize;
        Self {
            working: Semaphore::new(working),
            working_or_waiting: Semaphore::new(working + max_waiting as usize),
        }
    }

    /// Waits in the queue, or fails at once if the queue is full.
    pub async fn acquire(&self) -> Result<[SemaphorePermit<'_>; 2], Failure> {
        let waiting = self.working_or_waiting.try_acquire().map_err(|_| {
            let message = "too many creates are waiting: try again, or raise max_queued_creates";
            Failure::new(ErrorReason::Overloaded, message).retry_after(RETRY_AFTER)
        })?;
        Ok([waiting, self.working.acquire().await.expect("the semaphore is never closed")])
    }
}

/// Limits how many sandboxes an owner has.
pub struct Quotas {
    runtime: Arc<dyn Runtime>,
    /// The names of the creates under way, which the platform may not list yet.
    reserved: Mutex<HashSet<QualifiedName>>,
    owner_locks: KeyedLocks<Identity>,
}

/// Counts against an owner's quota until it is dropped.
pub struct Reservation<'a> {
    quotas: &'a Quotas,
    names: Vec<QualifiedName>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.quotas.reserved.lock().unwrap().retain(|name| !self.names.contains(name));
    }
}

impl Quotas {
    pub fn new(runtime: &Arc<dyn Runtime>) -> Self {
        Self {
            runtime: runtime.clone(),
            reserved: Mutex::default(),
            owner_locks: Default::default(),
        }
    }

    /// Reserves all of `wanted` or none. A sandbox that already has one of those names is not
    /// counted, so that a retry at the quota succeeds.
    pub async fn reserve_all(
        &self,
        owner: &Identity,
        wanted: Vec<QualifiedName>,
        max: u32,
    ) -> Result<Reservation<'_>, Failure> {
        let _owner_lock = self.owner_locks.lock(owner).await;
        // Read before the listing, so that a create that finishes in between is in one of the two.
        let mut names = self.reserved.lock().unwrap().clone();
        names.extend(self.runtime.list().await?.into_iter().map(|listed| listed.qualified_name));
        names.retain(|other| other.identity() == Some(owner) && !wanted.contains(other));
        let count = names.len();
        if count + wanted.len() > max as usize {
            let remedy = match wanted.len() {
                1 => "destroy one".to_owned(),
                more => format!("destroy some, or ask for fewer than {more} more"),
            };
            let message = format!(
                "{owner} has {count} sandboxes, stopped ones and services included, and may have \
                 {max}: {remedy}"
            );
            let failure = Failure::new(ErrorReason::QuotaExceeded, message).with("count", count);
            return Err(failure.with("requested", wanted.len()));
        }
        self.reserved.lock().unwrap().extend(wanted.iter().cloned());
        Ok(Reservation { quotas: self, names: wanted })
    }
}
