//! Copies a parent's working directory into its forks, where the runtime cannot save an image.
//!
//! The parent is read once, so that all forks start alike. A fork has its create's lease until
//! its copy is whole, so no controller returns half a copy, and the sweep removes one.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandgate_proto::{
    Failure,
    guest::{ReadWorkingDirRequest, ReplaceWorkingDirRequest},
    limits::CHUNK_BYTES,
    v1::ErrorReason,
};
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{cache::Cache, guest::Guest, sandbox::CachedSandbox, tasks::task_failed};
use crate::{disk, link, model::describe_size};

/// The archive waits on the controller's disk.
const MAX_ARCHIVE_BYTES: u64 = 10 << 30;
const MAX_BYTES_OF_ALL_ARCHIVES: u64 = 16 << 30;
const MAX_SILENCE: Duration = Duration::from_secs(5 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A permit is a byte.
static ROOM: Semaphore = Semaphore::const_new(MAX_BYTES_OF_ALL_ARCHIVES as usize);

/// A tar archive, in a file that has no name.
pub struct Archive {
    file: Arc<File>,
    /// As many permits as the file has bytes.
    room: SemaphorePermit<'static>,
}

pub async fn save(
    parent: &Guest,
    spool_dir: &Path,
    max_bytes: Option<u64>,
) -> Result<Arc<Archive>, Failure> {
    disk::create_dir(spool_dir, 0o700).map_err(|error| spool_failed(io::Error::other(error)))?;
    let file = Arc::new(tempfile::tempfile_in(spool_dir).map_err(spool_failed)?);
    let request = ReadWorkingDirRequest { shared_paths: shared_paths(parent) };
    let mut client = parent.link().client();
    let mut chunks = answer(parent, client.read_working_dir(request)).await?.into_inner();
    let mut room = take_room(0)?;
    while let Some(chunk) = answer(parent, chunks.message()).await? {
        room.merge(take_room(chunk.data.len())?);
        check_size(room.num_permits() as u64, max_bytes)?;
        let file = file.clone();
        let written = spawn_blocking(move || (&*file).write_all(&chunk.data));
        written.await.map_err(task_failed)?.map_err(spool_failed)?;
    }
    Ok(Arc::new(Archive { file, room }))
}

fn take_room(bytes: usize) -> Result<SemaphorePermit<'static>, Failure> {
    ROOM.try_acquire_many(bytes as u32).map_err(|_| {
        let message = "the controller holds the files of too many other forks: try again shortly";
        Failure::new(ErrorReason::Overloaded, message).retry_after(Duration::from_secs(5))
    })
}

pub async fn restore(fork: &Guest, archive: Arc<Archive>) -> Result<(), Failure> {
    let size = archive.room.num_permits() as u64;
    let (progress, mut shared_paths) = (Arc::new(Notify::new()), shared_paths(fork));
    let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
    let sent = progress.clone();
    let chunks = stream::iter((0..size).step_by(CHUNK_BYTES))
        .then(move |offset| read_chunk(archive.clone(), offset, size));
    let requests = chunks.map(move |chunk| {
        sent.notify_one();
        let data = chunk.map_err(|failure| failed.send(failure)).unwrap_or_default();
        ReplaceWorkingDirRequest { data, shared_paths: std::mem::take(&mut shared_paths) }
    });
    let silence = async { while timeout(MAX_SILENCE, progress.notified()).await.is_ok() {} };
    let mut client = fork.link().client();
    let replaced = tokio::select! {
        biased;
        Some(failure) = failures.recv() => return Err(failure),
        replaced = client.replace_working_dir(requests) => replaced,
        () = silence => return Err(link::unreachable("it stopped taking its parent's files")),
    };
    match replaced {
        Ok(_) => Ok(()),
        Err(status) => Err(fork.explain(status).await),
    }
}

/// Waits while another create fills the sandbox. False if that create has died or rolled back,
/// and the sandbox is gone.
pub async fn wait_until_copied(
    cache: &Cache,
    sandbox: &Arc<CachedSandbox>,
) -> Result<bool, Failure> {
    while sandbox.container().record.forks_working_dir() {
        // Unlike `read`, this fails if the store does.
        match cache.records().update(sandbox, |record| Ok(record.remove_at)).await? {
            None => break,
            Some(at) if at <= SystemTime::now() => {
                return cache.remove(sandbox).await.map(|()| false);
            }
            Some(_) => sleep(POLL_INTERVAL).await,
        }
    }
    Ok(true)
}

async fn read_chunk(archive: Arc<Archive>, offset: u64, size: u64) -> Result<Bytes, Failure> {
    let mut data = vec![0; (size - offset).min(CHUNK_BYTES as u64) as usize];
    let read = spawn_blocking(move || archive.file.read_exact_at(&mut data, offset).map(|()| data));
    read.await.map_err(task_failed)?.map(Bytes::from).map_err(spool_failed)
}

async fn answer<T>(
    guest: &Guest,
    call: impl Future<Output = tonic::Result<T>>,
) -> Result<T, Failure> {
    match timeout(MAX_SILENCE, call).await.map_err(link::unreachable)? {
        Ok(answer) => Ok(answer),
        Err(status) => Err(guest.explain(status).await),
    }
}

fn shared_paths(guest: &Guest) -> Vec<String> {
    let spec = guest.sandbox().spec.unwrap_or_default();
    spec.volumes.into_iter().map(|volume| volume.target).collect()
}

fn check_size(size: u64, max_bytes: Option<u64>) -> Result<(), Failure> {
    let (limit, reason, whose) = match max_bytes.filter(|max| *max < MAX_ARCHIVE_BYTES) {
        Some(max) => (max, ErrorReason::QuotaExceeded, "the policy's max_snapshot_size"),
        None => (MAX_ARCHIVE_BYTES, ErrorReason::LimitExceeded, "the most that a fork copies"),
    };
    if size <= limit {
        return Ok(());
    }
    let message = format!(
        "the working directory holds more than {}, {whose}: remove some files, or keep them on a \
         claim, which forks share",
        describe_size(limit)
    );
    Err(Failure::new(reason, message))
}

fn spool_failed(error: io::Error) -> Failure {
    let message = format!(
        "the controller cannot keep the working directory in its state directory: {error}. Have \
         the operator make room there"
    );
    match error.kind() {
        io::ErrorKind::StorageFull => {
            Failure::new(ErrorReason::NoSpace, message).with("disk", "controller")
        }
        _ => Failure::new(ErrorReason::Internal, message),
    }
}
