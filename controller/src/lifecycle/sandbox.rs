//! What this controller knows about one sandbox.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use sandgate_proto::v1::{self, SandboxStatus, StopReason};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::history::SandboxHistory;
use crate::{
    history::History,
    link::Link,
    model::SandboxId,
    notes,
    runtime::{Container, Record},
    store::{Deadline, EgressRecord, MutableRecord, ResumeNote},
};

pub struct CachedSandbox {
    pub history: SandboxHistory,
    id: SandboxId,
    state: Mutex<State>,
    opening_link: tokio::sync::Mutex<()>,
    mutable_record_lock: tokio::sync::Mutex<()>,
    api_call: Notify,
    egress_updated: Notify,
}

/// A sandbox has at most one background task of each kind.
#[derive(Clone, Copy)]
pub enum Task {
    Egress,
    Limits,
}

struct State {
    /// What the platform last reported, and when.
    container: Arc<Container>,
    seen_at: Instant,
    /// As last read or written.
    mutable_record: MutableRecord,
    link: Option<Link>,
    /// When the guest on this link last confirmed that its idle timer started over.
    idle_timer_restarted_at: Option<Instant>,
    guest_info: Option<GuestInfo>,
    disk_bytes: Option<u64>,
    /// By [`Task`].
    tasks: [Option<AbortOnDropHandle<()>>; 2],
    deleting: bool,
}

/// What the guest said in its last Hello.
pub struct GuestInfo {
    pub working_dir: String,
    pub user: String,
    pub has_bash: Option<bool>,
    pub expires_at: Option<SystemTime>,
}

