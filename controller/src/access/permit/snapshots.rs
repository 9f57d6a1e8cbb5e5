//! The verbs of snapshots.

use sandgate_proto::{Failure, v1};

use super::{Permit, verb};
use crate::{
    access::policy::over_quota,
    lifecycle::{SnapshotQuota, SnapshotRequest},
    model::{Identity, Name},
};

impl Permit<verb::Snapshot> {
    pub async fn take(&self, request: v1::SnapshotSandboxRequest) -> Result<v1::Snapshot, Failure> {
        let v1::SnapshotSandboxRequest { sandbox_id, name, request_id } = request;
        let (owner, grant, sandbox) =
            (self.principal(), &self.call.grant, self.sandbox(&sandbox_id)?);
        let taken = async {
            let quota = SnapshotQuota {
                max_count: grant.max_snapshots,
                max_bytes: grant.max_snapshot_size,
            };
            let (owner, name) = (owner.clone(), Name::parse_optional(&name)?);
            let request =
                SnapshotRequest { sandbox: sandbox.clone(), owner, name, request_id, quota };
            self.lifecycle().snapshots.take(&self.scope(), request).await
        };
        let taken = taken.await;
        if let Ok(v1::Snapshot { name, created_at, .. }) = &taken {
            // A repeated request gets the same snapshot.
            let key = format!("snapshot {name} {}", created_at.unwrap_or_default());
            self.record(&sandbox, v1::HistoryKind::Snapshot, Some(key), name);
        }
        self.call.targets.note_object(taken.as_ref().map_or(&name, |snapshot| &snapshot.name));
        taken.map_err(|failure| over_quota(failure, owner, "max_snapshots"))
    }

    pub async fn list(&self) -> Result<Vec<v1::Snapshot>, Failure> {
        self.lifecycle().snapshots.list(&self.scope()).await
    }

    pub async fn delete(&self, owner: &str, name: &str) -> Result<(), Failure> {
        self.call.targets.note_object(name);
        let owner =
            if owner.is_empty() { self.principal().clone() } else { Identity::parse(owner)? };
        self.lifecycle().snapshots.delete(&self.scope(), &owner, &Name::parse(name)?).await
    }
}
