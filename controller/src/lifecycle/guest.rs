//! Reaches a sandbox's guest, and says why when that fails.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    guest::{GuestConfig, SECRET_BYTES},
    v1::ErrorReason,
};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{
    Lifecycle,
    known::{Known, Told},
};
use crate::{
    link::{self, Channel, GuestError, Link},
    model::{SandboxId, Scope},
    runtime::Container,
};

const LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// A link breaks before the platform knows that the sandbox has stopped.
const STOP_NOTICED_WITHIN: Duration = Duration::from_secs(2);
const FIRST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// A sandbox's guest, for one call.
#[derive(Clone)]
pub struct Guest {
    lifecycle: Arc<Lifecycle>,
    known: Arc<Known>,
    link: Link,
}

impl Guest {
    pub fn channel(&self) -> Channel {
        self.link.channel()
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn limits(&self) -> sandgate_proto::v1::Limits {
        self.known.view().limits.unwrap_or_default()
    }

    /// What the caller is told of a call to the guest that failed.
    pub async fn explain(&self, status: Status) -> Failure {
        match link::validate_error(&status) {
            GuestError::Answered(failure) if failure.reason != ErrorReason::GuestProtocol => {
                failure
            }
            // A stream that is cut can look like one that ended badly, so the link is asked.
            error => match self.lifecycle.link(&self.known).await {
                Err(failure) => failure,
                Ok(_) => match error {
                    GuestError::Answered(failure) if self.link.is_open() => failure,
                    _ => link::unreachable("the link broke"),
                },
            },
        }
    }
}

impl Lifecycle {
    pub async fn guest(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<Guest, Failure> {
        self.reach(scope, id).await.inspect(|guest| guest.known.called.notify_one())
    }

    /// As `guest`, for a call that only measures.
    pub(super) async fn reach(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<Guest, Failure> {
        let known = self.visible(scope, id).await?;
        let link = self.link(&known).await?;
        Ok(Guest { lifecycle: self.clone(), known, link })
    }

    pub(super) async fn link(self: &Arc<Self>, known: &Arc<Known>) -> Result<Link, Failure> {
        if let Some(link) = known.open_link() {
            return Ok(link);
        }
        let linking = Box::pin(async {
            let _linking = known.linking.lock().await;
            match known.open_link() {
                Some(link) => Ok(link),
                None => self.establish(known).await,
            }
        });
        let link = timeout(LINK_TIMEOUT, linking).await;
        if known.facts().doomed {
            return Err(known.id.not_found());
        }
        let link = link.map_err(|_| link::unreachable("it gave no answer in 30 s"))??;
        self.tend(known);
        Ok(link)
    }

    async fn establish(&self, known: &Known) -> Result<Link, Failure> {
        let container = self.running(known).await?;
        let mut stopped = pin!(self.until_stopped(known));
        let opened = tokio::select! {
            opened = self.open_link(known, &container) => opened,
            failure = &mut stopped => return Err(failure),
        };
        let link = match opened {
            Ok(link) => link,
            Err(failure) => {
                let failure = match failure.reason {
                    ErrorReason::EngineError | ErrorReason::NoSpace => link::unreachable(failure),
                    _ => failure,
                };
                return Err(timeout(STOP_NOTICED_WITHIN, stopped).await.unwrap_or(failure));
            }
        };
        known.facts().link = Some(link.clone());
        Ok(link)
    }

    async fn open_link(&self, known: &Known, container: &Container) -> Result<Link, Failure> {
        let config = self.guest_config(&known.id);
        let connection = match container.record.adopted {
            true => {
                self.runtime
                    .connect_foreign(container, &GuestConfig { adopted: true, ..config })
                    .await
            }
            false => self.runtime.connect(container, &config.socket_name).await,
        };
        let link = Link::open(connection?, &self.secret(&known.id)).await?;
        greet(known, &link, container.qualified_name.identity().is_some()).await?;
        Ok(link)
    }

    pub(super) async fn running(&self, known: &Known) -> Result<Arc<Container>, Failure> {
        let container = self.refresh(known).await?;
        if container.is_running() { Ok(container) } else { Err(container.not_running()) }
    }

    async fn until_stopped(&self, known: &Known) -> Failure {
        let mut pause = FIRST_POLL;
        loop {
            sleep(pause).await;
            if let Err(failure) = self.running(known).await {
                return failure;
            }
            pause = LONGEST_POLL.min(pause * 3 / 2);
        }
    }

    fn secret(&self, id: &SandboxId) -> [u8; SECRET_BYTES] {
        self.installation.derive("link secret", &[id.as_str().as_bytes()])
    }

    /// What every guest needs to accept this installation's links.
    pub(super) fn guest_config(&self, id: &SandboxId) -> GuestConfig {
        let name = self.installation.derive("socket name", &[id.as_str().as_bytes()]);
        GuestConfig {
            socket_name: format!("sandgate-{}", hex::encode(&name[..16])),
            secret_sha256: Sha256::digest(self.secret(id)).to_vec().into(),
            ..Default::default()
        }
    }
}

/// `arm` starts the lifetime of a sandbox that began in a pool.
pub async fn greet(known: &Known, link: &Link, arm: bool) -> Result<(), Failure> {
    let hello = link.hello(arm).await?;
    let mut facts = known.facts();
    let most =
        Duration::from_secs(facts.container.record.limits.lifetime_seconds.unwrap_or(0).into());
    let left = hello.lifetime_left.and_then(|left| Duration::try_from(left).ok());
    let expires_at = left.map(|left| SystemTime::now() + left.min(most));
    facts.told = Some(Told { working_dir: hello.working_dir, expires_at });
    Ok(())
}
