//! Gives API calls their way to a sandbox's guest.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    guest::{Handover, UsageRequest},
    v1::{self, ErrorReason, SandboxStatus, processes_client::ProcessesClient},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::{
    background::BackgroundTasks,
    cache::{Cache, is_idle_stop},
    command_history::CommandTracker,
    deadline,
    links::{Links, hello},
    sandbox::{CachedSandbox, has_resume_note_for},
};
use crate::{
    history::{Actor, Recorder},
    link::{self, ANSWER_TIMEOUT, Channel, GuestError, Link},
    model::{SandboxId, Scope},
    store::{MutableRecord, ResumeNote},
};

const PAUSE_CHECK_DELAY: Duration = Duration::from_millis(500);

/// Like [`Links`], but it also starts a sandbox's background task along with each new link.
pub struct Guests {
    cache: Arc<Cache>,
    links: Arc<Links>,
    background: Arc<BackgroundTasks>,
}

/// A sandbox's guest, for one API call.
#[derive(Clone)]
pub struct Guest {
    guests: Arc<Guests>,
    sandbox: Arc<CachedSandbox>,
    link: Link,
}

impl Guests {
    pub fn new(
        cache: &Arc<Cache>,
        links: &Arc<Links>,
        background: &Arc<BackgroundTasks>,
    ) -> Arc<Self> {
        let (cache, links, background) = (cache.clone(), links.clone(), background.clone());
        Arc::new(Self { cache, links, background })
    }

