//! A pool that all controllers of an installation share. The platform says which members it has.
//! Each controller makes up for those that are missing, and keeps a link to each that runs.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use sandgate_proto::{Failure, guest::HelloRequest, v1::SandboxStatus};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{CHECK_INTERVAL, Outcome, Pool, Pools, REFILL_DELAY, REPLACE_AFTER};
use crate::{
    lifecycle::{idempotency::KeyDigest, request::PreparedCreate, sandbox::CachedSandbox},
    link::Link,
    runtime::{Claim, Container, PoolMember, SharedPools},
};

/// A member that is slower to answer is passed over, since its node may be lost.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const LINK_TIMEOUT: Duration = Duration::from_secs(5);
/// How many members of a pool one controller creates, links or removes at a time.
const CONCURRENCY: usize = 16;

impl Pools {
    /// Leaves the members to the other controllers when this one shuts down.
    pub(super) async fn maintain_shared(
        self: Arc<Self>,
        pool: Arc<Pool>,
        closing: CancellationToken,
    ) {
        let Some(platform) = self.runtime.shared_pools() else { return };
        let (mut next_removal, mut next_fill) = (Instant::now(), Instant::now());
        while !closing.is_cancelled() {
            let changes = self.runtime.changes().await;
            let mut changes = changes.unwrap_or_else(|_| stream::pending().boxed());
            platform.finish_claims().await;
            let members = platform.members(&pool.key);
            let missing = pool.size.saturating_sub(members.len());
            let (kept, unwanted) = split_off_unwanted(members, pool.size, SystemTime::now());
            if Instant::now() >= next_removal {
                self.remove_shared(platform, &pool, &unwanted).await;
                // Members that always fail, or controllers that disagree on the size, would
                // otherwise make pods without a pause.
                let may_recur = |member: &PoolMember| {
                    member.failure.is_some() || member.container.status != SandboxStatus::Stopped
                };
                if unwanted.iter().any(may_recur) {
                    next_removal = Instant::now() + CHECK_INTERVAL;
                }
            }
            if Instant::now() >= next_fill
                && let Err(error) = self.fill_shared(platform, &pool, missing).await
            {
                tracing::warn!(pool = pool.name, %error, "pool not filled");
                next_fill = Instant::now() + CHECK_INTERVAL;
            }
            let pauses = [next_removal, next_fill].into_iter().filter(|end| *end > Instant::now());
            let next_check = pauses.min().unwrap_or(Instant::now() + CHECK_INTERVAL);
            let link_and_wait = async {
                self.link_members(&pool, kept).await;
                tokio::select! {
                    _ = changes.next() => {}
                    () = pool.needs_refill.notified() => {}
                    () = sleep_until(next_check) => {}
                }
                sleep(REFILL_DELAY).await;
            };
            closing.run_until_cancelled(link_and_wait).await;
        }
    }

    async fn remove_shared(&self, platform: &dyn SharedPools, pool: &Pool, members: &[PoolMember]) {
        let remove = |index: usize| async move {
            let PoolMember { container, failure } = &members[index];
            if let Some(error) = failure {
                tracing::warn!(pool = pool.name, %error, "pool's sandbox failed");
            }
            if let Err(error) = platform.remove_unclaimed(container).await {
                tracing::warn!(pool = pool.name, %error, "pool's sandbox not removed");
            }
        };
        stream::iter(0..members.len()).for_each_concurrent(CONCURRENCY, remove).await;
    }

    async fn fill_shared(
        &self,
        platform: &dyn SharedPools,
        pool: &Pool,
        missing: usize,
    ) -> Result<(), Failure> {
        let names = platform.free_names(&pool.key, pool.size);
        let plans = names.into_iter().take(missing).map(|name| self.plan_member(pool, |_| name));
        let creates = Vec::from_iter(plans.map(|plan| self.provisioner.create_only(plan)));
        let results: Vec<_> = stream::iter(creates).buffer_unordered(CONCURRENCY).collect().await;
        results.into_iter().collect()
    }

