//! The periodic sweep. It brings the cache up to date, starts missing background tasks, stops
//! overdue sandboxes, and removes this installation's leftovers.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use tokio::time::{Instant, sleep};

use super::{
    background::BackgroundTasks,
    cache::{Cache, not_found_as_none},
    deadline::lifetime_from,
    history, leftovers,
    locks::NameLocks,
    pool::{Pools, STANDBY_SECONDS},
    sandbox::recorded_deadline,
};
use crate::{
    runtime::{Container, Runtime},
    store::MutableRecord,
};

/// A sandbox that never started, or a fork's image with no sandbox, counts as abandoned after the
/// retention, clamped to this range.
const MIN_ABANDONED_AFTER: Duration = Duration::from_secs(5);
const MAX_ABANDONED_AFTER: Duration = Duration::from_secs(15 * 60);

/// The time past a sandbox's lifetime before the sweep stops it. It covers a clock's drift too.
const OVERDUE_AFTER: Duration = Duration::from_secs(120);

pub struct Sweeper {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    background: Arc<BackgroundTasks>,
    pools: Arc<Pools>,
    name_locks: Arc<NameLocks>,
}

impl Sweeper {
    pub fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        background: &Arc<BackgroundTasks>,
        pools: &Arc<Pools>,
        name_locks: &Arc<NameLocks>,
    ) -> Self {
        Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            background: background.clone(),
            pools: pools.clone(),
            name_locks: name_locks.clone(),
        }
    }

    pub async fn run(self, interval: Duration, retention: Duration) {
        loop {
            if let Err(error) = self.sweep(retention).await {
                tracing::warn!(%error, "sweep failed");
            }
            sleep(interval).await;
        }
    }

    async fn sweep(&self, retention: Duration) -> Result<(), Failure> {
        self.runtime.measure_clock().await?;
        // Read before the listing, so that a record whose sandbox is not listed is a leftover.
        let records = self.cache.records().read_all().await;
        let listed_at = Instant::now();
        let summaries = self.cache.list_summaries().await?;
        for summary in &summaries {
            // The sandboxes in other controllers' pools stay out of the cache.
            let has_owner = summary.qualified_name.identity().is_some();
            if has_owner || self.cache.peek(&summary.record.id).is_some() {
                let sandbox = self.cache.insert_summary(summary.clone(), listed_at);
                // Another controller, or an earlier run of this one, may have given it hosts.
                let record = records.get(sandbox.id());
                if record.is_some_and(|record| record.egress.is_some()) && !sandbox.has_proxy() {
                    self.cache.records().refresh(&sandbox).await;
                }
                self.background.ensure_running(&sandbox);
            }
        }
        self.cache.evict_unseen_since(listed_at);
        for summary in &summaries {
            history::read_stop(&self.cache, &summary.record.id).await;
            let record = records.get(&summary.record.id);
            if let Err(error) = self.sweep_one(summary, record, retention).await {
                tracing::warn!(sandbox = %summary.record.id, %error, "sandbox not swept");
            }
        }
        let live: HashSet<_> = summaries.into_iter().map(|summary| summary.record.id).collect();
        for (id, record) in records.iter().filter(|(id, _)| !live.contains(id)) {
            let is_recent = |at: SystemTime| at + MAX_ABANDONED_AFTER > SystemTime::now();
            // A create writes the record before the platform has the sandbox, and a listing may lag.
            if !record.created_at.is_some_and(is_recent) && self.runtime.get(id).await?.is_none() {
                self.cache.records().remove(id).await;
            }
        }
        self.pools.sweep_files(&live).await;
        self.runtime.sweep().await?;
        match self.runtime.snapshots() {
            Some(store) => store.sweep_images(abandoned_after(retention)).await,
            None => Ok(()),
        }
    }

    async fn sweep_one(
        &self,
        summary: &Container,
        record: Option<&MutableRecord>,
        retention: Duration,
    ) -> Result<(), Failure> {
        let id = &summary.record.id;
        if summary.record.adopted {
            // The refresh deletes the adoption if its container is gone.
            let Some(sandbox) = self.cache.peek(id) else { return Ok(()) };
            return not_found_as_none(self.cache.refresh(&sandbox).await).map(drop);
        }
        if leftovers::sweep(&*self.runtime, &self.cache, &self.name_locks, summary, record).await? {
            return Ok(());
        }
        let now = SystemTime::now();
        let created_at = summary.controller_time(summary.created_at);
        let may_be_starting = summary.is_new() && created_at + self.runtime.longest_start() > now;
        // A summary has no start time, so it does not show which of the two deadlines holds.
        let recorded = record.and_then(|record| record.deadline?.at);
        let may_be_overdue = is_overdue(summary, None, now) || is_overdue(summary, recorded, now);
        if may_be_starting || !(may_be_overdue || self.is_leftover(summary, retention).await) {
            return Ok(());
        }
        // The listing may be out of date: a start, a claim or an extension may have come since.
        let Some(_name_lock) = self.name_locks.try_lock(&summary.qualified_name) else {
            return Ok(());
        };
        let Some(container) = self.runtime.refresh(summary).await? else { return Ok(()) };
        let recorded = recorded_deadline(&self.cache.records().try_read(id).await?, &container);
        if self.is_leftover(&container, retention).await {
            if self.remove(&container).await? {
                self.cache.evict(id);
                self.cache.records().remove(id).await;
                tracing::info!(sandbox = %id, "swept");
            }
        } else if is_overdue(&container, recorded, SystemTime::now()) {
            tracing::warn!(sandbox = %id, "stopping a sandbox past its lifetime");
            self.runtime.stop(&container, StopReason::Expired).await?;
        }
        Ok(())
    }

    async fn is_leftover(&self, container: &Container, retention: Duration) -> bool {
        retention_expired(container, retention, SystemTime::now())
            || self.pools.is_orphan(container).await
    }

    /// The name lock does not stop another controller from starting an owner's sandbox right now.
    async fn remove(&self, container: &Container) -> Result<bool, Failure> {
        match container.qualified_name.identity() {
            Some(_) => self.runtime.remove_if_not_running(container).await,
            None => self.runtime.remove(container).await.map(|()| true),
        }
    }
}

