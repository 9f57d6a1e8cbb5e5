//! What changes about a sandbox after its create. A container's labels are immutable, so this is
//! stored apart from them. The platform still says which sandboxes exist.

mod egress;
mod record;
mod revocations;
mod sqlite;

use std::collections::HashMap;

use async_trait::async_trait;
pub use egress::{EgressRecord, SecretRecord, StoredValue};
pub use record::{Deadline, MutableRecord, ResumeNote};
pub use revocations::{
    Revocation, RevocationList, RevocationStore, Revoked, SqliteRevocations, StoredList,
    revocations_damaged, revocations_unreachable,
};
use sandgate_proto::{Failure, v1::ErrorReason};
pub use sqlite::SqliteStore;

use crate::model::SandboxId;

/// Changes with each write of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision(pub i64);

#[async_trait]
pub trait Store: Send + Sync {
    /// Fails if the record is damaged, or of a version that this release does not know.
    async fn get(&self, id: &SandboxId) -> Result<Option<(MutableRecord, Revision)>, Failure>;

    /// Like [`Store::get`], but it may miss what another controller wrote a moment ago. It is never
    /// older than what this controller has read or written.
    async fn get_cached(&self, id: &SandboxId) -> Result<Option<MutableRecord>, Failure> {
        Ok(self.get(id).await?.map(|(record, _)| record))
    }

    /// Writes the record only if it still has the revision `expected`, where None stands for no
    /// record. Returns whether it wrote.
    async fn compare_and_swap(
        &self,
        id: &SandboxId,
        expected: Option<Revision>,
        record: &MutableRecord,
    ) -> Result<bool, Failure>;

    /// Succeeds if there is no record.
    async fn remove(&self, id: &SandboxId) -> Result<(), Failure>;

    /// All records, with None for each that cannot be read. It may lag as [`Store::get_cached`] does.
    async fn list(&self) -> Result<HashMap<SandboxId, Option<MutableRecord>>, Failure>;
}

pub fn unreadable(id: &SandboxId) -> Failure {
    let message = format!(
        "the controller's record of sandbox {id} is damaged, or of a later release: upgrade the \
         controller, or create a new sandbox"
    );
    Failure::new(ErrorReason::Internal, message)
}

/// A record that `to` already has is newer, and stays. No copy is left in `from`, where it could
/// later bring back what an update took away.
pub async fn move_all(from: &dyn Store, to: &dyn Store) -> Result<(), Failure> {
    let all = from.list().await.inspect_err(|error| tracing::warn!(%error, "records not moved"));
    for (id, record) in all.into_iter().flatten() {
        if let Some(record) = record {
            to.compare_and_swap(&id, None, &record).await?;
            from.remove(&id).await?;
        }
    }
    Ok(())
}
