//! What a controller does for a running sandbox between calls. It serves the sandbox's egress,
//! monitors its disk, and starts its timers if a claim from a pool was interrupted.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    cache::{Cache, is_stopped_or_gone},
    disk_monitor::DiskMonitor,
    egress::SandboxRecord,
    links::Links,
    sandbox::{CachedSandbox, Task},
};
use crate::{egress::Egress, history::Recorder, link::Link};

const RELINK_PAUSE: Duration = Duration::from_millis(500);

pub struct BackgroundTasks {
    cache: Arc<Cache>,
    links: Arc<Links>,
    egress: Arc<Egress>,
    disk_monitor: DiskMonitor,
}

impl BackgroundTasks {
    pub fn new(
        cache: &Arc<Cache>,
        links: &Arc<Links>,
        egress: Egress,
        disk_monitor: DiskMonitor,
    ) -> Arc<Self> {
        let (cache, links) = (cache.clone(), links.clone());
        Arc::new(Self { cache, links, egress: Arc::new(egress), disk_monitor })
    }

    /// Starts each task that the sandbox needs, unless that task is running.
    pub fn ensure_running(self: &Arc<Self>, sandbox: &Arc<CachedSandbox>) {
        let container = sandbox.container();
        let record = &container.record;
        let recorder = sandbox.history.recorder(&container);
        let Some(recorder) = recorder.filter(|_| container.is_running()) else { return };
        if sandbox.has_proxy() {
            let serve = || self.clone().serve_egress(sandbox.clone(), recorder);
            sandbox.ensure_task(Task::Egress, serve);
        }
        if self.disk_monitor.limit_to_enforce(record).is_some()
            || (record.pooled && !sandbox.has_guest_info())
        {
            sandbox.ensure_task(Task::Limits, || self.clone().enforce_limits(sandbox.clone()));
        }
    }

    /// The link's Hello starts the timers.
    async fn enforce_limits(self: Arc<Self>, sandbox: Arc<CachedSandbox>) {
        tokio::join!(self.link(&sandbox), self.disk_monitor.run(&sandbox));
    }

    async fn serve_egress(self: Arc<Self>, sandbox: Arc<CachedSandbox>, recorder: Recorder) {
        let record = Arc::new(SandboxRecord::new(&self.cache, &sandbox));
        while let Some(link) = self.link(&sandbox).await {
            self.egress.clone().serve(link.client(), recorder.clone(), record.clone()).await;
            sleep(RELINK_PAUSE).await;
        }
    }

    /// Keeps trying. None once the sandbox has stopped or is gone.
    async fn link(&self, sandbox: &CachedSandbox) -> Option<Link> {
        loop {
            match self.links.get(sandbox).await {
                Ok(link) => return Some(link),
                Err(failure) if is_stopped_or_gone(&failure) => return None,
                Err(_) => sleep(RELINK_PAUSE).await,
            }
        }
    }
}
