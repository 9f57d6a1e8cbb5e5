//! One tar stream of a container's files and its own volumes, which an export leaves out.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use bollard::{Docker, errors::Error, query_parameters::DownloadFromContainerOptions};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use sandgate_proto::limits::CHUNK_BYTES;
use tar::{Archive, Builder, EntryType};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

pub fn files(api: &Docker, id: &str, volumes: &[String]) -> BoxStream<'static, io::Result<Bytes>> {
    let export = api.export_container(id);
    if volumes.is_empty() {
        return export.map_err(io::Error::other).boxed();
    }
    let export = blocking(export);
    let download = |path: &String| {
        let options = DownloadFromContainerOptions { path: path.clone() };
        (path.clone(), blocking(api.download_from_container(id, Some(options))))
    };
    let volumes: Vec<_> = volumes.iter().map(download).collect();
    let (reader, writer) = tokio::io::duplex(CHUNK_BYTES);
    let writer = SyncIoBridge::new(writer);
    let merging = tokio::task::spawn_blocking(move || merge(export, volumes, writer));
    // A failure must fail the upload: an archive that merely ends would be imported.
    let outcome = futures_util::stream::once(async { merging.await?.map(|()| Bytes::new()) });
    ReaderStream::with_capacity(reader, CHUNK_BYTES).chain(outcome).boxed()
}

fn blocking(chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static) -> impl Read {
    SyncIoBridge::new(StreamReader::new(chunks.map_err(io::Error::other).boxed()))
}

fn merge(export: impl Read, volumes: Vec<(String, impl Read)>, out: impl Write) -> io::Result<()> {
    let mut out = Builder::new(io::BufWriter::with_capacity(CHUNK_BYTES, out));
    let is_hidden = |path: &Path| {
        volumes.iter().any(|(target, _)| Path::new("/").join(path).starts_with(target))
    };
    copy(export, Path::new(""), is_hidden, &mut out)?;
    for (target, archive) in volumes {
        // The paths in a volume's archive start with the last component of its mount point.
        let parent = Path::new(target.trim_start_matches('/')).parent().unwrap_or(Path::new(""));
        copy(archive, parent, |_| false, &mut out)?;
    }
    out.into_inner()?.flush()
}

fn copy(
    archive: impl Read,
    parent: &Path,
    is_hidden: impl Fn(&Path) -> bool,
    out: &mut Builder<impl Write>,
) -> io::Result<()> {
    for entry in Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = parent.join(entry.path()?);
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
                out.append_link(&mut header, path, parent.join(target))?;
            }
            Some(target) => out.append_link(&mut header, path, target)?,
            None => out.append_data(&mut header, path, entry)?,
        }
    }
    Ok(())
}
