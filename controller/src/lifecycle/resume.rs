//! `resume_on_use`: starts a stopped sandbox for the call that needs it.
//!
//! A call cannot be sent twice, since it may stream its request. So a call that may race with the
//! idle stop first restarts the guest's idle timer. If that fails, the call has not been sent yet.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use sandgate_proto::{
    Failure,
    guest::Handover,
    v1::{self, ErrorReason, SandboxStatus, StopReason},
};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep},
};

use super::{
    cache::{Cache, is_idle_stop},
    deadline,
    guest::{Guest, Guests},
    links::hello,
    locks::NameLocks,
    provision::Provisioner,
    sandbox::CachedSandbox,
    services,
    tasks::Tasks,
};
use crate::{
    history::Actor,
    model::{SandboxId, Scope},
    runtime::{Container, Runtime},
    store::{MutableRecord, ResumeNote},
};

/// A busy engine may still report a sandbox as running this long after its guest has exited.
const WAIT_FOR_STOP_REPORT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// For one call. A very short idle timeout can stop the sandbox again before the call reaches it.
const MAX_STARTS: u32 = 3;

/// What a caller may do to a stopped sandbox.
#[async_trait]
pub trait StartRights: Send + Sync {
    /// Whether the caller may give the sandbox a new lifetime.
    fn has_control(&self) -> bool;

    /// Whether these are a token's rights.
    fn is_for_one_sandbox(&self) -> bool {
        false
    }

    /// Who the history names as the cause of a create or a start.
    fn actor(&self) -> Option<Actor> {
        None
    }

    /// Fails if the current policy does not allow the sandbox to run.
    async fn check_policy(&self, sandbox: v1::Sandbox) -> Result<(), Failure>;
}

/// A token for a service may resume the parent, but not give it a new lifetime.
struct WithoutControl(Arc<dyn StartRights>);

#[async_trait]
impl StartRights for WithoutControl {
    fn has_control(&self) -> bool {
        false
    }

    fn actor(&self) -> Option<Actor> {
        self.0.actor()
    }

