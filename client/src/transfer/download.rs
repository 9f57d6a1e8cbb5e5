//! Downloads to disk: a file through GetFiles, and a tree through GetArchive. A tar archive states
//! each size in advance, so GetFiles is better for a file that changes or is in `/proc`.

use std::{
    io::{self, Write},
    iter,
    path::Path,
    sync::{Arc, Mutex},
};

use sandgate_proto::v1::{self, ErrorReason};
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{
    ByteCounter, PERMISSION_BITS, Progress, ProgressCallback, Transfer, join,
    local_dir::open_parent_of_file, unpack::Unpacker,
};
use crate::{Error, Result, error::required, transport::ResponseStream};

impl Transfer {
    /// Makes `local` a copy of `remote`, and makes its parents. Whatever the sandbox sends,
    /// nothing is written outside `local`, no link is followed, and no setuid bit is set.
    pub async fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        let local = local.as_ref();
        match self.sandbox.retry_transfer(|received| self.get_file(remote, local, received)).await {
            Err(error) if self.recursive && error.reason() == Some(ErrorReason::IsDirectory) => {}
            outcome => return outcome,
        }
        let unpacker = Arc::new(Mutex::new(Unpacker::new(local, remote, self.on_progress.clone())));
        let get = |received| self.get_archive(remote, unpacker.clone(), received);
        self.sandbox.retry_transfer(get).await
    }

    async fn get_file(
        &self,
        remote: &str,
        local: &Path,
        received: ByteCounter,
    ) -> Result<Progress> {
        let request = v1::GetFilesRequest {
            sandbox_id: self.sandbox.id().into(),
            paths: vec![remote.into()],
            user: self.sandbox.user().into(),
            ..Default::default()
        };
        let response = self.sandbox.transport().files().get_files(request).await?;
        let (remote, local) = (remote.to_owned(), local.to_owned());
        let on_progress = self.on_progress.clone();
        write_on_thread(response.into(), move |messages| {
            let parts = messages.flat_map(|message| message.parts);
            let parts = parts.inspect(|part| received.add(part.data.len()));
            write_file(&remote, &local, parts, &on_progress)
        })
        .await
    }

    async fn get_archive(
        &self,
        remote: &str,
        unpacker: Arc<Mutex<Unpacker>>,
        received: ByteCounter,
    ) -> Result<Progress> {
        let request = v1::GetArchiveRequest {
            sandbox_id: self.sandbox.id().into(),
            path: remote.into(),
            user: self.sandbox.user().into(),
        };
        let response = self.sandbox.transport().files().get_archive(request).await?;
        write_on_thread(response.into(), move |messages| {
            unpacker.lock().unwrap().unpack(messages.inspect(|next| received.add(next.data.len())))
        })
        .await
    }
}

/// Passes a call's messages to `write`, which blocks and so runs on a thread of its own.
async fn write_on_thread<M: Send + 'static>(
    mut messages: ResponseStream<M>,
    write: impl FnOnce(&mut dyn Iterator<Item = M>) -> Result<Progress> + Send + 'static,
) -> Result<Progress> {
    let (sender, mut receiver) = mpsc::channel(1);
    let writing = spawn_blocking(move || write(&mut iter::from_fn(|| receiver.blocking_recv())));
    let receive = async move {
        while let Some(message) = messages.next().await? {
            if sender.send(message).await.is_err() {
                // The writer has ended, and its result says why.
                break;
            }
        }
        Result::<()>::Ok(())
    };
    let call_result = receive.await;
    // Wait even after a failed call, so that the partial file is gone before this returns.
    let write_result = join(writing).await;
    call_result.and(write_result)
}

pub(super) fn write_file(
    remote: &str,
    local: &Path,
    mut parts: impl Iterator<Item = v1::EntryPart>,
    on_progress: &ProgressCallback,
) -> Result<Progress> {
    let first = required(parts.next(), "file")?;
    if first.error.is_some() {
        return Err(Error::of_entry(remote, first.error));
    }
    let mode = first.header.as_ref().and_then(|header| header.mode).unwrap_or(0o644);
    let mut progress = Progress::default();
    let written = open_parent_of_file(local).and_then(|(parent, name)| {
        parent.replace_with_file(name, mode & PERMISSION_BITS, |file| {
            for part in iter::once(first).chain(parts) {
                if part.error.is_some() {
                    return Err(io::Error::other(Error::of_entry(remote, part.error)));
                }
                file.write_all(&part.data)?;
                progress.bytes += part.data.len() as u64;
                progress.entries = part.last.into();
                on_progress(progress);
            }
            required((progress.entries == 1).then_some(()), "last part").map_err(io::Error::other)
        })
    });
    let local_error = |error| Error::local("write", local, error);
    written.map(|()| progress).map_err(|error| error.downcast().unwrap_or_else(local_error))
}
