//! What a running sandbox needs of a controller with no call under way: its proxy's other end,
//! the watch on its disk, and the start of its lifetime if its claim was cut off.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{
    Failure,
    guest::UsageRequest,
    v1::{ErrorReason, StopReason},
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Lifecycle, known::Known};
use crate::model::{HostPattern, Identity, Scope};

const RELINK_PAUSE: Duration = Duration::from_millis(500);
const DISK_PAUSE: Duration = Duration::from_secs(1);
/// Measuring walks the sandbox's files, so it rests at least this many times as long as it took.
const DISK_REST_FACTOR: u32 = 2;

impl Lifecycle {
    /// Does nothing if the sandbox is tended already, or needs no tending.
    pub(super) fn tend(self: &Arc<Self>, known: &Arc<Known>) {
        let mut facts = known.facts();
        let container = facts.container.clone();
        let record = &container.record;
        let held_by_platform = record.limits.disk_quota || !self.runtime.needs_disk_watch();
        let disk_limit = record.limits.disk_bytes.filter(|_| !held_by_platform);
        let unarmed = record.pooled && facts.told.is_none();
        let Some(owner) = container.title.owner().cloned() else { return };
        if !container.is_running()
            || (record.asked.allow_hosts.is_empty() && disk_limit.is_none() && !unarmed)
            || facts.tender.as_ref().is_some_and(|tender| !tender.is_finished())
        {
            return;
        }
        let hosts =
            record.asked.allow_hosts.iter().flat_map(|host| HostPattern::parse(host)).collect();
        let (this, known) = (self.clone(), known.clone());
        let tending: futures_util::future::BoxFuture<()> = Box::pin(async move {
            let disk = async {
                if let Some(limit) = disk_limit {
                    this.watch_disk(&known, limit).await;
                }
            };
            tokio::join!(this.stay_linked(&known, owner, hosts), disk);
        });
        facts.tender = Some(AbortOnDropHandle::new(tokio::spawn(tending)));
    }

    /// With no hosts to serve, one link is enough: it arms the guest.
    async fn stay_linked(
        self: &Arc<Self>,
        known: &Arc<Known>,
        owner: Identity,
        hosts: Vec<HostPattern>,
    ) {
        loop {
            match self.link(known).await {
                Ok(_) if hosts.is_empty() => return,
                Ok(link) => {
                    self.egress
                        .clone()
                        .serve(link.client(), known.id.clone(), owner.clone(), hosts.clone())
                        .await;
                }
                Err(failure) if has_ended(&failure) => return,
                Err(_) => {}
            }
            sleep(RELINK_PAUSE).await;
        }
    }

    async fn watch_disk(self: &Arc<Self>, known: &Arc<Known>, limit: u64) {
        let mut seen_by_guest = 0;
        let mut rest = DISK_PAUSE;
        loop {
            sleep(rest).await;
            let began = Instant::now();
            let checked = async {
                let container = self.running(known).await?;
                let written = self.runtime.written_bytes(&container).await?;
                if written <= limit {
                    // The engine's figure still counts when the guest gives none.
                    seen_by_guest = self.bytes_seen_by_guest(known).await.unwrap_or(seen_by_guest);
                }
                let used = written.saturating_add(seen_by_guest);
                known.facts().disk_bytes = Some(used);
                if used > limit {
                    tracing::info!(sandbox = %known.id, used, limit, "stopping at the disk limit");
                    self.runtime.stop(&container, StopReason::DiskLimit).await?;
                }
                Ok(())
            };
            match checked.await {
                Err(failure) if has_ended(&failure) => return,
                Err(error) => tracing::warn!(sandbox = %known.id, %error, "disk not measured"),
                Ok(()) => {}
            }
            rest = DISK_PAUSE.max(began.elapsed() * DISK_REST_FACTOR);
        }
    }

    /// What the engine's figure leaves out: unlinked files, and the sandbox's own volumes.
    async fn bytes_seen_by_guest(self: &Arc<Self>, known: &Known) -> Result<u64, Failure> {
        let measure = |request| self.usage(&Scope::All, &known.id, request);
        let unlinked =
            measure(UsageRequest { measure_unlinked: true, ..Default::default() }).await?;
        let mut bytes = unlinked.unlinked_bytes.unwrap_or_default();
        for dir in &known.container().record.own_volumes {
            let usage =
                measure(UsageRequest { measure_dir: dir.clone(), ..Default::default() }).await?;
            bytes = bytes.saturating_add(usage.dir_bytes.unwrap_or_default());
        }
        Ok(bytes)
    }
}

fn has_ended(failure: &Failure) -> bool {
    matches!(failure.reason, ErrorReason::SandboxNotFound | ErrorReason::SandboxNotRunning)
}
