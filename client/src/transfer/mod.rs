//! Copies of files and trees, to and from a sandbox.

mod download;
mod in_memory;
mod local_dir;
mod pack;
mod unpack;
#[cfg(test)]
mod unpack_tests;
mod upload;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::task::{JoinError, JoinHandle};

use crate::{
    Error, Result, Sandbox,
    limits::{MAX_FAILED_ENTRIES, MAX_TRANSFER_WINDOW_RENEWALS, MIN_TRANSFER_PROGRESS_BYTES},
};

/// Leaves out setuid, setgid and sticky.
const PERMISSION_BITS: u32 = 0o777;

/// How much a transfer has copied. It starts again from zero if the connection breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Files, directories and links.
    pub entries: u64,
    pub bytes: u64,
}

type ProgressCallback = Arc<dyn Fn(Progress) + Send + Sync>;

/// A copy between this machine's disk and a sandbox. It streams, keeps permission bits and links,
/// and replaces a file only when all of the new content has arrived.
#[must_use]
pub struct Transfer {
    sandbox: Sandbox,
    recursive: bool,
    on_progress: ProgressCallback,
}

impl Transfer {
    /// Without this, a directory is an error.
    pub fn recursive(mut self, recursive: bool) -> Self {
        self.recursive = recursive;
        self
    }

    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(observer);
        self
    }
}

impl Sandbox {
    /// A copy with options.
    pub fn transfer(&self) -> Transfer {
        Transfer { sandbox: self.clone(), recursive: false, on_progress: Arc::new(drop) }
    }

    /// Copies a local file to the path `remote`.
    pub async fn upload(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        self.transfer().upload(local, remote).await
    }

    /// Copies the content of a local directory into the directory `remote`.
    pub async fn upload_dir(&self, local: impl AsRef<Path>, remote: &str) -> Result<Progress> {
        self.transfer().recursive(true).upload(as_directory(local.as_ref()), remote).await
    }

    /// Copies a file to the path `local`.
    pub async fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        self.transfer().download(remote, local).await
    }

    /// Copies the content of a directory into the directory `local`.
    pub async fn download_dir(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        let remote = as_directory(Path::new(remote));
        self.transfer().recursive(true).download(&remote.to_string_lossy(), local).await
    }

    /// Retries a transfer from its start. An attempt that carried data renews the retry window.
    async fn retry_transfer<T, F>(&self, mut attempt: impl FnMut(ByteCounter) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut retry, mut renewals) = (self.transport().retry(), 0);
        loop {
            let carried = ByteCounter::default();
            let error = match attempt(carried.clone()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if carried.total() >= MIN_TRANSFER_PROGRESS_BYTES
                && renewals < MAX_TRANSFER_WINDOW_RENEWALS
            {
                renewals += 1;
                retry.reset();
            }
            retry.wait(error).await?;
        }
    }
}

/// The bytes that one attempt has sent or received.
#[derive(Clone, Default)]
struct ByteCounter(Arc<AtomicUsize>);

impl ByteCounter {
    fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// Adds a final slash, so that a file at this path is an error. An empty path stays empty.
fn as_directory(path: &Path) -> PathBuf {
    path.join("")
}

/// The path of an entry of the tree at `root`, without any `.` or final slash of the entry's name.
fn entry_path(root: &Path, name: &Path) -> PathBuf {
    let mut path = root.to_owned();
    path.extend(name.iter().filter(|part| *part != "."));
    path
}

pub(crate) async fn join<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(cancelled)) => Err(Error::Disconnected(cancelled.to_string())),
    }
}

/// Records an entry's failure, or fails if there are too many.
fn record_failure(failures: &mut Vec<Error>, error: Error) -> Result<()> {
    if failures.len() == MAX_FAILED_ENTRIES {
        let message =
            format!("gave up after {MAX_FAILED_ENTRIES} failed entries, such as: {error}");
        return Err(Failure::new(ErrorReason::LimitExceeded, message).into());
    }
    failures.push(error);
    Ok(())
}

fn finish_tree(progress: Progress, failures: Vec<Error>) -> Result<Progress> {
    if failures.is_empty() { Ok(progress) } else { Err(Error::Incomplete(failures)) }
}

fn special_file_error() -> std::io::Error {
    std::io::Error::other("it is a device, pipe or socket")
}
