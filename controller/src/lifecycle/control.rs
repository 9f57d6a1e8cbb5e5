//! StartSandbox, StopSandbox and Destroy. None of them needs the guest's help.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason, SandboxStatus, StopReason},
};

use super::{Lifecycle, inspect::unless_gone, known::Known};
use crate::model::{SandboxId, Scope};

impl Lifecycle {
    pub async fn start(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, known) = (self.clone(), self.controllable(scope, id).await?);
        self.to_the_end(async move {
            let _title_lock = this.titles.lock(&known.container().qualified_name).await;
            if this.refresh(&known).await?.is_running() {
                this.link(&known).await?;
            } else {
                known.disconnect();
                this.boot(&known).await?;
            }
            Ok(known.view())
        })
        .await
    }

    pub async fn stop(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, known) = (self.clone(), self.controllable(scope, id).await?);
        self.to_the_end(async move {
            let _title_lock = this.titles.lock(&known.container().qualified_name).await;
            let container = this.refresh(&known).await?;
            if container.status != SandboxStatus::Stopped {
                this.runtime.stop(&container, StopReason::Requested).await?;
                known.disconnect();
                this.refresh(&known).await?;
            }
            Ok(known.view())
        })
        .await
    }

    pub async fn destroy(self: &Arc<Self>, scope: &Scope, id: &SandboxId) -> Result<(), Failure> {
        let Some(known) = unless_gone(self.visible(scope, id).await)? else { return Ok(()) };
        let this = self.clone();
        self.to_the_end(async move {
            match known.container().record.adopted {
                true => this.release(&known).await,
                false => this.remove(&known).await,
            }
        })
        .await
    }

    pub(super) async fn remove(&self, known: &Known) -> Result<(), Failure> {
        known.facts().doomed = true;
        let removed = self.runtime.remove(&known.container()).await;
        match removed {
            Ok(()) => self.known.forget(&known.id),
            Err(_) => known.facts().doomed = false,
        }
        removed
    }

    async fn controllable(&self, scope: &Scope, id: &SandboxId) -> Result<Arc<Known>, Failure> {
        let known = self.visible(scope, id).await?;
        if known.container().record.adopted {
            let message = "an adopted container is its creator's to start and stop: use the engine";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        Ok(known)
    }
}
