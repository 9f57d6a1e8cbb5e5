//! Controllers of one installation, which share a platform and a state directory.

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
pub use sandgate_proto::v1::{ErrorReason, SandboxStatus};
use sandgate_proto::{Failure, v1};
use tempfile::TempDir;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

pub use crate::runtime::memory::{
    Call,
    Step::{self, After, Before},
};
use crate::{
    lifecycle::{CreateRequest, Lifecycle, StartRights},
    model::{Identity, Installation, Name, SandboxId, Scope},
    runtime::memory::{MemoryRuntime, Platform, Script},
    spec::{Bounds, Spec},
    store::{MutableRecord, SqliteStore, Store},
};

/// Every step of a cold create, in order.
pub const CREATE_STEPS: [Step; 8] = [
    Before(Call::Pull),
    Before(Call::Create),
    After(Call::Create),
    Before(Call::Start),
    After(Call::Start),
    Before(Call::Connect),
    Before(Call::Hello),
    After(Call::Hello),
];

pub const ONE_POOL: &str = "pools = [{ size = 2, spec = { image = 'image' } }]";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rights {
    Control,
    NoControl,
    /// Has `control`, under a policy that no longer allows the sandbox.
    Denied,
}

#[async_trait]
impl StartRights for Rights {
    fn has_control(&self) -> bool {
        *self != Self::NoControl
    }

    async fn check_policy(&self, _: v1::Sandbox) -> Result<(), Failure> {
        match self {
            Self::Denied => Err(Failure::new(ErrorReason::PolicyDenied, "denied")),
            _ => Ok(()),
        }
    }
}

pub struct Cluster {
    platform: Arc<Mutex<Platform>>,
    state_dir: TempDir,
    next_seed: AtomicU64,
}

impl Cluster {
    pub fn new() -> Self {
        Self::with_seed(0)
    }

    /// The seed decides the latency of each call.
    pub fn with_seed(seed: u64) -> Self {
        let state_dir = tempfile::tempdir().unwrap();
        Self { platform: Arc::default(), state_dir, next_seed: seed.into() }
    }

    /// `settings` is the `[sandboxes]` table. Returns after the first sweep, with the pools full.
    pub async fn controller(&self, settings: &str) -> Controller {
        self.start_controller(settings, Some(Arc::new(self.store()))).await
    }

    /// A replica that shares only the key.
    pub async fn controller_without_store(&self) -> Controller {
        self.start_controller("", None).await
    }

    pub async fn start_controller(
        &self,
        settings: &str,
        store: Option<Arc<dyn Store>>,
    ) -> Controller {
        let script = Script::new(self.next_seed.fetch_add(1, Ordering::Relaxed));
        let runtime = MemoryRuntime { platform: self.platform.clone(), script: script.clone() };
        let lifecycle = Lifecycle::start(
            Arc::new(runtime),
            toml::from_str(settings).unwrap(),
            Installation::new([7; 32]),
            self.state_dir(),
            store,
            Arc::new(|_, _| Default::default()),
            Default::default(),
        );
        let lifecycle = lifecycle.await.unwrap();
        settle().await;
        Controller { lifecycle, script }
    }

    pub fn state_dir(&self) -> &Path {
        self.state_dir.path()
    }

    pub fn store(&self) -> SqliteStore {
        SqliteStore::new(self.state_dir())
    }

    pub fn store_file(&self) -> PathBuf {
        self.state_dir().join("records/sandboxes.db")
    }

    /// Moves a sandbox's times back, with its deadline, since the wall clock cannot be paused.
    pub async fn age(&self, id: &SandboxId, age: Duration) {
        let earlier = |time: &mut Option<SystemTime>| *time = time.map(|time| time - age);
        if let Some((mut record, revision)) = self.store().get(id).await.unwrap() {
            if let MutableRecord { deadline: Some(deadline), .. } = &mut record {
                earlier(&mut deadline.at);
                earlier(&mut deadline.only_for_start);
            }
            assert!(self.store().compare_and_swap(id, Some(revision), &record).await.unwrap());
        }
        let mut platform = self.platform();
        let container = platform.containers.get_mut(id).unwrap();
        container.created_at -= age;
        earlier(&mut container.started_at);
        earlier(&mut container.stopped_at);
    }

    /// The lifetime that the guest was last given. None if the guest has the spec's.
    pub fn guest_minutes(&self, id: &SandboxId) -> Option<u64> {
        self.platform().guests[id].lifetime_left().map(round_to_minutes)
    }

