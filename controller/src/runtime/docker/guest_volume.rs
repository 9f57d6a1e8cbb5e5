//! The guest reaches sandboxes in one volume, named by its SHA-256 and written once.

use std::time::{Duration, SystemTime};

use bollard::{
    models::{ContainerCreateBody, HostConfig, Volume, VolumeCreateRequest},
    query_parameters::{
        CreateContainerOptions, ListContainersOptions, ListVolumesOptions, RemoveVolumeOptions,
    },
};
use bytes::Bytes;
use sandgate_proto::Failure;
use sha2::{Digest, Sha256};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Docker, POLL_INTERVAL,
    archive::{Archive, FileOwner},
    errors::{EngineResult, status_of},
    naming,
};
use crate::{
    model::Installation,
    runtime::{GUEST_DIR, GUEST_PATH},
};

/// This file follows the guest in the archive, so its presence proves that the guest is complete.
const MARKER: &str = "complete";
/// After this long, another controller's writer container is assumed dead, and is removed.
const WRITER_TIMEOUT: Duration = Duration::from_secs(20);
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

pub struct GuestVolume {
    pub binary: Bytes,
    volume: String,
    /// The volume's creation time at the last check. Another time means that it was recreated.
    verified: Mutex<Option<String>>,
}

impl GuestVolume {
    pub fn new(installation: &Installation, binary: Bytes) -> Self {
        let digest = hex::encode(&Sha256::digest(&binary)[..12]);
        Self { volume: volume_prefix(installation) + &digest, binary, verified: Mutex::new(None) }
    }

    pub fn volume(&self) -> &str {
        &self.volume
    }
}

fn volume_prefix(installation: &Installation) -> String {
    format!("{}guest-", naming::prefix(installation))
}

impl Docker {
    /// Writes the guest through a writer container, which never starts. Any local `image` will do.
    pub(super) async fn install_guest(&self, image: &str) -> Result<(), Failure> {
        let volume = self.ensure_guest_volume().await?;
        let mut verified = self.guest.verified.lock().await;
        if verified.is_none() || *verified != volume.created_at {
            let writer = self.create_writer(image).await?;
            let written = self.write_guest(&writer).await;
            self.remove_container(&writer).await?;
            written?;
            // Docker gives the time of the directory's last change, so it is read after the write.
            let volume = self.api.inspect_volume(&self.guest.volume).await;
            *verified = volume.or_engine_error("inspect the guest's volume")?.created_at;
        }
        Ok(())
    }

    /// Creating a volume that exists changes nothing, and shows whether it was pruned meanwhile.
    async fn ensure_guest_volume(&self) -> Result<Volume, Failure> {
        let request = VolumeCreateRequest {
            name: Some(self.guest.volume.clone()),
            labels: Some(naming::labels(&self.installation)),
            ..Default::default()
        };
        match self.api.create_volume(request).await {
            // If creates of the volume race, Podman fails all but one, with varying messages.
            Err(error) if status_of(&error).is_some() => {
                self.api.inspect_volume(&self.guest.volume).await.or(Err(error))
            }
            created => created,
        }
        .or_engine_error("create the guest's volume")
    }

    /// The writer container has a fixed name, so it also serves as a lock among controllers.
    async fn create_writer(&self, image: &str) -> Result<String, Failure> {
        let name = &self.guest.volume;
        let mut waiting_since = Instant::now();
        loop {
            let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
            let body = ContainerCreateBody {
                image: Some(image.to_owned()),
                entrypoint: Some(vec![GUEST_PATH.into()]),
                user: Some("0:0".into()),
                labels: Some(naming::labels(&self.installation)),
                host_config: Some(HostConfig {
                    mounts: Some(vec![self.guest_mount(true)]),
                    network_mode: Some("none".into()),
                    ..Default::default()
                }),
                ..Default::default()
            };
            let created = self.api.create_container(Some(options), body).await;
            if let Some(created) =
                created.name_taken_as_none().or_start_failed("deliver the guest")?
            {
                return Ok(created.id);
            }
            if waiting_since.elapsed() > WRITER_TIMEOUT {
                self.remove_container(name).await?;
                waiting_since = Instant::now();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn write_guest(&self, writer: &str) -> Result<(), Failure> {
        if self.exists(writer, &format!("{GUEST_DIR}/{MARKER}")).await? {
            return Ok(());
        }
        let archive = Archive::new()
            .file("sandgate-guest", FileOwner::default(), &self.guest.binary)
            .file(MARKER, FileOwner::default(), &[]);
        self.upload(writer, GUEST_DIR, archive).await
    }

    /// Removes the writers that a killed controller left, and other releases' unused guests.
    pub(super) async fn sweep_guest_volumes(&self) -> Result<(), Failure> {
        let prefix = volume_prefix(&self.installation);
        // A sandbox whose owner is `guest-...` has this prefix too, but its name has another dot.
        let is_guest = |name: &str| {
            name.trim_start_matches('/')
                .strip_prefix(&prefix)
                .is_some_and(|rest| !rest.contains('.'))
        };
        let mut filters = naming::label_filter(&self.installation);
        let mut created = filters.clone();
        created.insert("status".into(), vec!["created".into()]);
        let options =
            ListContainersOptions { all: true, filters: Some(created), ..Default::default() };
        for container in
            self.api.list_containers(Some(options)).await.or_engine_error("list containers")?
        {
            let created = Duration::from_secs(container.created.unwrap_or_default().unsigned_abs());
            if container.names.iter().flatten().any(|name| is_guest(name))
                && SystemTime::UNIX_EPOCH + created + ABANDONED_AFTER < SystemTime::now()
            {
                self.remove_container(&container.id.unwrap_or_default()).await?;
            }
        }
        filters.insert("dangling".into(), vec!["true".into()]);
        let unused =
            self.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await;
        for volume in unused.or_engine_error("list volumes")?.volumes.into_iter().flatten() {
            if is_guest(&volume.name) && volume.name != self.guest.volume {
                let removed =
                    self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await;
                removed.not_found_as_none().or_engine_error("remove an old guest's volume")?;
            }
        }
        Ok(())
    }
}
