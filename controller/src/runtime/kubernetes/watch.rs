//! The installation's pods, as one watch reports them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::{
    sync::{broadcast, oneshot},
    time::Instant,
};
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;

use super::{api_server, limits::*, pod_state::PodState};
use crate::{
    model::SandboxId,
    runtime::{Container, Updates},
};

const ACTION: &str = "watch pods";
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub struct PodWatch {
    cache: Arc<PodCache>,
    _task: AbortOnDropHandle<()>,
}

impl PodWatch {
    /// Returns once it knows every pod that `selector` matches.
    pub async fn start(pods: Api<Pod>, selector: &str) -> Result<Self, Failure> {
        let cache = Arc::new(PodCache::default());
        let (synced, first_list) = oneshot::channel();
        let config = watcher::Config::default().labels(selector);
        let task = tokio::spawn(follow(pods, config, cache.clone(), synced));
        let watch = Self { cache, _task: AbortOnDropHandle::new(task) };
        match tokio::time::timeout(REQUEST_TIMEOUT, first_list).await {
            Ok(Ok(listed)) => listed.map(|()| watch),
            _ => Err(api_server::unavailable(ACTION, "it did not answer in time")),
        }
    }

    /// Also finds, for a while, a pod that someone else has deleted.
    pub fn get(&self, id: &SandboxId) -> Option<Arc<PodState>> {
        self.cache.lock().pods.get(id).cloned()
    }

    pub fn list(&self) -> Vec<Container> {
        let state = self.cache.lock();
        state.pods.values().filter(|pod| !pod.gone).map(|pod| pod.container.clone()).collect()
    }

    /// Drops what is remembered of a deleted pod.
    pub fn forget(&self, id: &SandboxId) {
        self.cache.forget(id);
    }

    pub fn changes(&self) -> Updates<SandboxId> {
        let lagged = |_| {
            let message = "the watch fell behind the cluster's changes: watch again";
            Failure::new(ErrorReason::EngineUnavailable, message)
        };
        let changes = BroadcastStream::new(self.cache.changes.subscribe());
        changes.map(move |change| change.map_err(lagged)).boxed()
    }

    /// The future ends at the first change to the sandbox after this call.
    pub fn next_change(&self, id: &SandboxId) -> impl Future<Output = ()> + use<> {
        let (id, mut changes) = (id.clone(), self.cache.changes.subscribe());
        async move { while changes.recv().await.is_ok_and(|changed| changed != id) {} }
    }
}

async fn follow(
    pods: Api<Pod>,
    config: watcher::Config,
    cache: Arc<PodCache>,
    synced: oneshot::Sender<Result<(), Failure>>,
) {
    let mut synced = Some(synced);
    let mut events = pin!(watcher(pods, config).default_backoff());
    let mut expiry = tokio::time::interval(EXPIRY_INTERVAL);
    loop {
        let outcome = tokio::select! {
            _ = expiry.tick() => {
                cache.expire();
                continue;
            }
            Some(event) = events.next() => match event {
                Ok(event) if cache.apply(&event) => Ok(()),
                Ok(_) => continue,
                Err(watcher::Error::InitialListFailed(error)) => Err(api_server::failure(ACTION, &error)),
                Err(error) => Err(api_server::unavailable(ACTION, &error.to_string())),
            },
        };
        match (synced.take(), outcome) {
            (Some(synced), outcome) => drop(synced.send(outcome)),
            (None, Err(error)) => tracing::warn!(%error, "pod watch interrupted"),
            (None, Ok(())) => {}
        }
    }
}

struct PodCache {
    state: Mutex<State>,
    changes: broadcast::Sender<SandboxId>,
}

#[derive(Default)]
struct State {
    pods: HashMap<SandboxId, Arc<PodState>>,
    /// The pods that are gone, oldest first.
    deleted: VecDeque<(Instant, SandboxId)>,
    /// During a list, the cached pods that the list has not included yet.
    unlisted: HashSet<SandboxId>,
}

impl Default for PodCache {
    fn default() -> Self {
        Self { state: Mutex::default(), changes: broadcast::Sender::new(MAX_QUEUED_CHANGES) }
    }
}

impl PodCache {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Returns true for the event that completes a list.
    fn apply(&self, event: &watcher::Event<Pod>) -> bool {
        match event {
            watcher::Event::Init => {
                let mut state = self.lock();
                let live = state.pods.iter().filter(|(_, pod)| !pod.gone);
                state.unlisted = live.map(|(id, _)| id.clone()).collect();
            }
            watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => {
                PodState::from_pod(pod).into_iter().for_each(|pod| self.put(pod));
            }
            watcher::Event::Delete(pod) => {
                PodState::from_pod(pod).into_iter().for_each(|pod| self.put(pod.into_gone()));
            }
            watcher::Event::InitDone => {
                let vanished: Vec<_> = {
                    let state = self.lock();
                    state.unlisted.iter().filter_map(|id| state.pods.get(id)).cloned().collect()
                };
                vanished.into_iter().for_each(|pod| self.put(PodState::clone(&pod).into_gone()));
                return true;
            }
        }
        false
    }

    fn put(&self, pod: PodState) {
        let (id, gone) = (pod.container.record.id.clone(), pod.gone);
        {
            let mut state = self.lock();
            state.unlisted.remove(&id);
            if gone && pod.destroyed {
                state.pods.remove(&id);
            } else {
                state.deleted.extend(gone.then(|| (Instant::now(), id.clone())));
                state.pods.insert(id.clone(), Arc::new(pod));
            }
        }
        let _ = self.changes.send(id);
        self.expire();
    }

    fn expire(&self) {
        loop {
            let mut state = self.lock();
            let too_many = state.deleted.len() > MAX_DELETED;
            let is_due = |(at, _): &(Instant, _)| too_many || at.elapsed() >= DELETED_RETENTION;
            if !state.deleted.front().is_some_and(is_due) {
                return;
            }
            let oldest = state.deleted.pop_front();
            drop(state);
            oldest.into_iter().for_each(|(_, id)| self.forget(&id));
        }
    }

    fn forget(&self, id: &SandboxId) {
        let mut state = self.lock();
        if state.pods.get(id).is_some_and(|pod| pod.gone) {
            state.pods.remove(id);
            let _ = self.changes.send(id.clone());
        }
    }
}
