//! The verbs of a sandbox's lifecycle.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use sandgate_proto::{
    Failure,
    v1::{self, HistoryKind},
};

use super::{Permit, Verb, verb};
use crate::{
    access::{call::Call, caller::token_denied, policy::over_quota},
    audit_backlog,
    history::Actor,
    lifecycle::{CreateRequest, STANDBY_SECONDS, StartRights},
    model::{Identity, Name, SandboxId, Scope},
    runtime::Updates,
    spec::{Spec, Update, check_image, in_service, limits::MAX_SECONDS},
};

#[async_trait]
impl StartRights for Call {
    fn has_control(&self) -> bool {
        self.caller.capabilities(&self.grant).contains(&v1::Capability::Control)
    }

    fn is_for_one_sandbox(&self) -> bool {
        self.caller.token.is_some()
    }

    fn actor(&self) -> Option<Actor> {
        Some(self.caller.actor())
    }

    async fn check_policy(&self, sandbox: v1::Sandbox) -> Result<(), Failure> {
        if self.grant.administrator || sandbox.adopted {
            return Ok(());
        }
        let (lifecycle, owner) = (&self.authorizer.lifecycle, self.caller.principal());
        let shared = lifecycle.shares_filesystem();
        for (name, id) in &sandbox.services {
            let check = async {
                let service = lifecycle.inspector.get(&Scope::All, &SandboxId::parse(id)?).await?;
                self.grant.allow_restart(owner, service, shared).await
            };
            // A missing service must not pass for a missing sandbox. The start reports it.
            if let Err(failure) = check.await
                && failure.reason != v1::ErrorReason::SandboxNotFound
            {
                return Err(in_service(name, failure));
            }
        }
        self.grant.allow_restart(owner, sandbox, shared).await
    }
}

impl<V: Verb> Permit<V> {
    /// Names the sandbox in the audit line, for a call whose request has no sandbox id.
    fn audited(&self, sandbox: v1::Sandbox) -> v1::Sandbox {
        self.call.targets.note_sandbox(&sandbox.id);
        self.call.targets.note_sandbox_name(&sandbox.name);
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
        let mut spec = Spec::parse(spec)?;
        let bounds = grant.allow(owner, &spec, self.lifecycle().shares_filesystem()).await?;
        let policy = self.call.authorizer.policy.load().clone();
        policy.allow_egress(owner, &spec.allow_hosts, &mut spec.secrets).await?;
        // A pool's sandbox may be older than its owner's revocation, and would then have no hosts.
        let oldest_in_pool = SystemTime::now() - Duration::from_secs(STANDBY_SECONDS.into());
        let use_pool = spec.allow_hosts.is_empty()
            || self.call.authorizer.revocations.allows_egress(owner, oldest_in_pool);
        let create = CreateRequest {
            use_pool,
            owner: owner.clone(),
            spec,
            bounds,
            get_or_create: request.get_or_create,
            idempotency_key: request.idempotency_key,
            max_sandboxes: grant.max_sandboxes,
            start_rights: self.call.clone(),
            fork: None,
        };
        let mut response = (self.lifecycle().creator.create(create).await)
            .map_err(|failure| over_quota(failure, owner, "max_sandboxes"))?;
        response.sandbox = response.sandbox.map(|sandbox| self.audited(sandbox));
        Ok(response)
    }

    pub async fn pull_image(
        &self,
        request: v1::PullImageRequest,
    ) -> Result<Updates<v1::PullImageResponse>, Failure> {
        self.call.targets.note_object(&request.image);
        check_image(&request.image)?;
        self.call.grant.allow_pull(self.principal(), &request.image, &request.platform)?;
        self.lifecycle().creator.pull_image(&request.image, &request.platform).await
    }
}

impl Permit<verb::Inspect> {
    pub async fn get(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        Ok(self
            .audited(self.lifecycle().inspector.get(&self.view_scope(), &self.sandbox(id)?).await?))
    }

    pub async fn find(&self, name: &str) -> Result<v1::Sandbox, Failure> {
        self.call.targets.note_object(name);
        let Some(token) = &self.call.caller.token else {
            return Ok(self.audited(self.lifecycle().inspector.find(self.principal(), name).await?));
        };
        // No lookup by name, so that a token's holder does not learn which names the issuer uses.
        let own = self.lifecycle().inspector.get(&self.scope(), &token.sandbox).await?;
        if own.name == name {
            Ok(self.audited(own))
        } else {
            Err(self.other_sandbox(&token.sandbox))
        }
    }

    pub async fn list(
        &self,
        request: v1::ListSandboxesRequest,
    ) -> Result<v1::ListSandboxesResponse, Failure> {
        self.lifecycle().inspector.list(self.view_scope(), request).await
    }

    pub async fn watch(
        &self,
        request: v1::WatchSandboxesRequest,
    ) -> Result<Updates<v1::WatchSandboxesResponse>, Failure> {
        self.lifecycle().watcher.watch(self.view_scope(), request).await
    }

    pub async fn stats(&self, id: &str) -> Result<v1::GetSandboxStatsResponse, Failure> {
        self.lifecycle().guests.stats(&self.view_scope(), &self.sandbox(id)?).await
    }

    pub async fn batch_stats(
        &self,
        ids: &[String],
    ) -> Result<v1::BatchGetSandboxStatsResponse, Failure> {
        self.lifecycle().stats.read_all(&self.view_scope(), ids).await
    }

