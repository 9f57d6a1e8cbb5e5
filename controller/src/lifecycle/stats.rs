//! BatchGetSandboxStats. A sandbox that is slow to answer does not hold up the others.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::ready, stream::FuturesUnordered};
use sandgate_proto::{Failure, v1};
use tokio::{sync::Semaphore, time::sleep};

use super::guest::Guests;
use crate::model::{SandboxId, Scope};

const MAX_SANDBOXES: usize = 1000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(2);
/// A sandbox with no open link costs calls to the platform, so those take turns.
const MAX_OPENING_LINKS: usize = 16;

pub struct StatsReader {
    guests: Arc<Guests>,
    /// The sandboxes whose links are being opened. Later calls skip them, or a few unreachable
    /// ones would take every turn.
    opening: Mutex<HashSet<SandboxId>>,
}

impl StatsReader {
    pub(super) fn new(guests: &Arc<Guests>) -> Arc<Self> {
        Arc::new(Self { guests: guests.clone(), opening: Mutex::default() })
    }

    pub async fn read_all(
        self: &Arc<Self>,
        scope: &Scope,
        ids: &[String],
    ) -> Result<v1::BatchGetSandboxStatsResponse, Failure> {
        if ids.len() > MAX_SANDBOXES {
            let problem = format!("give at most {MAX_SANDBOXES} in one call");
            return Err(Failure::invalid("sandbox_ids", problem));
        }
        // A set's order is random, so no sandbox is always last in line.
        let ids = ids.iter().map(|id| SandboxId::parse(id)).collect::<Result<HashSet<_>, _>>()?;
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
        if self.guests.is_linked(&id) {
            return Some((id.to_string(), self.guests.stats(&scope, &id).await.ok()?));
        }
        let turn = turns.acquire_owned().await.ok()?;
        if !self.opening.lock().unwrap().insert(id.clone()) {
            return None;
        }
        // In a task, so that a link that opens after the timeout is there for the next call.
        let task = tokio::spawn(async move {
            let stats = self.guests.stats(&scope, &id).await;
            self.opening.lock().unwrap().remove(&id);
            drop(turn);
            Some((id.to_string(), stats.ok()?))
        });
        task.await.ok()?
    }
}