impl CachedSandbox {
    pub fn new(container: Container, history: &History) -> Self {
        let history = SandboxHistory::new(history);
        history.observe(&container);
        Self {
            history,
            id: container.record.id.clone(),
            state: Mutex::new(State {
                container: Arc::new(container),
                seen_at: Instant::now(),
                mutable_record: MutableRecord::default(),
                link: None,
                idle_timer_restarted_at: None,
                guest_info: None,
                disk_bytes: None,
                tasks: Default::default(),
                deleting: false,
            }),
            opening_link: Default::default(),
            mutable_record_lock: Default::default(),
            api_call: Notify::new(),
            egress_updated: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn id(&self) -> &SandboxId {
        &self.id
    }

    pub fn container(&self) -> Arc<Container> {
        self.state().container.clone()
    }

    pub fn seen_at(&self) -> Instant {
        self.state().seen_at
    }

    pub fn update(&self, container: Container) -> Arc<Container> {
        let mut state = self.state();
        match (state.container.qualified_name.identity(), container.qualified_name.identity()) {
            // A sandbox never returns to a pool, so this report was read before the sandbox's claim.
            (Some(_), None) => return state.container.clone(),
            // Another controller may have claimed it, and died before it started the timers.
            (None, Some(_)) => (state.link, state.guest_info) = (None, None),
            _ => {}
        }
        let starts = state.container.started_at.zip(container.started_at);
        if starts.is_some_and(|(before, now)| before != now) {
            state.guest_info = None;
        }
        // A removal kills the sandbox, and that is no stop of its own.
        if !state.deleting {
            self.history.observe(&container);
        }
        (state.container, state.seen_at) = (Arc::new(container), Instant::now());
        state.container.clone()
    }

    /// None also for a paused sandbox. Its link stays open, but a call on that link would hang.
    pub fn link(&self) -> Option<Link> {
        let state = self.state();
        let is_paused = state.container.status == SandboxStatus::Paused;
        state.link.clone().filter(|link| link.is_open() && !is_paused)
    }

    pub fn set_link(&self, link: Link) {
        let mut state = self.state();
        (state.link, state.idle_timer_restarted_at) = (Some(link), None);
    }

    /// The link stays open for a claim that is using it.
    pub fn forget_link_if_in_pool(&self) {
        let mut state = self.state();
        if state.container.qualified_name.identity().is_none() {
            state.link = None;
        }
    }

    /// Whether the sandbox resumes on use, and may stop for idleness before a call reaches it.
    pub fn may_need_resume(&self) -> bool {
        let state = self.state();
        let idle_timeout = state.container.record.limits.idle_timeout_seconds;
        let Some(seconds) = idle_timeout.filter(|_| state.container.resumes_on_use()) else {
            return false;
        };
        let is_recent = |at: Instant| at.elapsed() < Duration::from_secs(seconds.into()) / 2;
        !(state.idle_timer_restarted_at.is_some_and(is_recent)
            && state.link.as_ref().is_some_and(Link::is_open))
    }

    pub fn set_idle_timer_restarted_at(&self, at: Instant) {
        self.state().idle_timer_restarted_at = Some(at);
    }

    pub fn mutable_record(&self) -> MutableRecord {
        self.state().mutable_record.clone()
    }

    pub fn set_mutable_record(&self, record: MutableRecord) {
        self.state().mutable_record = record;
    }

    /// Held while the store is read or written, so that an older copy never replaces a newer one.
    pub async fn lock_mutable_record(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.mutable_record_lock.lock().await
    }

    /// None if the record has no deadline for the current run, or an unlimited one.
    pub fn recorded_deadline(&self) -> Option<SystemTime> {
        let state = self.state();
        recorded_deadline(&state.mutable_record, &state.container)
    }

    /// See [`egress_in_force`].
    pub fn egress(&self) -> Option<EgressRecord> {
        let state = self.state();
        egress_in_force(&state.container.record, &state.mutable_record)
    }

    /// Whether the sandbox has hosts, or has had any. Its proxy's requests then need an answer.
    pub fn has_proxy(&self) -> bool {
        let state = self.state();
        let record = &state.container.record;
        record.egress_in_store || record.has_fixed_egress() || state.mutable_record.egress.is_some()
    }

    pub fn egress_updated(&self) -> &Notify {
        &self.egress_updated
    }

    pub fn has_resume_note_for(&self, process_id: &str) -> bool {
        has_resume_note_for(&self.state().mutable_record, process_id)
    }

    /// Held while a link is opened, so that concurrent calls share the new link.
    pub async fn lock_opening_link(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.opening_link.lock().await
    }

    /// Closes the link, and drops all else that belongs to one run of the sandbox.
    pub fn disconnect(&self) {
        let mut state = self.state();
        state.link.take().inspect(Link::close);
        (state.guest_info, state.tasks) = (None, Default::default());
    }

    pub fn has_guest_info(&self) -> bool {
        self.state().guest_info.is_some()
    }

    pub fn set_guest_info(&self, info: GuestInfo) {
        self.state().guest_info = Some(info);
    }

    /// The last measurement of the disk monitor.
    pub fn disk_bytes(&self) -> Option<u64> {
        self.state().disk_bytes
    }

    pub fn set_disk_bytes(&self, bytes: u64) {
        self.state().disk_bytes = Some(bytes);
    }

    /// While a removal is under way, any failure to reach the sandbox means "not found".
    pub fn is_deleting(&self) -> bool {
        self.state().deleting
    }

    pub fn set_deleting(&self, deleting: bool) {
        self.state().deleting = deleting;
    }

    /// Spawns the future that `make` returns, unless that task is still running.
    pub fn ensure_task<F>(&self, task: Task, make: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut state = self.state();
        let slot = &mut state.tasks[task as usize];
        if slot.as_ref().is_none_or(|task| task.is_finished()) {
            *slot = Some(AbortOnDropHandle::new(tokio::spawn(make())));
        }
    }

    /// Notified on each API call to the guest. It wakes the disk monitor, since the call may write.
    pub fn api_call(&self) -> &Notify {
        &self.api_call
    }

    /// The platform's report, completed with the mutable record and with what the guest said.
    pub fn to_proto(&self) -> v1::Sandbox {
        let state = self.state();
        let mut sandbox = state.container.to_proto();
        if let Some(info) = &state.guest_info {
            sandbox.user = info.user.clone();
            if sandbox.working_dir.is_empty() {
                sandbox.working_dir = info.working_dir.clone();
            }
            if has_deadline_unknown_to_platform(&state.container) && state.container.is_running() {
                sandbox.expires_at = info.expires_at.map(Into::into);
            }
        }
        if let Some(at) = recorded_deadline(&state.mutable_record, &state.container)
            && state.container.is_running()
        {
            sandbox.expires_at = Some(at.into());
        }
        if state.mutable_record.stop_requested && sandbox.stop_reason() == StopReason::Idle {
            sandbox.set_stop_reason(StopReason::Requested);
        }
        if let Some(link) = state.link.as_ref().filter(|_| state.container.is_running()) {
            sandbox.boot_id = link.boot_id();
        }
        if let Some(limits) = &mut sandbox.limits {
            let egress = egress_in_force(&state.container.record, &state.mutable_record);
            let egress = egress.unwrap_or_default();
            limits.secrets = egress.redacted_secrets();
            limits.allow_hosts = egress.allow_hosts;
        }
        let has_bash = state.guest_info.as_ref().and_then(|info| info.has_bash);
        sandbox.description = notes::description(&sandbox, has_bash);
        sandbox
    }
}

/// Whether the lifetime may have begun at another time than the start: at a claim from a pool, or
/// before a resume.
pub fn has_deadline_unknown_to_platform(container: &Container) -> bool {
    container.record.pooled || container.resumes_on_use()
}

/// A sandbox in a pool has no deadline yet, even if a claim that failed has written one.
pub fn recorded_deadline(record: &MutableRecord, container: &Container) -> Option<SystemTime> {
    let Deadline { at, only_for_start } = record.deadline?;
    let is_current = only_for_start.is_none() || only_for_start == container.started_at;
    at.filter(|_| is_current && container.qualified_name.identity().is_some())
}

pub fn has_resume_note_for(record: &MutableRecord, process_id: &str) -> bool {
    match &record.resume_note {
        None => false,
        Some(ResumeNote::Pending) => true,
        Some(ResumeNote::GivenTo(id)) => id == process_id && !id.is_empty(),
    }
}

/// The sandbox's hosts and secrets. None if only the mutable record had them, and is lost.
pub fn egress_in_force(record: &Record, mutable: &MutableRecord) -> Option<EgressRecord> {
    let of_spec = || EgressRecord::of_stored_spec(&record.requested_spec);
    mutable.egress.clone().or_else(|| (!record.egress_in_store).then(of_spec))
}
