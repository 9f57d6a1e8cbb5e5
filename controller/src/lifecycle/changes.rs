//! One subscription to the platform's events, which all watches share while any is open.

use std::sync::{Arc, Weak};

use futures_util::TryStreamExt;
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::{
    Mutex,
    broadcast::{
        self,
        error::{RecvError, TryRecvError},
    },
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::SandboxId,
    runtime::{Runtime, Updates},
};

/// How many of the platform's events a watch may fall behind.
const MAX_BACKLOG: usize = 4096;

type Change = Result<SandboxId, Failure>;

pub struct SharedChanges {
    runtime: Arc<dyn Runtime>,
    current: Mutex<Weak<Subscription>>,
}

struct Subscription {
    /// Weak, so that every receiver ends when the task does.
    sender: broadcast::WeakSender<Change>,
    _task: AbortOnDropHandle<()>,
}

/// The ids of the sandboxes that have changed since [`SharedChanges::subscribe`] returned.
pub struct Changes {
    receiver: broadcast::Receiver<Change>,
    _subscription: Arc<Subscription>,
}

impl SharedChanges {
    pub fn new(runtime: &Arc<dyn Runtime>) -> Self {
        Self { runtime: runtime.clone(), current: Mutex::default() }
    }

    pub async fn subscribe(&self) -> Result<Changes, Failure> {
        let mut current = self.current.lock().await;
        if let Some(subscription) = current.upgrade()
            && let Some(sender) = subscription.sender.upgrade()
        {
            return Ok(Changes { receiver: sender.subscribe(), _subscription: subscription });
        }
        let events = self.runtime.changes().await?;
        let (sender, receiver) = broadcast::channel(MAX_BACKLOG);
        let subscription = Arc::new(Subscription {
            sender: sender.downgrade(),
            _task: AbortOnDropHandle::new(tokio::spawn(forward(events, sender))),
        });
        *current = Arc::downgrade(&subscription);
        Ok(Changes { receiver, _subscription: subscription })
    }

    /// For a change that the platform does not see.
    pub async fn announce(&self, id: &SandboxId) {
        let subscription = self.current.lock().await.upgrade();
        if let Some(sender) = subscription.and_then(|current| current.sender.upgrade()) {
            let _ = sender.send(Ok(id.clone()));
        }
    }
}

async fn forward(mut events: Updates<SandboxId>, sender: broadcast::Sender<Change>) {
    while let Some(change) = events.try_next().await.transpose() {
        let failed = change.is_err();
        if sender.send(change).is_err() || failed {
            return;
        }
    }
}

impl Changes {
    /// The changes that have arrived. None if any were lost, or no more will come.
    pub fn take_pending(&mut self) -> Option<Vec<SandboxId>> {
        let mut ids = Vec::new();
        loop {
            match self.receiver.try_recv() {
                Err(TryRecvError::Empty) => return Some(ids),
                change => ids.push(change.ok()?.ok()?),
            }
        }
    }

    pub async fn next(&mut self) -> Change {
        self.receiver.recv().await.map_err(|error| match error {
            RecvError::Closed => Failure::new(
                ErrorReason::EngineUnavailable,
                "the engine ended its stream of events: watch again",
            ),
            RecvError::Lagged(_) => Failure::new(
                ErrorReason::EngineUnavailable,
                format!("the watch fell more than {MAX_BACKLOG} events behind: watch again"),
            ),
        })?
    }
}
