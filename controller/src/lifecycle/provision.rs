//! The steps of a cold create: pull the image, wait in the queue, create, start, and open a link.

use std::{sync::Arc, time::SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{ErrorReason, PullImageResponse, SandboxStatus},
};

use super::{
    admission::CreateQueue,
    cache::Cache,
    cancel::Cancellation,
    egress::{self, needs_store},
    guest::Guests,
    links::guest_config,
    rollback::Rollback,
    sandbox::CachedSandbox,
};
use crate::{
    model::{Installation, SandboxId},
    runtime::{CreatePlan, QualifiedName, Record, Runtime, Updates},
    secrets::Secrets,
    spec::{Bounds, CanonicalSpec, SecretSource, Spec},
    store::{EgressRecord, MutableRecord},
};

/// What to do if the caller leaves after the container has been created.
#[derive(Clone, Copy)]
pub enum IfCallerLeaves {
    RollBack,
    Finish,
}

pub struct Provisioner {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    rollback: Arc<Rollback>,
    queue: CreateQueue,
    secrets: Arc<Secrets>,
    installation: Installation,
}

impl Provisioner {
    pub fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        rollback: &Arc<Rollback>,
        queue: CreateQueue,
        secrets: &Arc<Secrets>,
        installation: &Installation,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            rollback: rollback.clone(),
            queue,
            secrets: secrets.clone(),
            installation: installation.clone(),
        })
    }

    pub fn canonical(&self, spec: &Spec) -> CanonicalSpec {
        spec.canonical(&self.installation)
    }

    pub fn plan(
        &self,
        id: SandboxId,
        name: QualifiedName,
        spec: &Spec,
        bounds: &Bounds,
    ) -> CreatePlan {
        let mut record = Record::new(id);
        record.requested_spec = spec.stored();
        record.egress_in_store = spec.has_egress() && self.cache.records().are_stored();
        record.canonical = self.canonical(spec);
        record.limits = spec.effective_limits(bounds);
        record.working_dir = spec.working_dir.clone().unwrap_or_default();
        let guest = GuestConfig {
            env: spec.env.clone(),
            shell: spec.shell.clone(),
            working_dir: record.working_dir.clone(),
            lifetime_seconds: record.limits.lifetime_seconds.unwrap_or_default(),
            idle_timeout_seconds: record.limits.idle_timeout_seconds.unwrap_or_default(),
            switch_users: spec.profile.is_dev(),
            prefer_bash: spec.prefer_bash,
            cpu_use_is_activity: spec.resume_on_use,
            cpus: record.limits.cpus.unwrap_or_default(),
            proxy: spec.has_egress(),
            ..guest_config(&self.installation, &record.id)
        };
        let host_paths = bounds.host_paths.clone();
        CreatePlan { qualified_name: name, spec: spec.clone(), record, host_paths, guest }
    }

    pub async fn pull(
        &self,
        image: &str,
        platform: Option<&str>,
    ) -> Result<Updates<PullImageResponse>, Failure> {
        match self.runtime.images() {
            Some(images) => images.pull(image, platform).await,
            None => Ok(stream::empty().boxed()),
        }
    }

    /// Returns a running sandbox with an open link, or None if the name is taken. It rolls back
    /// after a failure, so its future must not be dropped: cancel it through `cancellation`.
    pub async fn create_and_start(
        &self,
        plan: CreatePlan,
        cancellation: &Cancellation,
        if_caller_leaves: IfCallerLeaves,
    ) -> Result<Option<Arc<CachedSandbox>>, Failure> {
        let egress = self.sealed_egress(&plan)?;
        // The pull comes before the queue, so that a slow pull delays no other image's sandboxes.
        let pull = async {
            let progress = self.pull(&plan.spec.image, plan.spec.platform.as_deref()).await?;
            progress.try_for_each(|_| async { Ok(()) }).await
        };
        cancellation.or_cancelled(pull).await?;
        let permits = cancellation.or_cancelled(self.queue.acquire()).await?;

        let (id, egress_in_store) = (plan.record.id.clone(), plan.record.egress_in_store);
        let result = async {
            // Written first, so that no controller can find the sandbox without its record.
            if egress_in_store {
                let (egress, created_at) = (Some(egress.clone()), Some(SystemTime::now()));
                let record = MutableRecord { egress, created_at, ..Default::default() };
                self.cache.records().insert(&id, &record).await?;
            }
            // Never cancelled: the engine would go on, and create the container after the rollback.
            let Some(container) = self.runtime.create(plan).await? else { return Ok(None) };
            let sandbox = self.cache.insert(container);
            let start = async {
                self.start(&sandbox).await?;
                if !egress.secrets.is_empty() {
                    let link = self.guests.link(&sandbox).await?;
                    egress::require(&self.secrets, &id, &egress, &link).await?;
                }
                Ok(())
            };
            match if_caller_leaves {
                IfCallerLeaves::RollBack => cancellation.or_cancelled(start).await?,
                IfCallerLeaves::Finish => cancellation.or_destroyed(start).await?,
            }
            Ok::<_, Failure>(Some(sandbox))
        };
        let result = result.await;
        drop(permits);
        match &result {
            // No caller may keep a sandbox whose limits do not hold.
            Err(failure) if failure.reason == ErrorReason::NotEnforced => {
                self.rollback.remove(&id).await;
            }
            Err(_) => self.rollback.undo_create(&id, cancellation).await,
            Ok(None) if egress_in_store => self.cache.records().remove(&id).await,
            Ok(_) => {}
        }
        result
    }

    fn sealed_egress(&self, plan: &CreatePlan) -> Result<EgressRecord, Failure> {
        let CreatePlan { spec, record, .. } = plan;
        let mut egress = EgressRecord::of_stored_spec(&record.requested_spec);
        for (variable, secret) in &spec.secrets {
            if matches!(secret.source, SecretSource::Value(_)) && !record.egress_in_store {
                let remedy = "use one of the operator's secrets, by its `name`";
                return Err(needs_store("secrets: a `value`", remedy).with("field", "secrets"));
            }
            egress
                .secrets
                .insert(variable.clone(), self.secrets.seal(&record.id, variable, secret));
        }
        Ok(egress)
    }

    /// Starts a sandbox unless it is running, and returns once it takes commands.
    pub async fn start(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        let container = sandbox.container();
        let will_boot = container.is_new() || container.status == SandboxStatus::Stopped;
        if will_boot && container.qualified_name.identity().is_some() {
            self.guests.begin_lifetime(sandbox).await?;
        }
        self.start_keeping_deadline(sandbox).await
    }

    /// Like [`Provisioner::start`], but a sandbox with `resume_on_use` keeps its recorded deadline.
    pub async fn start_keeping_deadline(
        &self,
        sandbox: &Arc<CachedSandbox>,
    ) -> Result<(), Failure> {
        let container = sandbox.container();
        if !container.is_running()
            && let Err(failure) = self.runtime.start(&container).await
        {
            // If the sandbox was removed meanwhile, "not found" is the better error.
            self.cache.refresh(sandbox).await?;
            return Err(if sandbox.is_deleting() { sandbox.id().not_found() } else { failure });
        }
        self.guests.link(sandbox).await.map(drop)
    }
}
