//! Warm pools: sandboxes that are running and linked before a caller asks. A claim gives the sandbox
//! to its owner on the platform, so the claim survives the controller. It then starts the timers.
//! On an engine each controller has pools of its own. On Kubernetes they are `shared`.

mod lock_file;
mod members;
mod settings;
mod shared;

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use lock_file::PoolLockFile;
use members::{Member, Pool};
use sandgate_proto::Failure;
pub use settings::PoolSettings;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    cache::Cache,
    cancel::Cancellation,
    guest::Guests,
    idempotency::ClaimKeys,
    locks::NameLocks,
    provision::{IfCallerLeaves, Provisioner},
    request::PreparedCreate,
    rollback::Rollback,
    sandbox::CachedSandbox,
    tasks::Tasks,
};
use crate::{
    model::{Name, SandboxId},
    runtime::{Container, CreatePlan, Owner, QualifiedName, Runtime, unsupported},
    spec::Bounds,
};

/// An unclaimed sandbox stops by itself after this long, in case its controller has died.
pub const STANDBY_SECONDS: u32 = 3600;
const REPLACE_AFTER: Duration = Duration::from_secs(STANDBY_SECONDS as u64 - 600);
/// By then a dead controller's sandboxes have stopped, and the sweep needs no lock file for them.
const KEEP_LOCK_FILES_FOR: Duration = Duration::from_secs(2 * STANDBY_SECONDS as u64);
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Keeps a refill from competing with the first command in the claimed sandbox.
const REFILL_DELAY: Duration = Duration::from_millis(100);

pub struct PoolCounts {
    pub name: String,
    pub size: usize,
    pub ready: usize,
}

#[derive(PartialEq)]
enum Outcome {
    Assigned,
    /// The name is taken, or the host has lowered a limit that the spec sets explicitly.
    Refused,
    /// Another controller has taken the member, or it does not answer. The next one may do.
    Unavailable,
}

pub struct Pools {
    pools: Vec<Arc<Pool>>,
    lock_file: PoolLockFile,
    claim_keys: ClaimKeys,
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    provisioner: Arc<Provisioner>,
    guests: Arc<Guests>,
    rollback: Arc<Rollback>,
    name_locks: Arc<NameLocks>,
}

impl Pools {
    pub async fn open(
        settings: Vec<PoolSettings>,
        state_dir: &Path,
        runtime: &Arc<dyn Runtime>,
        provisioner: &Arc<Provisioner>,
        guests: &Arc<Guests>,
        rollback: &Arc<Rollback>,
        name_locks: &Arc<NameLocks>,
    ) -> Result<Arc<Self>, Failure> {
        let pool = |(index, PoolSettings { name, size, spec }): (usize, _)| {
            let canonical = provisioner.canonical(&spec);
            Arc::new(Pool::new(name.unwrap_or_else(|| index.to_string()), size, spec, canonical))
        };
        let pools: Vec<_> = settings.into_iter().enumerate().map(pool).collect();
        let dir = state_dir.join("pools");
        let has_own_pools = !pools.is_empty() && runtime.shared_pools().is_none();
        Ok(Arc::new(Self {
            lock_file: PoolLockFile::open(&dir, has_own_pools).await?,
            claim_keys: ClaimKeys::new(&dir),
            pools,
            runtime: runtime.clone(),
            cache: provisioner.cache().clone(),
            provisioner: provisioner.clone(),
            guests: guests.clone(),
            rollback: rollback.clone(),
            name_locks: name_locks.clone(),
        }))
    }

    pub fn claim_keys(&self) -> &ClaimKeys {
        &self.claim_keys
    }

    pub fn counts(&self) -> Vec<PoolCounts> {
        let count = |pool: &Arc<Pool>| PoolCounts {
            name: pool.name.clone(),
            size: pool.size,
            ready: pool.ready_count(),
        };
        self.pools.iter().map(count).collect()
    }

    /// Whether the sandbox waits in the pool of a controller that has died.
    pub async fn is_orphan(&self, container: &Container) -> bool {
        let QualifiedName { owner, name } = &container.qualified_name;
        *owner == Owner::Pool && self.lock_file.controller_is_dead(name).await
    }

    /// Removes the files that no live controller or sandbox needs.
    pub async fn sweep_files(&self, live: &HashSet<SandboxId>) {
        self.lock_file.sweep(KEEP_LOCK_FILES_FOR).await;
        self.claim_keys.sweep(live).await;
    }

    /// None means that the caller must do a cold create, which reports any lasting problem.
    pub async fn claim(
        &self,
        create: &PreparedCreate,
        cancellation: &Cancellation,
    ) -> Option<Arc<CachedSandbox>> {
        // Bounded, since a member that was passed over may come back meanwhile.
        for _ in 0..self.pools.iter().map(|pool| pool.size).sum::<usize>() {
            let mut matching = self.pools.iter().filter(|pool| pool.matches(create));
            let (pool, member) = matching.find_map(|pool| Some((pool, pool.take()?)))?;
            let outcome = self.assign(&member.sandbox, create).await;
            pool.needs_refill.notify_one();
            match outcome {
                Ok(Outcome::Assigned) => return Some(member.sandbox),
                Ok(Outcome::Unavailable) => continue,
                Ok(Outcome::Refused) => {
                    self.claim_keys.remove(member.sandbox.id()).await;
                    pool.put_back(member);
                }
                Err(error) => {
                    tracing::info!(pool = pool.name, %error, "pool's sandbox not used");
                    self.rollback.undo_create(member.sandbox.id(), cancellation).await;
                }
            }
            break;
        }
        None
    }

