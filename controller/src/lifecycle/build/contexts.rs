//! Holds each uploaded context until its build takes it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use futures_util::TryStreamExt;
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, PutBuildContextRequest},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout_at},
};
use tonic::{Status, Streaming};

use super::owners::{Owner, Owners};
use crate::{
    build::{
        Context,
        limits::{CONTEXT_TIMEOUT, MAX_STORED_BYTES, UPLOAD_TIMEOUT},
    },
    disk,
    model::Identity,
};

const MIB: u64 = 1 << 20;

pub struct StoredContext {
    pub(super) context: Context,
    pub(super) owner: Arc<Owner>,
    /// One of the owner's contexts, and its room on the disk.
    pub(super) permits: [OwnedSemaphorePermit; 2],
}

pub struct Contexts {
    dir: PathBuf,
    owners: Owners,
    /// One permit for each MiB.
    room: Arc<Semaphore>,
    /// By owner and id.
    waiting: Arc<Mutex<HashMap<(Identity, String), StoredContext>>>,
}

impl Contexts {
    pub(super) fn new(dir: &Path) -> Self {
        let room = Arc::new(Semaphore::new((MAX_STORED_BYTES / MIB) as usize));
        Self { dir: dir.to_owned(), room, owners: Owners::default(), waiting: Arc::default() }
    }

    /// Gives the context's id.
    pub async fn put(
        &self,
        identity: &Identity,
        mut requests: Streaming<PutBuildContextRequest>,
    ) -> Result<String, Status> {
        let owner = self.owners.get(identity);
        let permit = owner.contexts.clone().acquire_owned().await.expect("it is never closed");

        let (deadline, mut room) = (Instant::now() + UPLOAD_TIMEOUT, self.take_room(0)?);
        let mut request = next(&mut requests, deadline).await?;
        let dockerignore = request.as_ref().map(|first| first.dockerignore.clone());
        let dir = self.dir.clone();
        let begin = move || Context::begin(&dir, &dockerignore.unwrap_or_default());
        let mut upload = disk::run_blocking(begin).await?;
        while let Some(PutBuildContextRequest { parts, .. }) = request {
            let add =
                move || parts.into_iter().try_for_each(|part| upload.add(part)).map(|()| upload);
            upload = disk::run_blocking(add).await?;
            room.merge(self.take_room(upload.bytes().div_ceil(MIB) - room.num_permits() as u64)?);
            request = next(&mut requests, deadline).await?;
        }
        let context = disk::run_blocking(move || upload.finish()).await?;

        let id = hex::encode(rand::random::<[u8; 16]>());
        let (key, waiting) = ((identity.clone(), id.clone()), self.waiting.clone());
        waiting
            .lock()
            .unwrap()
            .insert(key.clone(), StoredContext { context, owner, permits: [permit, room] });
        tokio::spawn(async move {
            sleep(CONTEXT_TIMEOUT).await;
            waiting.lock().unwrap().remove(&key);
        });
        Ok(id)
    }

    fn take_room(&self, mebibytes: u64) -> Result<OwnedSemaphorePermit, Failure> {
        self.room.clone().try_acquire_many_owned(mebibytes as u32).map_err(|_| {
            let message = "the controller holds as many builds' files as it may: try again later";
            Failure::new(ErrorReason::Overloaded, message).retry_after(CONTEXT_TIMEOUT / 12)
        })
    }

    pub fn take(&self, owner: &Identity, id: &str) -> Result<StoredContext, Failure> {
        self.waiting.lock().unwrap().remove(&(owner.clone(), id.to_owned())).ok_or_else(|| {
            let message = "this controller has no such context: each serves one call, within 60 s. \
                           Send it again with PutBuildContext";
            Failure::new(ErrorReason::BuildContextNotFound, message)
        })
    }
}

async fn next(
    requests: &mut Streaming<PutBuildContextRequest>,
    deadline: Instant,
) -> Result<Option<PutBuildContextRequest>, Status> {
    timeout_at(deadline.min(Instant::now() + CONTEXT_TIMEOUT), requests.try_next()).await.map_err(
        |_| {
            let message =
                "the context's upload paused for 60 s, or took an hour: check the connection";
            Failure::new(ErrorReason::LimitExceeded, message)
        },
    )?
}
