//! The sandboxes that this controller has seen, so that a command needs no call to the engine.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::{Arc, RwLock},
};

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, SandboxStatus, StopReason},
};
use tokio::time::Instant;

use super::{adoption_store::AdoptionStore, records::Records, sandbox::CachedSandbox};
use crate::{
    history::History,
    model::{SandboxId, Scope},
    runtime::{Container, ForeignContainer, NameLookup, QualifiedName, Runtime, unsupported},
};

/// A read-through cache of the platform's sandboxes and the adopted containers.
pub struct Cache {
    runtime: Arc<dyn Runtime>,
    adoptions: AdoptionStore,
    records: Records,
    history: History,
    sandboxes: RwLock<HashMap<SandboxId, Arc<CachedSandbox>>>,
}

impl Cache {
    pub fn new(
        runtime: &Arc<dyn Runtime>,
        adoptions: &AdoptionStore,
        records: Records,
        history: History,
    ) -> Arc<Self> {
        let (runtime, adoptions) = (runtime.clone(), adoptions.clone());
        Arc::new(Self { runtime, adoptions, records, history, sandboxes: RwLock::default() })
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// The only way from a caller's id to a sandbox. Another owner's sandbox looks absent.
    pub async fn get(&self, scope: &Scope, id: &SandboxId) -> Result<Arc<CachedSandbox>, Failure> {
        let sandbox = match self.peek(id) {
            // Another controller may have claimed a pool's sandbox since it was cached.
            Some(sandbox) if sandbox.container().qualified_name.identity().is_some() => {
                Some(sandbox)
            }
            _ => self.load(id).await?,
        };
        sandbox
            .filter(|sandbox| sandbox.container().qualified_name.is_in(scope))
            .ok_or_else(|| id.not_found())
    }

    /// Looks only in the cache, and checks no owner.
    pub fn peek(&self, id: &SandboxId) -> Option<Arc<CachedSandbox>> {
        self.sandboxes.read().unwrap().get(id).cloned()
    }

    /// Skips a sandbox in a pool, which may get an owner at any moment.
    async fn load(&self, id: &SandboxId) -> Result<Option<Arc<CachedSandbox>>, Failure> {
        let container = match self.adoptions.get(id).await {
            Some(adopted) => Some(adopted),
            None => self.runtime.get(id).await?,
        };
        let owned = container.filter(|container| container.qualified_name.identity().is_some());
        Ok(owned.map(|container| self.insert(container)))
    }

    /// Always asks the platform, and caches nothing.
    pub async fn look_up(&self, name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        let found = self.runtime.find(name).await?;
        if matches!(found, Some(NameLookup::Sandbox(_))) {
            return Ok(found);
        }
        let adopted = self.adoptions.find(name).await;
        Ok(adopted.map(|adopted| NameLookup::Sandbox(Box::new(adopted))).or(found))
    }

    /// Always asks the platform, and caches nothing.
    pub async fn list_summaries(&self) -> Result<Vec<Container>, Failure> {
        let mut summaries = self.runtime.list().await?;
        summaries.extend(self.adoptions.all().await);
        Ok(summaries)
    }

    pub fn insert(&self, container: Container) -> Arc<CachedSandbox> {
        match self.sandboxes.write().unwrap().entry(container.record.id.clone()) {
            Entry::Occupied(entry) => {
                entry.get().update(container);
                entry.get().clone()
            }
            Entry::Vacant(entry) => {
                entry.insert(Arc::new(CachedSandbox::new(container, &self.history))).clone()
            }
        }
    }

    /// Caches an entry of a listing, unless the cache has newer information.
    pub fn insert_summary(&self, summary: Container, listed_at: Instant) -> Arc<CachedSandbox> {
        let Some(sandbox) = self.peek(&summary.record.id) else { return self.insert(summary) };
        if sandbox.seen_at() <= listed_at {
            // A summary lacks fields, such as the image id, so an unchanged sandbox keeps its own.
            let cached = sandbox.container();
            let is_unchanged =
                cached.status == summary.status && cached.qualified_name == summary.qualified_name;
            sandbox.update(if is_unchanged { Container::clone(&cached) } else { summary });
        }
        sandbox
    }

    /// Reads a sandbox's current state from the platform.
    pub async fn refresh(&self, sandbox: &CachedSandbox) -> Result<Arc<Container>, Failure> {
        let cached = sandbox.container();
        let current = match cached.record.adopted {
            true => self.refresh_adopted(sandbox.id()).await?,
            false => self.runtime.refresh(&cached).await?,
        };
        let Some(container) = current else {
            self.evict(sandbox.id());
            return Err(sandbox.id().not_found());
        };
        Ok(sandbox.update(container))
    }

    /// Like [`Cache::refresh`], but fails unless the sandbox is running.
    pub async fn refresh_running(
        &self,
        sandbox: &CachedSandbox,
    ) -> Result<Arc<Container>, Failure> {
        let container = self.refresh(sandbox).await?;
        if container.is_running() { Ok(container) } else { Err(container.not_running()) }
    }

    /// Like [`Cache::refresh`], but also drops what belongs to a run that has ended.
    pub async fn refresh_before_start(
        &self,
        sandbox: &CachedSandbox,
    ) -> Result<Arc<Container>, Failure> {
        // Another controller may start the sandbox meanwhile. A link to that run must stay open.
        let _opening = sandbox.lock_opening_link().await;
        let container = self.refresh(sandbox).await?;
        if !container.is_running() {
            sandbox.disconnect();
        }
        Ok(container)
    }

    /// Also deletes the adoption if its container is gone.
    async fn refresh_adopted(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        let Some(adopted) = self.adoptions.get(id).await else { return Ok(None) };
        let engine =
            self.runtime.foreign_containers().ok_or_else(|| unsupported("adopted containers"))?;
        match engine.inspect_foreign(&adopted.container_id).await? {
            Some(ForeignContainer { status, image_id, .. }) => {
                Ok(Some(Container { status, image_id, ..adopted }))
            }
            None => self.adoptions.remove(id).await.map(|()| None),
        }
    }

    /// Removes a sandbox from the platform, and then from the cache and the store.
    pub async fn remove(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        sandbox.set_deleting(true);
        let removed = self.runtime.remove(&sandbox.container()).await;
        match removed {
            Ok(()) => {
                self.evict(sandbox.id());
                self.records.remove(sandbox.id()).await;
            }
            Err(_) => sandbox.set_deleting(false),
        }
        removed
    }

    pub fn evict(&self, id: &SandboxId) {
        let evicted = self.sandboxes.write().unwrap().remove(id);
        if let Some(sandbox) = evicted {
            sandbox.history.removed(&sandbox.container());
            sandbox.disconnect();
            sandbox.container().record.services().iter().for_each(|(_, id)| self.evict(id));
        }
    }

    pub fn evict_unseen_since(&self, since: Instant) {
        for sandbox in self.all().iter().filter(|sandbox| sandbox.seen_at() < since) {
            self.evict(sandbox.id());
        }
    }

    /// Leaves out the sandboxes in pools.
    pub fn count_by_status(&self) -> BTreeMap<String, usize> {
        use SandboxStatus::{Created, Creating, Paused, Running, Stopped};
        // Every status is present, because an alert cannot compare a missing series.
        let zeros = [Creating, Created, Running, Stopped, Paused].map(|status| (status.name(), 0));
        let mut counts = BTreeMap::from(zeros);
        for container in self.all().iter().map(|sandbox| sandbox.container()) {
            if container.qualified_name.identity().is_some() {
                *counts.entry(container.status.name()).or_default() += 1;
            }
        }
        counts
    }

    fn all(&self) -> Vec<Arc<CachedSandbox>> {
        self.sandboxes.read().unwrap().values().cloned().collect()
    }
}

pub fn not_found_as_none<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.reason == ErrorReason::SandboxNotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn is_idle_stop(failure: &Failure) -> bool {
    failure.reason == ErrorReason::SandboxNotRunning
        && failure.metadata.get("stop_reason") == Some(&StopReason::Idle.name())
}

pub fn is_stopped_or_gone(failure: &Failure) -> bool {
    matches!(failure.reason, ErrorReason::SandboxNotFound | ErrorReason::SandboxNotRunning)
}