    /// Gives the sandbox to the create's owner, and starts its timers.
    async fn assign(
        &self,
        sandbox: &Arc<CachedSandbox>,
        create: &PreparedCreate,
    ) -> Result<Outcome, Failure> {
        if !create.request.spec.unmet_limits(&sandbox.container().record.limits).is_empty() {
            return Ok(Outcome::Refused);
        }
        let (outcome, link) = match (self.runtime.shared_pools(), sandbox.link()) {
            (Some(_), None) => return Ok(Outcome::Unavailable),
            (None, None) => return Err(sandbox.id().not_found()),
            (Some(platform), Some(link)) => {
                (self.assign_shared(platform, sandbox, &link, create).await?, link)
            }
            (None, Some(link)) => (self.rename(sandbox, create).await?, link),
        };
        if outcome == Outcome::Assigned {
            self.guests.activate(sandbox, &link).await?;
        }
        Ok(outcome)
    }

    async fn rename(
        &self,
        sandbox: &CachedSandbox,
        create: &PreparedCreate,
    ) -> Result<Outcome, Failure> {
        let (container, name) = (sandbox.container(), &create.qualified_name);
        let renaming = self.runtime.renaming().ok_or_else(|| unsupported("warm pools"))?;
        if let Some(key) = create.key.filter(|_| !name.name.is_generated()) {
            self.claim_keys.insert(sandbox.id(), key).await?;
        }
        self.guests.begin_lifetime(sandbox).await?;
        let tag_has_moved = async {
            match self.runtime.images() {
                Some(images) => images.tag_has_moved(&container).await,
                None => Ok(false),
            }
        };
        let (tag_has_moved, renamed) =
            tokio::join!(tag_has_moved, renaming.rename(&container, name));
        if tag_has_moved? {
            return Err(Failure::invalid("image", "its tag now names another image"));
        }
        if !renamed? {
            return Ok(Outcome::Refused);
        }
        sandbox.update(Container { qualified_name: name.clone(), ..Container::clone(&container) });
        Ok(Outcome::Assigned)
    }

    /// Fills each pool until the controller shuts down, and then empties it unless it is shared.
    pub fn keep_filled(self: &Arc<Self>, tasks: &Tasks) {
        for pool in &self.pools {
            let (this, pool, closing) = (self.clone(), pool.clone(), tasks.closing().clone());
            match self.runtime.shared_pools() {
                Some(_) => tasks.spawn(this.maintain_shared(pool, closing)),
                None => tasks.spawn(this.maintain(pool, closing)),
            }
        }
    }

    fn plan_member(&self, pool: &Pool, name: impl FnOnce(&SandboxId) -> Name) -> CreatePlan {
        let id = SandboxId::random();
        let name = QualifiedName { owner: Owner::Pool, name: name(&id) };
        let mut plan = self.provisioner.plan(id, name, &pool.spec, &Bounds::default());
        (plan.record.pooled, plan.guest.standby_seconds) = (true, STANDBY_SECONDS);
        plan
    }

    async fn maintain(self: Arc<Self>, pool: Arc<Pool>, closing: CancellationToken) {
        let cancellation = Cancellation::new(closing.clone());
        let is_stale = |member: &Member| {
            member.sandbox.link().is_none() || member.ready_since.elapsed() > REPLACE_AFTER
        };
        while !closing.is_cancelled() {
            self.remove_members(&pool, is_stale).await;
            if let Err(error) = self.fill(&pool, &cancellation).await
                && !closing.is_cancelled()
            {
                tracing::warn!(pool = pool.name, %error, "pool not filled");
            }
            let next_check = async {
                tokio::select! {
                    () = pool.needs_refill.notified() => sleep(REFILL_DELAY).await,
                    () = sleep(CHECK_INTERVAL) => {}
                }
            };
            closing.run_until_cancelled(next_check).await;
        }
        self.remove_members(&pool, |_| true).await;
    }

    async fn fill(&self, pool: &Pool, cancellation: &Cancellation) -> Result<(), Failure> {
        while pool.ready_count() < pool.size {
            let plan = self.plan_member(pool, |id| self.lock_file.member_name(id));
            let _name_lock = self.name_locks.lock(&plan.qualified_name).await;
            let created = self.provisioner.create_and_start(
                plan,
                None,
                cancellation,
                IfCallerLeaves::RollBack,
            );
            if let Some(sandbox) = created.await? {
                pool.add(sandbox);
            }
        }
        Ok(())
    }

    async fn remove_members(&self, pool: &Pool, predicate: impl Fn(&Member) -> bool) {
        let members = pool.take_where(predicate);
        join_all(members.iter().map(|member| self.rollback.remove(member.sandbox.id()))).await;
    }
}
