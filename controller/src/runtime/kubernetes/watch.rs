//! One kind of the installation's objects, by their sandbox's id, as a watch reports them.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    fmt::Debug,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use sandgate_proto::Failure;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{broadcast, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    api_server::{self, call},
    limits::*,
};
use crate::{model::SandboxId, runtime::ID_LABEL};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// What is kept of an object.
pub trait Watched: Clone + Send + Sync + 'static {
    type Object: Resource<DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static;

    /// None for an object that this release must leave alone.
    fn parse(object: &Self::Object) -> Option<Self>;

    fn id(&self) -> &SandboxId;

    /// What to remember for a while once the object is deleted.
    fn last_state(self) -> Option<Self> {
        None
    }

    /// Decides between two objects of one sandbox.
    fn is_preferred(&self) -> bool {
        true
    }
}

pub struct Watch<T: Watched> {
    pub api: Api<T::Object>,
    selector: String,
    cache: Arc<Cache<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Watched> Watch<T> {
    /// Returns once it knows every object that `selector` matches. It sends the id of each object
    /// that changes to `changes`.
    pub async fn start(
        api: Api<T::Object>,
        selector: String,
        changes: broadcast::Sender<SandboxId>,
    ) -> Result<Self, Failure> {
        let state = State {
            entries: BTreeMap::new(),
            deleted: VecDeque::new(),
            unlisted: HashSet::new(),
            last_versions: BTreeMap::new(),
        };
        let cache = Arc::new(Cache { state: Mutex::new(state), changes });
        let (synced, first_list) = oneshot::channel();
        let config = watcher::Config::default().labels(&selector);
        let task = tokio::spawn(follow(api.clone(), config, cache.clone(), synced));
        let watch = Self { api, selector, cache, _task: AbortOnDropHandle::new(task) };
        match tokio::time::timeout(REQUEST_TIMEOUT, first_list).await {
            Ok(Ok(listed)) => listed.map(|()| watch),
            _ => Err(api_server::unavailable(&action::<T>("watch"), "it did not answer in time")),
        }
    }

    /// Also finds the last state of a deleted object.
    pub fn get(&self, id: &SandboxId) -> Option<Arc<T>> {
        self.cache.lock().find(id).map(|(_, entry)| entry.item.clone())
    }

    /// Asks the API server, which may be ahead of the watch.
    pub async fn read(&self, id: &SandboxId) -> Result<Option<Arc<T>>, Failure> {
        // A caller's id may be no valid label value, and is then no sandbox's.
        if !id.as_str().bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let action = action::<T>("read");
        // A list makes the API server look at each object, so a known name is tried first.
        if let Some(name) = self.known_name(id)
            && let Some(object) = call(&action, self.api.get_opt(&name)).await?
            && let Some(item) = T::parse(&object).filter(|item| item.id() == id)
        {
            return Ok(Some(Arc::new(item)));
        }
        let options = ListParams::default().labels(&format!("{},{ID_LABEL}={id}", self.selector));
        let objects = call(&action, self.api.list(&options)).await?;
        Ok(objects.iter().filter_map(T::parse).max_by_key(T::is_preferred).map(Arc::new))
    }

    fn known_name(&self, id: &SandboxId) -> Option<String> {
        let state = self.cache.lock();
        let ((_, name), entry) = state.find(id)?;
        (!entry.is_deleted && entry.item.is_preferred()).then(|| name.clone())
    }

    /// The sandboxes that have such an object.
    pub fn ids(&self) -> HashSet<SandboxId> {
        self.cache.lock().live_keys().map(|(id, _)| id.clone()).collect()
    }

    /// Also both of two objects of one sandbox.
    pub fn all(&self) -> Vec<Arc<T>> {
        let state = self.cache.lock();
        let live = state.entries.values().filter(|entry| !entry.is_deleted);
        live.map(|entry| entry.item.clone()).collect()
    }

    /// Takes an object from a response, so that this replica need not wait for the watch.
    pub fn offer(&self, object: &T::Object) {
        self.cache.put(object, Change::Written);
    }

    /// Drops what is known of an object that has been deleted.
    pub fn forget(&self, id: &SandboxId, name: &str) {
        if self.cache.lock().entries.remove(&(id.clone(), name.to_owned())).is_some() {
            let _ = self.cache.changes.send(id.clone());
        }
    }

    /// The future ends at the first change to the sandbox after this call.
    pub fn next_change(&self, id: &SandboxId) -> impl Future<Output = ()> + use<T> {
        let (id, mut changes) = (id.clone(), self.cache.changes.subscribe());
        async move { while changes.recv().await.is_ok_and(|changed| changed != id) {} }
    }
}

/// Grows with each write of an object.
pub fn version(object: &impl Resource) -> Option<i64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

fn action<T: Watched>(verb: &str) -> String {
    format!("{verb} {}", T::Object::plural(&()))
}

async fn follow<T: Watched>(
    api: Api<T::Object>,
    config: watcher::Config,
    cache: Arc<Cache<T>>,
    synced: oneshot::Sender<Result<(), Failure>>,
) {
    let (mut synced, action) = (Some(synced), action::<T>("watch"));
    let mut events = pin!(watcher(api, config).default_backoff());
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
                Err(watcher::Error::InitialListFailed(error)) => Err(api_server::failure(&action, &error)),
                Err(error) => Err(api_server::unavailable(&action, &error.to_string())),
            },
        };
        match (synced.take(), outcome) {
            (Some(synced), outcome) => drop(synced.send(outcome)),
            (None, Err(error)) => tracing::warn!(%error, "watch interrupted"),
            (None, Ok(())) => {}
        }
    }
}

