//! Docker and Podman, through the Docker Engine API.

mod adopt;
mod archive;
mod bridge;
mod builds;
mod checks;
mod clock;
mod create;
mod credentials;
mod endpoint;
mod entrypoint;
mod errors;
mod guest_volume;
mod guests;
mod helper;
mod host;
mod image_builder;
mod image_list;
mod inspect;
mod naming;
mod out_of_memory;
mod podman;
mod pull;
mod selinux;
mod services;
mod shared_socket;
mod snapshot;
mod ssh;
mod working_dir;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bollard::query_parameters::{
    InspectContainerOptions, KillContainerOptions, RemoveContainerOptions, RenameContainerOptions,
    StopContainerOptions,
};
use errors::{EngineResult, status_of};
pub use guests::Guests;
use sandgate_proto::{
    Failure,
    guest::{DISK_LIMIT_SIGNAL, IDLE_SIGNAL},
    v1::{self, ErrorReason, SandboxStatus, StopReason},
};
use tokio::time::{Instant, sleep};

use super::{
    ClockOffset, Container, CreatePlan, DiskUsage, ForeignContainers, GUEST_PATH, GuestStream,
    ImageBuilder, Images, NameLookup, QualifiedName, Rename, Runtime, SnapshotStore, Updates,
};
use crate::model::{Installation, SandboxId};

/// How long a guest has to stop before the engine kills it.
const STOP_GRACE_SECONDS: i32 = 5;
/// How long to wait for a removal that someone else began.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Docker {
    api: bollard::Docker,
    endpoint: String,
    installation: Installation,
    state_dir: PathBuf,
    host: host::Host,
    guest: guest_volume::GuestVolume,
    socket_dirs: shared_socket::SocketDirs,
    helpers: helper::Helpers,
    builds: builds::Builds,
    pulls: pull::Pulls,
    triggers: image_builder::TriggerCache,
    /// Those that a call needs, although no container uses them yet.
    images_in_use: snapshot::InUse,
    /// These containers count as running, so that their calls wait for the end of the pause.
    paused_for_commit: snapshot::InUse,
    /// Bounds the disk that layers of volumes take in the state directory.
    volume_layers: tokio::sync::Semaphore,
    clock_offset: Mutex<ClockOffset>,
    /// For [`Container::restarted_at`].
    restarts: Mutex<HashMap<SandboxId, SystemTime>>,
    checked_stops: out_of_memory::CheckedStops,
}

pub struct Options<'a> {
    pub installation: Installation,
    pub state_dir: &'a Path,
    pub guests: Guests,
    /// Use the shared socket where controller and engine share a kernel.
    pub shared_socket: bool,
    /// Without `DOCKER_HOST`, look for no other engine than Podman.
    pub only_podman: bool,
}

impl Docker {
    pub async fn connect(options: Options<'_>) -> Result<Self, Failure> {
        let (api, endpoint) = endpoint::connect(options.only_podman)?;
        let host = host::Host::query(&api, &endpoint).await?;
        let guest = options.guests.pick(host.architecture())?;
        let socket_dirs = shared_socket::SocketDirs::new(
            options.state_dir,
            options.shared_socket && host.supports_shared_socket(),
        );
        tracing::info!(
            endpoint,
            engine = host.engine,
            shared_socket = socket_dirs.enabled(),
            "engine found"
        );
        let helpers =
            helper::Helpers { api: api.clone(), installation: options.installation.clone() };
        Ok(Self {
            builds: builds::Builds::new(helpers.clone(), host.has_containerd_image_store()),
            helpers,
            api,
            endpoint,
            guest: guest_volume::GuestVolume::new(&options.installation, guest),
            installation: options.installation,
            clock_offset: Mutex::new(host.clock_offset),
            restarts: Mutex::default(),
            checked_stops: Default::default(),
            state_dir: options.state_dir.into(),
            host,
            socket_dirs,
            pulls: pull::Pulls::default(),
            triggers: Default::default(),
            images_in_use: Default::default(),
            paused_for_commit: Default::default(),
            volume_layers: tokio::sync::Semaphore::new(snapshot::MAX_VOLUME_LAYERS),
        })
    }
}

async fn remove_container(api: &bollard::Docker, container_id: &str) -> Result<(), Failure> {
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    loop {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        match api.remove_container(container_id, Some(options)).await {
            Err(error) if status_of(&error) == Some(409) && Instant::now() < deadline => {
                sleep(POLL_INTERVAL).await;
            }
            result => {
                return result
                    .not_found_as_none()
                    .or_engine_error("remove the container")
                    .map(drop);
            }
        }
    }
}

/// The engine resolves a bind mount's source again at each start. Since the policy checked the
/// path, a sandbox that shares the parent directory could have replaced the path with a symlink.
async fn check_host_paths(container: &Container) -> Result<(), Failure> {
    for path in &container.record.checked_paths {
        if !tokio::fs::canonicalize(path).await.is_ok_and(|resolved| resolved == Path::new(path)) {
            let message = format!(
                "volumes: {path:?} is gone or has become a link. Restore it, or create a new sandbox"
            );
            return Err(Failure::new(ErrorReason::PolicyDenied, message).with("field", "volumes"));
        }
    }
    Ok(())
}

#[async_trait]
impl Runtime for Docker {
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure> {
        self.create_container(plan).await
    }

