//! Opens links to guests. If that fails, it asks the platform why.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    guest::{GuestConfig, Handover, HelloRequest, HelloResponse, SECRET_BYTES},
    v1::ErrorReason,
};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::{
    cache::Cache,
    deadline, egress, history,
    sandbox::{CachedSandbox, GuestInfo},
};
use crate::{
    link::{self, Link},
    model::{Installation, SandboxId},
    runtime::{Container, Runtime, unsupported},
    secrets::Secrets,
};

const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// When a sandbox stops, its link breaks up to this long before the platform reports the stop.
const STOP_REPORT_DELAY: Duration = Duration::from_secs(5);
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Links {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    secrets: Arc<Secrets>,
    installation: Installation,
}

impl Links {
    pub fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        secrets: &Arc<Secrets>,
        installation: &Installation,
    ) -> Arc<Self> {
        let (runtime, cache, installation) = (runtime.clone(), cache.clone(), installation.clone());
        Arc::new(Self { runtime, cache, secrets: secrets.clone(), installation })
    }

    /// The sandbox's open link, or else a new link.
    pub async fn get(&self, sandbox: &CachedSandbox) -> Result<Link, Failure> {
        if let Some(link) = sandbox.link() {
            return Ok(link);
        }
        // Boxed, so that the path above does not pay for the size of this future.
        let opening = Box::pin(async {
            let opened = async {
                let _opening = sandbox.lock_opening_link().await;
                match sandbox.link() {
                    Some(link) => Ok(link),
                    None => self.open_while_running(sandbox).await,
                }
            };
            // Outside the lock, so that calls do not each wait for a lost node in turn.
            let container = sandbox.container();
            tokio::select! {
                opened = opened => opened,
                failure = self.runtime.wait_until_lost(&container) => Err(failure),
            }
        });
        let link = timeout(OPEN_TIMEOUT, opening).await;
        if sandbox.is_deleting() {
            return Err(sandbox.id().not_found());
        }
        link.map_err(|_| link::unreachable("it gave no answer in 30 s"))?
    }

    /// Proposes a [`Handover`] to the guest, and returns the one that the guest got first.
    /// A guest of an older release keeps none, and then the proposal holds.
    pub async fn propose_handover(
        &self,
        sandbox: &CachedSandbox,
        proposal: Handover,
    ) -> Result<Handover, Failure> {
        let link = self.get(sandbox).await?;
        match hello(sandbox, &link, proposal).await.map(|response| response.handover()) {
            Ok(Handover::Unspecified) => Ok(proposal),
            Ok(first) => Ok(first),
            // If the sandbox has stopped or is gone, a new link fails with that better reason.
            Err(failure) => self.get(sandbox).await.and(Err(failure)),
        }
    }

    async fn open_while_running(&self, sandbox: &CachedSandbox) -> Result<Link, Failure> {
        let container = self.cache.refresh_running(sandbox).await?;
        let mut stopped = pin!(self.wait_until_stopped(sandbox));
        let opened = tokio::select! {
            opened = self.open(sandbox, &container) => opened,
            failure = &mut stopped => return Err(failure),
        };
        let failure = match opened {
            Ok(link) => {
                sandbox.set_link(link.clone());
                history::watch_for_stop(&self.cache, sandbox.id(), &link);
                return Ok(link);
            }
            Err(failure) => match failure.reason {
                ErrorReason::EngineError | ErrorReason::NoSpace => link::unreachable(failure),
                _ => failure,
            },
        };
        Err(timeout(STOP_REPORT_DELAY, stopped).await.unwrap_or(failure))
    }

    async fn open(&self, sandbox: &CachedSandbox, container: &Container) -> Result<Link, Failure> {
        let config = guest_config(&self.installation, sandbox.id());
        let stream = if container.record.adopted {
            let engine = self.runtime.foreign_containers();
            let engine = engine.ok_or_else(|| unsupported("adopted containers"))?;
            engine.connect_foreign(container, &GuestConfig { adopted: true, ..config }).await?
        } else {
            self.runtime.connect(container, &config.socket_name).await?
        };
        let link = Link::open(stream, &secret(&self.installation, sandbox.id())).await?;
        hello(sandbox, &link, Handover::Unspecified).await?;
        deadline::send_recorded(self.cache.records(), sandbox, &link).await?;
        egress::send_recorded(&self.secrets, self.cache.records(), sandbox, &link).await?;
        Ok(link)
    }

    /// Returns the reason why the sandbox does not run.
    async fn wait_until_stopped(&self, sandbox: &CachedSandbox) -> Failure {
        let mut interval = FIRST_POLL_INTERVAL;
        loop {
            sleep(interval).await;
            if let Err(failure) = self.cache.refresh_running(sandbox).await {
                return failure;
            }
            interval = MAX_POLL_INTERVAL.min(interval * 3 / 2);
        }
    }
}

/// Sends a Hello and caches the answer. Once a pool's sandbox has an owner, the Hello also starts
/// the timers of its lifetime and its idle timeout.
pub async fn hello(
    sandbox: &CachedSandbox,
    link: &Link,
    handover: Handover,
) -> Result<HelloResponse, Failure> {
    let container = sandbox.container();
    let start_timers = container.qualified_name.identity().is_some();
    let response =
        link.hello(HelloRequest { arm: start_timers, handover: handover.into() }).await?;
    let lifetime = container.record.limits.lifetime_seconds.unwrap_or(0);
    let left = response.lifetime_left.and_then(|left| Duration::try_from(left).ok());
    sandbox.set_guest_info(GuestInfo {
        working_dir: response.working_dir.clone(),
        user: response.user.clone(),
        has_bash: response.has_bash,
        // The guest is untrusted, so its figure is capped.
        expires_at: left
            .map(|left| SystemTime::now() + left.min(Duration::from_secs(lifetime.into()))),
    });
    Ok(response)
}

/// The part of a guest's config that lets it accept this installation's links.
pub fn guest_config(installation: &Installation, id: &SandboxId) -> GuestConfig {
    let name = installation.derive("socket name", &[id.as_str().as_bytes()]);
    GuestConfig {
        socket_name: format!("sandgate-{}", hex::encode(&name[..16])),
        secret_sha256: Sha256::digest(secret(installation, id)).to_vec().into(),
        ..Default::default()
    }
}

fn secret(installation: &Installation, id: &SandboxId) -> [u8; SECRET_BYTES] {
    installation.derive("link secret", &[id.as_str().as_bytes()])
}
