//! The verbs of snapshots.

use sandgate_proto::{Failure, v1};

use super::{Permit, verb};
use crate::{access::policy::over_quota, lifecycle::SnapshotQuota, model::Identity};

impl Permit<verb::Snapshot> {
    pub async fn take(&self, id: &str, name: &str) -> Result<v1::Snapshot, Failure> {
        let (owner, grant, id) = (self.principal(), &self.call.grant, self.sandbox(id)?);
        let quota = SnapshotQuota { count: grant.max_snapshots, bytes: grant.max_snapshot_size };
        let taken = self.lifecycle().snapshot(&self.scope(), &id, owner, name, quota).await;
        self.call.targets.note_object(taken.as_ref().map_or(name, |snapshot| &snapshot.name));
        taken.map_err(|failure| over_quota(failure, owner, "max_snapshots"))
    }

    pub async fn list(&self) -> Result<Vec<v1::Snapshot>, Failure> {
        self.lifecycle().list_snapshots(&self.scope()).await
    }

    pub async fn delete(&self, owner: &str, name: &str) -> Result<(), Failure> {
        self.call.targets.note_object(name);
        let owner =
            if owner.is_empty() { self.principal().clone() } else { Identity::parse(owner)? };
        self.lifecycle().delete_snapshot(&self.scope(), &owner, name).await
    }
}
