//! Snapshots are images with a label, under a tag that derives from their owner and name. A fork's
//! image is a snapshot under another tag, which no spec can name.

mod commit;
mod in_use;
mod manifest;
mod save;
mod volumes;

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bollard::{
    errors::Error,
    models::{ImageConfig, ImageInspect, ImageSummary},
    query_parameters::{RemoveImageOptions, TagImageOptions},
};
use sandgate_proto::{
    Failure,
    guest::CONFIG_VARIABLE,
    v1::{ErrorReason, Snapshot},
};
use sha2::{Digest, Sha256};

pub use self::in_use::InUse;
use self::manifest::{LABEL, Manifest, label};
use super::{
    Docker, builds,
    errors::{EngineResult, cause, status_of},
    podman,
};
use crate::{
    model::{Identity, Name, Scope},
    runtime::{
        Container, ImageGuard, NewSnapshot, QualifiedName, SnapshotStore, StoredSnapshot,
        decode_guest_config,
    },
    spec::{SNAPSHOT_SCHEME, Spec},
};

const REPOSITORY_PREFIX: &str = "localhost/sandgate-snapshots/";
/// The repositories, beside the owners', of the images that go once nothing uses them.
const FORKS: &str = "forks";
const COMMITS: &str = "commits";
/// How many layers of volumes may be in the state directory at once.
pub const MAX_VOLUME_LAYERS: usize = 4;
/// The engine answers only when it has the whole image.
const SAVE_TIMEOUT: Duration = Duration::from_secs(3600);

impl Docker {
    /// The engine's name for a spec's image.
    pub(super) fn reference(
        &self,
        image: &str,
        qualified_name: &QualifiedName,
    ) -> Result<String, Failure> {
        match (image.strip_prefix(SNAPSHOT_SCHEME), qualified_name.identity()) {
            (None, _) => Ok(image.to_owned()),
            (Some(name), Some(owner)) => Ok(self.snapshot_reference(owner.as_str(), name)),
            (Some(name), None) => Err(not_found(name)),
        }
    }

    pub(super) fn snapshot_reference(&self, owner: &str, name: &str) -> String {
        self.own_reference(&hex::encode(&Sha256::digest(owner)[..16]), name)
    }

    pub(super) fn fork_reference(&self, image: &str) -> String {
        self.own_reference(FORKS, image)
    }

    /// A new tag that no spec can name, and that the sweep removes once its guard is gone.
    fn temporary_reference(&self) -> ImageGuard {
        let tag = format!("{:032x}", rand::random::<u128>());
        self.images_in_use.hold(&self.own_reference(COMMITS, &tag))
    }

    async fn remove_temporary(&self, temporary: ImageGuard) {
        let reference = temporary.to_string();
        drop(temporary);
        self.remove_unless_used(&reference).await;
    }

    fn own_reference(&self, repository: &str, tag: &str) -> String {
        format!("{REPOSITORY_PREFIX}{}/{repository}:{tag}", self.installation.id())
    }

    /// `label` is a key, or `KEY=VALUE`.
    async fn labelled_images(&self, label: String) -> Result<Vec<ImageSummary>, Failure> {
        self.list_images([("label".to_owned(), vec![label])].into()).await
    }

    /// None unless the image has the tag that its label calls for.
    fn read_snapshot(&self, image: &ImageSummary) -> Option<StoredSnapshot> {
        let Manifest { owner, name, request_digest, .. } =
            Manifest::decode(image.labels.get(LABEL)?)?;
        let has_tag = image.repo_tags.contains(&self.snapshot_reference(&owner, &name));
        let snapshot = Snapshot {
            image: format!("{SNAPSHOT_SCHEME}{name}"),
            name,
            owner,
            size_bytes: image.size.unsigned_abs(),
            created_at: Some(self.clock_offset().to_controller(created_at(image)).into()),
        };
        has_tag.then_some(StoredSnapshot { snapshot, request_digest })
    }

    pub(super) async fn tag_image(&self, image: &str, reference: &str) -> Result<(), Error> {
        let (repo, tag) = reference.rsplit_once(':').expect("our references have a tag");
        let options = TagImageOptions { repo: Some(repo.into()), tag: Some(tag.into()) };
        self.api.tag_image(image, Some(options)).await
    }

    /// Never forces the removal, since Podman would then also remove the image's containers.
    async fn remove_image(&self, reference: &str) -> Result<(), Error> {
        let remove = || self.api.remove_image(reference, None::<RemoveImageOptions>, None);
        podman::retry_read(remove).await.not_found_as_none().map(drop)
    }

    async fn remove_unless_used(&self, reference: &str) {
        if !self.images_in_use.contains(reference)
            && let Err(error) = self.remove_image(reference).await
            && status_of(&error) != Some(409)
        {
            tracing::warn!(reference, cause = cause(&error), "image left for the sweep");
        }
    }

    /// Follows the removal of a container.
    pub(super) async fn release_image_of(&self, container: &Container) {
        if let Some(fork) = &container.record.fork {
            self.release_fork_image(&fork.image).await;
        }
    }
}

