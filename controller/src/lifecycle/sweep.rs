//! Removes this installation's leftovers, and takes up the sandboxes that need a controller.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use tokio::time::{Instant, sleep};

use super::{Lifecycle, inspect::unless_gone, pool::STANDBY_SECONDS};
use crate::runtime::Container;

/// A sandbox that never started is taken for a dead controller's after the retention, within these.
const ABANDONED_AFTER_AT_LEAST: Duration = Duration::from_secs(5);
const ABANDONED_AFTER_AT_MOST: Duration = Duration::from_secs(15 * 60);

/// Also covers a difference between the engine's clock and the controller's.
const OVERDUE_AFTER: Duration = Duration::from_secs(120);

impl Lifecycle {
    pub(super) async fn keep_sweeping(self: Arc<Self>, interval: Duration, retention: Duration) {
        loop {
            if let Err(error) = self.sweep(retention).await {
                tracing::warn!(%error, "sweep failed");
            }
            sleep(interval).await;
        }
    }

    async fn sweep(self: &Arc<Self>, retention: Duration) -> Result<(), Failure> {
        let listed_at = Instant::now();
        let mut outlines = self.runtime.list().await?;
        outlines.extend(self.adoptions.all());
        for outline in &outlines {
            if outline.qualified_name.identity().is_some()
                || self.known.get(&outline.record.id).is_some()
            {
                self.tend(&self.known.note(outline.clone(), listed_at));
            }
        }
        self.known.forget_unseen_since(listed_at);
        for outline in outlines {
            if let Err(error) = self.sweep_one(&outline, retention).await {
                tracing::warn!(sandbox = %outline.record.id, %error, "sandbox not swept");
            }
        }
        self.pools.sweep();
        self.runtime.sweep().await
    }

    async fn sweep_one(&self, outline: &Container, retention: Duration) -> Result<(), Failure> {
        if outline.record.adopted {
            // This drops the adoption of a container that is gone.
            let known = self.known.get(&outline.record.id);
            return match known {
                Some(known) => unless_gone(self.refresh(&known).await).map(drop),
                None => Ok(()),
            };
        }
        if outline.is_new() && outline.created_at + self.runtime.longest_start() > SystemTime::now()
        {
            return Ok(());
        }
        let is_leftover = |container: &Container| {
            self.pools.is_orphan(container)
                || has_outstayed(container, retention, SystemTime::now())
        };
        if is_overdue(outline, SystemTime::now())
            && let Some(_title_lock) = self.titles.try_lock(&outline.qualified_name)
            && let Some(container) = self.runtime.refresh(outline).await?
            && is_overdue(&container, SystemTime::now())
        {
            tracing::warn!(sandbox = %container.record.id, "stopping a sandbox past its lifetime");
            return self.runtime.stop(&container, StopReason::Expired).await;
        }
        // The outline only raises the suspicion: a start or a claim may have come since.
        if is_leftover(outline)
            && let Some(_title_lock) = self.titles.try_lock(&outline.qualified_name)
            && let Some(container) = self.runtime.refresh(outline).await?.filter(is_leftover)
        {
            self.runtime.remove(&container).await?;
            self.known.forget(&container.record.id);
            tracing::info!(sandbox = %container.record.id, "swept");
        }
        Ok(())
    }
}

/// The guest ends the sandbox at its deadline, unless it is frozen or has been subverted.
fn is_overdue(container: &Container, now: SystemTime) -> bool {
    let record = &container.record;
    let standby = if record.pooled { STANDBY_SECONDS } else { 0 };
    let allowed = |lifetime: u32| Duration::from_secs((lifetime + standby).into()) + OVERDUE_AFTER;
    let started_at = container.started_at.unwrap_or(container.created_at);
    matches!(container.status, SandboxStatus::Running | SandboxStatus::Paused)
        && record
            .limits
            .lifetime_seconds
            .is_some_and(|lifetime| started_at + allowed(lifetime) < now)
}

fn has_outstayed(container: &Container, retention: Duration, now: SystemTime) -> bool {
    let age = |since| now.duration_since(since).unwrap_or_default();
    if container.is_new() {
        return age(container.created_at)
            > retention.clamp(ABANDONED_AFTER_AT_LEAST, ABANDONED_AFTER_AT_MOST);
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
    fn a_frozen_sandbox_is_overdue_only_well_after_its_last_starts_deadline() {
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
        assert!(!is_overdue(&container, at(1100)));
        assert!(is_overdue(&container, at(1200)));
    }

    #[test]
    fn only_unnamed_stopped_sandboxes_and_abandoned_creates_outstay() {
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
            assert_eq!(has_outstayed(&container, 24 * HOUR, now), expected, "{name} {status:?}");
        }
    }
}
