//! Creates, finds, stops and removes sandboxes. The platform is the record of what exists, and
//! the store has what changed after a create. All state here is a cache of those two.
//!
//! Each part owns its state, and imports only the parts that follow it in this table:
//!
//! | Parts | Job |
//! |---|---|
//! | `destroy`, `sweep` | Remove sandboxes |
//! | `build` | Builds images |
//! | `fork` | Saves a sandbox, and creates others from it |
//! | `create`, `control`, `extend`, `update`, `adopt`, `snapshot`, `stats`, `watch` | The RPCs of those names |
//! | `reuse`, `resume`, `inspect` | Return sandboxes that exist |
//! | `pool` | Keeps sandboxes ready |
//! | `provision`, `rollback`, `admission` | Create and start one container, or undo that |
//! | `working_dir` | Copies a working directory into a fork |
//! | `startup`, `services`, `leftovers` | Run entrypoints, and keep a sandbox and its services together |
//! | `command_history`, `history` | Record commands, stops, starts and removals. The parts below call them |
//! | `guest`, `background`, `disk_monitor`, `links`, `deadline`, `egress` | Reach guests |
//! | `cache`, `records`, `sandbox`, `adoption_store` | Know which sandboxes exist |
//! | `request`, `cancel`, `changes`, `idempotency`, `locks`, `tasks` | Building blocks for all of the above |

mod admission;
mod adopt;
mod adoption_store;
mod background;
mod build;
mod cache;
mod cancel;
mod changes;
mod command_history;
mod control;
mod create;
mod deadline;
mod destroy;
mod disk_monitor;
mod egress;
mod extend;
mod fork;
mod guest;
mod history;
mod idempotency;
mod inspect;
mod leftovers;
mod links;
mod locks;
mod pool;
mod provision;
mod records;
mod request;
mod resume;
mod reuse;
mod rollback;
mod sandbox;
mod services;
mod settings;
mod snapshot;
mod startup;
mod stats;
mod sweep;
mod tasks;
#[cfg(test)]
mod tests;
mod update;
mod watch;
mod working_dir;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use build::BuildOrder;
pub use command_history::CommandTracker;
pub use egress::needs_store;
pub use fork::{ForkRequest, ForkRights};
pub use guest::Guest;
pub use pool::STANDBY_SECONDS;
pub use request::CreateRequest;
pub use resume::StartRights;
use sandgate_proto::{Failure, v1};
pub use settings::Settings;
pub use snapshot::{SnapshotQuota, SnapshotRequest};

use self::{
    admission::{CreateQueue, Quotas},
    adopt::Adopter,
    adoption_store::AdoptionStore,
    background::BackgroundTasks,
    build::Builder,
    cache::Cache,
    cancel::DestroyedKeys,
    control::Control,
    create::Creator,
    destroy::Destroyer,
    disk_monitor::DiskMonitor,
    extend::Extender,
    fork::Forker,
    guest::Guests,
    history::CallHistory,
    inspect::Inspector,
    links::Links,
    locks::NameLocks,
    pool::{PoolCounts, Pools},
    provision::Provisioner,
    records::Records,
    resume::Resumer,
    reuse::Reuse,
    rollback::Rollback,
    snapshot::Snapshots,
    stats::StatsReader,
    sweep::Sweeper,
    tasks::Tasks,
    update::Updater,
    watch::Watcher,
};
use crate::{
    egress::{Egress, EgressGrants},
    history::History,
    model::Installation,
    runtime::Runtime,
    secrets::Secrets,
    store::{Store, move_all},
};

/// Wires the parts together. The public fields are the parts that serve RPCs.
pub struct Lifecycle {
    pub creator: Arc<Creator>,
    pub forker: Arc<Forker>,
    pub inspector: Arc<Inspector>,
    pub watcher: Arc<Watcher>,
    pub control: Arc<Control>,
    pub extender: Arc<Extender>,
    pub updater: Arc<Updater>,
    pub resumer: Arc<Resumer>,
    pub destroyer: Arc<Destroyer>,
    pub adopter: Arc<Adopter>,
    pub snapshots: Arc<Snapshots>,
    pub builder: Arc<Builder>,
    pub guests: Arc<Guests>,
    pub stats: Arc<StatsReader>,
    pub call_history: CallHistory,
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    pools: Arc<Pools>,
    tasks: Tasks,
}

/// Figures for the metrics, as of the last sweep or call.
pub struct Counts {
    /// By status.
    pub sandboxes: BTreeMap<String, usize>,
    pub pools: Vec<PoolCounts>,
}

