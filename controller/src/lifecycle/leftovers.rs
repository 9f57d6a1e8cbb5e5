//! A create with a startup, and a destroy with services, take several steps, and the sandbox runs
//! between them. Its record then says when the sweep may remove it, in case the controller dies.

use std::time::{Duration, SystemTime};

use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use tokio::time::sleep;

use super::{cache::Cache, locks::NameLocks, sandbox::CachedSandbox};
use crate::{
    runtime::{Container, Parent, Runtime},
    store::MutableRecord,
};

/// How long a create may go without a sign of its controller.
const LEASE: Duration = Duration::from_secs(15);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);

pub fn lease_end() -> SystemTime {
    SystemTime::now() + LEASE
}

/// Renews a create's lease, if there is one, while `start` runs. A success ends the lease.
pub async fn with_lease(
    cache: &Cache,
    sandbox: &CachedSandbox,
    start: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let record = &sandbox.container().record;
    if !record.has_startup() && !record.forks_working_dir() {
        return start.await;
    }
    let replace = |at: Option<SystemTime>| {
        cache.records().update(sandbox, move |record: &mut MutableRecord| {
            record.remove_at = record.remove_at.and(at);
            Ok(())
        })
    };
    let renew = async {
        loop {
            if let Err(error) = replace(Some(lease_end())).await {
                tracing::warn!(sandbox = %sandbox.id(), %error, "lease not renewed");
            }
            sleep(RENEW_INTERVAL).await;
        }
    };
    tokio::select! {
        started = start => started?,
        () = renew => {}
    }
    replace(None).await
}

/// Call it before a destroy. A store that fails must not keep a sandbox from being destroyed.
pub async fn mark_destroyed(cache: &Cache, sandbox: &CachedSandbox) {
    let change = |record: &mut MutableRecord| {
        record.destroyed = true;
        Ok(())
    };
    if !sandbox.container().record.requested_spec.services.is_empty()
        && let Err(error) = cache.records().update(sandbox, change).await
    {
        tracing::warn!(sandbox = %sandbox.id(), %error, "destroy not recorded");
    }
}

/// Returns true if the sweep has nothing more to do for this sandbox.
pub async fn sweep(
    runtime: &dyn Runtime,
    cache: &Cache,
    name_locks: &NameLocks,
    summary: &Container,
    record: Option<&MutableRecord>,
) -> Result<bool, Failure> {
    if let Some(parent) = &summary.record.parent {
        return sweep_service(runtime, cache, name_locks, summary, parent).await.map(|()| true);
    }
    let is_due = |record: &MutableRecord| {
        record.destroyed || record.remove_at.is_some_and(|at| at <= SystemTime::now())
    };
    if record.is_some_and(is_due)
        && let Some(_name_lock) = name_locks.try_lock(&summary.qualified_name)
        && is_due(&cache.records().read(&summary.record.id).await)
    {
        return remove(cache, summary).await.map(|()| true);
    }
    Ok(false)
}

/// A service's guest stops with its parent by itself, unless it is paused or compromised.
async fn sweep_service(
    runtime: &dyn Runtime,
    cache: &Cache,
    name_locks: &NameLocks,
    service: &Container,
    parent: &Parent,
) -> Result<(), Failure> {
    let runs = matches!(service.status, SandboxStatus::Running | SandboxStatus::Paused);
    let is_in_step = |parent: &Container| !runs || parent.status != SandboxStatus::Stopped;
    let listed = cache.peek(&parent.id).map(|parent| parent.container());
    if listed.as_deref().is_some_and(is_in_step) {
        return Ok(());
    }
    let name_lock = listed.map(|parent| name_locks.try_lock(&parent.qualified_name));
    if matches!(name_lock, Some(None)) {
        return Ok(());
    }
    match runtime.get(&parent.id).await? {
        None => remove(cache, service).await,
        Some(parent) if is_in_step(&parent) => Ok(()),
        Some(_) => runtime.stop(service, StopReason::ParentStopped).await,
    }
}

async fn remove(cache: &Cache, summary: &Container) -> Result<(), Failure> {
    cache.remove(&cache.insert(summary.clone())).await?;
    tracing::info!(sandbox = %summary.record.id, "swept");
    Ok(())
}
