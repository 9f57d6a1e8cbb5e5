//! The snapshot RPCs: ownership, quotas, and repeated requests.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    limits::MAX_REQUEST_ID_BYTES,
    v1::{ErrorReason, Snapshot},
};

use super::{cache::Cache, locks::KeyedLocks, tasks::Tasks};
use crate::{
    model::{Identity, Installation, Name, SandboxId, Scope},
    runtime::{Container, NewSnapshot, Runtime, SnapshotStore, StoredSnapshot, needs_registry},
};

/// What the policy allows one owner. None is unlimited.
#[derive(Default)]
pub struct SnapshotQuota {
    pub max_count: Option<u32>,
    /// The size of each snapshot. Without it, snapshots of snapshots would evade any disk limit.
    pub max_bytes: Option<u64>,
}

pub struct SnapshotRequest {
    pub sandbox: SandboxId,
    pub owner: Identity,
    /// None for a generated name.
    pub name: Option<Name>,
    /// Empty for none.
    pub request_id: String,
    pub quota: SnapshotQuota,
}

pub struct Snapshots {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    installation: Installation,
    tasks: Tasks,
    /// Held from counting an owner's snapshots until the new snapshot is saved.
    owner_locks: KeyedLocks<Identity>,
}

impl Snapshots {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        installation: &Installation,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
            owner_locks: KeyedLocks::default(),
        })
    }

    pub async fn take(
        self: &Arc<Self>,
        scope: &Scope,
        request: SnapshotRequest,
    ) -> Result<Snapshot, Failure> {
        let new = self.prepare(&request)?;
        let source = self.source(scope, &request.sandbox).await;
        // A repeated request finds its snapshot even if the sandbox is gone, so it fails later.
        if let (Err(failure), None) = (&source, &new.request_digest) {
            return Err(failure.clone());
        }
        let owner_lock = self.owner_locks.lock(&new.owner).await;
        let existing = self.store()?.list_snapshots(&Scope::Owner(new.owner.clone())).await?;
        if let Some(earlier) = find_earlier_result(&existing, &new)? {
            return Ok(earlier);
        }
        let source = source?;
        check_name_and_count(&existing, &new, request.quota.max_count)?;
        let this = self.clone();
        let save = async move {
            let _owner_lock = owner_lock;
            this.store()?.save_snapshot(&source, &new, request.quota.max_bytes).await
        };
        self.tasks.run_detached(save).await
    }

    pub async fn list(&self, scope: &Scope) -> Result<Vec<Snapshot>, Failure> {
        let stored = self.store()?.list_snapshots(scope).await?;
        Ok(stored.into_iter().map(|stored| stored.snapshot).collect())
    }

    /// Another owner's snapshot looks absent, so deleting it succeeds and does nothing.
    pub async fn delete(
        &self,
        scope: &Scope,
        owner: &Identity,
        name: &Name,
    ) -> Result<(), Failure> {
        if !scope.includes(owner) {
            return Ok(());
        }
        self.store()?.delete_snapshot(owner, name).await
    }

    /// Checks that the owner has room for an image that is made elsewhere. No other snapshot of
    /// that owner is saved while the guard lives.
    pub(super) async fn reserve(
        &self,
        new: &NewSnapshot,
        max_count: Option<u32>,
    ) -> Result<tokio::sync::OwnedMutexGuard<()>, Failure> {
        let owner_lock = self.owner_locks.lock(&new.owner).await;
        let mut others = self.store()?.list_snapshots(&Scope::Owner(new.owner.clone())).await?;
        others.retain(|stored| stored.request_digest != new.request_digest);
        check_name_and_count(&others, new, max_count).map(|()| owner_lock)
    }

    fn store(&self) -> Result<&dyn SnapshotStore, Failure> {
        self.runtime.snapshots().ok_or_else(|| needs_registry("snapshots"))
    }

    fn prepare(&self, request: &SnapshotRequest) -> Result<NewSnapshot, Failure> {
        let SnapshotRequest { sandbox, owner, request_id, .. } = request;
        check_request_id(request_id)?;
        // The sandbox is part of the digest, so that a token finds no other sandbox's snapshot.
        let parts = [owner.as_str(), sandbox.as_str(), request_id].map(str::as_bytes);
        let digest =
            (!request_id.is_empty()).then(|| self.installation.derive("snapshot request", &parts));
        let name = match &request.name {
            Some(name) => name.clone(),
            None => {
                let seed = digest.unwrap_or_else(rand::random);
                Name::parse(&format!("snapshot-{}", hex::encode(&seed[..8])))?
            }
        };
        Ok(NewSnapshot { owner: owner.clone(), name, request_digest: digest.map(hex::encode) })
    }

    async fn source(&self, scope: &Scope, id: &SandboxId) -> Result<Arc<Container>, Failure> {
        let container = self.cache.refresh(&*self.cache.get(scope, id).await?).await?;
        if container.record.adopted {
            let message = "an adopted container has no snapshots, since its variables could hold \
                           secrets: use `docker commit`";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        Ok(container)
    }
}

pub(super) fn check_request_id(request_id: &str) -> Result<(), Failure> {
    if request_id.len() > MAX_REQUEST_ID_BYTES {
        let problem = format!("may have at most {MAX_REQUEST_ID_BYTES} bytes");
        return Err(Failure::invalid("request_id", problem));
    }
    Ok(())
}

/// The snapshot that an earlier request with the same id saved.
fn find_earlier_result(
    existing: &[StoredSnapshot],
    new: &NewSnapshot,
) -> Result<Option<Snapshot>, Failure> {
    let same_request = |stored: &&StoredSnapshot| {
        stored.request_digest.is_some() && stored.request_digest == new.request_digest
    };
    match existing.iter().find(same_request).map(|stored| &stored.snapshot) {
        Some(earlier) if earlier.name != new.name.as_str() => {
            Err(Failure::invalid("request_id", "was used with another name: use a new id"))
        }
        earlier => Ok(earlier.cloned()),
    }
}

fn check_name_and_count(
    existing: &[StoredSnapshot],
    NewSnapshot { owner, name, .. }: &NewSnapshot,
    max_count: Option<u32>,
) -> Result<(), Failure> {
    if existing.iter().any(|stored| stored.snapshot.name == name.as_str()) {
        let message =
            format!("you have a snapshot named {name}: delete it, or choose another name");
        return Err(Failure::new(ErrorReason::NameInUse, message).with("name", name));
    }
    let count = existing.len();
    if let Some(max) = max_count.filter(|max| count >= *max as usize) {
        let message = format!("{owner} has {count} snapshots, and may have {max}: delete one");
        return Err(Failure::new(ErrorReason::QuotaExceeded, message).with("count", count));
    }
    Ok(())
}