    /// Makes the pool's ready members those of `members` that run and answer.
    async fn link_members(&self, pool: &Pool, mut members: Vec<Container>) {
        members.retain(Container::is_running);
        let ids: HashSet<_> = members.iter().map(|member| member.record.id.clone()).collect();
        let left = pool.take_where(|member| {
            !ids.contains(member.sandbox.id()) || member.sandbox.link().is_none()
        });
        left.iter().for_each(|member| member.sandbox.forget_link_if_in_pool());
        let ready = pool.ready_ids();
        members.retain(|member| !ready.contains(&member.record.id));
        let link = |member: Container| async move {
            let sandbox = self.cache.insert(member);
            if matches!(timeout(LINK_TIMEOUT, self.guests.link(&sandbox)).await, Ok(Ok(_))) {
                pool.add(sandbox);
            }
        };
        stream::iter(members).for_each_concurrent(CONCURRENCY, link).await;
    }

    pub(super) async fn assign_shared(
        &self,
        platform: &dyn SharedPools,
        sandbox: &CachedSandbox,
        link: &Link,
        create: &PreparedCreate,
    ) -> Result<Outcome, Failure> {
        let member = sandbox.container();
        let answer = timeout(ANSWER_TIMEOUT, link.hello(HelloRequest::default())).await;
        if member.qualified_name.identity().is_some() || !matches!(answer, Ok(Ok(_))) {
            sandbox.forget_link_if_in_pool();
            return Ok(Outcome::Unavailable);
        }
        let key_digest = create.key.map(KeyDigest::to_hex);
        match platform.claim(&member, &create.qualified_name, key_digest).await? {
            Claim::Won(claimed) => {
                sandbox.update(*claimed);
                // Only now, since a controller that lost must leave the sandbox's deadline alone.
                self.guests.begin_lifetime(sandbox).await?;
                Ok(Outcome::Assigned)
            }
            Claim::Refused => Ok(Outcome::Refused),
            Claim::Lost => Ok(Outcome::Unavailable),
        }
    }
}

/// Keeps at most `size` healthy members. Every controller chooses the same ones.
fn split_off_unwanted(
    members: Vec<PoolMember>,
    size: usize,
    now: SystemTime,
) -> (Vec<Container>, Vec<PoolMember>) {
    let (mut kept, mut unwanted): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| {
        let PoolMember { container, failure } = member;
        failure.is_none()
            && container.status != SandboxStatus::Stopped
            && now < container.controller_time(container.created_at) + max_age(container)
    });
    kept.sort_by_key(|PoolMember { container, .. }| {
        (!container.is_running(), container.created_at, container.record.id.clone())
    });
    unwanted.extend(kept.split_off(size.min(kept.len())));
    (kept.into_iter().map(|member| member.container).collect(), unwanted)
}

/// Differs by up to eight minutes, so that members that were made together do not go together.
fn max_age(member: &Container) -> Duration {
    let [byte, ..] = <[u8; 32]>::from(Sha256::digest(member.record.id.as_str()));
    REPLACE_AFTER - Duration::from_secs(2 * u64::from(byte))
}

#[cfg(test)]
mod tests {
    use sandgate_proto::v1::SandboxStatus::{Creating, Running, Stopped};

    use super::*;
    use crate::{
        model::{Name, SandboxId},
        runtime::{Owner, QualifiedName, Record},
    };

    #[test]
    fn the_oldest_running_members_are_kept_until_they_are_too_old() {
        let now = SystemTime::now();
        let members = [
            ("starting", Creating, 3),
            ("new", Running, 1),
            ("expiring", Running, 51),
            ("older", Running, 2),
            ("stopped", Stopped, 4),
        ];
        let members = members.map(|(name, status, minutes)| {
            let qualified_name =
                QualifiedName { owner: Owner::Pool, name: Name::parse(name).unwrap() };
            let (record, created_at) =
                (Record::new(SandboxId::random()), now - Duration::from_mins(minutes));
            let container =
                Container::summary(name.into(), qualified_name, record, status, created_at);
            PoolMember { container, failure: None }
        });
        let (kept, unwanted) = split_off_unwanted(members.into(), 2, now);
        assert_eq!(Vec::from_iter(kept.iter().map(|each| &each.container_id)), ["older", "new"]);
        assert_eq!(unwanted.len(), 3);
    }
}
