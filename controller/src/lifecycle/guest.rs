//! Gives API calls their way to a sandbox's guest.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    guest::{Handover, UsageRequest},
    v1::{self, ErrorReason},
};
use tokio::time::timeout;
use tonic::Status;

use super::{
    background::BackgroundTasks,
    cache::Cache,
    links::{Links, hello},
    sandbox::CachedSandbox,
};
use crate::{
    link::{self, ANSWER_TIMEOUT, Channel, GuestError, Link},
    model::{SandboxId, Scope},
};

/// Like [`Links`], but it also starts a sandbox's background task along with each new link.
pub struct Guests {
    cache: Arc<Cache>,
    links: Arc<Links>,
    background: Arc<BackgroundTasks>,
}

/// A sandbox's guest, for one API call.
#[derive(Clone)]
pub struct Guest {
    guests: Arc<Guests>,
    sandbox: Arc<CachedSandbox>,
    link: Link,
}

impl Guests {
    pub fn new(
        cache: &Arc<Cache>,
        links: &Arc<Links>,
        background: &Arc<BackgroundTasks>,
    ) -> Arc<Self> {
        let (cache, links, background) = (cache.clone(), links.clone(), background.clone());
        Arc::new(Self { cache, links, background })
    }

    pub async fn get(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<Guest, Failure> {
        let guest = self.connect(scope, id).await?;
        guest.sandbox.api_call().notify_one();
        Ok(guest)
    }

    pub async fn stats(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::GetSandboxStatsResponse, Failure> {
        let guest = self.connect(scope, id).await?;
        let mut client = guest.link.client();
        let answer = timeout(ANSWER_TIMEOUT, client.usage(UsageRequest::default())).await;
        let usage = match answer.map_err(link::unreachable)? {
            Ok(usage) => usage.into_inner(),
            Err(status) => return Err(guest.explain(status).await),
        };
        Ok(v1::GetSandboxStatsResponse {
            memory_bytes: usage.memory_bytes,
            cpu_seconds: usage.cpu_seconds,
            pids: usage.pids,
            disk_bytes: guest.sandbox.disk_bytes(),
        })
    }

    async fn connect(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<Guest, Failure> {
        let sandbox = self.cache.get(scope, id).await?;
        let link = self.link(&sandbox).await?;
        Ok(Guest { guests: self.clone(), sandbox, link })
    }

    pub(super) async fn link(&self, sandbox: &Arc<CachedSandbox>) -> Result<Link, Failure> {
        if let Some(link) = sandbox.link() {
            return Ok(link);
        }
        let link = self.links.get(sandbox).await?;
        self.background.ensure_running(sandbox);
        Ok(link)
    }

    /// Starts the timers and the background task of a pool's sandbox that now has an owner.
    pub(super) async fn activate(
        &self,
        sandbox: &Arc<CachedSandbox>,
        link: &Link,
    ) -> Result<(), Failure> {
        hello(sandbox, link, Handover::Unspecified).await?;
        self.background.ensure_running(sandbox);
        Ok(())
    }

    /// Keeps the sandbox's creator from rolling it back. False if the rollback came first.
    pub(super) async fn mark_reused(&self, sandbox: &CachedSandbox) -> Result<bool, Failure> {
        Ok(self.links.propose_handover(sandbox, Handover::Reused).await? == Handover::Reused)
    }
}

impl Guest {
    pub fn channel(&self) -> Channel {
        self.link.channel()
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn sandbox(&self) -> v1::Sandbox {
        self.sandbox.to_proto()
    }

    /// Turns a failed call to the guest into the error that the caller sees.
    pub async fn explain(&self, status: Status) -> Failure {
        match link::validate_error(&status) {
            GuestError::Answered(failure) if failure.reason != ErrorReason::GuestProtocol => {
                failure
            }
            // A broken link can look like a protocol error, so the link is checked first.
            error => match self.guests.link(&self.sandbox).await {
                Err(failure) => failure,
                Ok(_) => match error {
                    GuestError::Answered(failure) if self.link.is_open() => failure,
                    _ => link::unreachable("the link broke"),
                },
            },
        }
    }
}
