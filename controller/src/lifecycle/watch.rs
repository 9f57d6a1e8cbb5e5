//! WatchSandboxes. The platform only says which sandbox changed, so that sandbox is read again.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures_util::TryStreamExt;
use sandgate_proto::{
    Failure,
    v1::{self, WatchSandboxesResponse, watch_sandboxes_response::Event},
};
use tokio::sync::Semaphore;

use super::{
    cache::{Cache, not_found_as_none},
    changes::SharedChanges,
    inspect::{Filter, Inspector},
};
use crate::{
    model::{SandboxId, Scope},
    runtime::{Runtime, Updates},
};

/// How many reads of the platform all watches together may have under way.
const MAX_READS: usize = 32;

pub struct Watcher {
    changes: SharedChanges,
    reads: Semaphore,
    cache: Arc<Cache>,
    inspector: Arc<Inspector>,
}

impl Watcher {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        inspector: &Arc<Inspector>,
    ) -> Arc<Self> {
        let (changes, reads) = (SharedChanges::new(runtime), Semaphore::new(MAX_READS));
        Arc::new(Self { changes, reads, cache: cache.clone(), inspector: inspector.clone() })
    }

    pub async fn watch(
        self: &Arc<Self>,
        scope: Scope,
        request: v1::WatchSandboxesRequest,
    ) -> Result<Updates<WatchSandboxesResponse>, Failure> {
        let filter = Filter { scope, labels: request.labels };
        // Subscribes before the listing, so that no change falls between the two.
        let mut changes = self.changes.subscribe().await?;
        let matching = self.limited(self.inspector.matching(&filter)).await?;
        let existing = self.inspector.describe_all(matching);
        let this = self.clone();
        let respond = |event| WatchSandboxesResponse { event: Some(event) };
        Ok(Box::pin(async_stream::try_stream! {
            let mut sent = HashMap::new();
            let mut existing = pin!(existing);
            while let Some(sandbox) = this.limited(existing.try_next()).await? {
                sent.insert(sandbox.id.clone(), sandbox.clone());
                yield respond(Event::Changed(sandbox));
            }
            yield respond(Event::Synced(true));
            loop {
                let id = changes.next().await?;
                match not_found_as_none(this.limited(this.read(&filter, &id)).await)? {
                    Some(current) if sent.get(id.as_str()) == Some(&current) => {}
                    Some(current) => {
                        sent.insert(current.id.clone(), current.clone());
                        yield respond(Event::Changed(current));
                    }
                    None => {
                        if let Some(last) = sent.remove(id.as_str()) {
                            yield respond(Event::Removed(last));
                        }
                    }
                }
            }
        }))
    }

    /// Tells this controller's watches of an extension or an update, which cause no event.
    pub async fn announce(&self, id: &SandboxId) {
        self.changes.announce(id).await;
    }

    async fn limited<T>(&self, read: impl Future<Output = T>) -> T {
        let _permit = self.reads.acquire().await;
        read.await
    }

    /// A sandbox that does not match the filter is "not found".
    async fn read(&self, filter: &Filter, id: &SandboxId) -> Result<v1::Sandbox, Failure> {
        let sandbox = self.cache.get(&filter.scope, id).await?;
        if !filter.matches(&sandbox.container()) {
            return Err(id.not_found());
        }
        self.inspector.describe(&sandbox).await
    }
}