#[async_trait]
impl SnapshotStore for Docker {
    async fn save_snapshot(
        &self,
        container: &Container,
        new: &NewSnapshot,
        max_bytes: Option<u64>,
    ) -> Result<Snapshot, Failure> {
        let (owner, name) = (new.owner.as_str(), new.name.as_str());
        let source = self.source(container).await?;
        let mut manifest = source.manifest(owner, name);
        manifest.request_digest.clone_from(&new.request_digest);
        let reference = self.snapshot_reference(owner, name);
        let saved = self.save(&source, &manifest, &reference, max_bytes).await?;
        Ok(self.read_snapshot(&saved).ok_or_else(not_kept)?.snapshot)
    }

    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<StoredSnapshot>, Failure> {
        let images = self.labelled_images(LABEL.into()).await?;
        let mut snapshots: Vec<_> =
            images.iter().filter_map(|image| self.read_snapshot(image)).collect();
        snapshots.retain(|stored| {
            Identity::parse(&stored.snapshot.owner).is_ok_and(|owner| scope.includes(&owner))
        });
        snapshots.sort_by_cached_key(|stored| {
            (stored.snapshot.owner.clone(), stored.snapshot.name.clone())
        });
        Ok(snapshots)
    }

    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure> {
        match self.remove_image(&self.snapshot_reference(owner.as_str(), name.as_str())).await {
            Err(error) if status_of(&error) == Some(409) => {
                let message = format!("snapshot {name} is in use: destroy its sandboxes first");
                Err(Failure::new(ErrorReason::SnapshotInUse, message).with("name", name))
            }
            removed => removed.or_engine_error("delete the snapshot"),
        }
    }

    async fn save_fork_image(
        &self,
        container: &Container,
        image: &str,
        max_bytes: Option<u64>,
    ) -> Result<ImageGuard, Failure> {
        let reference = self.images_in_use.hold(&self.fork_reference(image));
        if self.image(&reference).await?.is_some() {
            return Ok(reference);
        }
        let source = self.source(container).await?;
        let owner = container.qualified_name.identity().map_or("", Identity::as_str);
        let mut manifest = source.manifest(owner, image);
        manifest.volumes = source.base.volumes.clone().unwrap_or_default();
        self.save(&source, &manifest, &reference, max_bytes).await?;
        Ok(reference)
    }

    async fn release_fork_image(&self, image: &str) {
        self.remove_unless_used(&self.fork_reference(image)).await;
    }

    async fn sweep_images(&self, min_age: Duration) -> Result<(), Failure> {
        let prefixes = [FORKS, COMMITS].map(|repository| self.own_reference(repository, ""));
        let images = self.labelled_images(LABEL.into()).await?;
        let old = images.iter().filter(|image| created_at(image) + min_age < self.now());
        for tag in old.flat_map(|image| &image.repo_tags).collect::<Vec<_>>() {
            if prefixes.iter().any(|prefix| tag.starts_with(prefix)) {
                self.remove_unless_used(tag).await;
            }
        }
        Ok(())
    }
}

impl Docker {
    pub(super) async fn stored_env(
        &self,
        container: &Container,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let variables = self.container_config(container).await?.env.unwrap_or_default();
        let prefix = format!("{CONFIG_VARIABLE}=");
        let encoded = variables.iter().find_map(|entry| entry.strip_prefix(&prefix));
        encoded.and_then(decode_guest_config).map(|config| config.env).ok_or_else(|| {
            let message = "the engine does not show the sandbox's `env`: take a snapshot instead";
            Failure::new(ErrorReason::EngineError, message)
        })
    }
}

/// By the engine's clock.
fn created_at(image: &ImageSummary) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(image.created.unsigned_abs())
}

/// The snapshot's settings, and the platform that the engine has marked it with.
pub fn image_config(
    name: &str,
    image: Option<ImageInspect>,
    spec: &Spec,
) -> Result<(ImageConfig, String), Failure> {
    let found = image.as_ref().and_then(Manifest::of).zip(image);
    let (manifest, image) = found.ok_or_else(|| not_found(name))?;
    let marked = builds::platform_of(&image, "");
    let platform = if manifest.built { &marked } else { &manifest.platform };
    let requested = spec.platform.as_deref().unwrap_or_default();
    if !platform.is_empty() && !builds::satisfies(platform, requested) {
        let problem =
            format!("snapshot {name} is for {platform}: name that, or leave the field out");
        return Err(Failure::invalid("platform", problem));
    }
    if manifest.built {
        return Ok((image.config.unwrap_or_default(), marked));
    }
    let mut config = manifest.base_config();
    // An entrypoint expects the user and directory that its image names.
    if !spec.startup.runs_entrypoint {
        (config.user, config.working_dir) = (Some(manifest.user), Some(manifest.working_dir));
    }
    Ok((config, marked))
}

/// A snapshot cannot be used by its engine name or image id, which would bypass the owner check.
/// An operator makes it an ordinary image by giving it another tag.
pub fn is_private(image: &ImageInspect) -> bool {
    let mut tags = image.repo_tags.iter().flatten();
    (label(image).is_some() || super::image_builder::is_marked(image))
        && tags.all(|tag| tag.starts_with(REPOSITORY_PREFIX))
}

/// The `KEY=VALUE` that makes a built image a snapshot, once it has a snapshot's tag.
pub fn built_label(new: &NewSnapshot) -> String {
    let mut manifest = Manifest::new(new.owner.as_str(), new.name.as_str());
    (manifest.request_digest, manifest.built) = (new.request_digest.clone(), true);
    format!("{LABEL}={}", manifest.encode())
}

pub fn is_built(image: &ImageInspect) -> bool {
    Manifest::of(image).is_some_and(|manifest| manifest.built)
}

fn not_kept() -> Failure {
    let message = "the engine did not keep the snapshot: check the engine's disk";
    Failure::new(ErrorReason::EngineError, message)
}

pub fn not_found(name: &str) -> Failure {
    let message = format!("you have no snapshot {name:?}: list your snapshots for their names");
    Failure::new(ErrorReason::SnapshotNotFound, message).with("name", name)
}
