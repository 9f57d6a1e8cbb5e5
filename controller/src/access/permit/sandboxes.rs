//! The verbs of a sandbox's lifecycle.

use sandgate_proto::{Failure, v1};

use super::{Permit, Verb, verb};
use crate::{
    access::policy::over_quota,
    lifecycle::Create,
    runtime::Updates,
    spec::{Spec, check_image},
};

impl<V: Verb> Permit<V> {
    /// For a call that learns its sandbox only from the answer.
    fn noted(&self, sandbox: v1::Sandbox) -> v1::Sandbox {
        self.call.targets.note_sandbox(&sandbox.id);
        sandbox
    }
}

impl Permit<verb::Create> {
    pub async fn create(
        &self,
        request: v1::CreateSandboxRequest,
    ) -> Result<v1::CreateSandboxResponse, Failure> {
        let (grant, owner) = (&self.call.grant, self.principal());
        let spec = request.spec.unwrap_or_default();
        self.call.targets.note_object(&spec.image);
        let spec = Spec::parse(spec)?;
        let bounds = grant.allow(owner, &spec, self.lifecycle().shares_filesystem()).await?;
        let create = Create {
            owner: owner.clone(),
            spec,
            bounds,
            get_or_create: request.get_or_create,
            idempotency_key: request.idempotency_key,
            max_sandboxes: grant.max_sandboxes,
        };
        let mut response = (self.lifecycle().create(create).await)
            .map_err(|failure| over_quota(failure, owner, "max_sandboxes"))?;
        response.sandbox = response.sandbox.map(|sandbox| self.noted(sandbox));
        Ok(response)
    }

    pub async fn pull_image(
        &self,
        request: v1::PullImageRequest,
    ) -> Result<Updates<v1::PullImageResponse>, Failure> {
        self.call.targets.note_object(&request.image);
        check_image(&request.image)?;
        self.call.grant.allow_pull(self.principal(), &request.image, &request.platform)?;
        self.lifecycle().pull_image(&request.image, &request.platform).await
    }
}

impl Permit<verb::Inspect> {
    pub async fn get(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        self.lifecycle().get(&self.scope(), &self.sandbox(id)?).await
    }

    pub async fn find(&self, name: &str) -> Result<v1::Sandbox, Failure> {
        self.call.targets.note_object(name);
        let Some(token) = &self.call.caller.token else {
            return Ok(self.noted(self.lifecycle().find(self.principal(), name).await?));
        };
        // No search, so that a holder does not learn which names its issuer uses.
        let own = self.lifecycle().get(&self.scope(), &token.sandbox).await?;
        if own.name == name { Ok(self.noted(own)) } else { Err(self.other_sandbox(&token.sandbox)) }
    }

    pub async fn list(
        &self,
        request: v1::ListSandboxesRequest,
    ) -> Result<v1::ListSandboxesResponse, Failure> {
        self.lifecycle().list(&self.scope(), request).await
    }

    pub async fn watch(
        &self,
        request: v1::WatchSandboxesRequest,
    ) -> Result<Updates<v1::WatchSandboxesResponse>, Failure> {
        self.lifecycle().watch(self.scope(), request.labels).await
    }

    pub async fn stats(&self, id: &str) -> Result<v1::GetSandboxStatsResponse, Failure> {
        self.lifecycle().stats(&self.scope(), &self.sandbox(id)?).await
    }

    pub async fn check_host(&self) -> Result<v1::CheckHostResponse, Failure> {
        let mut response = self.lifecycle().check_host().await?;
        response
            .checks
            .extend(self.call.authorizer.failed_reloads.checks(self.call.grant.administrator));
        Ok(response)
    }
}

impl Permit<verb::Control> {
    pub async fn start(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        let (lifecycle, scope, id) = (self.lifecycle(), self.scope(), self.sandbox(id)?);
        // A start gives a whole new lifetime, so it must not outlast a narrowed policy.
        if !self.call.grant.administrator {
            let sandbox = lifecycle.get(&scope, &id).await?;
            if !sandbox.adopted {
                let shared = lifecycle.shares_filesystem();
                self.call.grant.allow_restart(self.principal(), sandbox, shared).await?;
            }
        }
        lifecycle.start(&scope, &id).await
    }

    pub async fn stop(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        self.lifecycle().stop(&self.scope(), &self.sandbox(id)?).await
    }
}

impl Permit<verb::Destroy> {
    pub async fn destroy(&self, id: &str) -> Result<(), Failure> {
        self.lifecycle().destroy(&self.scope(), &self.sandbox(id)?).await
    }
}

impl Permit<verb::Adopt> {
    pub async fn adopt(&self, container: &str) -> Result<v1::Sandbox, Failure> {
        self.call.targets.note_object(container);
        Ok(self.noted(self.lifecycle().adopt(self.principal(), container).await?))
    }
}
