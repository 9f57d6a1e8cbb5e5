//! The guest reaches sandboxes in one volume, named by its SHA-256 and written once.

use std::time::Duration;

use bollard::{
    models::{ContainerCreateBody, HostConfig, Volume, VolumeCreateRequest},
    query_parameters::{CreateContainerOptions, ListVolumesOptions, RemoveVolumeOptions},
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
    create::Image,
    errors::{EngineResult, status_of},
    helper, naming, remove_container,
};
use crate::model::Installation;

/// This file follows the guest in the archive, so its presence proves that the guest is complete.
const MARKER: &str = "complete";
/// After this long, another controller's writer container is assumed dead, and is removed.
const WRITER_TIMEOUT: Duration = Duration::from_secs(20);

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
    pub(super) async fn install_guest(&self, image: &Image) -> Result<(), Failure> {
        let volume = self.ensure_guest_volume().await?;
        let mut verified = self.guest.verified.lock().await;
        if verified.is_none() || *verified != volume.created_at {
            // Podman ignores `no_copy`, and would fill the empty volume from the image.
            let dir_name = helper::unused_dir_name();
            let writer = self.create_writer(image, &dir_name).await?;
            let written = self.write_guest(&writer, &format!("/{dir_name}")).await;
            remove_container(&self.api, &writer).await?;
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
    async fn create_writer(&self, image: &Image, dir_name: &str) -> Result<String, Failure> {
        let name = &self.guest.volume;
        let mut waiting_since = Instant::now();
        loop {
            let options = CreateContainerOptions {
                name: Some(name.clone()),
                platform: image.platform.clone(),
            };
            let mounts = Some(vec![helper::volume_mount(name, dir_name)]);
            let body = ContainerCreateBody {
                user: Some("0:0".into()),
                ..self.helpers.body(&image.reference, HostConfig { mounts, ..Default::default() })
            };
            let created = self.api.create_container(Some(options), body).await;
            if let Some(created) =
                created.name_taken_as_none().or_start_failed("deliver the guest")?
            {
                return Ok(created.id);
            }
            if waiting_since.elapsed() > WRITER_TIMEOUT {
                remove_container(&self.api, name).await?;
                waiting_since = Instant::now();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn write_guest(&self, writer: &str, dir: &str) -> Result<(), Failure> {
        if self.exists(writer, &format!("{dir}/{MARKER}")).await? {
            return Ok(());
        }
        let archive = Archive::new()
            .file("sandgate-guest", FileOwner::default(), &self.guest.binary)
            .file(MARKER, FileOwner::default(), &[]);
        self.upload(writer, dir, archive).await
    }

    /// Removes other releases' unused guests.
    pub(super) async fn sweep_guest_volumes(&self) -> Result<(), Failure> {
        let prefix = volume_prefix(&self.installation);
        let mut filters = naming::label_filter(&self.installation);
        filters.insert("dangling".into(), vec!["true".into()]);
        let unused =
            self.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await;
        for volume in unused.or_engine_error("list volumes")?.volumes.into_iter().flatten() {
            if volume.name.starts_with(&prefix) && volume.name != self.guest.volume {
                let removed =
                    self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await;
                removed.not_found_as_none().or_engine_error("remove an old guest's volume")?;
            }
        }
        Ok(())
    }
}