impl Lifecycle {
    /// `store` is None if this controller has none that all replicas share. A runtime's own store
    /// replaces it, and takes its records.
    pub async fn open(
        settings: Settings,
        installation: Installation,
        state_dir: PathBuf,
        store: Option<Arc<dyn Store>>,
        grants: EgressGrants,
        history: History,
    ) -> Result<Arc<Self>, Failure> {
        let runtime = settings.connect(&installation, &state_dir).await?;
        if let Some((local, shared)) = store.as_deref().zip(runtime.store()) {
            move_all(local, &*shared).await?;
        }
        let store = runtime.store().or(store);
        Self::start(runtime, settings, installation, &state_dir, store, grants, history).await
    }

    async fn start(
        runtime: Arc<dyn Runtime>,
        settings: Settings,
        installation: Installation,
        state_dir: &Path,
        store: Option<Arc<dyn Store>>,
        grants: EgressGrants,
        history: History,
    ) -> Result<Arc<Self>, Failure> {
        let (tasks, name_locks) = (Tasks::default(), Arc::new(NameLocks::default()));
        let destroyed_keys = Arc::new(DestroyedKeys::default());
        let adoptions = AdoptionStore::new(state_dir);
        let cache = Cache::new(&runtime, &adoptions, Records::new(store), history);

        let secrets = Arc::new(Secrets::new(&installation));
        let links = Links::new(&runtime, &cache, &secrets, &installation);
        let egress = Egress::new(settings.egress, grants, &secrets)?;
        let disk_monitor = DiskMonitor::new(&runtime, &cache, &links);
        let background = BackgroundTasks::new(&cache, &links, egress, disk_monitor);
        let guests = Guests::new(&cache, &links, &background);
        tasks.spawn_until_closed(command_history::resume(cache.clone(), guests.clone()));

        let rollback = Rollback::new(&runtime, &cache, &links);
        let queue = CreateQueue::new(settings.max_concurrent_creates, settings.max_queued_creates);
        let provisioner =
            Provisioner::new(&runtime, &cache, &guests, &rollback, queue, &secrets, &installation);
        let pools = Pools::open(
            settings.pools,
            state_dir,
            &runtime,
            &provisioner,
            &guests,
            &rollback,
            &name_locks,
        )
        .await?;

        let resumer = Resumer::new(&runtime, &cache, &guests, &provisioner, &name_locks, &tasks);
        let reuse =
            Reuse::new(&runtime, &cache, &guests, &provisioner, &resumer, pools.claim_keys());
        let inspector = Inspector::new(&cache, &guests);
        let sweeper = Sweeper::new(&runtime, &cache, &background, &pools, &name_locks);
        tasks.spawn_until_closed(sweeper.run(settings.sweep_interval, settings.retention));
        pools.keep_filled(&tasks);

        let snapshots = Snapshots::new(&runtime, &cache, &installation, &tasks);
        let sources =
            create::Sources { reuse, pools: pools.clone(), provisioner: provisioner.clone() };
        let creator = Creator::new(
            sources,
            Quotas::new(&runtime, &cache),
            &rollback,
            &name_locks,
            &destroyed_keys,
            &installation,
            &tasks,
        );
        let forker = Arc::new(Forker {
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            creator: creator.clone(),
            resumer: resumer.clone(),
            rollback: rollback.clone(),
            secrets: secrets.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
            concurrency: settings.max_concurrent_creates,
            spool_dir: state_dir.join("forks"),
            request_locks: Default::default(),
        });
        Ok(Arc::new(Self {
            creator,
            forker,
            watcher: Watcher::new(&runtime, &cache, &inspector),
            control: Control::new(&runtime, &cache, &guests, &provisioner, &name_locks, &tasks),
            extender: Extender::new(&cache, &guests, &name_locks, &tasks),
            updater: Updater::new(&cache, &guests, &background, &secrets, &tasks),
            resumer,
            destroyer: Destroyer::new(
                &cache,
                &links,
                &adoptions,
                pools.claim_keys(),
                &destroyed_keys,
                &installation,
                &tasks,
            ),
            stats: StatsReader::new(&guests),
            adopter: Adopter::new(&runtime, &cache, &adoptions, &guests, &installation, &tasks),
            builder: Builder::new(&runtime, &snapshots, &installation, state_dir, &tasks),
            call_history: CallHistory { cache: cache.clone() },
            snapshots,
            inspector,
            guests,
            runtime,
            cache,
            pools,
            tasks,
        }))
    }

    pub fn shares_filesystem(&self) -> bool {
        self.runtime.shares_filesystem()
    }

    pub async fn check_host(&self) -> Vec<v1::HostCheck> {
        let mut checks = self.runtime.check().await;
        checks.extend(self.cache.history().check());
        checks
    }

    pub fn counts(&self) -> Counts {
        Counts { sandboxes: self.cache.count_by_status(), pools: self.pools.counts() }
    }

    /// Empties the pools, and waits for the work under way. All other sandboxes keep running.
    pub async fn close(&self) {
        self.tasks.close().await;
    }
}
