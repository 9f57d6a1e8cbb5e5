//! The edge to a platform: the [`Runtime`] trait, and its implementations. No type of a platform's
//! own API leaves that platform's module.

mod abilities;
mod clock_offset;
mod container;
mod cpu;
pub mod docker;
mod image_builder;
pub mod kubernetes;
#[cfg(test)]
pub mod memory;
mod plan;
mod pull_failure;
mod record;
mod streams;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use abilities::{
    Claim, DiskUsage, ForeignContainer, ForeignContainers, ImageGuard, Images, NewSnapshot,
    PoolMember, Rename, SharedPools, SnapshotStore, StoredSnapshot, needs_registry, unsupported,
};
use async_trait::async_trait;
pub use clock_offset::ClockOffset;
pub use container::{Container, Owner, QualifiedName, stop_reason};
pub use cpu::Cpu;
pub use image_builder::{
    BaseImage, BuildEvent, BuildJob, BuildLabels, DOCKERFILE_PATH, ImageBuilder, MAX_BUILD_TIME,
    StepLimits,
};
pub use plan::{CreatePlan, GUEST_DIR, GUEST_PATH, decode_guest_config, encode_guest_config};
pub use pull_failure::PullCause;
pub use record::{
    Entrypoint, ForkOrigin, ID_LABEL, INSTALLATION_LABEL, Parent, RECORD_LABEL, Record,
};
use sandgate_proto::{Failure, v1};
pub use streams::{GuestStream, Updates};

use crate::{model::SandboxId, store::Store};

/// The result of a lookup by owner and name.
pub enum NameLookup {
    Sandbox(Box<Container>),
    /// The name belongs to a container that this installation did not create.
    Foreign,
}

/// What every platform can do. The methods at the end give its optional abilities.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Creates a sandbox, or returns None if its name is taken: the platform settles races.
    /// After a failure, [`Runtime::get`] finds whatever is left, and the caller removes it.
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure>;

    /// Returns once the guest has been started. Several callers may start one new sandbox at
    /// once, and any of the calls may be dropped midway.
    async fn start(&self, container: &Container) -> Result<(), Failure>;

    /// Returns once the sandbox has stopped. It must work without the guest's help.
    async fn stop(&self, container: &Container, reason: v1::StopReason) -> Result<(), Failure>;

    /// Removes its services too, and returns once the sandbox's name is free. Succeeds if the
    /// sandbox is already gone.
    async fn remove(&self, container: &Container) -> Result<(), Failure>;

    /// Like [`Runtime::remove`], but never removes a running sandbox, even if a start races with
    /// this call. False means that the sandbox may have changed, and is still there.
    async fn remove_if_not_running(&self, container: &Container) -> Result<bool, Failure>;

    /// This installation's sandboxes. Each needs only the fields of [`Container::summary`].
    async fn list(&self) -> Result<Vec<Container>, Failure>;

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure>;

    /// Like [`Runtime::get`]. An engine finds a sandbox faster by its container's id.
    async fn refresh(&self, container: &Container) -> Result<Option<Container>, Failure> {
        self.get(&container.record.id).await
    }

    async fn find(&self, name: &QualifiedName) -> Result<Option<NameLookup>, Failure>;

    /// Streams the id of each sandbox that may have changed after this call returned.
    async fn changes(&self) -> Result<Updates<SandboxId>, Failure>;

    /// Opens a stream to the guest, which accepts bridges on the abstract socket `socket_name`.
    async fn connect(
        &self,
        container: &Container,
        socket_name: &str,
    ) -> Result<GuestStream, Failure>;

    async fn check(&self) -> Vec<v1::HostCheck>;

    /// Returns only if the platform loses contact with the sandbox's machine.
    async fn wait_until_lost(&self, _: &Container) -> Failure {
        std::future::pending().await
    }

    /// The spec's `env` with its values, which the record lacks. Forks need this.
    async fn read_env(&self, _: &Container) -> Result<BTreeMap<String, String>, Failure> {
        Err(unsupported("forks"))
    }

    /// Whether [`Runtime::create`] makes a plan's services along with their sandbox.
    fn creates_services(&self) -> bool {
        false
    }

    /// What a running sandbox is to run. A runtime that cannot read an image finds out only now.
    async fn entrypoint(&self, container: &Container) -> Result<Option<Entrypoint>, Failure> {
        Ok(container.record.entrypoint.clone())
    }

    /// How long a healthy start may take. The sweep spares a new sandbox for this long.
    fn longest_start(&self) -> Duration {
        Duration::ZERO
    }

    /// For a platform on which a sandbox counts as stopped until its start is complete.
    async fn cancel_start(&self, _: &Container) -> Result<(), Failure> {
        Ok(())
    }

    /// The platform's own place for mutable records, which all replicas share.
    fn store(&self) -> Option<Arc<dyn Store>> {
        None
    }

    /// Measures the [`ClockOffset`] of the containers that are read from now on.
    async fn measure_clock(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Removes the volumes, directories and other resources that no sandbox uses any more.
    async fn sweep(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a host path means the same to the controller as to the platform.
    fn shares_filesystem(&self) -> bool {
        false
    }

    /// None if the platform pulls images by itself, as a sandbox starts.
    fn images(&self) -> Option<&dyn Images> {
        None
    }

    /// None if the platform enforces every disk limit by itself.
    fn disk_usage(&self) -> Option<&dyn DiskUsage> {
        None
    }

    /// Warm pools need this, or [`Runtime::renaming`].
    fn shared_pools(&self) -> Option<&dyn SharedPools> {
        None
    }

    fn renaming(&self) -> Option<&dyn Rename> {
        None
    }

    /// Adoption needs this.
    fn foreign_containers(&self) -> Option<&dyn ForeignContainers> {
        None
    }

    fn image_builder(&self) -> Option<&dyn ImageBuilder> {
        None
    }

    fn snapshots(&self) -> Option<&dyn SnapshotStore> {
        None
    }
}

/// One entry of [`Runtime::check`].
fn check(name: &str, result: v1::HostCheckResult, detail: &str, remedy: &str) -> v1::HostCheck {
    v1::HostCheck {
        name: name.to_owned(),
        result: result.into(),
        detail: detail.to_owned(),
        remedy: remedy.to_owned(),
    }
}
