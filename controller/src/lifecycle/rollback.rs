//! Removes the sandbox of a create that failed or was cancelled.
//!
//! As soon as the container exists, another controller can find it by name and return it to a
//! retry or a `get_or_create`. Such a sandbox must stay. Controllers share no lock, so:
//!
//! - Until the sandbox runs, no controller can have returned it. The platform then removes it
//!   only if it still does not run.
//! - Once the sandbox runs, its guest decides. A controller proposes `Handover::Reused` before it
//!   returns a sandbox that it found, and `Handover::RolledBack` before a rollback. The guest keeps
//!   the first proposal, and tells both controllers.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{
    Failure,
    guest::Handover,
    v1::{ErrorReason, StopReason},
};
use tokio::time::sleep;

use super::{cache::Cache, cancel::Cancellation, links::Links};
use crate::{
    model::SandboxId,
    runtime::{Container, Runtime},
};

/// How often to try to remove a sandbox whose state keeps changing.
const MAX_ATTEMPTS: u32 = 100;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Rollback {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    links: Arc<Links>,
}

impl Rollback {
    pub fn new(runtime: &Arc<dyn Runtime>, cache: &Arc<Cache>, links: &Arc<Links>) -> Arc<Self> {
        Arc::new(Self { runtime: runtime.clone(), cache: cache.clone(), links: links.clone() })
    }

    /// Removes the sandbox unless another create has reused it. After a Destroy by key, it removes
    /// the sandbox in any case.
    pub async fn undo_create(&self, id: &SandboxId, cancellation: &Cancellation) {
        match cancellation.is_destroyed() {
            true => self.remove(id).await,
            false => self.finish(id, self.remove_unless_reused(id).await).await,
        }
    }

    /// Removes the sandbox whoever may have it.
    pub async fn remove(&self, id: &SandboxId) {
        let removed = async {
            match self.runtime.get(id).await? {
                Some(container) => self.remove_container(&container).await,
                None => Ok(()),
            }
        };
        self.finish(id, removed.await.map(|()| true)).await;
    }

    async fn remove_container(&self, container: &Container) -> Result<(), Failure> {
        // The history may see the sandbox stop and go before the platform has answered.
        if let Some(sandbox) = self.cache.peek(&container.record.id) {
            sandbox.set_deleting(true);
            sandbox.history.rolled_back(true);
        }
        self.runtime.remove(container).await
    }

    /// Returns whether the sandbox is gone.
    async fn remove_unless_reused(&self, id: &SandboxId) -> Result<bool, Failure> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(container) = self.runtime.get(id).await? else { return Ok(true) };
            if !container.is_new() {
                if self.is_reused(&container).await? {
                    return Ok(false);
                }
                return self.remove_container(&container).await.map(|()| true);
            }
            if self.runtime.remove_if_not_running(&container).await? {
                return Ok(true);
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Failure::new(ErrorReason::EngineError, "the engine kept refusing the removal"))
    }

    async fn is_reused(&self, container: &Container) -> Result<bool, Failure> {
        if container.qualified_name.identity().is_none() {
            return Ok(false);
        }
        // A stopped guest cannot be asked, but only a caller that has the sandbox stops it.
        if container.started_at.is_some() && container.stop_reason == StopReason::Requested {
            return Ok(true);
        }
        let sandbox = self.cache.insert(container.clone());
        let propose = || self.links.propose_handover(&sandbox, Handover::RolledBack);
        let answer = match propose().await {
            // One failed link does not show that the guest is broken.
            Err(failure) if failure.reason == ErrorReason::GuestUnreachable => propose().await,
            answer => answer,
        };
        match answer {
            Ok(first) => Ok(first == Handover::Reused),
            Err(failure) if failure.reason == ErrorReason::EngineUnavailable => Err(failure),
            // The guest has exited or is broken, so the sandbox is of no use to any caller.
            Err(_) => Ok(false),
        }
    }

    async fn finish(&self, id: &SandboxId, is_gone: Result<bool, Failure>) {
        if let Some(sandbox) = self.cache.peek(id).filter(|_| is_gone != Ok(false)) {
            sandbox.history.rolled_back(is_gone.is_ok());
        }
        match is_gone {
            Ok(false) => return tracing::info!(sandbox = %id, "kept: another caller has it"),
            Ok(true) => self.cache.records().remove(id).await,
            Err(error) => tracing::warn!(sandbox = %id, %error, "clean-up left to the sweep"),
        }
        self.cache.evict(id);
    }
}
