//! WatchSandboxes: the platform says which sandbox changed, and each is then read anew.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures_util::TryStreamExt;
use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason, WatchSandboxesResponse, watch_sandboxes_response::Event},
};

use super::{
    Lifecycle,
    inspect::{Labels, matches, unless_gone},
};
use crate::{
    model::{SandboxId, Scope},
    runtime::Updates,
};

impl Lifecycle {
    pub async fn watch(
        self: &Arc<Self>,
        scope: Scope,
        labels: Labels,
    ) -> Result<Updates<WatchSandboxesResponse>, Failure> {
        // Before the listing, so that nothing falls between the two.
        let mut changes = self.runtime.changes().await?;
        let present = self.describe_all(self.matching(&scope, &labels).await?);
        let this = self.clone();
        let respond = |event| WatchSandboxesResponse { event: Some(event) };
        Ok(Box::pin(async_stream::try_stream! {
            let mut sent = HashMap::new();
            let mut present = pin!(present);
            while let Some(sandbox) = present.try_next().await? {
                sent.insert(sandbox.id.clone(), sandbox.clone());
                yield respond(Event::Changed(sandbox));
            }
            yield respond(Event::Synced(true));
            while let Some(id) = changes.try_next().await? {
                match unless_gone(this.watched(&scope, &labels, &id).await)? {
                    Some(now) if sent.get(id.as_str()) == Some(&now) => {}
                    Some(now) => {
                        sent.insert(now.id.clone(), now.clone());
                        yield respond(Event::Changed(now));
                    }
                    None => {
                        if let Some(last) = sent.remove(id.as_str()) {
                            yield respond(Event::Removed(last));
                        }
                    }
                }
            }
            let message = "the engine ended its stream of events: watch again";
            Err(Failure::new(ErrorReason::EngineUnavailable, message))?;
        }))
    }

    async fn watched(
        self: &Arc<Self>,
        scope: &Scope,
        labels: &Labels,
        id: &SandboxId,
    ) -> Result<v1::Sandbox, Failure> {
        // A claim under way has renamed the sandbox before this controller has noted its owner.
        if let Some(known) =
            self.known.get(id).filter(|known| known.container().qualified_name.identity().is_none())
        {
            self.refresh(&known).await?;
        }
        let known = self.visible(scope, id).await?;
        if !matches(&known.container(), scope, labels) {
            return Err(id.not_found());
        }
        self.describe(&known).await
    }
}