    async fn check_policy(&self, sandbox: v1::Sandbox) -> Result<(), Failure> {
        self.0.check_policy(sandbox).await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    /// Starts only a sandbox that stopped for idleness.
    Call,
    /// Starts any stopped sandbox, and only with `control`. The create holds the name's lock.
    GetOrCreate,
}

pub struct Resumer {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    provisioner: Arc<Provisioner>,
    name_locks: Arc<NameLocks>,
    tasks: Tasks,
}

impl Resumer {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        provisioner: &Arc<Provisioner>,
        name_locks: &Arc<NameLocks>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            provisioner: provisioner.clone(),
            name_locks: name_locks.clone(),
            tasks: tasks.clone(),
        })
    }

    /// Like [`Guests::get`], for a command, a file call or a forwarded port.
    pub async fn guest(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
        rights: &Arc<impl StartRights + 'static>,
    ) -> Result<Guest, Failure> {
        let sandbox = self.cache.get(scope, id).await?;
        let parent = services::parent_or_self(&self.cache, &sandbox).await?;
        if parent.may_need_resume() {
            let mut rights: Arc<dyn StartRights> = rights.clone();
            if rights.is_for_one_sandbox() && parent.id() != id {
                rights = Arc::new(WithoutControl(rights));
            }
            // Boxed, so that other calls do not pay for the size of this future.
            Box::pin(self.keep_running(&parent, rights, Trigger::Call)).await?;
        }
        self.guests.for_call(sandbox).await
    }

    /// As [`Self::guest`] does, for a sandbox that is no service.
    pub(super) async fn resume_if_idle(
        self: &Arc<Self>,
        sandbox: &Arc<CachedSandbox>,
        rights: Arc<dyn StartRights>,
    ) -> Result<(), Failure> {
        match sandbox.may_need_resume() {
            true => Box::pin(self.keep_running(sandbox, rights, Trigger::Call)).await,
            false => Ok(()),
        }
    }

    /// Counts as activity, and starts the sandbox if it is stopped and the caller may start it.
    pub(super) async fn for_get_or_create(
        self: &Arc<Self>,
        sandbox: &Arc<CachedSandbox>,
        rights: &Arc<dyn StartRights>,
    ) -> Result<(), Failure> {
        self.keep_running(sandbox, rights.clone(), Trigger::GetOrCreate).await
    }

    /// Returns once the guest runs and has restarted its idle timer.
    async fn keep_running(
        self: &Arc<Self>,
        sandbox: &Arc<CachedSandbox>,
        rights: Arc<dyn StartRights>,
        trigger: Trigger,
    ) -> Result<(), Failure> {
        let (began, mut starts) = (Instant::now(), 0);
        loop {
            let used = async {
                self.join_startup(sandbox, trigger).await?;
                self.guests.restart_idle_timer(sandbox).await
            };
            let Err(failure) = used.await else { return Ok(()) };
            let may_start = match trigger {
                Trigger::Call => is_idle_stop(&failure),
                Trigger::GetOrCreate => {
                    failure.reason == ErrorReason::SandboxNotRunning && rights.has_control()
                }
            };
            if may_start && starts < MAX_STARTS {
                starts += 1;
                let (this, sandbox, rights) = (self.clone(), sandbox.clone(), rights.clone());
                let start = async move { this.start(&sandbox, &*rights, trigger).await };
                self.tasks.run_detached(start).await?;
            } else if failure.reason == ErrorReason::GuestUnreachable
                && began.elapsed() < WAIT_FOR_STOP_REPORT
            {
                sleep(RETRY_PAUSE).await;
            } else {
                return Err(failure);
            }
        }
    }

    /// Waits for a start that another call has begun, or finishes one whose controller has died.
    async fn join_startup(
        &self,
        sandbox: &Arc<CachedSandbox>,
        trigger: Trigger,
    ) -> Result<(), Failure> {
        if !self.provisioner.starter.is_starting(sandbox).await? {
            return Ok(());
        }
        let _name_lock = self.lock_name(sandbox, trigger).await;
        match self.provisioner.starter.finish(sandbox).await {
            Err(failure) if failure.reason == ErrorReason::NotReady => {
                services::stop_all(&*self.runtime, &self.cache, sandbox, StopReason::Idle).await?;
                Err(failure)
            }
            ready => ready,
        }
    }

    async fn lock_name(
        &self,
        sandbox: &CachedSandbox,
        trigger: Trigger,
    ) -> Option<OwnedMutexGuard<()>> {
        match trigger {
            Trigger::Call => Some(self.name_locks.lock(&sandbox.container().qualified_name).await),
            Trigger::GetOrCreate => None,
        }
    }

    /// Does nothing if another call has started the sandbox meanwhile. Two controllers may both
    /// send their start, and the platform then ignores the second.
    async fn start(
        &self,
        sandbox: &Arc<CachedSandbox>,
        rights: &dyn StartRights,
        trigger: Trigger,
    ) -> Result<(), Failure> {
        let _name_lock = self.lock_name(sandbox, trigger).await;
        let container = self.cache.refresh_before_start(sandbox).await?;
        if container.is_running() {
            return Ok(());
        }
        let was_idle = container.stop_reason == StopReason::Idle;
        if container.status != SandboxStatus::Stopped || (trigger == Trigger::Call && !was_idle) {
            return Err(container.not_running());
        }
        rights.check_policy(container.to_proto()).await?;

        let records = self.cache.records();
        let change = |record: &mut MutableRecord| {
            if record.stop_requested && trigger == Trigger::Call {
                return Err(stopped_on_request(&container));
            }
            record.resume_note = Some(ResumeNote::Pending);
            if rights.has_control() {
                deadline::renew(records, &container, record);
                return Ok(None);
            }
            self.deadline_to_keep(&container, record)
        };
        let kept = records.update(sandbox, change).await?;
        sandbox.history.expect(v1::HistoryKind::Started, rights.actor());
        let started = match rights.has_control() {
            true => self.provisioner.starter.boot_for_new_lifetime(sandbox).await,
            false => self.provisioner.starter.boot(sandbox).await,
        };

        // StopSandbox writes the record, and then looks for a running sandbox. So either it sees
        // this start, or this read sees its request.
        records.try_refresh(sandbox).await?;
        if sandbox.mutable_record().stop_requested {
            self.stop(sandbox).await?;
            return Err(stopped_on_request(&container));
        }
        match kept.filter(|_| sandbox.recorded_deadline().is_none()) {
            Some(at) => self.send_unrecorded_deadline(sandbox, at).await.and(started)?,
            None => started?,
        }
        self.finish_or_stop(
            sandbox,
            if was_idle { StopReason::Idle } else { StopReason::Requested },
        )
        .await
    }

    /// A sandbox that is stopped as idle stays one that the next call resumes.
    async fn finish_or_stop(
        &self,
        sandbox: &Arc<CachedSandbox>,
        reason: StopReason,
    ) -> Result<(), Failure> {
        let ready = self.provisioner.starter.finish(sandbox).await;
        if ready.as_ref().is_err_and(|failure| failure.reason != ErrorReason::SandboxNotFound) {
            services::stop_all(&*self.runtime, &self.cache, sandbox, reason).await?;
        }
        ready
    }

    /// The deadline for a caller without `control`. None if the lifetime is unlimited.
    fn deadline_to_keep(
        &self,
        container: &Container,
        record: &MutableRecord,
    ) -> Result<Option<SystemTime>, Failure> {
        let refusal = |cause: &str| {
            let name = &container.qualified_name.name;
            let message = format!(
                "sandbox {name} is stopped (idle), and {cause}. Have a caller with the capability \
                 `control` use it or start it"
            );
            let mut failure = container.not_running();
            failure.message = message;
            failure
        };
        let at = match record.deadline {
            Some(deadline) => deadline.at,
            None if self.cache.records().are_stored() => {
                return Err(refusal("the controller has no record of its deadline"));
            }
            // With no store there is no `extend`, so no deadline was ever sooner than the first.
            None => {
                deadline::lifetime_from(container.controller_time(container.created_at), container)
            }
        };
        match at {
            Some(at) if at <= SystemTime::now() => Err(refusal("its lifetime has ended")),
            at => Ok(at),
        }
    }

    /// Only the guest can hold such a deadline, so a guest that does not take it is stopped.
    async fn send_unrecorded_deadline(
        &self,
        sandbox: &Arc<CachedSandbox>,
        at: SystemTime,
    ) -> Result<(), Failure> {
        let sent = async {
            let link = self.guests.link(sandbox).await?;
            deadline::send(&link, at).await?;
            hello(sandbox, &link, Handover::Unspecified).await.map(drop)
        };
        let sent = sent.await;
        if sent.is_err() {
            self.stop(sandbox).await?;
        }
        sent
    }

    async fn stop(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        services::stop_all(&*self.runtime, &self.cache, sandbox, StopReason::Requested).await
    }
}

fn stopped_on_request(container: &Container) -> Failure {
    Container { stop_reason: StopReason::Requested, ..container.clone() }.not_running()
}