/// The sandbox's id and the object's name.
type Key = (SandboxId, String);

struct Entry<T> {
    item: Arc<T>,
    version: Option<i64>,
    is_deleted: bool,
}

struct Cache<T> {
    state: Mutex<State<T>>,
    changes: broadcast::Sender<SandboxId>,
}

struct State<T> {
    entries: BTreeMap<Key, Entry<T>>,
    /// The deleted objects that are remembered, oldest first.
    deleted: VecDeque<(Instant, Key)>,
    /// Their versions, so that a response that comes late does not bring one back.
    last_versions: BTreeMap<Key, Option<i64>>,
    /// During a list, the cached objects that the list has not included yet.
    unlisted: HashSet<Key>,
}

#[derive(Clone, Copy)]
enum Change {
    Listed,
    Written,
    Deleted,
}

impl<T: Watched> State<T> {
    fn find(&self, id: &SandboxId) -> Option<(&Key, &Entry<T>)> {
        let entries = self.entries.range((id.clone(), String::new())..);
        let entries = entries.take_while(|((each, _), _)| each == id);
        entries.max_by_key(|(_, entry)| (!entry.is_deleted, entry.item.is_preferred()))
    }

    fn live_keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.iter().filter(|(_, entry)| !entry.is_deleted).map(|(key, _)| key)
    }

    fn delete(&mut self, key: Key, item: T, version: Option<i64>) {
        self.entries.remove(&key);
        self.deleted.push_back((Instant::now(), key.clone()));
        self.last_versions.insert(key.clone(), version);
        if let Some(last) = item.last_state() {
            self.entries.insert(key, Entry { item: last.into(), version: None, is_deleted: true });
        }
    }
}

impl<T: Watched> Cache<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Returns true for the event that completes a list.
    fn apply(&self, event: &watcher::Event<T::Object>) -> bool {
        match event {
            watcher::Event::Init => {
                let mut state = self.lock();
                state.unlisted = state.live_keys().cloned().collect();
            }
            watcher::Event::InitApply(object) => self.put(object, Change::Listed),
            watcher::Event::Apply(object) => self.put(object, Change::Written),
            watcher::Event::Delete(object) => self.put(object, Change::Deleted),
            watcher::Event::InitDone => {
                let mut state = self.lock();
                for key in std::mem::take(&mut state.unlisted) {
                    let Some(vanished) = state.entries.remove(&key) else { continue };
                    state.delete(
                        key.clone(),
                        Arc::unwrap_or_clone(vanished.item),
                        vanished.version,
                    );
                    let _ = self.changes.send(key.0);
                }
            }
        }
        self.expire();
        matches!(event, watcher::Event::InitDone)
    }

    fn put(&self, object: &T::Object, change: Change) {
        let Some(item) = T::parse(object) else { return };
        let (key, version) = ((item.id().clone(), object.name_any()), version(object));
        let mut state = self.lock();
        state.unlisted.remove(&key);
        let cached = state.entries.get(&key).and_then(|entry| entry.version);
        let is_known = cached.max(state.last_versions.get(&key).copied().flatten()) >= version;
        match change {
            Change::Written if is_known && version.is_some() => return,
            // A list replaces all, since a cluster that was restored has lower versions.
            Change::Written | Change::Listed => {
                let entry = Entry { item: item.into(), version, is_deleted: false };
                state.entries.insert(key.clone(), entry);
            }
            Change::Deleted => state.delete(key.clone(), item, version),
        }
        let _ = self.changes.send(key.0);
    }

    fn expire(&self) {
        let mut state = self.lock();
        while let Some((at, _)) = state.deleted.front()
            && (state.deleted.len() > MAX_DELETED || at.elapsed() >= DELETED_RETENTION)
            && let Some((_, key)) = state.deleted.pop_front()
        {
            state.last_versions.remove(&key);
            if state.entries.get(&key).is_some_and(|entry| entry.is_deleted) {
                state.entries.remove(&key);
                let _ = self.changes.send(key.0);
            }
        }
    }
}
