//! ExtendSandbox.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};

use super::{
    cache::Cache, deadline, guest::Guests, locks::NameLocks, sandbox::CachedSandbox, services,
    tasks::Tasks,
};
use crate::{
    model::{SandboxId, Scope},
    store::{Deadline, MutableRecord},
};

pub struct Extender {
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    name_locks: Arc<NameLocks>,
    tasks: Tasks,
}

impl Extender {
    pub(super) fn new(
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        name_locks: &Arc<NameLocks>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.clone(),
            guests: guests.clone(),
            name_locks: name_locks.clone(),
            tasks: tasks.clone(),
        })
    }

    /// Moves a running sandbox's deadline to `duration` from now.
    pub async fn extend(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
        duration: Duration,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, sandbox) = (self.clone(), self.cache.get(scope, id).await?);
        services::refuse_for_service(&sandbox.container().record, "extend")?;
        if sandbox.container().record.adopted {
            return Err(unsupported(
                "does not apply to an adopted container, which has no lifetime",
            ));
        }
        if !self.cache.records().are_stored() {
            return Err(unsupported(
                "needs a state directory that all replicas share, and this controller has an \
                 `installation_key_file`: create the sandbox with a longer `max_lifetime_seconds`, \
                 or have the operator keep the key in a shared state directory",
            ));
        }
        let extend = async move {
            let _name_lock = this.name_locks.lock(&sandbox.container().qualified_name).await;
            this.extend_now(&sandbox, duration).await.map(|()| sandbox.to_proto())
        };
        self.tasks.run_detached(extend).await
    }

    async fn extend_now(
        &self,
        sandbox: &Arc<CachedSandbox>,
        duration: Duration,
    ) -> Result<(), Failure> {
        let container = self.cache.refresh_running(sandbox).await?;
        let link = self.guests.link(sandbox).await?;
        if link.old_guest().is_some() {
            return Err(unsupported(
                "needs a newer guest than this sandbox has: stop and start the sandbox for a new \
                 lifetime, or create a new sandbox",
            ));
        }
        if let Some(at) = container.platform_deadline.map(|at| container.controller_time(at))
            && let left = at.duration_since(SystemTime::now()).unwrap_or_default()
            && left < duration
        {
            return Err(unsupported(&format!(
                "cannot pass the deadline of the sandbox's pod, which is in {} s: ask for less, or \
                 create a sandbox with a longer `max_lifetime_seconds`",
                left.as_secs()
            )));
        }
        let records = self.cache.records();
        let change = |record: &mut MutableRecord| {
            let only_for_start = container.started_at.filter(|_| !container.resumes_on_use());
            record.deadline =
                Some(Deadline { at: Some(SystemTime::now() + duration), only_for_start });
            Ok(())
        };
        records.update(sandbox, change).await?;
        if deadline::send_recorded(records, sandbox, &link).await.is_err() {
            // A new link sends the deadline again, or fails with the reason why the sandbox stopped.
            link.close();
            self.guests.link(sandbox).await?;
        }
        Ok(())
    }
}

fn unsupported(problem: &str) -> Failure {
    Failure::new(ErrorReason::Unsupported, format!("`extend` {problem}"))
}
