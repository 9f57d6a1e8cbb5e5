//! Limits how many creates work on the platform at once, and how many wait.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::{model::Identity, runtime::QualifiedName};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// An owner's burst waits in a queue of its own, and only its first creates are in the common one.
/// So another owner's create waits for one create of each busy owner to end, or a few.
pub struct CreateQueue {
    max_working: usize,
    working: Semaphore,
    working_or_waiting: Semaphore,
    /// The pools count as one owner, None.
    by_owner: Mutex<HashMap<Option<Identity>, Weak<Semaphore>>>,
}

/// Lets one create work, until it is dropped.
pub struct CreatePermit<'a> {
    // Dropped first, so that an owner who waits gets it before this owner's next create.
    _working: SemaphorePermit<'a>,
    _of_owner: OwnedSemaphorePermit,
    _place: Option<SemaphorePermit<'a>>,
}

impl CreateQueue {
    pub fn new(max_working: NonZeroU32, max_waiting: u32) -> Self {
        let max_working = max_working.get() as usize;
        Self {
            max_working,
            working: Semaphore::new(max_working),
            working_or_waiting: Semaphore::new(max_working + max_waiting as usize),
            by_owner: Mutex::default(),
        }
    }

    /// Waits in the queue. A full queue refuses at once, but never an owner's only create.
    pub async fn acquire(&self, name: &QualifiedName) -> Result<CreatePermit<'_>, Failure> {
        let (of_owner, is_only_create) = self.queue_of(name.identity());
        let place = self.working_or_waiting.try_acquire().ok();
        if place.is_none() && !is_only_create {
            let message = "too many creates are waiting: try again, or raise max_queued_creates";
            return Err(Failure::new(ErrorReason::Overloaded, message).retry_after(RETRY_AFTER));
        }
        let of_owner = of_owner.acquire_owned().await.expect("the semaphore is never closed");
        let working = self.working.acquire().await.expect("the semaphore is never closed");
        Ok(CreatePermit { _working: working, _of_owner: of_owner, _place: place })
    }

    /// Also returns whether that queue is new.
    fn queue_of(&self, owner: Option<&Identity>) -> (Arc<Semaphore>, bool) {
        let (mut queues, owner) = (self.by_owner.lock().unwrap(), owner.cloned());
        if let Some(queue) = queues.get(&owner).and_then(Weak::upgrade) {
            return (queue, false);
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(Semaphore::new(self.max_working));
        queues.insert(owner, Arc::downgrade(&queue));
        (queue, true)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::model::Name;

    #[tokio::test(start_paused = true)]
    async fn a_burst_that_fills_the_queue_neither_delays_nor_refuses_another_owner() {
        let (queue, began) = (CreateQueue::new(NonZeroU32::new(2).unwrap(), 98), Instant::now());
        let create = async |owner: &str| {
            let owner = Identity::parse(owner).unwrap();
            let name = QualifiedName::owned(&owner, Name::parse("box").unwrap());
            let _permit = queue.acquire(&name).await.map_err(|failure| failure.reason)?;
            sleep(Duration::from_secs(1)).await;
            Ok::<_, ErrorReason>(began.elapsed().as_secs())
        };
        let other = async {
            sleep(Duration::from_millis(500)).await;
            create("other").await
        };
        let (burst, other) = tokio::join!(join_all((0..101).map(|_| create("busy"))), other);
        assert_eq!(other, Ok(2));
        let refusals = Vec::from_iter(burst.iter().filter_map(|result| result.err()));
        assert_eq!(refusals, [ErrorReason::Overloaded]);
        assert_eq!(burst.into_iter().flatten().max(), Some(51));
    }
}
