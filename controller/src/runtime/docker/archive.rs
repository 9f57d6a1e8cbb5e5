//! Files in a container that has no guest yet, through the engine's archive calls.

use std::io::Read;

use bollard::{
    body_full,
    errors::Error,
    query_parameters::{
        ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions,
    },
};
use futures_util::TryStreamExt;
use sandgate_proto::Failure;
use tar::{Builder, EntryType, Header};

use super::{
    Docker,
    errors::{EngineResult, is_unreachable, status_of},
};

/// An image is untrusted, and its files may have any size.
const MAX_READ_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileOwner {
    pub uid: u64,
    pub gid: u64,
}

/// A tar whose entries have mode 0755, unless a method says otherwise.
pub struct Archive(Builder<Vec<u8>>);

impl Archive {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(self, name: &str, owner: FileOwner, content: &[u8]) -> Self {
        self.add(name, header(EntryType::Regular, owner, content.len()), content)
    }

    /// Root's, and not executable.
    pub fn data_file(self, name: &str, content: &[u8]) -> Self {
        let mut header = header(EntryType::Regular, FileOwner::default(), content.len());
        header.set_mode(0o644);
        self.add(name, header, content)
    }

    pub fn directory(self, name: &str, owner: FileOwner) -> Self {
        self.add(name, header(EntryType::Directory, owner, 0), &[])
    }

    pub async fn upload(self, api: &bollard::Docker, id: &str, dir: &str) -> Result<(), Error> {
        let options = UploadToContainerOptions { path: dir.to_owned(), ..Default::default() };
        let body = body_full(self.0.into_inner().expect("memory can be written").into());
        api.upload_to_container(id, Some(options), body).await
    }

    fn add(mut self, name: &str, mut header: Header, content: &[u8]) -> Self {
        self.0.append_data(&mut header, name, content).expect("the name is relative and normal");
        self
    }
}

fn header(kind: EntryType, owner: FileOwner, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_uid(owner.uid);
    header.set_gid(owner.gid);
    header.set_size(size as u64);
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    header
}

impl Docker {
    pub(super) async fn upload(
        &self,
        id: &str,
        dir: &str,
        archive: Archive,
    ) -> Result<(), Failure> {
        archive.upload(&self.api, id, dir).await.or_start_failed(&format!("write to {dir:?}"))
    }

    pub(super) async fn exists(&self, id: &str, path: &str) -> Result<bool, Failure> {
        let options = ContainerArchiveInfoOptions { path: path.to_owned() };
        match self.api.get_container_archive_info(id, Some(options)).await.not_found_as_none() {
            // The engine found it, and bollard could not read the description.
            Err(error) if status_of(&error).is_none() && !is_unreachable(&error) => Ok(true),
            found => Ok(found.or_start_failed(&format!("look for {path:?}"))?.is_some()),
        }
    }

    /// Empty if the file is missing.
    pub(super) async fn read_text(&self, id: &str, path: &str) -> Result<String, Failure> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let mut chunks = Box::pin(self.api.download_from_container(id, Some(options)));
        let mut archive = Vec::new();
        while archive.len() < MAX_READ_BYTES
            && let Some(Some(chunk)) =
                chunks.try_next().await.not_found_as_none().or_engine_error("read a file")?
        {
            archive.extend(chunk);
        }
        let mut content = Vec::new();
        let mut archive = tar::Archive::new(archive.as_slice());
        if let Some(Ok(mut entry)) = archive.entries().ok().and_then(|mut entries| entries.next()) {
            entry.read_to_end(&mut content).expect("memory can be read");
        }
        Ok(String::from_utf8_lossy(&content).into_owned())
    }
}
