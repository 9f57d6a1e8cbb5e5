//! Snapshots are images, made by export and import: a commit would leave out the volumes and
//! keep the variables.

mod merge;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bollard::{
    body_try_stream,
    models::{ImageConfig, ImageInspect},
    query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions},
};
use futures_util::TryStreamExt;
use sandgate_proto::{
    Failure,
    guest::CONFIG_VARIABLE,
    v1::{ErrorReason, Snapshot},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Docker, builds,
    errors::{EngineResult, status_of},
};
use crate::{
    model::{Identity, Name, Scope},
    runtime::{Container, NewSnapshot, QualifiedName, SnapshotStore, StoredSnapshot},
    spec::SNAPSHOT_SCHEME,
};

const LABEL: &str = "sandgate.snapshot";
const REPOSITORY_PREFIX: &str = "localhost/sandgate-snapshots/";
const VERSION: u32 = 1;
/// The engine answers only when it has the whole archive.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(3600);

/// The metadata that an export loses. It is stored in a label as hex JSON, because an import
/// parses the label as a line of a Dockerfile.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    owner: String,
    name: String,
    /// The image's own variables, and none of the spec's.
    env: Vec<String>,
    user: String,
    working_dir: String,
    #[serde(default)]
    request_digest: Option<String>,
    /// Empty if it is not known. An old engine marks each import with its own platform.
    #[serde(default)]
    platform: String,
}

impl Manifest {
    fn decode(label: &str) -> Option<Self> {
        let manifest: Self = serde_json::from_slice(&hex::decode(label).ok()?).ok()?;
        (manifest.version == VERSION).then_some(manifest)
    }
}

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

    fn snapshot_reference(&self, owner: &str, name: &str) -> String {
        let owner = hex::encode(&Sha256::digest(owner)[..16]);
        format!("{REPOSITORY_PREFIX}{}/{owner}:{name}", self.installation.id())
    }
}

#[async_trait]
impl SnapshotStore for Docker {
    async fn save_snapshot(
        &self,
        container: &Container,
        new: &NewSnapshot,
    ) -> Result<Snapshot, Failure> {
        let NewSnapshot { owner, name, request_digest } = new;
        let record = &container.record;
        let details = self.inspect(&container.container_id).await?;
        let found = details.and_then(|details| details.config.zip(details.image));
        let (config, image_id) = found.ok_or_else(|| record.id.not_found())?;
        let mut env = config.env.unwrap_or_default();
        env.retain(|entry| entry.split('=').next() != Some(CONFIG_VARIABLE));
        let image = self.image(&image_id).await?.unwrap_or_default();
        let platform = manifest_of(&image)
            .map(|parent| parent.platform)
            .filter(|platform| !platform.is_empty())
            .unwrap_or_else(|| builds::platform_of(&image, &record.requested_spec.platform));
        let manifest = Manifest {
            version: VERSION,
            owner: owner.to_string(),
            name: name.to_string(),
            env,
            user: record.user.clone(),
            working_dir: record.working_dir.clone(),
            request_digest: request_digest.clone(),
            platform: platform.clone(),
        };
        let label = hex::encode(serde_json::to_vec(&manifest).expect("a manifest is plain text"));
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(self.snapshot_reference(owner.as_str(), name.as_str())),
            changes: vec![format!("LABEL {LABEL}={label}")],
            platform,
            ..Default::default()
        };
        let files = merge::files(&self.api, &container.container_id, &record.own_volumes);
        let api = self.api.clone().with_timeout(IMPORT_TIMEOUT);
        let import = api.create_image(Some(options), Some(body_try_stream(files)), None);
        import.try_for_each(|_| async { Ok(()) }).await.or_engine_error("save the snapshot")?;

        let saved = self.list_snapshots(&Scope::Owner(owner.clone())).await?;
        let mut saved = saved.into_iter().map(|stored| stored.snapshot);
        saved.find(|snapshot| snapshot.name == name.as_str()).ok_or_else(|| {
            let message = "the engine did not keep the snapshot: check the engine's disk";
            Failure::new(ErrorReason::EngineError, message)
        })
    }

    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<StoredSnapshot>, Failure> {
        let filters = Some([("label".to_owned(), vec![LABEL.to_owned()])].into());
        let images =
            self.api.list_images(Some(ListImagesOptions { filters, ..Default::default() }));
        let snapshots =
            images.await.or_engine_error("list images")?.into_iter().filter_map(|image| {
                let Manifest { owner, name, request_digest, .. } =
                    Manifest::decode(image.labels.get(LABEL)?)?;
                let is_visible = scope.includes(&Identity::parse(&owner).ok()?)
                    && image.repo_tags.contains(&self.snapshot_reference(&owner, &name));
                let created_at =
                    SystemTime::UNIX_EPOCH + Duration::from_secs(image.created.unsigned_abs());
                let snapshot = Snapshot {
                    image: format!("{SNAPSHOT_SCHEME}{name}"),
                    name,
                    owner,
                    size_bytes: image.size.unsigned_abs(),
                    created_at: Some(self.clock_offset().to_controller(created_at).into()),
                };
                is_visible.then_some(StoredSnapshot { snapshot, request_digest })
            });
        let mut snapshots: Vec<_> = snapshots.collect();
        snapshots.sort_by_cached_key(|stored| {
            (stored.snapshot.owner.clone(), stored.snapshot.name.clone())
        });
        Ok(snapshots)
    }

    /// Never forces the removal, since Podman would then also remove the image's containers.
    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure> {
        let reference = self.snapshot_reference(owner.as_str(), name.as_str());
        match self.api.remove_image(&reference, None::<RemoveImageOptions>, None).await {
            Err(error) if status_of(&error) == Some(409) => {
                let message = format!("snapshot {name} is in use: destroy its sandboxes first");
                Err(Failure::new(ErrorReason::SnapshotInUse, message).with("name", name))
            }
            removed => removed.not_found_as_none().or_engine_error("delete the snapshot").map(drop),
        }
    }
}

fn label(image: &ImageInspect) -> Option<&String> {
    image.config.as_ref()?.labels.as_ref()?.get(LABEL)
}

fn manifest_of(image: &ImageInspect) -> Option<Manifest> {
    Manifest::decode(label(image)?)
}

/// The snapshot's settings, and the platform that the engine has marked it with.
pub fn image_config(
    name: &str,
    image: Option<ImageInspect>,
    requested: &str,
) -> Result<(ImageConfig, String), Failure> {
    let found = image.as_ref().and_then(manifest_of).zip(image);
    let (Manifest { env, user, working_dir, platform, .. }, image) =
        found.ok_or_else(|| not_found(name))?;
    if !platform.is_empty() && !builds::satisfies(&platform, requested) {
        let problem =
            format!("snapshot {name} is for {platform}: name that, or leave the field out");
        return Err(Failure::invalid("platform", problem));
    }
    let config = ImageConfig {
        env: Some(env),
        user: Some(user),
        working_dir: Some(working_dir),
        ..Default::default()
    };
    Ok((config, builds::platform_of(&image, "")))
}

/// A snapshot cannot be used by its engine name or image id, which would bypass the owner check.
/// An operator makes it an ordinary image by giving it another tag.
pub fn is_private(image: &ImageInspect) -> bool {
    let mut tags = image.repo_tags.iter().flatten();
    label(image).is_some() && tags.all(|tag| tag.starts_with(REPOSITORY_PREFIX))
}

fn not_found(name: &str) -> Failure {
    let message = format!("you have no snapshot {name:?}: list your snapshots for their names");
    Failure::new(ErrorReason::SnapshotNotFound, message).with("name", name)
}
