//! What a running sandbox needs of a controller with no call under way: its proxy's other end,
//! the watch on its disk, and the start of its lifetime if its claim was cut off.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Lifecycle, known::Known};
use crate::model::{HostPattern, Identity};

const RELINK_PAUSE: Duration = Duration::from_millis(500);

impl Lifecycle {
    /// Does nothing if the sandbox is tended already, or needs no tending.
    pub(super) fn tend(self: &Arc<Self>, known: &Arc<Known>) {
        let mut facts = known.facts();
        let container = facts.container.clone();
        let record = &container.record;
        let held_by_platform = record.limits.disk_quota || !self.runtime.needs_disk_watch();
        let disk_limit = record.limits.disk_bytes.filter(|_| !held_by_platform);
        let unarmed = record.pooled && facts.told.is_none();
        let Some(owner) = container.qualified_name.identity().cloned() else { return };
        if !container.is_running()
            || (record.requested_spec.allow_hosts.is_empty() && disk_limit.is_none() && !unarmed)
            || facts.tender.as_ref().is_some_and(|tender| !tender.is_finished())
        {
            return;
        }
        let hosts = record
            .requested_spec
            .allow_hosts
            .iter()
            .flat_map(|host| HostPattern::parse(host))
            .collect();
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
}

pub fn has_ended(failure: &Failure) -> bool {
    matches!(failure.reason, ErrorReason::SandboxNotFound | ErrorReason::SandboxNotRunning)
}
