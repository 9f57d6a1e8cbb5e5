//! Puts a sandbox's lifecycle in the history.
//!
//! Stops, starts and removals are recorded when the platform reports them, since many have no
//! call. A call that is about to cause one leaves its actor with the sandbox.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    v1::{HistoryEvent, HistoryKind, SandboxStatus, StopReason},
};
use tokio::time::{Instant, sleep};

use super::{
    cache::{Cache, not_found_as_none},
    sandbox::CachedSandbox,
};
use crate::{
    history::{Actor, History, Recorder},
    link::Link,
    model::{Name, SandboxId, Scope},
    runtime::Container,
};

/// A call that has not had its effect after this long is taken to have failed.
const MAX_EFFECT_DELAY: Duration = Duration::from_secs(300);
/// A stop that is this recent gets the controller's time. The platform's clock may be coarse or
/// skewed, and would put the stop before the last command.
const RECENT_STOP: Duration = Duration::from_secs(5);
/// The pauses before each look at a sandbox whose link has ended. The sweep finds a later stop.
const STOP_POLL_MILLIS: [u64; 5] = [200, 400, 800, 1600, 3200];

/// What a cached sandbox remembers for its history.
pub struct SandboxHistory {
    history: History,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// The run whose stop was recorded, until a later run is seen.
    stopped_run: Option<u128>,
    expected: HashMap<HistoryKind, (Actor, Instant)>,
    is_created: bool,
    /// The cache is dropping it, but it has not been destroyed.
    is_forgotten: bool,
    /// The keys of the commands for whose exit a task waits.
    pub awaited_commands: HashSet<String>,
}

impl SandboxHistory {
    pub fn new(history: &History) -> Self {
        Self { history: history.clone(), state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// None for a sandbox in a pool.
    pub fn recorder(&self, container: &Container) -> Option<Recorder> {
        Some(Recorder {
            owner: container.qualified_name.identity()?.clone(),
            name: container.qualified_name.name.clone(),
            id: container.record.id.clone(),
            history: self.history.clone(),
        })
    }

    /// Names the actor of the next event of this kind, or with None takes that back.
    pub fn expect(&self, kind: HistoryKind, actor: Option<Actor>) {
        let expected = &mut self.state().expected;
        match actor {
            Some(actor) => expected.insert(kind, (actor, Instant::now())),
            None => expected.remove(&kind),
        };
    }

    fn take_actor(&self, kind: HistoryKind) -> Option<Actor> {
        let (actor, at) = self.state().expected.remove(&kind)?;
        (at.elapsed() < MAX_EFFECT_DELAY).then_some(actor)
    }

    pub fn record(
        &self,
        container: &Container,
        kind: HistoryKind,
        actor: Option<Actor>,
        key: Option<String>,
        complete: impl FnOnce(&mut HistoryEvent),
    ) {
        if let Some(recorder) = self.recorder(container) {
            let mut event = recorder.event(kind, actor.as_ref());
            complete(&mut event);
            self.history.record(key, event);
        }
    }

    pub fn created(&self, container: &Container, actor: Option<Actor>) {
        self.state().is_created = true;
        self.record(container, HistoryKind::Created, actor, None, |event| {
            let record = &container.record;
            // Before all that its entrypoint did.
            if !record.pooled {
                let at = container.controller_time(container.created_at);
                event.time = Some(at.min(SystemTime::now()).into());
            }
            event.target.clone_from(&record.requested_spec.image);
            if let Some(fork) = &record.fork {
                event.target = format!("fork of {}", fork.parent);
            }
        });
    }

    /// Records the stop or the start that this report of the platform shows, if it is new.
    pub fn observe(&self, container: &Container) {
        let (run, reason) = (run_of(container), container.stop_reason);
        let stopped_run = self.state().stopped_run;
        if container.is_running() && stopped_run.is_some_and(|stopped| stopped < run) {
            self.state().stopped_run = None;
            let actor = self.take_actor(HistoryKind::Started);
            let key = Some(format!("started {run}"));
            self.record(container, HistoryKind::Started, actor, key, |_| {});
        } else if container.status == SandboxStatus::Stopped
            && stopped_run != Some(run)
            && !matches!(reason, StopReason::Unspecified | StopReason::ParentStopped)
        {
            self.state().stopped_run = Some(run);
            let actor = self.take_actor(HistoryKind::Stopped);
            let actor = actor.filter(|_| reason == StopReason::Requested);
            let key = Some(format!("stopped {run}"));
            self.record(container, HistoryKind::Stopped, actor, key, |event| {
                event.reason = reason.name();
                if let Some(at) = container.stopped_at.map(|at| container.controller_time(at))
                    && at.elapsed().is_ok_and(|age| age > RECENT_STOP)
                {
                    event.time = Some(at.into());
                }
            });
        }
    }

    /// A create or an adoption is undone. That is a removal only if it had been recorded as done.
    pub fn rolled_back(&self, is_gone: bool) {
        let mut state = self.state();
        state.is_forgotten = !(is_gone && state.is_created);
    }

    /// Leaves out a container that never ran, and a service, which goes with its parent.
    pub fn removed(&self, container: &Container) {
        let is_forgotten = self.state().is_forgotten;
        if !is_forgotten && !container.is_new() && container.record.parent.is_none() {
            // A container that is adopted again has the same id again.
            let key = (!container.record.adopted).then(|| "destroyed".to_owned());
            let actor = self.take_actor(HistoryKind::Destroyed);
            self.record(container, HistoryKind::Destroyed, actor, key, |_| {});
        }
    }
}

/// Tells one run of a sandbox from the next, in the same way on every controller.
pub fn run_of(container: &Container) -> u128 {
    let since_1970 = |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).ok();
    container.started_at.and_then(since_1970).unwrap_or_default().as_micros()
}

/// A guest that stops by itself ends its link, so the platform is asked when a link ends.
pub fn watch_for_stop(cache: &Arc<Cache>, id: &SandboxId, link: &Link) {
    if !cache.history().is_on() {
        return;
    }
    let (cache, id, closed) = (cache.clone(), id.clone(), link.closed());
    tokio::spawn(async move {
        closed.await;
        for pause in STOP_POLL_MILLIS {
            sleep(Duration::from_millis(pause)).await;
            let Some(sandbox) = cache.peek(&id) else { return };
            if sandbox.is_deleting()
                || sandbox.link().is_some()
                || !sandbox.container().is_running()
                || cache.refresh_running(&sandbox).await.is_err()
            {
                return;
            }
        }
    });
}

/// For the sweep. A listing shows that a sandbox has stopped, but not when or why.
pub async fn read_stop(cache: &Cache, id: &SandboxId) {
    if let Some(sandbox) = cache.peek(id).filter(|_| cache.history().is_on())
        && sandbox.container().status == SandboxStatus::Stopped
        && sandbox.container().stop_reason == StopReason::Unspecified
    {
        drop(cache.refresh(&sandbox).await);
    }
}

/// What a call adds to the history and the audit log, by a sandbox's id.
pub struct CallHistory {
    pub(super) cache: Arc<Cache>,
}

impl CallHistory {
    pub fn history(&self) -> &History {
        self.cache.history()
    }

