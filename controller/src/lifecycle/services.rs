//! A service is a sandbox whose record names a parent. Its guest stops when the parent's does,
//! and the runtime removes it with the parent.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, StopReason},
};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{
    cache::{Cache, not_found_as_none},
    links::guest_config,
    sandbox::CachedSandbox,
};
use crate::{
    model::{Installation, Name, SandboxId, Scope},
    runtime::{CreatePlan, Parent, QualifiedName, Record, Runtime},
    spec::Spec,
};

/// With a dot and an id, this is the longest name of a sandbox.
const MAX_NAME_PREFIX_BYTES: usize = 38;
/// An engine reserves a name a moment before a lookup shows the container.
const APPEAR_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// What the engine may need to create and start one service.
const START_SECONDS: u32 = 30;

/// How long all of a spec's services may take to be ready, if they start one after the other.
pub fn longest_start_seconds(spec: &Spec) -> u32 {
    let timeouts = spec.services.values().map(|each| each.spec.startup.ready_timeout_seconds);
    timeouts.map(|seconds| seconds + START_SECONDS).sum()
}

/// The id and the name of the sandbox that is `parent`'s service.
pub fn identify(parent: &CreatePlan, service: &str) -> (SandboxId, QualifiedName) {
    let id = parent.record.id.of_service(service);
    let prefix = &service[..service.len().min(MAX_NAME_PREFIX_BYTES)];
    let name = Name::parse(&format!("{prefix}.{id}")).expect("a service's name is a plain name");
    (id, QualifiedName { owner: parent.qualified_name.owner.clone(), name })
}

/// Makes `service`, which is planned as a sandbox of its own, the service `name` of `parent`.
pub fn attach(
    installation: &Installation,
    parent: &mut CreatePlan,
    name: &str,
    mut service: CreatePlan,
) {
    let (id, one_shot) = (parent.record.id.clone(), parent.spec.services[name].one_shot);
    let secret = installation.derive("service secret", &[id.as_str().as_bytes()]);
    parent.guest.service_secret_sha256 = Sha256::digest(secret).to_vec().into();

    let CreatePlan { spec, record, guest, .. } = &mut service;
    guest.parent_secret = secret.to_vec().into();
    guest.parent_socket_name = guest_config(installation, &id).socket_name;
    (guest.lifetime_seconds, guest.idle_timeout_seconds) = (0, 0);
    (record.limits.lifetime_seconds, record.limits.idle_timeout_seconds) = (None, None);
    spec.labels.clone_from(&parent.spec.labels);
    record.requested_spec.labels.clone_from(&parent.spec.labels);
    record.parent = Some(Parent { id, service_name: name.to_owned(), one_shot });
    parent.services.push(service);
}

/// Creates those that do not exist yet. Like any create, it must not be dropped midway.
pub async fn create(runtime: &dyn Runtime, plans: Vec<CreatePlan>) -> Result<(), Failure> {
    let create = async |plan: CreatePlan| {
        let (record, began) = (plan.record.clone(), Instant::now());
        let mut created = runtime.create(plan).await.map_err(|failure| record.about(failure))?;
        while created.is_none() && began.elapsed() < APPEAR_TIMEOUT {
            sleep(POLL_INTERVAL).await;
            created = runtime.get(&record.id).await?;
        }
        Ok(())
    };
    join_all(plans.into_iter().map(create)).await.into_iter().collect()
}

/// Stops a sandbox and then its services, so that its entrypoint can use them to the end.
pub async fn stop_all(
    runtime: &dyn Runtime,
    cache: &Cache,
    sandbox: &CachedSandbox,
    reason: StopReason,
) -> Result<(), Failure> {
    runtime.stop(&sandbox.container(), reason).await?;
    sandbox.disconnect();
    stop_services(runtime, cache, &sandbox.container().record).await
}

pub async fn stop_services(
    runtime: &dyn Runtime,
    cache: &Cache,
    parent: &Record,
) -> Result<(), Failure> {
    let stop = async |id: SandboxId| {
        let service = cache.get(&Scope::All, &id).await?;
        runtime.stop(&*cache.refresh(&service).await?, StopReason::ParentStopped).await?;
        service.disconnect();
        cache.refresh(&service).await
    };
    let stops = join_all(parent.services().into_iter().map(|(_, id)| stop(id))).await;
    stops.into_iter().try_for_each(|stopped| not_found_as_none(stopped).map(drop))
}

/// Refuses what only a service's parent can do.
pub fn refuse_for_service(record: &Record, verb: &str) -> Result<(), Failure> {
    let Some(Parent { id, service_name, .. }) = &record.parent else { return Ok(()) };
    let message = format!(
        "`{verb}` does not apply to a service alone: {verb} sandbox {id}, which {service_name} \
         follows"
    );
    Err(Failure::new(ErrorReason::Unsupported, message))
}

/// A service's parent, or else the sandbox itself.
pub async fn parent_or_self(
    cache: &Cache,
    sandbox: &Arc<CachedSandbox>,
) -> Result<Arc<CachedSandbox>, Failure> {
    match &sandbox.container().record.parent {
        Some(parent) => cache.get(&Scope::All, &parent.id).await,
        None => Ok(sandbox.clone()),
    }
}
