//! Saves a sandbox's files as an image: in layers if it can, or else by export and import.

use std::collections::HashMap;

use bollard::{
    body_try_stream,
    models::{ContainerConfig, ImageConfig, ImageInspect, ImageSummary},
    query_parameters::CreateImageOptions,
};
use futures_util::TryStreamExt;
use sandgate_proto::{Failure, guest::CONFIG_VARIABLE, v1::ErrorReason};

use super::{LABEL, Manifest, SAVE_TIMEOUT, not_kept, volumes::Volumes};
use crate::{
    model::describe_size,
    runtime::{
        Container,
        docker::{Docker, builds, errors::EngineResult},
    },
};

/// A sandbox that is about to be saved.
pub struct Source<'a> {
    pub container: &'a Container,
    pub labels: HashMap<String, String>,
    /// Empty if the engine has dropped the image.
    pub image: ImageInspect,
    /// The settings of the image at the start of the chain of snapshots, or else the sandbox's.
    pub base: ImageConfig,
    platform: String,
}

impl Source<'_> {
    pub fn manifest(&self, owner: &str, name: &str) -> Manifest {
        let (record, base) = (&self.container.record, self.base.clone());
        let mut manifest = Manifest::new(owner, name);
        manifest.env = base.env.unwrap_or_default();
        manifest.env.retain(|entry| entry.split('=').next() != Some(CONFIG_VARIABLE));
        manifest.user.clone_from(&record.user);
        manifest.working_dir.clone_from(&record.working_dir);
        manifest.platform.clone_from(&self.platform);
        (manifest.entrypoint, manifest.cmd) = (base.entrypoint, base.cmd);
        manifest.stop_signal = base.stop_signal;
        manifest.base_user = Some(base.user.unwrap_or_default());
        manifest.base_working_dir = Some(base.working_dir.unwrap_or_default());
        manifest
    }
}

impl Docker {
    pub(super) async fn container_config(
        &self,
        container: &Container,
    ) -> Result<ContainerConfig, Failure> {
        let details = self.inspect(&container.container_id).await?;
        details.and_then(|details| details.config).ok_or_else(|| container.record.id.not_found())
    }

    pub(super) async fn source<'a>(&self, container: &'a Container) -> Result<Source<'a>, Failure> {
        let (record, image_id) = (&container.record, &container.image_id);
        let (config, image) =
            tokio::try_join!(self.container_config(container), self.image(image_id))?;
        let requested = &record.requested_spec.platform;
        let parent = image.as_ref().filter(|_| record.runs_snapshot()).and_then(Manifest::of);
        let parent = parent.filter(|parent| !parent.built);
        let base = match (&parent, &image) {
            (Some(parent), _) => Some(parent.base_config()),
            (None, Some(image)) => (self.builds.config(image_id, image.clone(), requested).await)
                .or_engine_error("inspect the image")?,
            (None, None) => None,
        };
        let image = image.unwrap_or_default();
        let platform = parent.map(|parent| parent.platform).filter(|platform| !platform.is_empty());
        Ok(Source {
            container,
            labels: config.labels.unwrap_or_default(),
            base: base.unwrap_or_else(|| ImageConfig {
                env: config.env,
                cmd: record.entrypoint.as_ref().map(|entrypoint| entrypoint.argv.clone()),
                user: Some(record.user.clone()),
                working_dir: Some(record.working_dir.clone()),
                volumes: Some(record.own_volumes.clone()),
                ..Default::default()
            }),
            platform: platform.unwrap_or_else(|| builds::platform_of(&image, requested)),
            image,
        })
    }

    pub(super) async fn save(
        &self,
        source: &Source<'_>,
        manifest: &Manifest,
        reference: &str,
        max_bytes: Option<u64>,
    ) -> Result<ImageSummary, Failure> {
        let Some(max) = max_bytes else {
            return self.save_within(source, manifest, reference, u64::MAX).await;
        };
        // An image's size is known only once it is saved. Until then, no spec may name it.
        let temporary = self.temporary_reference();
        let saved = async {
            self.save_within(source, manifest, &temporary, max).await?;
            self.tag_image(&temporary, reference).await.or_engine_error("name the snapshot")
        };
        let saved = saved.await;
        self.remove_temporary(temporary).await;
        saved?;
        self.find_saved(manifest, reference).await
    }

    /// Leaves an image that is too large for the caller to remove.
    async fn save_within(
        &self,
        source: &Source<'_>,
        manifest: &Manifest,
        reference: &str,
        max: u64,
    ) -> Result<ImageSummary, Failure> {
        if self.save_layers(source, manifest, reference).await? {
            let saved = self.find_saved(manifest, reference).await?;
            if saved.size.unsigned_abs() <= max {
                return Ok(saved);
            }
            // The layers also hold the files that were removed or replaced, and an export does not.
            self.remove_image(reference).await.or_engine_error("delete the snapshot")?;
        }
        self.export_and_import(source.container, manifest, reference).await?;
        let saved = self.find_saved(manifest, reference).await?;
        let size = saved.size.unsigned_abs();
        if size <= max {
            return Ok(saved);
        }
        let message = format!(
            "the snapshot has {size} bytes, and the limit for {} is {}: remove files first",
            manifest.owner,
            describe_size(max)
        );
        Err(Failure::new(ErrorReason::PolicyDenied, message).with("size_bytes", size))
    }

    async fn export_and_import(
        &self,
        container: &Container,
        manifest: &Manifest,
        reference: &str,
    ) -> Result<(), Failure> {
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(reference.into()),
            changes: vec![format!("LABEL {LABEL}={}", manifest.encode())],
            platform: manifest.platform.clone(),
            ..Default::default()
        };
        let files = Volumes::of(&self.api, container).with_export();
        let api = self.api.clone().with_timeout(SAVE_TIMEOUT);
        let import = api.create_image(Some(options), Some(body_try_stream(files)), None);
        import.try_for_each(|_| async { Ok(()) }).await.or_engine_error("save the snapshot")
    }

    /// From a listing, since some engines give another size in an inspection.
    async fn find_saved(
        &self,
        manifest: &Manifest,
        reference: &str,
    ) -> Result<ImageSummary, Failure> {
        let images = self.labelled_images(format!("{LABEL}={}", manifest.encode())).await?;
        let is_ours = |image: &ImageSummary| image.repo_tags.iter().any(|tag| tag == reference);
        images.into_iter().find(is_ours).ok_or_else(not_kept)
    }
}
