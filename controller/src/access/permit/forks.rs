//! ForkSandbox, which needs two capabilities.

use std::sync::Arc;

use async_trait::async_trait;
use sandgate_proto::{Failure, v1};

use super::{Permit, verb};
use crate::{
    access::{call::Call, policy::over_quota},
    lifecycle::{CreateRequest, ForkRequest, ForkRights},
    model::Identity,
    spec::Spec,
};

/// Forks belong to their parent's owner, whose policy applies even to an administrator's call.
struct OwnersPolicy(Arc<Call>);

#[async_trait]
impl ForkRights for OwnersPolicy {
    async fn allow(
        &self,
        owner: &Identity,
        spec: v1::SandboxSpec,
    ) -> Result<(CreateRequest, Option<u64>), Failure> {
        let authorizer = &self.0.authorizer;
        let policy = authorizer.policy.load().clone();
        let (grant, mut spec) = (policy.grant(owner), Spec::parse(spec)?);
        let bounds = grant.allow(owner, &spec, authorizer.lifecycle.shares_filesystem()).await?;
        policy.allow_egress(owner, &spec.allow_hosts, &mut spec.secrets).await?;
        let create = CreateRequest {
            use_pool: false,
            owner: owner.clone(),
            spec,
            bounds,
            get_or_create: false,
            idempotency_key: String::new(),
            max_sandboxes: grant.max_sandboxes,
            start_rights: self.0.clone(),
            fork: None,
        };
        Ok((create, grant.max_snapshot_size))
    }
}

impl Permit<verb::Create> {
    pub async fn fork(&self, request: v1::ForkSandboxRequest) -> Result<Vec<v1::Sandbox>, Failure> {
        let (lifecycle, scope, id) = (self.lifecycle(), self.scope(), self.sandbox(&request.id)?);
        let request = ForkRequest::new(id.clone(), request.count, request.request_id)?;
        self.call.grant.require(self.principal(), v1::Capability::Snapshot, "ForkSandbox")?;
        let rights = Arc::new(OwnersPolicy(self.call.clone()));
        match lifecycle.forker.fork(self.scope(), request, rights).await {
            Ok(forks) => {
                // The audit line has room for one object, and a later line may name any fork.
                for fork in &forks {
                    tracing::info!(sandbox = fork.id, parent = %id, "forked");
                }
                let image = forks.first().map(|fork| fork.image_id.as_str());
                self.call.targets.note_object(image.unwrap_or_default());
                Ok(forks)
            }
            Err(failure) => {
                let parent = lifecycle.inspector.get(&scope, &id).await;
                Err(match parent.and_then(|parent| Identity::parse(&parent.owner)) {
                    Ok(owner) => over_quota(failure, &owner, "max_sandboxes"),
                    Err(_) => failure,
                })
            }
        }
    }
}
