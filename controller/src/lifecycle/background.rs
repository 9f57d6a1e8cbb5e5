//! What a controller does for a running sandbox between calls. It serves the sandbox's egress,
//! monitors its disk, and starts its timers if a claim from a pool was interrupted.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    cache::is_stopped_or_gone, disk_monitor::DiskMonitor, links::Links, sandbox::CachedSandbox,
};
use crate::{
    egress::Egress,
    model::{HostPattern, Identity},
};

const RELINK_PAUSE: Duration = Duration::from_millis(500);

pub struct BackgroundTasks {
    links: Arc<Links>,
    egress: Arc<Egress>,
    disk_monitor: DiskMonitor,
}

impl BackgroundTasks {
    pub fn new(links: &Arc<Links>, egress: Egress, disk_monitor: DiskMonitor) -> Arc<Self> {
        Arc::new(Self { links: links.clone(), egress: Arc::new(egress), disk_monitor })
    }

    /// Starts the sandbox's task, unless the task is running or the sandbox needs no task.
    pub fn ensure_running(self: &Arc<Self>, sandbox: &Arc<CachedSandbox>) {
        let container = sandbox.container();
        let record = &container.record;
        let Some(owner) = container.qualified_name.identity() else { return };
        let needs_task = !record.requested_spec.allow_hosts.is_empty()
            || self.disk_monitor.limit_to_enforce(record).is_some()
            || (record.pooled && !sandbox.has_guest_info());
        if needs_task && container.is_running() {
            sandbox.ensure_background_task(|| self.clone().run(sandbox.clone(), owner.clone()));
        }
    }

    async fn run(self: Arc<Self>, sandbox: Arc<CachedSandbox>, owner: Identity) {
        tokio::join!(self.stay_linked(&sandbox, owner), self.disk_monitor.run(&sandbox));
    }

    /// With no egress to serve, it returns after the first link, whose Hello starts the timers.
    async fn stay_linked(&self, sandbox: &CachedSandbox, owner: Identity) {
        let container = sandbox.container();
        let hosts = container.record.requested_spec.allow_hosts.iter();
        let hosts: Vec<_> = hosts.flat_map(|host| HostPattern::parse(host)).collect();
        loop {
            match self.links.get(sandbox).await {
                Ok(_) if hosts.is_empty() => return,
                Ok(link) => {
                    let (egress, id) = (self.egress.clone(), sandbox.id().clone());
                    egress.serve(link.client(), id, owner.clone(), hosts.clone()).await;
                }
                Err(failure) if is_stopped_or_gone(&failure) => return,
                Err(_) => {}
            }
            sleep(RELINK_PAUSE).await;
        }
    }
}
