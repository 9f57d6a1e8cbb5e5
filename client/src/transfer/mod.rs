//! Files and trees, to and from a sandbox.

mod destination;
#[cfg(test)]
mod destination_tests;
mod in_memory;
mod local_dir;
mod packer;
mod source;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};
use tokio::{sync::mpsc, task::spawn_blocking};
use tokio_stream::wrappers::ReceiverStream;

use self::{destination::Destination, source::Source};
use crate::{
    Error, Result, Sandbox,
    limits::MAX_FAILED_ENTRIES,
    transport::{Repeat, Replies},
};

/// What a transfer has moved. It starts again from zero if the connection breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Files, directories and links.
    pub entries: u64,
    pub bytes: u64,
}

type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// A copy between this machine's disk and a sandbox. It streams, keeps permission bits and links,
/// and replaces each file only once that is whole.
#[must_use]
pub struct Transfer {
    sandbox: Sandbox,
    recursive: bool,
    observer: Observer,
}

impl Sandbox {
    /// A copy with options.
    pub fn transfer(&self) -> Transfer {
        Transfer { sandbox: self.clone(), recursive: false, observer: Arc::new(drop) }
    }

    /// Copies a local file to the path `remote`.
    pub async fn upload(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        self.transfer().upload(local, remote).await
    }

    /// Copies what a local directory holds into the directory `remote`.
    pub async fn upload_dir(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        self.transfer().recursive(true).upload(as_directory(local.as_ref()), remote).await
    }

    /// Copies a file to the path `local`.
    pub async fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        self.transfer().download(remote, local).await
    }

    /// Copies what a directory holds into the directory `local`.
    pub async fn download_dir(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        let remote = as_directory(Path::new(remote));
        self.transfer().recursive(true).download(&remote.to_string_lossy(), local).await
    }
}

/// With a slash at its end, which the path of a file cannot have. An empty path stays empty.
fn as_directory(path: &Path) -> PathBuf {
    path.join("")
}

impl Transfer {
    /// Without this, a directory is an error.
    pub fn recursive(mut self, recursive: bool) -> Self {
        self.recursive = recursive;
        self
    }

    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.observer = Arc::new(observer);
        self
    }

    /// Makes `remote` a copy of `local`, and makes its parents.
    pub async fn upload(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        let local = local.as_ref();
        let found = tokio::fs::metadata(local).await;
        let is_tree = found.map_err(|error| Error::local("read", local, error))?.is_dir();
        if is_tree && !self.recursive {
            return Err(Error::local("read", local, std::io::ErrorKind::IsADirectory));
        }
        let source = Source {
            sandbox_id: self.sandbox.id().to_owned(),
            local: local.to_owned(),
            remote: remote.to_owned(),
            observer: self.observer.clone(),
        };
        let transport = self.sandbox.transport();
        let put = || async {
            let (sender, receiver) = mpsc::channel(2);
            let source = source.clone();
            let reading = spawn_blocking(move || source.send(sender));
            // A stream that ends early leaves the sandbox's file as it was.
            let response = transport.files().put_files(ReceiverStream::new(receiver)).await?;
            let sent = joined(reading).await?;
            sent.conclude(response.into_inner(), remote)
        };
        let (progress, mut failures) = transport.attempt(Repeat::Freely, put).await?;
        match failures.len() {
            0 => Ok(progress),
            _ if is_tree => Err(Error::Incomplete(failures)),
            _ => Err(failures.swap_remove(0)),
        }
    }

    /// Makes `local` a copy of `remote`, and makes its parents. Whatever the sandbox sends,
    /// nothing is written outside `local`, no link is followed, and no setuid bit is set.
    pub async fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        let request = v1::GetFilesRequest {
            sandbox_id: self.sandbox.id().into(),
            paths: vec![remote.into()],
            recursive: self.recursive,
            ..Default::default()
        };
        let transport = self.sandbox.transport();
        let mut destination = Destination::new(local.as_ref(), remote, self.recursive);
        let mut retry = transport.retry(Repeat::Freely);
        loop {
            let error = match transport.files().get_files(request.clone()).await {
                Err(status) => status.into(),
                Ok(response) => {
                    let mut replies = Replies::from(response);
                    loop {
                        let parts = match replies.next().await {
                            Ok(Some(reply)) => reply.parts,
                            Ok(None) => {
                                return joined(spawn_blocking(|| destination.finish())).await;
                            }
                            Err(error) => break error,
                        };
                        let write = move || destination.write(parts).map(|()| destination);
                        destination = joined(spawn_blocking(write)).await?;
                        (self.observer)(destination.progress());
                    }
                }
            };
            destination.begin_again();
            transport.recover(&mut retry, error).await?;
        }
    }
}

async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(cancelled)) => Err(Error::Disconnected(cancelled.to_string())),
    }
}

/// Notes an entry's failure, and gives up once there are too many.
fn note_failure(failures: &mut Vec<Error>, error: Error) -> Result<()> {
    if failures.len() == MAX_FAILED_ENTRIES {
        let message =
            format!("gave up after {MAX_FAILED_ENTRIES} failed entries, such as: {error}");
        return Err(Failure::new(ErrorReason::LimitExceeded, message).into());
    }
    failures.push(error);
    Ok(())
}

fn broken(problem: &str) -> Error {
    Error::Protocol(format!("the sandbox sent {problem}"))
}
