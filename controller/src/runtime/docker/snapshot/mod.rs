//! Snapshots are images, made by export and import: a commit would leave out the volumes and
//! keep the variables.

mod merge;

use std::time::{Duration, SystemTime};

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
    Docker,
    errors::{EngineResult, status_of},
};
use crate::{
    model::{Identity, Name, Scope},
    runtime::{Container, QualifiedName},
    spec::SNAPSHOT_SCHEME,
};

const LABEL: &str = "sandgate.snapshot";
const REPOSITORY_PREFIX: &str = "localhost/sandgate-snapshots/";
const VERSION: u32 = 1;
/// The engine answers only when it has the whole archive.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(3600);

/// What an export loses. It is stored as hex JSON, because an import reads its label as a line
/// of a Dockerfile.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    owner: String,
    name: String,
    /// The image's own variables, and none of the spec's.
    env: Vec<String>,
    user: String,
    working_dir: String,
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

    pub(super) async fn take_snapshot(
        &self,
        container: &Container,
        owner: &Identity,
        name: &Name,
    ) -> Result<Snapshot, Failure> {
        let record = &container.record;
        let details = self.details(&container.container_id).await?;
        let config =
            details.and_then(|details| details.config).ok_or_else(|| record.id.not_found())?;
        let mut env = config.env.unwrap_or_default();
        env.retain(|entry| entry.split('=').next() != Some(CONFIG_VARIABLE));
        let manifest = Manifest {
            version: VERSION,
            owner: owner.to_string(),
            name: name.to_string(),
            env,
            user: record.user.clone(),
            working_dir: record.working_dir.clone(),
        };
        let label = hex::encode(serde_json::to_vec(&manifest).expect("a manifest is plain text"));
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(self.snapshot_reference(owner.as_str(), name.as_str())),
            changes: vec![format!("LABEL {LABEL}={label}")],
            ..Default::default()
        };
        let files = merge::files(&self.api, &container.container_id, &record.own_volumes);
        let api = self.api.clone().with_timeout(IMPORT_TIMEOUT);
        let import = api.create_image(Some(options), Some(body_try_stream(files)), None);
        import.try_for_each(|_| async { Ok(()) }).await.doing("save the snapshot")?;

        let saved = self.snapshots(&Scope::Owner(owner.clone())).await?;
        saved.into_iter().find(|snapshot| snapshot.name == name.as_str()).ok_or_else(|| {
            Failure::new(
                ErrorReason::EngineError,
                "the engine did not keep the snapshot: check its disk",
            )
        })
    }

    pub(super) async fn snapshots(&self, scope: &Scope) -> Result<Vec<Snapshot>, Failure> {
        let filters = Some([("label".to_owned(), vec![LABEL.to_owned()])].into());
        let images =
            self.api.list_images(Some(ListImagesOptions { filters, ..Default::default() }));
        let snapshots = images.await.doing("list images")?.into_iter().filter_map(|image| {
            let Manifest { owner, name, .. } = Manifest::decode(image.labels.get(LABEL)?)?;
            let is_visible = scope.includes(&Identity::parse(&owner).ok()?)
                && image.repo_tags.contains(&self.snapshot_reference(&owner, &name));
            let created_at =
                SystemTime::UNIX_EPOCH + Duration::from_secs(image.created.unsigned_abs());
            is_visible.then(|| Snapshot {
                image: format!("{SNAPSHOT_SCHEME}{name}"),
                name,
                owner,
                size_bytes: image.size.unsigned_abs(),
                created_at: Some(created_at.into()),
            })
        });
        let mut snapshots: Vec<_> = snapshots.collect();
        snapshots.sort_by(|a, b| (&a.owner, &a.name).cmp(&(&b.owner, &b.name)));
        Ok(snapshots)
    }

    /// Never by force, with which Podman removes the containers that use the image too.
    pub(super) async fn remove_snapshot(
        &self,
        owner: &Identity,
        name: &Name,
    ) -> Result<(), Failure> {
        let reference = self.snapshot_reference(owner.as_str(), name.as_str());
        match self.api.remove_image(&reference, None::<RemoveImageOptions>, None).await {
            Err(error) if status_of(&error) == Some(409) => {
                let message = format!("snapshot {name} is in use: destroy its sandboxes first");
                Err(Failure::new(ErrorReason::SnapshotInUse, message).with("name", name))
            }
            removed => removed.not_found_as_none().doing("delete the snapshot").map(drop),
        }
    }
}

fn label(image: &ImageInspect) -> Option<&String> {
    image.config.as_ref()?.labels.as_ref()?.get(LABEL)
}

pub fn image_config(name: &str, image: Option<ImageInspect>) -> Result<ImageConfig, Failure> {
    let manifest = image.as_ref().and_then(label).and_then(|label| Manifest::decode(label));
    let Manifest { env, user, working_dir, .. } = manifest.ok_or_else(|| not_found(name))?;
    Ok(ImageConfig {
        env: Some(env),
        user: Some(user),
        working_dir: Some(working_dir),
        ..Default::default()
    })
}

/// A snapshot is its owner's, whatever name or id of the engine's it is asked for by, until
/// someone with the engine's socket gives it another tag.
pub fn is_private(image: &ImageInspect) -> bool {
    let mut tags = image.repo_tags.iter().flatten();
    label(image).is_some() && tags.all(|tag| tag.starts_with(REPOSITORY_PREFIX))
}

fn not_found(name: &str) -> Failure {
    let message = format!("you have no snapshot {name:?}: list your snapshots for their names");
    Failure::new(ErrorReason::SnapshotNotFound, message).with("name", name)
}