    pub async fn get(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<Guest, Failure> {
        self.for_call(self.cache.get(scope, id).await?).await
    }

    pub(super) async fn for_call(
        self: &Arc<Self>,
        sandbox: Arc<CachedSandbox>,
    ) -> Result<Guest, Failure> {
        let guest = self.connect(sandbox).await?;
        guest.sandbox.api_call().notify_one();
        Ok(guest)
    }

    /// Makes a call that changes nothing, and that the guest counts as activity.
    pub(super) async fn restart_idle_timer(
        &self,
        sandbox: &Arc<CachedSandbox>,
    ) -> Result<(), Failure> {
        let link = self.link(sandbox).await?;
        let (mut client, sent_at) = (ProcessesClient::new(link.channel()), Instant::now());
        let call = client.list_processes(v1::ListProcessesRequest::default());
        // Even an error shows that the guest has taken the call, unless the link broke.
        if let Err(status) = self.answer(sandbox, call).await?
            && (matches!(link::validate_error(&status), GuestError::Broken) || !link.is_open())
        {
            return Err(link::unreachable("the link broke"));
        }
        sandbox.set_idle_timer_restarted_at(sent_at);
        Ok(())
    }

    pub async fn stats(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::GetSandboxStatsResponse, Failure> {
        let guest = self.connect(self.cache.get(scope, id).await?).await?;
        let mut client = guest.link.client();
        let usage = match self.answer(&guest.sandbox, client.usage(UsageRequest::default())).await?
        {
            Ok(usage) => usage.into_inner(),
            Err(status) => return Err(guest.explain(status).await),
        };
        Ok(v1::GetSandboxStatsResponse {
            memory_bytes: usage.memory_bytes,
            cpu_seconds: usage.cpu_seconds,
            pids: usage.pids,
            disk_bytes: guest.sandbox.disk_bytes(),
            measured_at: Some(SystemTime::now().into()),
        })
    }

    /// Waits for the answer to a call that changes nothing.
    async fn answer<T>(
        &self,
        sandbox: &CachedSandbox,
        call: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            answer = timeout(ANSWER_TIMEOUT, call) => answer.map_err(link::unreachable),
            failure = self.paused(sandbox) => Err(failure),
        }
    }

    /// Returns only if the sandbox turns out to be paused. Its link stays open then, and an engine
    /// does not tell the controller, so it is asked when a call has had no answer for a moment.
    async fn paused(&self, sandbox: &CachedSandbox) -> Failure {
        let called_at = Instant::now();
        sleep(PAUSE_CHECK_DELAY).await;
        // Calls that wait together share one read.
        let lock = sandbox.lock_opening_link().await;
        if sandbox.seen_at() <= called_at {
            let _ = Box::pin(self.cache.refresh(sandbox)).await;
        }
        drop(lock);
        let container = sandbox.container();
        if container.status != SandboxStatus::Paused {
            return pending().await;
        }
        container.not_running()
    }

    pub(super) fn is_linked(&self, id: &SandboxId) -> bool {
        self.cache.peek(id).is_some_and(|sandbox| sandbox.link().is_some())
    }

    async fn connect(self: &Arc<Self>, sandbox: Arc<CachedSandbox>) -> Result<Guest, Failure> {
        let link = self.link(&sandbox).await?;
        Ok(Guest { guests: self.clone(), sandbox, link })
    }

    pub(super) async fn link(&self, sandbox: &Arc<CachedSandbox>) -> Result<Link, Failure> {
        if let Some(link) = sandbox.link() {
            return Ok(link);
        }
        let link = self.links.get(sandbox).await?;
        self.background.ensure_running(sandbox);
        Ok(link)
    }

    /// See [`deadline::begin_lifetime`].
    pub(super) async fn begin_lifetime(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        deadline::begin_lifetime(self.cache.records(), sandbox).await
    }

    /// Starts the timers and the background task of a pool's sandbox that now has an owner.
    pub(super) async fn activate(
        &self,
        sandbox: &Arc<CachedSandbox>,
        link: &Link,
    ) -> Result<(), Failure> {
        hello(sandbox, link, Handover::Unspecified).await?;
        sandbox.set_link(link.clone());
        self.background.ensure_running(sandbox);
        Ok(())
    }

    /// Keeps the sandbox's creator from rolling it back. False if the rollback came first.
    pub(super) async fn mark_reused(&self, sandbox: &CachedSandbox) -> Result<bool, Failure> {
        Ok(self.links.propose_handover(sandbox, Handover::Reused).await? == Handover::Reused)
    }
}

impl Guest {
    pub fn channel(&self) -> Channel {
        self.link.channel()
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn sandbox(&self) -> v1::Sandbox {
        self.sandbox.to_proto()
    }

    pub fn recorder(&self) -> Option<Recorder> {
        self.sandbox.history.recorder(&self.sandbox.container())
    }

    /// None if the history is off.
    pub fn track(&self, actor: &Actor, request: &v1::ExecRequest) -> Option<CommandTracker> {
        CommandTracker::new(&self.guests, &self.sandbox, &self.link, actor, request)
    }

    /// Whether this command may be the one to tell of a resume. It reads only the cache.
    pub fn has_resume_note_for(&self, process_id: &str) -> bool {
        self.sandbox.has_resume_note_for(process_id)
    }

    /// True for the first command to ask after a resume, on any controller, and for its repeats.
    pub async fn take_resume_note(&self, process_id: &str) -> bool {
        let change = |record: &mut MutableRecord| {
            let is_due = has_resume_note_for(record, process_id);
            if is_due {
                record.resume_note = Some(ResumeNote::GivenTo(process_id.to_owned()));
            }
            Ok(is_due)
        };
        // If the store fails, telling a model twice is better than not telling it.
        self.guests.cache.records().update(&self.sandbox, change).await.unwrap_or(true)
    }

    /// See [`Guests::paused`].
    pub async fn paused(&self) -> Failure {
        let mut failure = self.guests.paused(&self.sandbox).await;
        failure.message += ". This call was sent already, and may take effect then";
        failure
    }

    /// Turns a failed call to the guest into the error that the caller sees.
    pub async fn explain(&self, status: Status) -> Failure {
        match link::validate_error(&status) {
            GuestError::Answered(failure) if failure.reason != ErrorReason::GuestProtocol => {
                failure
            }
            // A broken link can look like a protocol error, so the link is checked first.
            error => match self.guests.link(&self.sandbox).await {
                // The same request, sent again, resumes the sandbox.
                Err(failure)
                    if is_idle_stop(&failure) && self.sandbox.container().resumes_on_use() =>
                {
                    failure.retry_after(Duration::ZERO)
                }
                Err(failure) => failure,
                Ok(_) => match error {
                    GuestError::Answered(failure) if self.link.is_open() => failure,
                    _ => link::unreachable("the link broke"),
                },
            },
        }
    }
}
