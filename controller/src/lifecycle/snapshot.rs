//! Snapshots: whose they are, and how many.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, Snapshot},
};

use super::Lifecycle;
use crate::model::{Identity, Name, SandboxId, Scope, format_size};

/// What a policy allows one owner. None is unlimited.
pub struct SnapshotQuota {
    pub count: Option<u32>,
    /// Of each. Without it, snapshots of snapshots would get round any disk limit.
    pub bytes: Option<u64>,
}

impl Lifecycle {
    pub async fn snapshot(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
        owner: &Identity,
        name: &str,
        quota: SnapshotQuota,
    ) -> Result<Snapshot, Failure> {
        let generated = format!("snapshot-{}", hex::encode(rand::random::<[u8; 8]>()));
        let name = Name::parse(if name.is_empty() { &generated } else { name })?;
        let container = self.refresh(&*self.visible(scope, id).await?).await?;
        if container.record.adopted {
            let message =
                "an adopted container's variables could hold secrets: use `docker commit`";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        let counting = self.snapshotting.lock(owner).await;
        let present = self.runtime.list_snapshots(&Scope::Owner(owner.clone())).await?;
        if present.iter().any(|snapshot| snapshot.name == name.as_str()) {
            let message =
                format!("you have a snapshot named {name}: delete it, or choose another name");
            return Err(Failure::new(ErrorReason::NameInUse, message).with("name", name));
        }
        if let Some(most) = quota.count.filter(|most| present.len() >= *most as usize) {
            let message =
                format!("{owner} has {} snapshots, and may have {most}: delete one", present.len());
            return Err(
                Failure::new(ErrorReason::QuotaExceeded, message).with("count", present.len())
            );
        }
        let (this, owner) = (self.clone(), owner.clone());
        self.to_the_end(async move {
            let _counting = counting;
            let snapshot = this.runtime.snapshot(&container, &owner, &name).await?;
            if let Some(most) = quota.bytes.filter(|most| snapshot.size_bytes > *most) {
                this.runtime.delete_snapshot(&owner, &name).await?;
                let message = format!(
                    "the snapshot has {} bytes, and {owner}'s may have {}: remove files first",
                    snapshot.size_bytes,
                    format_size(most)
                );
                let failure = Failure::new(ErrorReason::PolicyDenied, message);
                return Err(failure.with("size_bytes", snapshot.size_bytes));
            }
            Ok(snapshot)
        })
        .await
    }

    pub async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<Snapshot>, Failure> {
        self.runtime.list_snapshots(scope).await
    }

    pub async fn delete_snapshot(
        &self,
        scope: &Scope,
        owner: &Identity,
        name: &str,
    ) -> Result<(), Failure> {
        let name = Name::parse(name)?;
        if scope.includes(owner) {
            self.runtime.delete_snapshot(owner, &name).await
        } else {
            Ok(())
        }
    }
}
