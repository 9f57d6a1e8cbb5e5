//! Helper containers. They never start, and exist only so that the engine's calls reach a volume
//! or an image.

use std::time::{Duration, SystemTime};

use bollard::{
    errors::Error,
    models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions},
    query_parameters::{CreateContainerOptions, ListContainersOptions},
};
use sandgate_proto::Failure;

use super::{errors::EngineResult, naming, remove_container};
use crate::{model::Installation, runtime::GUEST_PATH};

const ABANDONED_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Helpers {
    pub api: bollard::Docker,
    pub installation: Installation,
}

/// A random name for a directory below `/`, so that no image has files or a link there.
pub fn unused_dir_name() -> String {
    format!("sandgate-{:032x}", rand::random::<u128>())
}

/// A writable mount of an existing volume at `/DIR_NAME`.
pub fn volume_mount(volume: &str, dir_name: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume.to_owned()),
        target: Some(format!("/{dir_name}")),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    }
}

impl Helpers {
    pub fn body(&self, image: &str, host_config: HostConfig) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec![GUEST_PATH.into()]),
            labels: Some(naming::labels(&self.installation)),
            host_config: Some(HostConfig { network_mode: Some("none".into()), ..host_config }),
            ..Default::default()
        }
    }

    /// Creates a helper, gives its id to `work`, and removes it, even if the caller leaves.
    pub async fn run<T, Work>(
        &self,
        body: ContainerCreateBody,
        platform: &str,
        work: impl FnOnce(bollard::Docker, String) -> Work + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T, Error>> + Send,
    {
        let prefix = naming::prefix(&self.installation);
        let name = Some(format!("{prefix}helper-{:016x}", rand::random::<u64>()));
        let options = CreateContainerOptions { name, platform: platform.to_owned() };
        let api = self.api.clone();
        let task = tokio::spawn(async move {
            let id = api.create_container(Some(options), body).await?.id;
            let result = work(api.clone(), id.clone()).await;
            if let Err(error) = remove_container(&api, &id).await {
                tracing::warn!(%error, "helper container left for the sweep");
            }
            result
        });
        task.await.map_err(std::io::Error::other)?
    }

    /// Removes the helpers that a killed controller left. `now` is by the engine's clock.
    pub async fn sweep(&self, now: SystemTime) -> Result<(), Failure> {
        let prefix = naming::prefix(&self.installation);
        // A sandbox's name has another dot, after its owner.
        let is_helper = |name: &String| {
            let rest = name.trim_start_matches('/').strip_prefix(&prefix);
            rest.is_some_and(|rest| !rest.contains('.'))
        };
        let mut filters = naming::label_filter(&self.installation);
        filters.insert("status".into(), vec!["created".into()]);
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let containers = self.api.list_containers(Some(options)).await;
        for container in containers.or_engine_error("list containers")? {
            let created = Duration::from_secs(container.created.unwrap_or_default().unsigned_abs());
            if container.names.iter().flatten().any(is_helper)
                && SystemTime::UNIX_EPOCH + created + ABANDONED_AFTER < now
            {
                remove_container(&self.api, &container.id.unwrap_or_default()).await?;
            }
        }
        Ok(())
    }
}
