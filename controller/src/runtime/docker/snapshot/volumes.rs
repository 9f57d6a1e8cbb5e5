//! A sandbox's own volumes, which both an export and a commit leave out.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, ErrorKind, Read, Seek, Write},
    path::{Path, PathBuf},
};

use bollard::{Docker, errors::Error, query_parameters::DownloadFromContainerOptions};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use sandgate_proto::limits::CHUNK_BYTES;
use sha2::{Digest, Sha256};
use tar::{Archive, Builder, EntryType, Header};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::runtime::Container;

/// A layer waits on the controller's disk, since the engine wants its size before its content.
const MAX_LAYER_BYTES: u64 = 1 << 30;
/// In a layer, this file hides all that the layers below have in its directory.
const OPAQUE_MARKER: &str = ".wh..wh..opq";

/// Its private methods block.
pub struct Volumes {
    api: Docker,
    container_id: String,
    /// Paths are relative to the root, as in an archive. An outer volume comes before an inner.
    own: BTreeSet<PathBuf>,
    /// The spec's host paths and named volumes.
    foreign: Vec<PathBuf>,
}

pub struct Layer {
    /// An uncompressed tar file that has no name.
    pub file: File,
    pub size: u64,
    pub digest: String,
}

impl Volumes {
    pub fn of(api: &Docker, container: &Container) -> Self {
        let relative = |path: &String| PathBuf::from(path.trim_start_matches('/'));
        let record = &container.record;
        Self {
            api: api.clone(),
            container_id: container.container_id.clone(),
            own: record.own_volumes.iter().map(relative).collect(),
            foreign: record.requested_spec.volumes.iter().map(|v| relative(&v.target)).collect(),
        }
    }

    /// Whether a layer of the volumes would also hold directories that are not theirs.
    pub fn have_parents(&self) -> bool {
        let mut parents = self.own.iter().filter_map(|own| own.parent());
        parents.any(|parent| parent != Path::new("") && !self.contain(parent))
    }

    /// One tar stream of the container's files and the volumes.
    pub fn with_export(self) -> BoxStream<'static, io::Result<Bytes>> {
        let export = self.api.export_container(&self.container_id);
        if self.own.is_empty() {
            return export.map_err(io::Error::other).boxed();
        }
        let (reader, writer) = tokio::io::duplex(CHUNK_BYTES);
        let (export, writer) = (blocking(export), SyncIoBridge::new(writer));
        let merging = tokio::task::spawn_blocking(move || {
            let mut out = Builder::new(BufWriter::with_capacity(CHUNK_BYTES, writer));
            copy(export, Path::to_owned, |path| self.contain(path), &mut out)?;
            self.append_to(&mut out)?;
            out.into_inner()?.flush()
        });
        // A failure must fail the upload: an archive that merely ends would be imported.
        let outcome = futures_util::stream::once(async { merging.await?.map(|()| Bytes::new()) });
        ReaderStream::with_capacity(reader, CHUNK_BYTES).chain(outcome).boxed()
    }

    /// A layer that replaces what the image has at each mount point, in a file in `dir`. None if
    /// the volumes are too large for one, or one is mounted through a symlink, which a layer's
    /// directory would replace.
    pub async fn into_layer(self, dir: PathBuf) -> io::Result<Option<Layer>> {
        match crate::disk::run_blocking(move || self.write_layer(&dir)).await {
            Err(error) if error.kind() == ErrorKind::FileTooLarge => Ok(None),
            layer => layer,
        }
    }

    fn write_layer(&self, dir: &Path) -> io::Result<Option<Layer>> {
        let file = BufWriter::with_capacity(CHUNK_BYTES, tempfile::tempfile_in(dir)?);
        let mut out = Builder::new(LayerWriter { file, size: 0, digest: Sha256::new() });
        // A directory that the layer only implied would lose its owner and mode.
        let directories: BTreeSet<_> = self.own.iter().flat_map(|own| own.ancestors()).collect();
        for path in directories.into_iter().filter(|path| *path != Path::new("")) {
            let mut archive = Archive::new(self.download(path));
            let first = archive.entries()?.next().transpose()?.map(|entry| entry.header().clone());
            let Some(mut header) = first.filter(|header| header.entry_type().is_dir()) else {
                return Ok(None);
            };
            if !self.contain(path) {
                out.append_data(&mut header, path, io::empty())?;
            }
        }
        self.append_to(&mut out)?;
        for own in &self.own {
            let mut header = Header::new_gnu();
            header.set_size(0);
            out.append_data(&mut header, own.join(OPAQUE_MARKER), io::empty())?;
        }
        let LayerWriter { file, size, digest } = out.into_inner()?;
        let mut file = file.into_inner()?;
        file.rewind()?;
        Ok(Some(Layer { file, size, digest: format!("sha256:{}", hex::encode(digest.finalize())) }))
    }

    fn contain(&self, path: &Path) -> bool {
        self.own.iter().any(|own| path.starts_with(own))
    }

    fn append_to(&self, out: &mut Builder<impl Write>) -> io::Result<()> {
        for own in &self.own {
            // Docker's archive of a volume includes whatever is mounted inside it.
            let mounts = self.own.iter().chain(&self.foreign);
            let inner: Vec<_> = mounts.filter(|at| *at != own && at.starts_with(own)).collect();
            let is_hidden = |path: &Path| inner.iter().any(|at| path.starts_with(at));
            // The archive's paths start with the last component of the mount point. For a stopped
            // container, Podman starts them with `/` instead.
            let locate = |path: &Path| match path.strip_prefix("/") {
                Ok(inside) => own.components().chain(inside.components()).collect(),
                Err(_) => own.with_file_name(path),
            };
            copy(self.download(own), locate, is_hidden, out)?;
        }
        Ok(())
    }

    fn download(&self, path: &Path) -> impl Read + use<> {
        let options = DownloadFromContainerOptions { path: format!("/{}", path.display()) };
        blocking(self.api.download_from_container(&self.container_id, Some(options)).boxed())
    }
}

struct LayerWriter {
    file: BufWriter<File>,
    size: u64,
    digest: Sha256,
}

impl Write for LayerWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        if self.size > MAX_LAYER_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.digest.update(bytes);
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn blocking(
    chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
) -> SyncIoBridge<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>> {
    SyncIoBridge::new(StreamReader::new(chunks.map_err(io::Error::other).boxed()))
}

fn copy(
    archive: impl Read,
    locate: impl Fn(&Path) -> PathBuf,
    is_hidden: impl Fn(&Path) -> bool,
    out: &mut Builder<impl Write>,
) -> io::Result<()> {
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = locate(&entry.path()?);
        if is_hidden(&path) {
            continue;
        }
        let mut header = entry.header().clone();
        header.set_size(entry.size());
        let attributes = entry.pax_extensions()?.into_iter().flatten().flatten();
        let attributes = attributes.filter_map(|pair| Some((pair.key().ok()?, pair.value_bytes())));
        out.append_pax_extensions(attributes.filter(|(key, _)| key.starts_with("SCHILY.xattr.")))?;
        match entry.link_name()? {
            Some(target) if header.entry_type() == EntryType::Link => {
                out.append_link(&mut header, path, locate(&target))?;
            }
            Some(target) => out.append_link(&mut header, path, target)?,
            None => out.append_data(&mut header, path, entry)?,
        }
    }
    Ok(())
}