    /// Looks only in the cache.
    pub fn name_of(&self, scope: &Scope, id: &SandboxId) -> Option<Name> {
        let container = self.cache.peek(id)?.container();
        container.qualified_name.is_in(scope).then(|| container.qualified_name.name.clone())
    }

    /// See [`SandboxHistory::expect`].
    pub async fn expect(
        &self,
        scope: &Scope,
        id: &SandboxId,
        kind: HistoryKind,
        actor: Actor,
    ) -> Result<(), Failure> {
        if self.history().is_on()
            && let Some(sandbox) = not_found_as_none(self.cache.get(scope, id).await)?
        {
            sandbox.history.expect(kind, Some(actor));
        }
        Ok(())
    }

    /// For a call that has ended, perhaps with no effect.
    pub fn stop_expecting(&self, scope: &Scope, id: &SandboxId, kind: HistoryKind) {
        let is_in_scope =
            |sandbox: &Arc<CachedSandbox>| sandbox.container().qualified_name.is_in(scope);
        if let Some(sandbox) = self.cache.peek(id).filter(is_in_scope) {
            sandbox.history.expect(kind, None);
        }
    }

    /// For a call that has succeeded, and so has cached the sandbox.
    pub fn record(
        &self,
        id: &SandboxId,
        kind: HistoryKind,
        actor: Actor,
        key: Option<String>,
        target: &str,
    ) {
        if let Some(sandbox) = self.cache.peek(id) {
            let complete = |event: &mut HistoryEvent| event.target = target.to_owned();
            sandbox.history.record(&sandbox.container(), kind, Some(actor), key, complete);
        }
    }
}
