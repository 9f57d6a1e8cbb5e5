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
    sync::OwnedSemaphorePermit,
    time::{sleep, timeout},
};
use tonic::{Status, Streaming};

use super::owners::{Owner, Owners};
use crate::{
    build::{Context, limits::CONTEXT_TIMEOUT},
    disk,
    model::Identity,
};

pub struct StoredContext {
    pub(super) context: Context,
    pub(super) owner: Arc<Owner>,
    /// One of the owner's contexts.
    pub(super) permit: OwnedSemaphorePermit,
}

pub struct Contexts {
    dir: PathBuf,
    owners: Owners,
    /// By owner and id.
    waiting: Arc<Mutex<HashMap<(Identity, String), StoredContext>>>,
}

impl Contexts {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), owners: Owners::default(), waiting: Arc::default() }
    }

    /// Gives the context's id.
    pub async fn put(
        &self,
        identity: &Identity,
        mut requests: Streaming<PutBuildContextRequest>,
    ) -> Result<String, Status> {
        let owner = self.owners.get(identity);
        let permit = owner.contexts.clone().acquire_owned().await.expect("it is never closed");

        let mut request = next(&mut requests).await?;
        let dockerignore = request.as_ref().map(|first| first.dockerignore.clone());
        let dir = self.dir.clone();
        let begin = move || Context::begin(&dir, &dockerignore.unwrap_or_default());
        let mut upload = disk::run_blocking(begin).await?;
        while let Some(PutBuildContextRequest { parts, .. }) = request {
            let add =
                move || parts.into_iter().try_for_each(|part| upload.add(part)).map(|()| upload);
            upload = disk::run_blocking(add).await?;
            request = next(&mut requests).await?;
        }
        let context = disk::run_blocking(move || upload.finish()).await?;

        let id = hex::encode(rand::random::<[u8; 16]>());
        let (key, waiting) = ((identity.clone(), id.clone()), self.waiting.clone());
        waiting.lock().unwrap().insert(key.clone(), StoredContext { context, owner, permit });
        tokio::spawn(async move {
            sleep(CONTEXT_TIMEOUT).await;
            waiting.lock().unwrap().remove(&key);
        });
        Ok(id)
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
) -> Result<Option<PutBuildContextRequest>, Status> {
    timeout(CONTEXT_TIMEOUT, requests.try_next()).await.map_err(|_| {
        let message = "the context's upload sent nothing for 60 s: check the connection";
        Failure::new(ErrorReason::LimitExceeded, message)
    })?
}
