//! The abilities that only some platforms have.

use async_trait::async_trait;
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{self, ErrorReason},
};

use super::{
    container::{Container, QualifiedName},
    streams::{GuestStream, Updates},
};
use crate::model::{Identity, Name, Scope};

/// An image store that the controller fills before it creates a sandbox.
#[async_trait]
pub trait Images: Sync {
    /// Pulls the image if it is missing.
    async fn pull(
        &self,
        image: &str,
        platform: Option<&str>,
    ) -> Result<Updates<v1::PullImageResponse>, Failure>;

    /// Whether the spec's image reference now names another image than the sandbox runs.
    async fn tag_has_moved(&self, container: &Container) -> Result<bool, Failure>;
}

/// Lets the controller enforce a disk limit that has no quota.
#[async_trait]
pub trait DiskUsage: Sync {
    /// How much a sandbox has written outside its volumes.
    async fn written_bytes(&self, container: &Container) -> Result<u64, Failure>;
}

#[async_trait]
pub trait Rename: Sync {
    /// Returns false if the name is taken.
    async fn rename(&self, container: &Container, name: &QualifiedName) -> Result<bool, Failure>;
}

/// A container that Sandgate did not create.
pub struct ForeignContainer {
    pub container_id: String,
    pub name: String,
    pub image_id: String,
    pub status: v1::SandboxStatus,
}

#[async_trait]
pub trait ForeignContainers: Sync {
    /// Looks up any container, by the engine's id or name.
    async fn inspect_foreign(&self, name: &str) -> Result<Option<ForeignContainer>, Failure>;

    /// Starts a guest in the container unless one runs there, and opens a stream to the guest.
    async fn connect_foreign(
        &self,
        container: &Container,
        guest: &GuestConfig,
    ) -> Result<GuestStream, Failure>;
}

pub struct NewSnapshot {
    pub owner: Identity,
    pub name: Name,
    /// Stored with the snapshot, so that a repeated request finds it.
    pub request_digest: Option<String>,
}

#[derive(Clone)]
pub struct StoredSnapshot {
    pub snapshot: v1::Snapshot,
    pub request_digest: Option<String>,
}

#[async_trait]
pub trait SnapshotStore: Sync {
    async fn save_snapshot(
        &self,
        container: &Container,
        new: &NewSnapshot,
    ) -> Result<v1::Snapshot, Failure>;

    /// Sorted by owner, then by name.
    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<StoredSnapshot>, Failure>;

    /// Succeeds if the snapshot is absent.
    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure>;
}

/// The error for a missing ability. `feature` is a plural, such as "snapshots".
pub fn unsupported(feature: &str) -> Failure {
    let message = format!("{feature} need Docker or Podman, and this controller runs on neither");
    Failure::new(ErrorReason::Unsupported, message)
}
