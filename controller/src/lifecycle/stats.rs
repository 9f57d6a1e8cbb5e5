//! BatchGetSandboxStats. A sandbox that is slow to answer does not hold up the others.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::ready, stream::FuturesUnordered};
use sandgate_proto::{Failure, v1};
use tokio::{sync::Semaphore, time::sleep};

use super::guest::Guests;
use crate::model::{SandboxId, Scope};

const MAX_SANDBOXES: usize = 1000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(2);
/// A sandbox with no open link costs calls to the platform, so those take turns.
const MAX_OPENING_LINKS: usize = 16;

impl Guests {
    pub async fn batch_stats(
        self: &Arc<Self>,
        scope: &Scope,
        ids: &[String],
    ) -> Result<v1::BatchGetSandboxStatsResponse, Failure> {
        if ids.len() > MAX_SANDBOXES {
            let problem = format!("give at most {MAX_SANDBOXES} in one call");
            return Err(Failure::invalid("sandbox_ids", problem));
        }
        let ids = ids.iter().map(|id| SandboxId::parse(id)).collect::<Result<BTreeSet<_>, _>>()?;
        let turns = Arc::new(Semaphore::new(MAX_OPENING_LINKS));
        let readings: FuturesUnordered<_> =
            ids.into_iter().map(|id| self.clone().read(scope.clone(), id, turns.clone())).collect();
        let stats = readings.take_until(sleep(BATCH_TIMEOUT)).filter_map(ready).collect().await;
        Ok(v1::BatchGetSandboxStatsResponse { stats })
    }

    async fn read(
        self: Arc<Self>,
        scope: Scope,
        id: SandboxId,
        turns: Arc<Semaphore>,
    ) -> Option<(String, v1::GetSandboxStatsResponse)> {
        let is_linked = self.is_linked(&id);
        let read = async move { Some((id.to_string(), self.stats(&scope, &id).await.ok()?)) };
        if is_linked {
            return read.await;
        }
        let turn = turns.acquire_owned().await.ok()?;
        // In a task, so that a link that opens after the timeout is there for the next call.
        tokio::spawn(async move { (read.await, turn).0 }).await.ok()?
    }
}