    pub async fn check_host(&self) -> Result<v1::CheckHostResponse, Failure> {
        let mut checks = self.lifecycle().check_host().await;
        checks.extend(self.call.authorizer.failed_reloads.checks(self.call.grant.administrator));
        checks.extend(audit_backlog::check());
        Ok(v1::CheckHostResponse { checks })
    }
}

impl Permit<verb::Control> {
    pub async fn start(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        let (lifecycle, scope, id) = (self.lifecycle(), self.scope(), self.sandbox(id)?);
        // A start gives a whole new lifetime, so the spec must still pass the current policy.
        if !self.call.grant.administrator {
            self.call.check_policy(lifecycle.inspector.get(&scope, &id).await?).await?;
        }
        self.causing(&id, HistoryKind::Started, lifecycle.control.start(&scope, &id)).await
    }

    pub async fn extend(&self, request: v1::ExtendSandboxRequest) -> Result<v1::Sandbox, Failure> {
        let (lifecycle, scope, id) =
            (self.lifecycle(), self.scope(), self.sandbox(&request.sandbox_id)?);
        let mut sandbox = lifecycle.inspector.get(&scope, &id).await?;
        let allowed = Duration::from_secs(1)..=Duration::from_secs(MAX_SECONDS.into());
        let duration = (request.duration.and_then(|duration| Duration::try_from(duration).ok()))
            .filter(|duration| allowed.contains(duration))
            .ok_or_else(|| Failure::invalid("duration", "give a time from 1 s to 366 days"))?;
        // Checked as a start with the whole lifetime, or repeated calls could keep it running forever.
        let started_at = sandbox.started_at.and_then(|at| SystemTime::try_from(at).ok());
        let so_far = started_at.and_then(|at| at.elapsed().ok()).unwrap_or_default().as_secs();
        let seconds = (so_far as f64 + duration.as_secs_f64()).ceil() as u32;
        sandbox.limits.get_or_insert_default().max_lifetime_seconds = Some(seconds);
        self.call.check_policy(sandbox).await?;
        let extended = lifecycle.extender.extend(&scope, &id, duration).await;
        lifecycle.watcher.announce(&id).await;
        let extended = extended?;
        let left = humantime::format_duration(Duration::from_secs(duration.as_secs()));
        self.record(&id, HistoryKind::Extended, None, &format!("{left} left"));
        Ok(extended)
    }

    pub async fn stop(&self, id: &str) -> Result<v1::Sandbox, Failure> {
        let id = self.sandbox(id)?;
        self.causing(&id, HistoryKind::Stopped, self.lifecycle().control.stop(&self.scope(), &id))
            .await
    }

    pub async fn end_processes(&self, id: &str) -> Result<(), Failure> {
        let id = self.sandbox(id)?;
        self.lifecycle().control.end_processes(&self.scope(), &id).await?;
        self.record(&id, HistoryKind::Updated, None, "all processes ended");
        Ok(())
    }
}

impl Permit<verb::Update> {
    /// The owner's policy applies even to an administrator, since each connection is checked by it.
    pub async fn update(&self, request: v1::UpdateSandboxRequest) -> Result<v1::Sandbox, Failure> {
        let (lifecycle, scope, id) = (self.lifecycle(), self.scope(), self.sandbox(&request.id)?);
        let owner = Identity::parse(&lifecycle.inspector.get(&scope, &id).await?.owner)?;
        let mut update = Update::parse(request)?;
        let policy = self.call.authorizer.policy.load().clone();
        policy.allow_egress(&owner, &update.host_patterns, &mut update.secrets).await?;
        let updated = lifecycle.updater.update(&scope, &id, update).await;
        lifecycle.watcher.announce(&id).await;
        let updated = updated?;
        self.record(&id, HistoryKind::Updated, None, "");
        Ok(updated)
    }
}

impl Permit<verb::Destroy> {
    pub async fn destroy(&self, id: &str) -> Result<(), Failure> {
        let (lifecycle, scope, id) = (self.lifecycle(), self.scope(), self.sandbox(id)?);
        // The destroy of a sandbox that looks absent succeeds. For one that the caller sees, that
        // answer would be false.
        if self.view_scope() != scope
            && let Ok(v1::Sandbox { owner, .. }) = lifecycle.inspector.get(&Scope::All, &id).await
            && owner != self.principal().as_str()
        {
            let message = format!(
                "sandbox {id} belongs to {owner}, and `view_all` only shows it. Ask its owner or an \
                 administrator to destroy it."
            );
            return Err(
                Failure::new(v1::ErrorReason::PolicyDenied, message).with("field", "sandbox_id")
            );
        }
        self.causing(&id, HistoryKind::Destroyed, lifecycle.destroyer.destroy(&scope, &id)).await
    }

    /// Reaches only the caller's own creates, even for an administrator.
    pub async fn destroy_by_key(&self, idempotency_key: &str, name: &str) -> Result<(), Failure> {
        if self.call.caller.token.is_some() {
            let problem =
                "a token cannot create sandboxes, so it cannot destroy by idempotency_key";
            return Err(token_denied(v1::Capability::Destroy, problem, "Give the sandbox's id"));
        }
        let (destroyer, name) = (&self.lifecycle().destroyer, Name::parse_optional(name)?);
        if let Some(id) = destroyer.destroy_by_key(self.principal(), idempotency_key, name).await? {
            self.call.targets.note_sandbox(id.as_str());
        }
        Ok(())
    }
}

impl Permit<verb::Adopt> {
    pub async fn adopt(&self, container: &str) -> Result<v1::Sandbox, Failure> {
        self.call.targets.note_object(container);
        Ok(self.audited(self.lifecycle().adopter.adopt(self.principal(), container).await?))
    }
}
