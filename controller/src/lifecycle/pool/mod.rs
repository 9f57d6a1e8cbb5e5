//! Warm pools: sandboxes that run and are linked before anyone asks. A claim renames one to its
//! owner, which outlasts the controller, and then starts its lifetime.

mod presence;
mod settings;

use std::{
    collections::VecDeque,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use presence::Presence;
use sandgate_proto::Failure;
pub use settings::PoolSettings;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{Lifecycle, Settings, create::Order, guest::greet, known::Known};
use crate::{
    model::{Installation, SandboxId},
    runtime::{Container, Owner, QualifiedName},
    spec::{Bounds, CanonicalSpec, Spec},
};

/// An unclaimed sandbox ends by itself after this, in case its controller has died.
pub const STANDBY_SECONDS: u32 = 3600;
const REPLACE_AFTER: Duration = Duration::from_secs(STANDBY_SECONDS as u64 - 600);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// So that a refill does not compete with the claimer's first command.
const REFILL_DELAY: Duration = Duration::from_millis(100);

pub struct PoolCounts {
    pub name: String,
    pub size: usize,
    pub ready: usize,
}

pub struct Pools {
    pools: Vec<Arc<Pool>>,
    presence: Presence,
}

struct Pool {
    name: String,
    size: usize,
    spec: Spec,
    canonical: CanonicalSpec,
    /// Taking one out is what makes it one caller's alone.
    ready: Mutex<VecDeque<(Arc<Known>, Instant)>>,
    taken: Notify,
}

impl Pools {
    pub fn new(
        settings: &Settings,
        installation: &Installation,
        state_dir: &Path,
    ) -> Result<Self, Failure> {
        let pool = |(index, pool): (usize, &PoolSettings)| {
            Arc::new(Pool {
                name: pool.name.clone().unwrap_or_else(|| index.to_string()),
                size: pool.size,
                canonical: pool.spec.canonical(installation),
                spec: pool.spec.clone(),
                ready: Mutex::default(),
                taken: Notify::new(),
            })
        };
        let pools: Vec<_> = settings.pools.iter().enumerate().map(pool).collect();
        Ok(Self { presence: Presence::new(state_dir, !pools.is_empty())?, pools })
    }

    pub fn counts(&self) -> Vec<PoolCounts> {
        let count = |pool: &Arc<Pool>| PoolCounts {
            name: pool.name.clone(),
            size: pool.size,
            ready: pool.ready.lock().unwrap().len(),
        };
        self.pools.iter().map(count).collect()
    }

    /// Whether it waits in the pool of a controller that has died.
    pub fn is_orphan(&self, container: &Container) -> bool {
        container.qualified_name.owner == Owner::Pool
            && self.presence.has_died(&container.qualified_name.name)
    }

    pub fn claim_digest(&self, id: &SandboxId) -> Option<String> {
        self.presence.claim(id)
    }

    pub fn sweep(&self) {
        self.presence.sweep();
    }
}

impl Pool {
    /// A policy may have given the same spec other limits, or resolved its paths.
    fn suits(&self, order: &Order) -> bool {
        let (spec, bounds) = (&order.request.spec, &order.request.bounds);
        self.canonical == order.canonical
            && self.spec.effective_limits(&Bounds::default()) == spec.effective_limits(bounds)
            && bounds.host_paths.iter().all(|(asked, resolved)| asked == resolved)
    }
}

impl Lifecycle {
    /// None leaves it to a cold create, which also reports whatever went wrong here.
    pub(super) async fn claim(self: &Arc<Self>, order: &Order) -> Option<Arc<Known>> {
        let (pool, (member, since)) = self
            .pools
            .pools
            .iter()
            .filter(|pool| pool.suits(order))
            .find_map(|pool| Some((pool, pool.ready.lock().unwrap().pop_front()?)))?;
        match self.hand_over(&member, order).await {
            Ok(true) => {
                pool.taken.notify_one();
                return Some(member);
            }
            Ok(false) => {
                self.pools.presence.drop_claim(&member.id);
                pool.ready.lock().unwrap().push_front((member, since));
            }
            Err(error) => {
                tracing::info!(pool = pool.name, %error, "pool's sandbox not used");
                self.discard(&member.id).await;
                pool.taken.notify_one();
            }
        }
        None
    }

    /// False if the title is taken, or the host has shrunk a limit that the spec states.
    async fn hand_over(
        self: &Arc<Self>,
        member: &Arc<Known>,
        order: &Order,
    ) -> Result<bool, Failure> {
        let container = member.container();
        if !order.request.spec.unmet_limits(&container.record.limits).is_empty() {
            return Ok(false);
        }
        let link = member.open_link().ok_or_else(|| member.id.not_found())?;

        // A generated name says which key made it. For another, no label can.
        if let Some(digest) =
            order.key_digest.as_ref().filter(|_| !order.qualified_name.name.is_generated())
        {
            self.pools.presence.note_claim(&member.id, digest)?;
        }
        let (image_changed, renamed) = tokio::join!(
            self.runtime.image_changed(&container),
            self.runtime.rename(&container, &order.qualified_name)
        );
        if image_changed? {
            return Err(Failure::invalid("image", "its tag has moved"));
        }
        if !renamed? {
            return Ok(false);
        }
        member.update(Container {
            qualified_name: order.qualified_name.clone(),
            ..Container::clone(&container)
        });

        greet(member, &link, true).await?;
        self.tend(member);
        Ok(true)
    }

    pub(super) fn fill_pools(self: &Arc<Self>) {
        for pool in &self.pools.pools {
            self.tasks.spawn(self.clone().keep_filled(pool.clone()));
        }
    }

    async fn keep_filled(self: Arc<Self>, pool: Arc<Pool>) {
        while !self.closing.is_cancelled() {
            self.retire(&pool, |(member, since)| {
                member.open_link().is_none() || since.elapsed() > REPLACE_AFTER
            })
            .await;
            if let Err(error) = self.fill(&pool).await
                && !self.closing.is_cancelled()
            {
                tracing::warn!(pool = pool.name, %error, "pool not filled");
            }
            let woken = async {
                tokio::select! {
                    () = pool.taken.notified() => sleep(REFILL_DELAY).await,
                    () = sleep(CHECK_INTERVAL) => {}
                }
            };
            self.closing.run_until_cancelled(woken).await;
        }
        self.retire(&pool, |_| true).await;
    }

    async fn fill(self: &Arc<Self>, pool: &Pool) -> Result<(), Failure> {
        while pool.ready.lock().unwrap().len() < pool.size {
            let id = SandboxId::random();
            let qualified_name =
                QualifiedName { owner: Owner::Pool, name: self.pools.presence.member_name(&id) };
            let _title_lock = self.titles.lock(&qualified_name).await;
            let mut plan = self.plan(id, qualified_name, &pool.spec, &Bounds::default());
            (plan.record.pooled, plan.guest.standby_seconds) = (true, STANDBY_SECONDS);
            let member = self.make(plan, &self.closing, false).await?;
            pool.ready.lock().unwrap().extend(member.map(|member| (member, Instant::now())));
        }
        Ok(())
    }

    async fn retire(&self, pool: &Pool, is_spent: impl Fn(&(Arc<Known>, Instant)) -> bool) {
        let spent: VecDeque<_>;
        {
            let mut ready = pool.ready.lock().unwrap();
            (spent, *ready) = ready.drain(..).partition(is_spent);
        }
        futures_util::future::join_all(spent.iter().map(|(member, _)| self.discard(&member.id)))
            .await;
    }
}
