//! Who may create now: an owner's quota, and the controller's queue.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Lifecycle, Settings, locks::Locks};
use crate::{model::Identity, runtime::QualifiedName};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Admission {
    working: Semaphore,
    working_or_waiting: Semaphore,
    /// Counted against a quota before the engine lists them.
    reserved: Arc<Mutex<HashSet<QualifiedName>>>,
    counting: Locks<Identity>,
}

/// A place under an owner's quota.
pub struct Reservation {
    qualified_name: QualifiedName,
    reserved: Arc<Mutex<HashSet<QualifiedName>>>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reserved.lock().unwrap().remove(&self.qualified_name);
    }
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        let working = settings.max_concurrent_creates.get() as usize;
        Self {
            working: Semaphore::new(working),
            working_or_waiting: Semaphore::new(working + settings.max_queued_creates as usize),
            reserved: Arc::default(),
            counting: Locks::default(),
        }
    }

    /// Waits in the queue, or is refused at once if that is full.
    pub async fn turn(&self) -> Result<[SemaphorePermit<'_>; 2], Failure> {
        let place = self.working_or_waiting.try_acquire().map_err(|_| {
            let message = "too many creates are waiting: try again, or raise max_queued_creates";
            Failure::new(ErrorReason::Overloaded, message).retry_after(RETRY_AFTER)
        })?;
        Ok([place, self.working.acquire().await.expect("it is never closed")])
    }
}

impl Lifecycle {
    pub(super) async fn reserve(
        &self,
        owner: &Identity,
        qualified_name: &QualifiedName,
        most: u32,
    ) -> Result<Reservation, Failure> {
        let Admission { reserved, counting, .. } = &self.admission;
        let _counting = counting.lock(owner).await;
        // Read before the listing: a create that ends in between is then in one of the two.
        let mut titles = reserved.lock().unwrap().clone();
        titles.extend(
            self.runtime.list().await?.into_iter().map(|container| container.qualified_name),
        );
        titles.retain(|other| other.identity() == Some(owner) && other != qualified_name);
        if titles.len() >= most as usize {
            let message = format!(
                "{owner} has {} sandboxes, stopped ones included, and may have {most}: destroy one",
                titles.len()
            );
            return Err(
                Failure::new(ErrorReason::QuotaExceeded, message).with("count", titles.len())
            );
        }
        reserved.lock().unwrap().insert(qualified_name.clone());
        Ok(Reservation { qualified_name: qualified_name.clone(), reserved: reserved.clone() })
    }
}
