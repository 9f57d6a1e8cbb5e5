//! CreateSandbox and PullImage. A create runs in a task of its own, so that it can roll back after
//! its caller has left.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{
    Failure,
    v1::{CreateSandboxResponse, ErrorReason, PullImageResponse},
};
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    admission::{Quotas, Reservation},
    cancel::{Cancellation, DestroyedKeys, key_destroyed},
    idempotency::KeyDigest,
    locks::NameLocks,
    pool::Pools,
    provision::{IfCallerLeaves, Provisioner},
    request::{CreateRequest, PreparedCreate},
    reuse::Reuse,
    rollback::Rollback,
    sandbox::CachedSandbox,
    tasks::{Tasks, task_failed},
};
use crate::{
    model::{Installation, SandboxId},
    runtime::{CreatePlan, Updates},
};

/// An engine reserves a name a moment before a lookup shows the container, so the loser of a race
/// tries again. The attempts add up to a minute.
const RACE_PAUSE: Duration = Duration::from_millis(50);
const RACE_ATTEMPTS: u32 = 1200;

/// Where a create can get its sandbox, in the order in which it tries.
pub struct Sources {
    pub reuse: Reuse,
    pub pools: Arc<Pools>,
    pub provisioner: Arc<Provisioner>,
}

pub struct Creator {
    sources: Sources,
    quotas: Quotas,
    rollback: Arc<Rollback>,
    name_locks: Arc<NameLocks>,
    destroyed_keys: Arc<DestroyedKeys>,
    installation: Installation,
    tasks: Tasks,
}

enum Outcome {
    Created(Arc<CachedSandbox>),
    Reused(Arc<CachedSandbox>),
}

impl Creator {
    pub(super) fn new(
        sources: Sources,
        quotas: Quotas,
        rollback: &Arc<Rollback>,
        name_locks: &Arc<NameLocks>,
        destroyed_keys: &Arc<DestroyedKeys>,
        installation: &Installation,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            sources,
            quotas,
            rollback: rollback.clone(),
            name_locks: name_locks.clone(),
            destroyed_keys: destroyed_keys.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
        })
    }

    pub async fn create(
        self: &Arc<Self>,
        request: CreateRequest,
    ) -> Result<CreateSandboxResponse, Failure> {
        self.create_until(request, CancellationToken::new()).await
    }

    /// After `caller_left` is cancelled, it returns once the create has rolled back or succeeded.
    pub(super) async fn create_until(
        self: &Arc<Self>,
        request: CreateRequest,
        caller_left: CancellationToken,
    ) -> Result<CreateSandboxResponse, Failure> {
        let create = PreparedCreate::new(request, &self.installation)?;
        let _cancel_on_drop = caller_left.clone().drop_guard();
        let cancellation = match create.key {
            Some(key) => self.destroyed_keys.subscribe(key, caller_left),
            None => Cancellation::new(caller_left),
        };
        let name_lock = async { Ok(self.name_locks.lock(&create.qualified_name).await) };
        let name_lock = cancellation.or_destroyed(name_lock).await?;

        let (this, (reply, response)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            this.create_and_reply(&create, &cancellation, reply).await;
            drop(name_lock);
        });
        response.await.map_err(task_failed)?
    }

    pub(super) fn provisioner(&self) -> &Provisioner {
        &self.sources.provisioner
    }

    pub(super) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub async fn pull_image(
        &self,
        image: &str,
        platform: &str,
    ) -> Result<Updates<PullImageResponse>, Failure> {
        self.sources.provisioner.pull(image, (!platform.is_empty()).then_some(platform)).await
    }

    async fn create_and_reply(
        &self,
        create: &PreparedCreate,
        cancellation: &Cancellation,
        reply: oneshot::Sender<Result<CreateSandboxResponse, Failure>>,
    ) {
        let (sandbox, created) = match self.create_or_reuse(create, cancellation).await {
            // A Destroy sets this flag and then looks for the container. So either this check sees
            // the flag, or the Destroy sees the container.
            Ok(Outcome::Created(sandbox)) if cancellation.is_destroyed() => {
                self.rollback.remove(sandbox.id()).await;
                return drop(reply.send(Err(key_destroyed())));
            }
            Ok(Outcome::Created(sandbox)) => (sandbox, true),
            Ok(Outcome::Reused(sandbox)) => (sandbox, false),
            Err(failure) => return drop(reply.send(Err(failure))),
        };
        if created {
            sandbox.history.created(&sandbox.container(), create.request.start_rights.actor());
        }
        let response = CreateSandboxResponse { sandbox: Some(sandbox.to_proto()), created };
        let caller_left = reply.send(Ok(response)).is_err();
        if caller_left && created && !create.request.get_or_create {
            self.rollback.undo_create(sandbox.id(), cancellation).await;
        }
    }

    async fn create_or_reuse(
        &self,
        create: &PreparedCreate,
        cancellation: &Cancellation,
    ) -> Result<Outcome, Failure> {
        let CreateRequest { spec, bounds, .. } = &create.request;
        for attempt in 0..RACE_ATTEMPTS {
            // A generated name is taken only on a retry, so the first attempt saves the lookup.
            // But the services of an earlier attempt would count against the quota.
            if (attempt > 0 || spec.name.is_some() || !spec.services.is_empty())
                && let Some(found) =
                    cancellation.or_cancelled(self.sources.reuse.find(create)).await?
            {
                return Ok(Outcome::Reused(found));
            }
            let name = create.qualified_name.clone();
            let plan = self.sources.provisioner.plan(SandboxId::random(), name, spec, bounds);
            let _reservation = cancellation.or_cancelled(self.reserve(create, &plan)).await?;
            if let Some(created) = self.claim_or_create(create, plan, cancellation).await? {
                return Ok(Outcome::Created(created));
            }
            sleep(RACE_PAUSE).await;
        }
        let message = "the engine says that the name is taken, but no such container appeared \
                       within 60 s. Try again, or choose another name";
        Err(Failure::new(ErrorReason::EngineError, message))
    }

    /// Counts the sandbox and each of its services against the owner's quota.
    async fn reserve(
        &self,
        create: &PreparedCreate,
        plan: &CreatePlan,
    ) -> Result<Option<Reservation<'_>>, Failure> {
        let CreateRequest { owner, max_sandboxes, .. } = &create.request;
        let Some(max) = *max_sandboxes else { return Ok(None) };
        let members = [plan].into_iter().chain(&plan.services);
        let names = members.map(|member| member.qualified_name.clone()).collect();
        self.quotas.reserve_all(owner, names, max).await.map(Some)
    }

    /// None if the name is taken.
    async fn claim_or_create(
        &self,
        create: &PreparedCreate,
        mut plan: CreatePlan,
        cancellation: &Cancellation,
    ) -> Result<Option<Arc<CachedSandbox>>, Failure> {
        let Sources { pools, provisioner, .. } = &self.sources;
        if create.request.use_pool
            && create.request.fork.is_none()
            && let Some(claimed) = pools.claim(create, cancellation).await
        {
            return Ok(Some(claimed));
        }
        let fork = create.request.fork.as_ref();
        plan.record.fork = fork.map(|fork| fork.origin.clone());
        let archive = fork.and_then(|fork| fork.working_dir_archive.clone());
        plan.record.key_digest = create.key.map(KeyDigest::to_hex);
        let if_caller_leaves = if create.request.get_or_create {
            IfCallerLeaves::Finish
        } else {
            IfCallerLeaves::RollBack
        };
        provisioner.create_and_start(plan, archive, cancellation, if_caller_leaves).await
    }
}