    pub fn platform(&self) -> MutexGuard<'_, Platform> {
        self.platform.lock().unwrap()
    }

    /// The containers that have an owner, sorted by id.
    pub fn sandboxes(&self) -> Vec<(SandboxId, SandboxStatus)> {
        let platform = self.platform();
        let owned = platform.containers.values().filter(|c| c.qualified_name.identity().is_some());
        owned.map(|container| (container.record.id.clone(), container.status)).collect()
    }

    /// The containers that wait in pools, sorted by id.
    pub fn pool_members(&self) -> Vec<SandboxId> {
        let platform = self.platform();
        let pooled = platform.containers.values().filter(|c| c.qualified_name.identity().is_none());
        pooled.map(|container| container.record.id.clone()).collect()
    }
}

#[derive(Clone)]
pub struct Controller {
    pub lifecycle: Arc<Lifecycle>,
    pub script: Arc<Script>,
}

#[derive(Debug)]
pub struct Created {
    pub id: SandboxId,
    pub is_new: bool,
}

impl Controller {
    /// Aborting the task is what a caller's cancel does.
    pub fn spawn_create(&self, request: CreateRequest) -> JoinHandle<Result<Created, Failure>> {
        let creator = self.lifecycle.creator.clone();
        tokio::spawn(async move {
            let response = creator.create(request).await?;
            Ok(Created {
                id: SandboxId::parse(&response.sandbox.unwrap().id)?,
                is_new: response.created,
            })
        })
    }

    pub async fn create(&self, request: CreateRequest) -> Result<Created, Failure> {
        self.spawn_create(request).await.unwrap()
    }

    pub async fn stop(&self, id: &SandboxId) -> Result<v1::Sandbox, Failure> {
        self.lifecycle.control.stop(&Scope::All, id).await
    }

    pub async fn start(&self, id: &SandboxId) -> Result<v1::Sandbox, Failure> {
        self.lifecycle.control.start(&Scope::All, id).await
    }

    pub async fn extend(&self, id: &SandboxId, minutes: u64) -> Result<v1::Sandbox, Failure> {
        self.lifecycle.extender.extend(&Scope::All, id, Duration::from_mins(minutes)).await
    }

    /// The time until `expires_at`.
    pub async fn minutes_left(&self, id: &SandboxId) -> u64 {
        let sandbox = self.lifecycle.inspector.get(&Scope::All, id).await.unwrap();
        let expires_at = SystemTime::try_from(sandbox.expires_at.unwrap()).unwrap();
        round_to_minutes(expires_at.duration_since(SystemTime::now()).unwrap())
    }

    pub async fn destroy(&self, id: &SandboxId) {
        promptly(self.lifecycle.destroyer.destroy(&Scope::All, id)).await.unwrap();
    }

    pub async fn destroy_by_key(&self, key: &str, name: &str) {
        let name = Name::parse_optional(name).unwrap();
        promptly(self.lifecycle.destroyer.destroy_by_key(&alice(), key, name)).await.unwrap();
    }

    /// Whether a call reaches the sandbox's guest.
    pub async fn can_use(&self, id: &SandboxId) -> bool {
        self.lifecycle.guests.stats(&Scope::Owner(alice()), id).await.is_ok()
    }
}

fn round_to_minutes(time: Duration) -> u64 {
    (time.as_secs() + 30) / 60
}

pub fn alice() -> Identity {
    Identity::parse("alice").unwrap()
}

pub fn spec(name: &str) -> v1::SandboxSpec {
    v1::SandboxSpec { image: "image".into(), name: name.into(), ..Default::default() }
}

/// An empty key or name is left out.
pub fn request(key: &str, name: &str) -> CreateRequest {
    CreateRequest {
        use_pool: true,
        owner: alice(),
        spec: Spec::parse(spec(name)).unwrap(),
        bounds: Bounds::default(),
        get_or_create: false,
        idempotency_key: key.into(),
        max_sandboxes: None,
        start_rights: Arc::new(Rights::Control),
        fork: None,
    }
}

pub fn get_or_create(key: &str, name: &str) -> CreateRequest {
    CreateRequest { get_or_create: true, ..request(key, name) }
}

pub fn running(id: &SandboxId) -> Vec<(SandboxId, SandboxStatus)> {
    vec![(id.clone(), SandboxStatus::Running)]
}

pub fn reason<T: Debug>(result: Result<T, Failure>) -> ErrorReason {
    result.unwrap_err().reason
}

/// Lets all work finish that waits for no hold and no timeout.
pub async fn settle() {
    sleep(Duration::from_secs(3)).await;
}

/// Fails the test if `work` waits for a hold or a timeout.
pub async fn promptly<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(3), work).await.expect("the call waited for other work")
}
