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
use sandgate_proto::Failure;
pub use sqlite::SqliteStore;

use crate::model::SandboxId;

/// Changes with each write of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision(i64);

#[async_trait]
pub trait Store: Send + Sync {
    /// Fails if the record is damaged, or of a version that this release does not know.
    async fn get(&self, id: &SandboxId) -> Result<Option<(MutableRecord, Revision)>, Failure>;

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

    /// All records, with None for each that cannot be read.
    async fn list(&self) -> Result<HashMap<SandboxId, Option<MutableRecord>>, Failure>;
}
