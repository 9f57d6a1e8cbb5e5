//! The verbs of a sandbox's life. The platform is the record of what exists; all that is kept
//! here is a cache, which a restarted controller builds again.

mod admission;
mod adopt;
mod control;
mod create;
mod disk_watch;
mod guest;
mod inspect;
mod known;
mod locks;
mod pool;
mod reuse;
mod settings;
mod snapshot;
mod sweep;
mod tend;
mod watch;

use std::{path::PathBuf, sync::Arc};

pub use create::Create;
pub use guest::Guest;
pub use inspect::Counts;
use sandgate_proto::{Failure, v1::ErrorReason};
pub use settings::Settings;
pub use snapshot::SnapshotQuota;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    egress::{Egress, PrivateRanges},
    model::{Identity, Installation},
    runtime::{QualifiedName, Runtime},
};

pub struct Lifecycle {
    runtime: Box<dyn Runtime>,
    installation: Installation,
    egress: Arc<Egress>,
    known: known::Table,
    admission: admission::Admission,
    adoptions: adopt::Adoptions,
    pools: pool::Pools,
    /// Held while a sandbox is created, started or swept.
    titles: locks::Locks<QualifiedName>,
    /// Held while an owner's snapshots are counted and added to.
    snapshotting: locks::Locks<Identity>,
    /// Work that must not be left half done when its caller goes.
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Lifecycle {
    pub async fn open(
        settings: Settings,
        installation: Installation,
        state_dir: PathBuf,
        private_ranges: PrivateRanges,
    ) -> Result<Arc<Self>, Failure> {
        let lifecycle = Arc::new(Self {
            pools: pool::Pools::new(&settings, &installation, &state_dir)?,
            runtime: settings.connect(&installation, &state_dir).await?,
            known: known::Table::default(),
            admission: admission::Admission::new(&settings),
            adoptions: adopt::Adoptions::new(&state_dir),
            egress: Arc::new(Egress::new(settings.egress, private_ranges)?),
            installation,
            titles: locks::Locks::default(),
            snapshotting: locks::Locks::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        });
        let sweeping = lifecycle.clone().keep_sweeping(settings.sweep_interval, settings.retention);
        tokio::spawn(lifecycle.closing.clone().run_until_cancelled_owned(sweeping));
        lifecycle.fill_pools();
        Ok(lifecycle)
    }

    pub fn shares_filesystem(&self) -> bool {
        self.runtime.shares_filesystem()
    }

    /// Empties the pools and finishes what is under way. Every other sandbox runs on.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs `work` to its end, even if the caller stops waiting.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.tasks.spawn(tracing::Instrument::in_current_span(work)).await.map_err(lost)?
    }
}

fn lost(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        ErrorReason::Internal,
        format!("the controller lost this call ({cause}): see its log"),
    )
}
