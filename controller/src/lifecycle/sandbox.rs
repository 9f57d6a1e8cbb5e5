//! What this controller knows about one sandbox.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use sandgate_proto::v1::{self, SandboxStatus};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{link::Link, model::SandboxId, notes, runtime::Container};

pub struct CachedSandbox {
    id: SandboxId,
    state: Mutex<State>,
    opening_link: tokio::sync::Mutex<()>,
    api_call: Notify,
}

struct State {
    /// What the platform last reported, and when.
    container: Arc<Container>,
    seen_at: Instant,
    link: Option<Link>,
    guest_info: Option<GuestInfo>,
    disk_bytes: Option<u64>,
    background_task: Option<AbortOnDropHandle<()>>,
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
    pub fn new(container: Container) -> Self {
        Self {
            id: container.record.id.clone(),
            state: Mutex::new(State {
                container: Arc::new(container),
                seen_at: Instant::now(),
                link: None,
                guest_info: None,
                disk_bytes: None,
                background_task: None,
                deleting: false,
            }),
            opening_link: Default::default(),
            api_call: Notify::new(),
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

    pub fn update(&self, mut container: Container) -> Arc<Container> {
        let mut state = self.state();
        // A sandbox never returns to a pool, so this report was read before the sandbox's claim.
        if container.qualified_name.identity().is_none() {
            container.qualified_name = state.container.qualified_name.clone();
        }
        let starts = state.container.started_at.zip(container.started_at);
        if starts.is_some_and(|(before, now)| before != now) {
            state.guest_info = None;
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
        self.state().link = Some(link);
    }

    /// Held while a link is opened, so that concurrent calls share the new link.
    pub async fn lock_opening_link(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.opening_link.lock().await
    }

    /// Closes the link, and drops all else that belongs to one run of the sandbox.
    pub fn disconnect(&self) {
        let mut state = self.state();
        state.link.take().inspect(Link::close);
        (state.guest_info, state.background_task) = (None, None);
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

    /// Spawns the future that `make` returns, unless the sandbox's task is still running.
    pub fn ensure_background_task<F>(&self, make: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut state = self.state();
        if state.background_task.as_ref().is_none_or(|task| task.is_finished()) {
            state.background_task = Some(AbortOnDropHandle::new(tokio::spawn(make())));
        }
    }

    /// Notified on each API call to the guest. It wakes the disk monitor, since the call may write.
    pub fn api_call(&self) -> &Notify {
        &self.api_call
    }

    /// The platform's report, completed with what the guest said.
    pub fn to_proto(&self) -> v1::Sandbox {
        let state = self.state();
        let mut sandbox = state.container.to_proto();
        if let Some(info) = &state.guest_info {
            sandbox.user = info.user.clone();
            if sandbox.working_dir.is_empty() {
                sandbox.working_dir = info.working_dir.clone();
            }
            if state.container.record.pooled && state.container.is_running() {
                sandbox.expires_at = info.expires_at.map(Into::into);
            }
        }
        if let Some(link) = state.link.as_ref().filter(|_| state.container.is_running()) {
            sandbox.boot_id = link.boot_id();
        }
        let has_bash = state.guest_info.as_ref().and_then(|info| info.has_bash);
        sandbox.description = notes::description(&sandbox, has_bash);
        sandbox
    }
}
