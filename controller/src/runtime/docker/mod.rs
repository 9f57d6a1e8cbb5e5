//! Docker and Podman, through the Docker Engine API.

mod adopt;
mod archive;
mod bridge;
mod create;
mod dial;
mod endpoint;
mod errors;
mod guest_volume;
mod host;
mod inspect;
mod naming;
mod podman;
mod pull;
mod snapshot;
mod working_dir;

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use bollard::query_parameters::{
    InspectContainerOptions, KillContainerOptions, RemoveContainerOptions, RenameContainerOptions,
    StopContainerOptions,
};
use bytes::Bytes;
use errors::{EngineResult, status_of};
use sandgate_proto::{
    Failure,
    guest::{DISK_LIMIT_SIGNAL, GuestConfig},
    v1::{self, ErrorReason, SandboxStatus, StopReason},
};
use tokio::time::{Instant, sleep};

use super::{
    Container, CreatePlan, ForeignContainer, GUEST_PATH, GuestStream, NameLookup, QualifiedName,
    Runtime, Updates,
};
use crate::model::{Identity, Installation, Name, SandboxId, Scope};

/// How long a guest has to stop before the engine kills it.
const STOP_GRACE_SECONDS: i32 = 5;
/// How long to wait for a removal that someone else began.
const REMOVAL_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

pub struct Docker {
    api: bollard::Docker,
    endpoint: String,
    installation: Installation,
    host: host::Host,
    guest: guest_volume::GuestVolume,
    dial: dial::DialDirs,
    pulls: pull::Pulls,
}

pub struct Options<'a> {
    pub installation: Installation,
    pub state_dir: &'a Path,
    pub guest_binary: Bytes,
    /// Use the shared socket where controller and engine share a kernel.
    pub shared_socket: bool,
}

impl Docker {
    pub async fn connect(options: Options<'_>) -> Result<Self, Failure> {
        let (api, endpoint) = endpoint::connect()?;
        let host = host::Host::ask(&api, &endpoint).await?;
        host.check_guest(&options.guest_binary)?;
        let dial = dial::DialDirs::new(options.state_dir, options.shared_socket && host.can_dial());
        tracing::info!(
            endpoint,
            engine = host.engine,
            shared_socket = dial.enabled(),
            "engine found"
        );
        Ok(Self {
            api,
            endpoint,
            guest: guest_volume::GuestVolume::new(&options.installation, options.guest_binary),
            installation: options.installation,
            host,
            dial,
            pulls: pull::Pulls::default(),
        })
    }

    async fn remove_container(&self, container_id: &str) -> Result<(), Failure> {
        let deadline = Instant::now() + REMOVAL_WAIT;
        loop {
            let options = RemoveContainerOptions { v: true, force: true, link: false };
            match self.api.remove_container(container_id, Some(options)).await {
                Err(error) if status_of(&error) == Some(409) && Instant::now() < deadline => {
                    sleep(POLL).await;
                }
                result => {
                    return result.not_found_as_none().doing("remove the container").map(drop);
                }
            }
        }
    }

