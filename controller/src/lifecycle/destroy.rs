//! Destroy, by a sandbox's id or by its create's idempotency key. It takes no lock and joins no
//! queue, so it never waits for the work that it ends.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{Failure, guest::ReleaseRequest, v1::HistoryKind};
use tokio::time::timeout;

use super::{
    adoption_store::AdoptionStore,
    cache::{Cache, not_found_as_none},
    cancel::DestroyedKeys,
    idempotency::{ClaimKeys, KeyDigest},
    leftovers,
    links::Links,
    sandbox::CachedSandbox,
    services,
    tasks::Tasks,
};
use crate::{
    link::ANSWER_TIMEOUT,
    model::{Identity, Installation, Name, SandboxId, Scope},
    runtime::{NameLookup, QualifiedName},
};

/// How long the guest of an adopted container gets to end its commands and exit.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Destroyer {
    cache: Arc<Cache>,
    links: Arc<Links>,
    adoptions: AdoptionStore,
    claim_keys: ClaimKeys,
    destroyed_keys: Arc<DestroyedKeys>,
    installation: Installation,
    tasks: Tasks,
}

impl Destroyer {
    pub(super) fn new(
        cache: &Arc<Cache>,
        links: &Arc<Links>,
        adoptions: &AdoptionStore,
        claim_keys: &ClaimKeys,
        destroyed_keys: &Arc<DestroyedKeys>,
        installation: &Installation,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.clone(),
            links: links.clone(),
            adoptions: adoptions.clone(),
            claim_keys: claim_keys.clone(),
            destroyed_keys: destroyed_keys.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
        })
    }

    pub async fn destroy(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<(), Failure> {
        let Some(sandbox) = not_found_as_none(self.cache.get(scope, id).await)? else {
            return Ok(());
        };
        services::refuse_for_service(&sandbox.container().record, "destroy")?;
        let this = self.clone();
        let destroy = async move {
            match sandbox.container().record.adopted {
                true => this.release(&sandbox).await,
                false => this.remove(&sandbox).await,
            }
        };
        self.tasks.run_detached(destroy).await
    }

    /// Undoes the create with this key, and returns the id of the sandbox that it removed. A create
    /// that has no container yet is cancelled, and cleans up by itself.
    pub async fn destroy_by_key(
        self: &Arc<Self>,
        owner: &Identity,
        idempotency_key: &str,
        name: Option<Name>,
    ) -> Result<Option<SandboxId>, Failure> {
        let key = KeyDigest::new(&self.installation, owner, idempotency_key)?;
        let name = QualifiedName::owned(owner, name.unwrap_or_else(|| key.generated_name()));
        self.destroyed_keys.insert(key);
        let (this, actor) = (self.clone(), owner.into());
        let destroy = async move {
            match this.cache.look_up(&name).await? {
                Some(NameLookup::Sandbox(found)) if key.made(&found, &this.claim_keys).await => {
                    let sandbox = this.cache.insert(*found);
                    sandbox.history.expect(HistoryKind::Destroyed, Some(actor));
                    this.remove(&sandbox).await.map(|()| Some(sandbox.id().clone()))
                }
                _ => Ok(None),
            }
        };
        self.tasks.run_detached(destroy).await
    }

    async fn remove(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        leftovers::mark_destroyed(&self.cache, sandbox).await;
        self.cache.remove(sandbox).await
    }

    /// Ends an adopted container's guest, if it can be reached, and leaves the container running.
    async fn release(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        if let Ok(link) = self.links.get(sandbox).await {
            sandbox.set_deleting(true);
            drop(timeout(ANSWER_TIMEOUT, link.client().release(ReleaseRequest {})).await);
            drop(timeout(RELEASE_TIMEOUT, link.closed()).await);
        }
        // The file goes first, or another call could load the adoption into the cache again.
        let removed = self.adoptions.remove(sandbox.id()).await;
        self.cache.evict(sandbox.id());
        removed
    }
}