    async fn start(&self, container: &Container) -> Result<(), Failure> {
        let id = &container.container_id;
        if container.status == SandboxStatus::Paused {
            return self.api.unpause_container(id).await.or_engine_error("unpause the container");
        }
        check_host_paths(container).await?;
        if container.is_new() {
            self.prepare_working_dir(container).await?;
        } else if self.host.is_local {
            shared_socket::restore(&container.record).await?;
        }
        self.socket_dirs.listen_before_start(&container.record).await;
        let asked_at = SystemTime::now();
        let started = self.api.start_container(id, None).await;
        if started.is_ok() && container.status == v1::SandboxStatus::Stopped {
            self.restarts.lock().unwrap().insert(container.record.id.clone(), asked_at);
        }
        let cause = started.as_ref().err().map(errors::cause);
        if let Some(field) = cause.as_deref().and_then(host::unavailable_limit) {
            return Err(host::not_enforced(field));
        }
        started.or_start_failed("start the container")
    }

    async fn stop(&self, container: &Container, reason: StopReason) -> Result<(), Failure> {
        let id = &container.container_id;
        if container.status == SandboxStatus::Paused {
            self.api.unpause_container(id).await.or_engine_error("unpause the container")?;
        }
        let signal = match reason {
            StopReason::DiskLimit => Some(DISK_LIMIT_SIGNAL),
            StopReason::Idle => Some(IDLE_SIGNAL),
            _ => None,
        };
        if let Some(signal) = signal {
            // The signal only records the reason. The stop below works even if the signal fails.
            let options = KillContainerOptions { signal: signal.to_owned() };
            if self.api.kill_container(id, Some(options)).await.is_ok() {
                let exited = futures_util::StreamExt::into_future(Box::pin(
                    self.api.wait_container(id, None),
                ));
                drop(tokio::time::timeout(Duration::from_secs(2), exited).await);
            }
        }
        let options = StopContainerOptions { signal: None, t: Some(STOP_GRACE_SECONDS) };
        let stopped = self.api.stop_container(id, Some(options)).await;
        stopped.not_found_as_none().or_engine_error("stop the container").map(drop)
    }

    async fn remove(&self, container: &Container) -> Result<(), Failure> {
        self.remove_with_services(container).await?;
        self.socket_dirs.remove(&container.record.id).await;
        self.release_image_of(container).await;
        Ok(())
    }

    /// Without `force`, the engine refuses to remove a running container.
    async fn remove_if_not_running(&self, container: &Container) -> Result<bool, Failure> {
        if !container.record.requested_spec.services.is_empty() {
            if self.refresh(container).await?.is_some_and(|current| current.is_running()) {
                return Ok(false);
            }
            self.remove_services(container).await?;
        }
        let options = RemoveContainerOptions { v: true, force: false, link: false };
        let removed = self.api.remove_container(&container.container_id, Some(options)).await;
        match removed.not_found_as_none() {
            Err(error) if errors::is_state_conflict(&error) => return Ok(false),
            removed => removed.or_engine_error("remove the container")?,
        };
        self.socket_dirs.remove(&container.record.id).await;
        self.release_image_of(container).await;
        Ok(true)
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
        self.read_sandbox(&container.container_id).await
    }

    async fn find(&self, qualified_name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        let name = naming::container_name(&self.installation, qualified_name);
        let Some(details) = self.inspect(&name).await? else { return Ok(None) };
        Ok(Some(match self.read_details(details).await {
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
        match self.socket_dirs.accept(container).await {
            Some(stream) => Ok(stream),
            None => self.bridge(&container.container_id, GUEST_PATH, socket_name).await,
        }
    }

    async fn read_env(&self, container: &Container) -> Result<BTreeMap<String, String>, Failure> {
        self.stored_env(container).await
    }

    async fn check(&self) -> Vec<v1::HostCheck> {
        checks::run(&self.api, &self.endpoint, self.socket_dirs.enabled()).await
    }

    async fn measure_clock(&self) -> Result<(), Failure> {
        // One kernel has one clock.
        if self.host.is_local { Ok(()) } else { self.read_clock().await.map(drop) }
    }

    async fn sweep(&self) -> Result<(), Failure> {
        self.helpers.sweep(self.now()).await?;
        self.sweep_guest_volumes().await?;
        let live = self.list().await?.into_iter().map(|sandbox| sandbox.record.id).collect();
        self.checked_stops.retain(&live);
        self.restarts.lock().unwrap().retain(|id, _| live.contains(id));
        self.socket_dirs.sweep(live).await;
        self.sweep_unfinished_images().await
    }

    fn shares_filesystem(&self) -> bool {
        self.host.is_local
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn disk_usage(&self) -> Option<&dyn DiskUsage> {
        Some(self)
    }

    fn renaming(&self) -> Option<&dyn Rename> {
        Some(self)
    }

    fn foreign_containers(&self) -> Option<&dyn ForeignContainers> {
        Some(self)
    }

    fn image_builder(&self) -> Option<&dyn ImageBuilder> {
        Some(self)
    }

    fn snapshots(&self) -> Option<&dyn SnapshotStore> {
        Some(self)
    }
}

#[async_trait]
impl Rename for Docker {
    async fn rename(&self, container: &Container, name: &QualifiedName) -> Result<bool, Failure> {
        let name = naming::container_name(&self.installation, name);
        let options = RenameContainerOptions { name };
        let renamed = self.api.rename_container(&container.container_id, options).await;
        Ok(renamed.name_taken_as_none().or_engine_error("rename the container")?.is_some())
    }
}

#[async_trait]
impl DiskUsage for Docker {
    async fn written_bytes(&self, container: &Container) -> Result<u64, Failure> {
        let options = InspectContainerOptions { size: true };
        let measure = || self.api.inspect_container(&container.container_id, Some(options.clone()));
        let bytes =
            podman::retry_read(measure).await.or_engine_error("measure the container")?.size_rw;
        // An engine reports -1 if files vanish while it measures.
        bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
            Failure::new(ErrorReason::EngineError, "the engine could not measure the container")
        })
    }
}
