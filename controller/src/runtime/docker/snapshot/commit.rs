//! Saves a sandbox as new layers on top of its image's.
//!
//! A commit copies the container's configuration into the image, and that holds `env`, the record
//! and the guest. So the commit only makes the layer. The snapshot is then loaded with a
//! configuration of its own, and the engine finds that it already has the layers.

use std::{collections::HashMap, io, mem};

use bollard::{
    errors::Error,
    models::{ContainerConfig, ImageInspect},
    query_parameters::{CommitContainerOptions, ImportImageOptions},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandgate_proto::{Failure, guest::CONFIG_VARIABLE, limits::CHUNK_BYTES, v1::ErrorReason};
use serde_json::{Value, json};
use tar::{Builder, Header};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};
use tokio_util::io::ReaderStream;

use super::{
    LABEL, Manifest, SAVE_TIMEOUT, not_kept,
    save::Source,
    volumes::{Layer, Volumes},
};
use crate::{
    disk,
    runtime::docker::{
        Docker,
        errors::{EngineResult, is_disk_full, status_of},
    },
};

/// Docker refuses an image with more than 125 layers, and each layer slows a lookup.
const MAX_LAYERS: usize = 100;
const TAR_END: [u8; 1024] = [0; 1024];

impl Docker {
    /// Returns false, having saved nothing, if this sandbox needs an export.
    pub(super) async fn save_layers(
        &self,
        source: &Source<'_>,
        manifest: &Manifest,
        reference: &str,
    ) -> Result<bool, Failure> {
        let container = source.container;
        let has_volumes = !container.record.own_volumes.is_empty();
        let count = layers(&source.image).len();
        if count == 0 || count + 1 + usize::from(has_volumes) > MAX_LAYERS {
            return Ok(false);
        }
        // This store loads only whole images. But it keeps no copy of the container's
        // configuration, so a commit that overrides each value will do. None can undo a VOLUME.
        if self.host.has_containerd_image_store() {
            if has_volumes || !source.base.volumes.as_deref().unwrap_or_default().is_empty() {
                return Ok(false);
            }
            let config = overrides(&source.labels, manifest);
            return self.commit(source, reference, None, config).await.map(|()| true);
        }
        let (mut top, mut _permit) = (None, None);
        if has_volumes {
            let volumes = Volumes::of(&self.api, container);
            // Podman's archives give every file to the container's user.
            if self.host.is_podman && volumes.have_parents() {
                return Ok(false);
            }
            _permit = Some(self.volume_layers.acquire().await);
            let layer = volumes.into_layer(self.state_dir.clone()).await;
            top = layer.or_else(|error| match error.downcast::<Error>() {
                Ok(error) => Err(error).or_engine_error("read a volume"),
                Err(error) => Err(disk::Error::new("copy a volume to", &self.state_dir, error)
                    .into_failure(ErrorReason::Internal)),
            })?;
            if top.is_none() {
                return Ok(false);
            }
        }
        // The label keeps callers from using the commit, and lets the sweep find it.
        let temporary = self.temporary_reference();
        let label = Some(format!("LABEL {LABEL}=commit"));
        let saved = async {
            self.commit(source, &temporary, label, ContainerConfig::default()).await?;
            let committed = self.image(&temporary).await?.ok_or_else(not_kept)?;
            let created = OffsetDateTime::from(self.now()).format(&Rfc3339).unwrap_or_default();
            let mut digests = layers(&committed).to_vec();
            digests.extend(top.iter().map(|layer| layer.digest.clone()));
            let config = image_json(&source.image, manifest, &digests, &created);
            let archive = archive(reference, &config, digests.len(), top);
            let options = ImportImageOptions { quiet: true, ..Default::default() };
            let api = self.api.clone().with_timeout(SAVE_TIMEOUT);
            let load = api.import_image_stream(options, archive, None);
            load.try_for_each(|_| async { Ok(()) }).await.or_engine_error("save the snapshot")
        };
        let saved = saved.await;
        self.remove_temporary(temporary).await;
        saved.map(|()| true)
    }

