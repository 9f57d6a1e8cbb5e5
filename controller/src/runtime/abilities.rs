//! The abilities that only some platforms have.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{self, ErrorReason},
};

use super::{
    container::{Container, QualifiedName},
    record::Record,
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

    /// False if the platform enforces this sandbox's limit by itself.
    fn needs_monitor(&self, record: &Record) -> bool {
        !record.limits.disk_quota
    }

    /// Whether the platform limits what is written outside the sandbox's own volumes.
    fn limits_layer(&self) -> bool {
        false
    }
}

#[async_trait]
pub trait Rename: Sync {
    /// Returns false if the name is taken.
    async fn rename(&self, container: &Container, name: &QualifiedName) -> Result<bool, Failure>;
}

/// A sandbox of a shared pool that no controller has claimed. It may not run yet, or any more.
pub struct PoolMember {
    pub container: Container,
    /// Why it is of no use, if the next member may well fail in the same way.
    pub failure: Option<Failure>,
}

pub enum Claim {
    Won(Box<Container>),
    /// The name is taken, or the platform did not answer. The member stays in its pool.
    Refused,
    /// Another controller came first, or the member has changed.
    Lost,
}

/// Warm pools that all controllers of an installation fill and take from. `pool` is any text.
#[async_trait]
pub trait SharedPools: Sync {
    fn members(&self, pool: &str) -> Vec<PoolMember>;

    /// Those of a pool's `size` names that are free. So racing creates never overfill the pool.
    fn free_names(&self, pool: &str, size: usize) -> Vec<Name>;

    /// After a failure the member is no other controller's, so the caller may remove it.
    async fn claim(
        &self,
        member: &Container,
        name: &QualifiedName,
        key_digest: Option<String>,
    ) -> Result<Claim, Failure>;

    /// Frees the names of the members that any controller has claimed, or begun to and died.
    async fn finish_claims(&self);

    /// Does nothing if a controller has claimed the member meanwhile.
    async fn remove_unclaimed(&self, member: &Container) -> Result<(), Failure>;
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

/// Keeps an image from being removed, while it lives.
pub type ImageGuard = Arc<str>;

#[async_trait]
pub trait SnapshotStore: Sync {
    /// Keeps nothing if the snapshot has more than `max_bytes`.
    async fn save_snapshot(
        &self,
        container: &Container,
        new: &NewSnapshot,
        max_bytes: Option<u64>,
    ) -> Result<v1::Snapshot, Failure>;

    /// Sorted by owner, then by name.
    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<StoredSnapshot>, Failure>;

    /// Succeeds if the snapshot is absent.
    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure>;

    /// Saves the image that a plan's `ForkOrigin` names, unless it exists. It is in no listing, and
    /// the runtime removes it with its last sandbox.
    async fn save_fork_image(
        &self,
        container: &Container,
        image: &str,
        max_bytes: Option<u64>,
    ) -> Result<ImageGuard, Failure>;

    /// Removes a fork's image unless a sandbox uses it. After a failure, the sweep does.
    async fn release_fork_image(&self, image: &str);

    /// Removes the unused images, older than `min_age`, that an interrupted save or fork left.
    async fn sweep_images(&self, min_age: Duration) -> Result<(), Failure>;
}

/// The error for an ability that would save an image.
pub fn needs_registry(feature: &str) -> Failure {
    let mut failure = unsupported(feature);
    failure.message += ". Build the image elsewhere, push it to a registry that the cluster can \
                        pull from, and name it in the spec. To copy a working directory, use `fork`";
    failure
}

/// The error for a missing ability. `feature` is a plural, such as "snapshots".
pub fn unsupported(feature: &str) -> Failure {
    let message = format!("{feature} need Docker or Podman, and this controller runs on neither");
    Failure::new(ErrorReason::Unsupported, message)
}
