//! StartSandbox, StopSandbox and EndProcesses. A stop needs no help from the guest.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{
    Failure,
    guest::EndAllRequest,
    v1::{self, ErrorReason, SandboxStatus, StopReason},
};
use tokio::time::sleep;

use super::{
    cache::Cache, guest::Guests, leftovers, locks::NameLocks, provision::Provisioner,
    sandbox::CachedSandbox, services, tasks::Tasks,
};
use crate::{
    link::ANSWER_TIMEOUT,
    model::{SandboxId, Scope},
    runtime::{Container, Parent, Runtime},
    spec::in_service,
    store::MutableRecord,
};

const RETRY_STOP_AFTER: Duration = Duration::from_millis(100);

pub struct Control {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    provisioner: Arc<Provisioner>,
    name_locks: Arc<NameLocks>,
    tasks: Tasks,
}

impl Control {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        provisioner: &Arc<Provisioner>,
        name_locks: &Arc<NameLocks>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            provisioner: provisioner.clone(),
            name_locks: name_locks.clone(),
            tasks: tasks.clone(),
        })
    }

    pub async fn start(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, sandbox) = (self.clone(), self.get_unless_adopted(scope, id).await?);
        let start = async move {
            let _name_lock = this.name_locks.lock(&sandbox.container().qualified_name).await;
            leftovers::with_lease(&this.cache, &sandbox, Box::pin(this.start_now(&sandbox)))
                .await?;
            this.cache.records().refresh(&sandbox).await;
            Ok(sandbox.to_proto())
        };
        self.tasks.run_detached(start).await
    }

    async fn start_now(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        let starter = &self.provisioner.starter;
        if let Some(Parent { id, service_name, .. }) = &sandbox.container().record.parent {
            let parent = self.cache.get(&Scope::All, id).await?;
            self.cache.refresh_running(&parent).await?;
            let started = starter.start_service(&parent, service_name).await;
            return started.map(drop).map_err(|failure| in_service(service_name, failure));
        }
        let container = self.cache.refresh_before_start(sandbox).await?;
        let failure = match self.provisioner.start(sandbox).await {
            Ok(()) if container.is_running() => {
                return starter.start_services(sandbox).await.map(drop);
            }
            Ok(()) => return Ok(()),
            Err(failure) => failure,
        };
        // Its files stay, and the next start begins anew.
        if failure.reason == ErrorReason::NotReady
            || (container.record.has_startup() && container.status == SandboxStatus::Stopped)
        {
            services::stop_all(&*self.runtime, &self.cache, sandbox, StopReason::Requested).await?;
        }
        Err(failure)
    }

    pub async fn stop(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, sandbox) = (self.clone(), self.get_unless_adopted(scope, id).await?);
        let stop = async move {
            let stopped = this.stop_now(&sandbox).await?;
            if stopped.resumes_on_use() {
                match this.prevent_resume(&sandbox).await {
                    // Without the record, the next call would resume the sandbox.
                    Err(failure) if stopped.stop_reason == StopReason::Idle => return Err(failure),
                    Err(error) => tracing::warn!(%error, "stop not recorded"),
                    Ok(()) => {}
                }
            }
            services::stop_services(&*this.runtime, &this.cache, &stopped.record).await?;
            this.cache.records().refresh(&sandbox).await;
            Ok(sandbox.to_proto())
        };
        self.tasks.run_detached(stop).await
    }

    pub async fn end_processes(&self, scope: &Scope, id: &SandboxId) -> Result<(), Failure> {
        let sandbox = self.cache.get(scope, id).await?;
        self.cache.refresh_running(&sandbox).await?;
        let link = self.guests.link(&sandbox).await?;
        if link.old_guest().is_some() {
            let message = "`end_processes` needs a newer guest than this sandbox has: stop and \
                           start the sandbox instead";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        link.answer(ANSWER_TIMEOUT, link.client().end_all(EndAllRequest {})).await.map(drop)
    }

    /// The sandbox may have stopped for idleness first, and a call may be starting it right now.
    async fn prevent_resume(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        let change = |record: &mut MutableRecord| {
            record.stop_requested = true;
            Ok(())
        };
        self.cache.records().update(sandbox, change).await?;
        self.stop_now(sandbox).await.map(drop)
    }

    /// Takes no lock, so it also ends a create or a start that is waiting for the guest.
    async fn stop_now(&self, sandbox: &CachedSandbox) -> Result<Arc<Container>, Failure> {
        let mut container = self.cache.refresh(sandbox).await?;
        while container.status != SandboxStatus::Stopped {
            // An engine ignores a stop that comes before the first start. So if a create is about
            // to start the container, the stop is repeated until it takes effect.
            let is_starting =
                container.is_new() && self.name_locks.is_locked(&container.qualified_name);
            self.runtime.stop(&container, StopReason::Requested).await?;
            if !is_starting {
                sandbox.disconnect();
                return self.cache.refresh(sandbox).await;
            }
            sleep(RETRY_STOP_AFTER).await;
            container = self.cache.refresh(sandbox).await?;
        }
        self.runtime.cancel_start(&container).await?;
        Ok(container)
    }

    async fn get_unless_adopted(
        &self,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<Arc<CachedSandbox>, Failure> {
        let sandbox = self.cache.get(scope, id).await?;
        if sandbox.container().record.adopted {
            let message = "Sandgate does not start or stop an adopted container: use the engine";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        Ok(sandbox)
    }
}