    /// A pause holds up the sandbox's other calls, so only a second attempt has one. Docker fails
    /// without it if a file shrinks while it is read.
    async fn commit(
        &self,
        source: &Source<'_>,
        reference: &str,
        changes: Option<String>,
        config: ContainerConfig,
    ) -> Result<(), Failure> {
        let (repo, tag) = reference.rsplit_once(':').expect("our references have a tag");
        let options = CommitContainerOptions {
            container: Some(source.container.container_id.clone()),
            repo: Some(repo.into()),
            tag: Some(tag.into()),
            pause: false,
            changes,
            ..Default::default()
        };
        let api = self.api.clone().with_timeout(SAVE_TIMEOUT);
        let committed = match api.commit_container(options.clone(), config.clone()).await {
            Err(error) if status_of(&error) == Some(500) && !is_disk_full(&error) => {
                let _paused = self.paused_for_commit.hold(&source.container.container_id);
                api.commit_container(CommitContainerOptions { pause: true, ..options }, config)
                    .await
            }
            committed => committed,
        };
        committed.or_engine_error("save the snapshot").map(drop)
    }
}

fn layers(image: &ImageInspect) -> &[String] {
    image.root_fs.as_ref().and_then(|root| root.layers.as_deref()).unwrap_or_default()
}

/// Docker takes from the container each label and variable that this lacks, and each empty text.
fn overrides(container_labels: &HashMap<String, String>, manifest: &Manifest) -> ContainerConfig {
    let base = manifest.base_config();
    let or = |text: Option<String>, default: &str| {
        Some(text.filter(|text| !text.is_empty()).unwrap_or_else(|| default.into()))
    };
    let blanks = container_labels.keys().map(|key| (key.clone(), String::new()));
    ContainerConfig {
        labels: Some(blanks.chain([(LABEL.into(), manifest.encode())]).collect()),
        env: Some([&manifest.env[..], &[format!("{CONFIG_VARIABLE}=")]].concat()),
        entrypoint: Some(base.entrypoint.unwrap_or_default()),
        cmd: base.cmd,
        user: or(base.user, "0"),
        working_dir: or(base.working_dir, "/"),
        stop_signal: base.stop_signal,
        ..Default::default()
    }
}

/// The history is new, so that no engine takes the image for a child of another. Each snapshot can
/// then be deleted by itself.
fn image_json(
    from: &ImageInspect,
    manifest: &Manifest,
    digests: &[String],
    created: &str,
) -> Value {
    let base = manifest.base_config();
    json!({
        "created": created,
        "os": from.os,
        "architecture": from.architecture,
        "variant": from.variant,
        "config": {
            "Env": base.env,
            "Entrypoint": base.entrypoint,
            "Cmd": base.cmd,
            "StopSignal": base.stop_signal,
            "User": base.user,
            "WorkingDir": base.working_dir,
            "Labels": {LABEL: manifest.encode()},
        },
        "rootfs": {"type": "layers", "diff_ids": digests},
        "history": vec![json!({"created": created, "comment": manifest.name}); digests.len()],
    })
}

/// In the format of `docker save`, with an empty file for each layer that the engine has.
fn archive(
    reference: &str,
    config: &Value,
    layer_count: usize,
    top: Option<Layer>,
) -> impl Stream<Item = io::Result<Bytes>> + use<> {
    let names: Vec<_> = (0..layer_count).map(|index| format!("{index}.tar")).collect();
    let index = json!([{"Config": "config.json", "RepoTags": [reference], "Layers": names}]);
    let mut head = Builder::new(Vec::new());
    let mut add = |name: &str, size: u64, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_mode(0o600);
        header.set_size(size);
        head.append_data(&mut header, name, content).expect("memory can be written");
    };
    for (name, document) in [("manifest.json", &index), ("config.json", config)] {
        let text = document.to_string();
        add(name, text.len() as u64, text.as_bytes());
    }
    // The last header is followed by the top layer, which as a tar file needs no padding.
    for (index, name) in names.iter().enumerate() {
        let size = top.as_ref().filter(|_| index + 1 == layer_count).map_or(0, |top| top.size);
        add(name, size, &[]);
    }
    let content = top.map(|top| tokio::fs::File::from_std(top.file));
    let content = stream::iter(content).flat_map(|f| ReaderStream::with_capacity(f, CHUNK_BYTES));
    stream::iter([Ok(mem::take(head.get_mut()).into())])
        .chain(content)
        .chain(stream::iter([Ok(Bytes::from_static(&TAR_END))]))
}