/// A guest exits at the end of its lifetime by itself, unless it is paused or compromised.
fn is_overdue(container: &Container, recorded: Option<SystemTime>, now: SystemTime) -> bool {
    let record = &container.record;
    let standby = if record.pooled { STANDBY_SECONDS } else { 0 };
    let started_at =
        container.last_start().unwrap_or(container.controller_time(container.created_at));
    let deadline =
        recorded.or(lifetime_from(started_at + Duration::from_secs(standby.into()), container));
    matches!(container.status, SandboxStatus::Running | SandboxStatus::Paused)
        && deadline.is_some_and(|deadline| deadline + OVERDUE_AFTER < now)
}

fn abandoned_after(retention: Duration) -> Duration {
    retention.clamp(MIN_ABANDONED_AFTER, MAX_ABANDONED_AFTER)
}

fn retention_expired(container: &Container, retention: Duration, now: SystemTime) -> bool {
    let age = |since| now.duration_since(container.controller_time(since)).unwrap_or_default();
    if container.is_new() {
        return age(container.created_at) > abandoned_after(retention);
    }
    let stopped_for = age(container.stopped_at.unwrap_or(container.created_at));
    container.status == SandboxStatus::Stopped
        && (container.qualified_name.identity().is_none()
            || (container.qualified_name.name.is_generated() && stopped_for >= retention))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Identity, Name, SandboxId},
        runtime::{QualifiedName, Record},
    };

    #[test]
    fn a_paused_sandbox_is_overdue_only_well_after_its_last_starts_deadline() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let qualified_name =
            QualifiedName::owned(&Identity::parse("me").unwrap(), Name::parse("box").unwrap());
        let mut record = Record::new(SandboxId::random());
        record.limits.lifetime_seconds = Some(60);
        let container = Container {
            started_at: Some(at(1000)),
            ..Container::summary(
                String::new(),
                qualified_name,
                record,
                SandboxStatus::Paused,
                at(0),
            )
        };
        assert!(!is_overdue(&container, None, at(1100)));
        assert!(is_overdue(&container, None, at(1200)));
    }

    #[test]
    fn only_unnamed_stopped_sandboxes_and_abandoned_creates_expire() {
        const HOUR: Duration = Duration::from_secs(3600);
        let now = SystemTime::UNIX_EPOCH + 100 * HOUR;
        let (named, unnamed) = (Name::parse("box").unwrap(), Name::generate(&[1; 32]));
        for (name, status, hours_stopped, expected) in [
            (&unnamed, SandboxStatus::Stopped, 25, true),
            (&unnamed, SandboxStatus::Stopped, 23, false),
            (&unnamed, SandboxStatus::Running, 25, false),
            (&named, SandboxStatus::Stopped, 25, false),
            (&named, SandboxStatus::Created, 0, true),
        ] {
            let qualified_name =
                QualifiedName::owned(&Identity::parse("me").unwrap(), name.clone());
            let record = Record::new(SandboxId::random());
            let container = Container {
                stopped_at: Some(now - hours_stopped * HOUR),
                ..Container::summary(
                    String::new(),
                    qualified_name,
                    record,
                    status,
                    SystemTime::UNIX_EPOCH,
                )
            };
            assert_eq!(
                retention_expired(&container, 24 * HOUR, now),
                expected,
                "{name} {status:?}"
            );
        }
    }
}
