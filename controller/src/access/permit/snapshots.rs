//! The verbs of snapshots.

use sandgate_proto::{Failure, v1};

use super::{Permit, verb};
use crate::access::policy::over_quota;

impl Permit<verb::Snapshot> {
    pub async fn take(&self, id: &str, name: &str) -> Result<v1::Snapshot, Failure> {
        let (owner, most) = (self.principal(), self.call.grant.max_snapshots);
        let taken =
            self.lifecycle().snapshot(&self.scope(), &self.sandbox(id)?, owner, name, most).await;
        self.call.targets.note_object(taken.as_ref().map_or(name, |snapshot| &snapshot.name));
        taken.map_err(|failure| over_quota(failure, owner, "max_snapshots", most))
    }

    pub async fn list(&self) -> Result<Vec<v1::Snapshot>, Failure> {
        self.lifecycle().list_snapshots(&self.scope()).await
    }

    pub async fn delete(&self, name: &str) -> Result<(), Failure> {
        self.call.targets.note_object(name);
        self.lifecycle().delete_snapshot(self.principal(), name).await
    }
}
