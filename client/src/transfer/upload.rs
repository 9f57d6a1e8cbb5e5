//! Uploads from disk: a file through PutFiles, and a tree through PutArchive.

use std::{
    ffi::OsStr,
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use sandgate_proto::{limits::CHUNK_BYTES, v1};
use tokio::{fs, io::AsyncReadExt, sync::mpsc, task::spawn_blocking, try_join};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    ByteCounter, PERMISSION_BITS, Progress, Transfer, entry_path, finish_tree, join, pack::pack,
    record_failure, special_file_error,
};
use crate::{Error, Result, error::required};

impl Transfer {
    /// Makes `remote` a copy of `local`, and makes its parents.
    pub async fn upload(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        let local = local.as_ref();
        let read_error = |error| Error::local("read", local, error);
        let metadata = fs::metadata(local).await.map_err(read_error)?;
        if metadata.is_file() {
            let mode = metadata.permissions().mode() & PERMISSION_BITS;
            self.sandbox.retry_transfer(|sent| self.put_file(local, remote, mode, sent)).await
        } else if !metadata.is_dir() {
            Err(read_error(special_file_error()))
        } else if self.recursive {
            self.upload_tree(local, remote).await
        } else {
            Err(read_error(io::ErrorKind::IsADirectory.into()))
        }
    }

    /// If this fails or is dropped before the last part, the sandbox keeps its old file.
    async fn put_file(
        &self,
        local: &Path,
        remote: &str,
        mode: u32,
        sent: ByteCounter,
    ) -> Result<Progress> {
        let read_error = |error| Error::local("read", local, error);
        let mut file = fs::File::open(local).await.map_err(read_error)?;
        let (requests, receiver) = mpsc::channel(1);
        let send = async move {
            let mut header = Some(v1::EntryHeader {
                path: remote.into(),
                mode: Some(mode),
                ..Default::default()
            });
            let mut progress = Progress::default();
            while progress.entries == 0 {
                let mut data = Vec::with_capacity(CHUNK_BYTES);
                let mut chunk = (&mut file).take(CHUNK_BYTES as u64);
                let length = chunk.read_to_end(&mut data).await.map_err(read_error)?;
                let (data, last) = (data.into(), length < CHUNK_BYTES);
                let parts = vec![v1::EntryPart { header: header.take(), data, last, error: None }];
                let request = v1::PutFilesRequest {
                    sandbox_id: self.sandbox.id().into(),
                    parts,
                    user: self.sandbox.user().into(),
                };
                if requests.send(request).await.is_err() {
                    // The call has ended, and its answer says why.
                    break;
                }
                sent.add(length);
                progress = Progress { entries: last.into(), bytes: progress.bytes + length as u64 };
                (self.on_progress)(progress);
            }
            Ok::<_, Error>(progress)
        };
        let mut files = self.sandbox.transport().files();
        let call = async { Ok(files.put_files(ReceiverStream::new(receiver)).await?.into_inner()) };
        let (progress, mut response) = try_join!(send, call)?;
        match response.failures.pop() {
            Some(failure) => Err(Error::of_entry(remote, failure.error)),
            None => Ok(progress),
        }
    }

    async fn upload_tree(&self, local: &Path, remote: &str) -> Result<Progress> {
        let (mut skipped, mut failures) = (Vec::new(), Vec::new());
        loop {
            let put = |sent| self.put_archive(local, remote, &skipped, sent);
            match self.sandbox.retry_transfer(put).await {
                Ok((progress, more_failures)) => {
                    failures.extend(more_failures);
                    return finish_tree(progress, failures);
                }
                // An archive cannot take back a file that failed halfway, so send one without it.
                Err(Error::Local { action, path, cause }) if path != local => {
                    record_failure(&mut failures, Error::local(action, &path, cause))?;
                    skipped.push(path);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns what was sent, and the entries that failed on either side.
    async fn put_archive(
        &self,
        local: &Path,
        remote: &str,
        skipped: &[PathBuf],
        sent: ByteCounter,
    ) -> Result<(Progress, Vec<Error>)> {
        let (chunk_sender, mut chunks) = mpsc::channel(1);
        let (root, skipped) = (local.to_owned(), skipped.to_vec());
        let packing = spawn_blocking(move || pack(&root, &skipped, chunk_sender));

        let (requests, receiver) = mpsc::channel(1);
        let send = async move {
            while let Some((data, progress)) = chunks.recv().await {
                sent.add(data.len());
                let request = v1::PutArchiveRequest {
                    sandbox_id: self.sandbox.id().into(),
                    path: remote.into(),
                    data,
                    user: self.sandbox.user().into(),
                };
                if requests.send(request).await.is_err() {
                    // The call has ended, and its answer says why.
                    drop(chunks);
                    return Ok(join(packing).await.ok());
                }
                (self.on_progress)(progress);
            }
            join(packing).await.map(Some)
        };
        let mut files = self.sandbox.transport().files();
        let call =
            async { Ok(files.put_archive(ReceiverStream::new(receiver)).await?.into_inner()) };
        let (packed, response) = try_join!(send, call)?;

        let (progress, mut failures) = required(packed, "result for the end of the archive")?;
        failures.extend(response.failures.into_iter().map(|failure| {
            let path = entry_path(Path::new(remote), OsStr::from_bytes(&failure.name).as_ref());
            Error::of_entry(path.display(), failure.error)
        }));
        Ok((progress, failures))
    }
}
