//! The one trait at the engine's edge. No engine type leaves its own module.

mod container;
pub mod docker;
pub mod kubernetes;
mod record;

use std::{collections::BTreeMap, pin::Pin, time::Duration};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
pub use container::{Container, Owner, QualifiedName, stop_reason};
use futures_util::stream::BoxStream;
use prost::Message;
pub use record::{ID_LABEL, INSTALLATION_LABEL, RECORD_LABEL, Record};
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{self, ErrorReason},
};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    model::{Identity, Name, SandboxId, Scope},
    spec::Spec,
};

/// The directory that holds the guest in a sandbox, and the guest's own path.
pub const GUEST_DIR: &str = "/.sandgate/bin";
pub const GUEST_PATH: &str = "/.sandgate/bin/sandgate-guest";

/// All that a runtime needs to create one sandbox.
pub struct CreatePlan {
    pub qualified_name: QualifiedName,
    pub spec: Spec,
    /// To be stored with the sandbox, after the runtime has corrected it to what it applies.
    pub record: Record,
    /// What to mount for a host path that a policy has resolved.
    pub host_paths: BTreeMap<String, String>,
    pub guest: GuestConfig,
}

/// What has a title.
pub enum NameLookup {
    Sandbox(Box<Container>),
    /// Something that this installation did not create.
    Foreign,
}

/// A byte stream to a guest, on which nothing has been read or written yet.
pub struct GuestStream {
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
    /// The guest dialled this stream itself, and so expects no secret.
    pub dialled: bool,
}

/// A container that Sandgate did not create.
pub struct ForeignContainer {
    pub container_id: String,
    pub name: String,
    pub image_id: String,
    pub status: v1::SandboxStatus,
}

pub type Updates<T> = BoxStream<'static, Result<T, Failure>>;

#[async_trait]
pub trait Runtime: Send + Sync {
    /// Creates a sandbox, or gives None if its title is taken: the platform settles races.
    /// If this fails, [`Runtime::get`] finds whatever is left, for the caller to remove.
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure>;

    /// Returns once the guest has been started. Several callers may start one new sandbox at
    /// once, and any may be dropped midway.
    async fn start(&self, container: &Container) -> Result<(), Failure>;

    /// Returns once it has stopped, and needs no help from the guest.
    async fn stop(&self, container: &Container, reason: v1::StopReason) -> Result<(), Failure>;

    /// Returns once its title is free. Succeeds if it is already gone.
    async fn remove(&self, container: &Container) -> Result<(), Failure>;

    /// This installation's sandboxes. Of each, only [`Container::summary`] need be filled in.
    async fn list(&self) -> Result<Vec<Container>, Failure>;

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure>;

    /// As [`Runtime::get`], for a sandbox that is known, which an engine can find faster.
    async fn refresh(&self, container: &Container) -> Result<Option<Container>, Failure> {
        self.get(&container.record.id).await
    }

    async fn find(&self, qualified_name: &QualifiedName) -> Result<Option<NameLookup>, Failure>;

    /// Names each sandbox that may have changed, from the moment that this returns.
    async fn changes(&self) -> Result<Updates<SandboxId>, Failure>;

    /// Opens a stream to the guest, which accepts bridges on the abstract `socket_name`.
    async fn connect(
        &self,
        container: &Container,
        socket_name: &str,
    ) -> Result<GuestStream, Failure>;

    async fn check(&self) -> Vec<v1::HostCheck>;

    /// Makes sure of an image, on a platform that pulls before it creates.
    async fn pull(
        &self,
        _image: &str,
        _platform: Option<&str>,
    ) -> Result<Updates<v1::PullImageResponse>, Failure> {
        Ok(Box::pin(futures_util::stream::empty()))
    }

    /// Whether the image that a sandbox was asked for is now another than the one it runs.
    async fn image_changed(&self, _container: &Container) -> Result<bool, Failure> {
        Ok(false)
    }

    /// For how long a sound create may wait for the platform, during which it must not be swept.
    fn longest_start(&self) -> Duration {
        Duration::ZERO
    }

    /// Removes what sandboxes leave behind apart from themselves.
    async fn sweep(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a host path means the same to the controller as to the platform.
    fn shares_filesystem(&self) -> bool {
        false
    }

    /// Gives a sandbox another title, or false if that is taken.
    async fn rename(
        &self,
        _container: &Container,
        _title: &QualifiedName,
    ) -> Result<bool, Failure> {
        Err(unsupported("warm pools"))
    }

    /// Whether the controller must watch a disk limit that has no quota, or the platform does.
    fn needs_disk_watch(&self) -> bool {
        false
    }

    /// How much a sandbox has written outside its volumes.
    async fn written_bytes(&self, _container: &Container) -> Result<u64, Failure> {
        Err(unsupported("watched disk limits"))
    }

    /// Any container, by the engine's id or name.
    async fn inspect_foreign(&self, _name: &str) -> Result<Option<ForeignContainer>, Failure> {
        Err(unsupported("adopted containers"))
    }

    /// Starts a guest in a foreign container unless it runs there, and opens a stream to it.
    async fn connect_foreign(
        &self,
        _container: &Container,
        _guest: &GuestConfig,
    ) -> Result<GuestStream, Failure> {
        Err(unsupported("adopted containers"))
    }

    async fn snapshot(
        &self,
        _container: &Container,
        _owner: &Identity,
        _name: &Name,
    ) -> Result<v1::Snapshot, Failure> {
        Err(unsupported("snapshots"))
    }

    async fn list_snapshots(&self, _scope: &Scope) -> Result<Vec<v1::Snapshot>, Failure> {
        Err(unsupported("snapshots"))
    }

    async fn delete_snapshot(&self, _owner: &Identity, _name: &Name) -> Result<(), Failure> {
        Err(unsupported("snapshots"))
    }
}

fn unsupported(feature: &str) -> Failure {
    let message = format!("{feature} need Docker or Podman, and this controller runs on neither");
    Failure::new(ErrorReason::Unsupported, message)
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

/// The value of [`sandgate_proto::guest::CONFIG_VARIABLE`].
pub fn encode_guest_config(config: &GuestConfig) -> String {
    BASE64_STANDARD.encode(config.encode_to_vec())
}