    /// The engine resolves a bind's source anew at each start, and a sandbox that shares the
    /// parent directory could have put a link there since the policy checked it.
    fn check_host_paths(container: &Container) -> Result<(), Failure> {
        for path in &container.record.checked_paths {
            if !std::fs::canonicalize(path).is_ok_and(|resolved| resolved == Path::new(path)) {
                let message = format!(
                    "volumes: {path:?} is gone or has become a link. Restore it, or create a new sandbox"
                );
                return Err(
                    Failure::new(ErrorReason::PolicyDenied, message).with("field", "volumes")
                );
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Runtime for Docker {
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure> {
        self.create_container(plan).await
    }

    async fn start(&self, container: &Container) -> Result<(), Failure> {
        let id = &container.container_id;
        if container.status == SandboxStatus::Paused {
            return self.api.unpause_container(id).await.doing("thaw the container");
        }
        Self::check_host_paths(container)?;
        if container.is_new() {
            self.prepare_working_dir(container).await?;
        } else if self.host.is_local {
            dial::restore(&container.record)?;
        }
        self.dial.expect(&container.record);
        self.api.start_container(id, None).await.or_refused("start the container")
    }

    async fn stop(&self, container: &Container, reason: StopReason) -> Result<(), Failure> {
        let id = &container.container_id;
        if container.status == SandboxStatus::Paused {
            self.api.unpause_container(id).await.doing("thaw the container")?;
        }
        if reason == StopReason::DiskLimit {
            // Only to record the reason: the stop below holds whatever becomes of this.
            let options = KillContainerOptions { signal: DISK_LIMIT_SIGNAL.to_owned() };
            if self.api.kill_container(id, Some(options)).await.is_ok() {
                let exited = futures_util::StreamExt::into_future(Box::pin(
                    self.api.wait_container(id, None),
                ));
                drop(tokio::time::timeout(Duration::from_secs(2), exited).await);
            }
        }
        let options = StopContainerOptions { signal: None, t: Some(STOP_GRACE_SECONDS) };
        let stopped = self.api.stop_container(id, Some(options)).await;
        stopped.not_found_as_none().doing("stop the container").map(drop)
    }

    async fn remove(&self, container: &Container) -> Result<(), Failure> {
        self.remove_container(&container.container_id).await?;
        self.dial.remove(&container.record.id);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Container>, Failure> {
        self.list_containers(None).await
    }

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        match self.list_containers(Some(id)).await?.first() {
            Some(summary) => self.refresh(summary).await,
            None => Ok(None),
        }
    }

    async fn refresh(&self, container: &Container) -> Result<Option<Container>, Failure> {
        let details = self.details(&container.container_id).await?;
        Ok(details.and_then(|details| self.read_details(details)))
    }

    async fn find(&self, qualified_name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        let details =
            self.details(&naming::container_name(&self.installation, qualified_name)).await?;
        Ok(details.map(|details| match self.read_details(details) {
            Some(container) => NameLookup::Sandbox(Box::new(container)),
            None => NameLookup::Foreign,
        }))
    }

    async fn changes(&self) -> Result<Updates<SandboxId>, Failure> {
        self.events().await
    }

    async fn connect(
        &self,
        container: &Container,
        socket_name: &str,
    ) -> Result<GuestStream, Failure> {
        match self.dial.accept(container).await {
            Some(connection) => Ok(connection),
            None => self.bridge(&container.container_id, GUEST_PATH, socket_name).await,
        }
    }

    async fn check(&self) -> Vec<v1::HostCheck> {
        host::checks(&self.api, &self.endpoint, self.dial.enabled()).await
    }

    async fn pull(
        &self,
        image: &str,
        platform: Option<&str>,
    ) -> Result<Updates<v1::PullImageResponse>, Failure> {
        self.pull_if_missing(image, platform).await
    }

    async fn image_changed(&self, container: &Container) -> Result<bool, Failure> {
        let reference =
            self.reference(&container.record.requested_spec.image, &container.qualified_name)?;
        let now = self.image(&reference).await?.and_then(|image| image.id);
        let digest = |id: &str| id.trim_start_matches("sha256:").to_owned();
        Ok(now.as_deref().map(digest) != Some(digest(&container.image_id)))
    }

    async fn sweep(&self) -> Result<(), Failure> {
        self.sweep_guest_volumes().await?;
        let sandboxes = self.list().await?;
        self.dial.sweep(|id| sandboxes.iter().any(|sandbox| sandbox.record.id.as_str() == id));
        Ok(())
    }

    fn shares_filesystem(&self) -> bool {
        self.host.is_local
    }

    async fn rename(
        &self,
        container: &Container,
        qualified_name: &QualifiedName,
    ) -> Result<bool, Failure> {
        let name = naming::container_name(&self.installation, qualified_name);
        let options = RenameContainerOptions { name };
        let renamed = self.api.rename_container(&container.container_id, options).await;
        Ok(renamed.name_taken_as_none().doing("rename the container")?.is_some())
    }

    fn needs_disk_watch(&self) -> bool {
        true
    }

    async fn written_bytes(&self, container: &Container) -> Result<u64, Failure> {
        let options = InspectContainerOptions { size: true };
        let measure = || self.api.inspect_container(&container.container_id, Some(options.clone()));
        let bytes = podman::ask(measure).await.doing("measure the container")?.size_rw;
        // An engine gives -1 when files vanish under its walk.
        bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
            Failure::new(ErrorReason::EngineError, "the engine could not measure the container")
        })
    }

    async fn inspect_foreign(&self, name: &str) -> Result<Option<ForeignContainer>, Failure> {
        Ok(self.details(name).await?.map(inspect::foreign))
    }

    async fn connect_foreign(
        &self,
        container: &Container,
        guest: &GuestConfig,
    ) -> Result<GuestStream, Failure> {
        let path = self.launch_guest(container, guest).await?;
        self.bridge(&container.container_id, &path, &guest.socket_name).await
    }

    async fn snapshot(
        &self,
        container: &Container,
        owner: &Identity,
        name: &Name,
    ) -> Result<v1::Snapshot, Failure> {
        self.take_snapshot(container, owner, name).await
    }

    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<v1::Snapshot>, Failure> {
        self.snapshots(scope).await
    }

    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure> {
        self.remove_snapshot(owner, name).await
    }
}
