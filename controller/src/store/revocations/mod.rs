//! Where revocations are kept. Each identity that has revoked something has one list, so that no
//! identity can use up another's room.

mod list;
mod sqlite;

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
pub use list::{Revocation, RevocationList, Revoked};
use sandgate_proto::{Failure, v1::ErrorReason};
pub use sqlite::SqliteRevocations;

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct StoredList {
    pub text: String,
    /// Changes with each write.
    pub revision: String,
}

/// Holds texts under keys of hex digits. A list is never removed, so one that is missing was lost.
#[async_trait]
pub trait RevocationStore: Send + Sync {
    /// The revision of each list, by its key.
    async fn revisions(&self) -> Result<HashMap<String, String>, Failure>;

    async fn get(&self, key: &str) -> Result<Option<StoredList>, Failure>;

    /// Writes only if the list still has the revision `expected`, where None stands for no list.
    /// Returns whether it wrote.
    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&str>,
        text: String,
    ) -> Result<bool, Failure>;

    /// Notes, apart from the lists, that this list exists. That tells a loss from a new store.
    async fn mark(&self, key: &str) -> Result<(), Failure>;

    async fn marked(&self) -> Result<Vec<String>, Failure>;

    /// The error for a list that is lost or damaged, with this store's remedy.
    fn damaged(&self, problem: &str) -> Failure;
}

/// The error for a fault that may pass.
pub fn revocations_unreachable(cause: impl std::fmt::Display) -> Failure {
    let message = format!("the controller cannot reach its record of revocations: {cause}");
    Failure::new(ErrorReason::RevocationsUnreadable, message).retry_after(RETRY_DELAY)
}

pub fn revocations_damaged(problem: &str, place: &str, how_to_clear: &str) -> Failure {
    let message = format!(
        "the record of revocations in {place} {problem}, so the controller serves no call. Have \
         the operator restore it, or {how_to_clear}, restart, and revoke again"
    );
    Failure::new(ErrorReason::RevocationsUnreadable, message)
}
