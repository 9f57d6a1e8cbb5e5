//! Reads and changes the sandboxes' mutable records, and keeps each sandbox's cached copy.

use std::{collections::HashMap, sync::Arc};

use sandgate_proto::{Failure, v1::ErrorReason};

use super::sandbox::CachedSandbox;
use crate::{
    model::SandboxId,
    store::{MutableRecord, Store},
};

pub struct Records {
    /// None for a replica that shares only the key. The cached copy is then the whole record, and
    /// never has a deadline, since another replica could not replace that deadline.
    store: Option<Arc<dyn Store>>,
}

impl Records {
    pub fn new(store: Option<Arc<dyn Store>>) -> Self {
        Self { store }
    }

    /// Whether a record outlives this controller, and reaches the other replicas.
    pub fn are_stored(&self) -> bool {
        self.store.is_some()
    }

    /// A lost or damaged record reads as the default, which grants nothing. It fails only if the
    /// store's server does not answer, which says nothing about the record.
    pub async fn try_read(&self, id: &SandboxId) -> Result<MutableRecord, Failure> {
        use ErrorReason::{EngineError, EngineUnavailable, Overloaded};
        let Some(store) = &self.store else { return Ok(MutableRecord::default()) };
        match store.get(id).await {
            Err(it) if matches!(it.reason, EngineError | EngineUnavailable | Overloaded) => Err(it),
            found => Ok(or_default(id, found.map(|found| found.map(|(record, _)| record)))),
        }
    }

    /// For a caller to whom the default is always safe.
    pub async fn read(&self, id: &SandboxId) -> MutableRecord {
        or_default(id, self.try_read(id).await.map(Some))
    }

    /// Brings the cached copy up to date. After a failure it is as it was.
    pub async fn try_refresh(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        if self.are_stored() {
            let _record_lock = sandbox.lock_mutable_record().await;
            sandbox.set_mutable_record(self.try_read(sandbox.id()).await?);
        }
        Ok(())
    }

    /// For a caller that can do with an old copy.
    pub async fn refresh(&self, sandbox: &CachedSandbox) {
        if let Err(error) = self.try_refresh(sandbox).await {
            tracing::warn!(sandbox = %sandbox.id(), %error, "record not read");
        }
    }

    /// Like [`Records::refresh`], for a read that is frequent: see [`Store::get_cached`].
    pub async fn refresh_cached(&self, sandbox: &CachedSandbox) {
        if let Some(store) = &self.store {
            let (id, _record_lock) = (sandbox.id(), sandbox.lock_mutable_record().await);
            sandbox.set_mutable_record(or_default(id, store.get_cached(id).await));
        }
    }

    /// Calls `change` again whenever another controller wrote first. If `change` fails, nothing
    /// is written.
    pub async fn update<T>(
        &self,
        sandbox: &CachedSandbox,
        change: impl Fn(&mut MutableRecord) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let _record_lock = sandbox.lock_mutable_record().await;
        loop {
            let (before, revision) = match &self.store {
                Some(store) => store.get(sandbox.id()).await?.unzip(),
                None => (Some(sandbox.mutable_record()), None),
            };
            let before = before.unwrap_or_default();
            let mut record = before.clone();
            let result = change(&mut record)?;
            if let Some(store) = self.store.as_ref().filter(|_| record != before)
                && !store.compare_and_swap(sandbox.id(), revision, &record).await?
            {
                continue;
            }
            sandbox.set_mutable_record(record);
            return Ok(result);
        }
    }

    /// Writes the record of a sandbox that is about to be created. Needs a store.
    pub async fn insert(&self, id: &SandboxId, record: &MutableRecord) -> Result<(), Failure> {
        match &self.store {
            Some(store) => store.compare_and_swap(id, None, record).await.map(drop),
            None => Ok(()),
        }
    }

    /// If this fails, a later sweep removes the record.
    pub async fn remove(&self, id: &SandboxId) {
        if let Some(store) = &self.store
            && let Err(error) = store.remove(id).await
        {
            tracing::warn!(sandbox = %id, %error, "record not removed");
        }
    }

    /// Like [`Records::read`], for all sandboxes that have a record.
    pub async fn read_all(&self) -> HashMap<SandboxId, MutableRecord> {
        let Some(store) = &self.store else { return HashMap::new() };
        let all =
            store.list().await.inspect_err(|error| tracing::warn!(%error, "records not read"));
        all.into_iter().flatten().map(|(id, record)| (id, record.unwrap_or_default())).collect()
    }
}

fn or_default(id: &SandboxId, found: Result<Option<MutableRecord>, Failure>) -> MutableRecord {
    let found = found.inspect_err(|error| tracing::warn!(sandbox = %id, %error, "record not read"));
    found.ok().flatten().unwrap_or_default()
}
