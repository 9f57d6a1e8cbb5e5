//! The steps of a cold create: pull the image, wait in the queue, create, start, and open a link.

use std::{mem, sync::Arc, time::SystemTime};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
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
    leftovers,
    links::guest_config,
    rollback::Rollback,
    sandbox::CachedSandbox,
    services,
    startup::Starter,
    working_dir,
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

impl IfCallerLeaves {
    async fn run(
        self,
        cancellation: &Cancellation,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        match self {
            Self::RollBack => cancellation.or_cancelled(work).await,
            Self::Finish => cancellation.or_destroyed(work).await,
        }
    }
}

pub struct Provisioner {
    pub starter: Starter,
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
            starter: Starter::new(runtime, cache, guests),
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            rollback: rollback.clone(),
            queue,
            secrets: secrets.clone(),
            installation: installation.clone(),
        })
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.cache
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
            awaits_startup: spec.has_startup(),
            startup_wait_seconds: services::longest_start_seconds(spec),
            ..guest_config(&self.installation, &record.id)
        };
        let host_paths = bounds.host_paths.clone();
        let (qualified_name, services) = (name, Vec::new());
        let mut plan =
            CreatePlan { qualified_name, spec: spec.clone(), record, host_paths, guest, services };
        for (name, service) in &spec.services {
            let (id, qualified_name) = services::identify(&plan, name);
            let spec = service.spec_under(!bounds.forbids_dev);
            let bounds = bounds.services.get(name).cloned().unwrap_or_default();
            let service = self.plan(id, qualified_name, &spec, &bounds);
            services::attach(&self.installation, &mut plan, name, service);
        }
        plan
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
        mut plan: CreatePlan,
        archive: Option<Arc<working_dir::Archive>>,
        cancellation: &Cancellation,
        if_caller_leaves: IfCallerLeaves,
    ) -> Result<Option<Arc<CachedSandbox>>, Failure> {
        let egress = self.sealed_egress(&plan)?;
        // The pull comes before the queue, so that a slow pull delays no other image's sandboxes.
        let pulls = [&plan].into_iter().chain(&plan.services).map(|plan| self.pull_for(plan));
        cancellation.or_cancelled(try_join_all(Vec::from_iter(pulls))).await?;
        let permits = cancellation.or_cancelled(self.queue.acquire(&plan.qualified_name)).await?;

        let (id, egress_in_store) = (plan.record.id.clone(), plan.record.egress_in_store);
        let service_ids = plan.record.services();
        let services = if self.runtime.creates_services() {
            Vec::new()
        } else {
            mem::take(&mut plan.services)
        };
        let remove_at = (plan.spec.has_startup() || archive.is_some()).then(leftovers::lease_end);
        let has_record = egress_in_store || remove_at.is_some();
        let result = async {
            // Written first, so that no controller can find the sandbox without its record.
            if has_record {
                let (egress, created_at) =
                    (egress_in_store.then(|| egress.clone()), Some(SystemTime::now()));
                let record = MutableRecord { egress, created_at, remove_at, ..Default::default() };
                self.cache.records().insert(&id, &record).await?;
            }
            // Never cancelled: the engine would go on, and create the container after the rollback.
            let Some(container) = self.runtime.create(plan).await? else { return Ok(None) };
            let sandbox = self.cache.insert(container);
            let boot = async {
                self.begin_lifetime(&sandbox).await?;
                self.starter.boot_for_new_lifetime(&sandbox).await?;
                if !egress.secrets.is_empty() {
                    let link = self.guests.link(&sandbox).await?;
                    egress::require(&self.secrets, &sandbox.container().record, &egress, &link)
                        .await?;
                }
                if let Some(archive) = archive {
                    let fork = self.guests.for_call(sandbox.clone()).await?;
                    working_dir::restore(&fork, archive).await?;
                }
                Ok(())
            };
            let rest = async {
                if_caller_leaves.run(cancellation, boot).await?;
                services::create(&*self.runtime, services).await?;
                // A server that is slow to be ready must not hold up other creates.
                drop(permits);
                if_caller_leaves.run(cancellation, self.starter.finish(&sandbox)).await
            };
            leftovers::with_lease(&self.cache, &sandbox, rest).await?;
            Ok::<_, Failure>(Some(sandbox))
        };
        let result = Box::pin(result).await;
        match &result {
            // No caller may keep a sandbox whose limits do not hold.
            Err(failure) if failure.reason == ErrorReason::NotEnforced => {
                self.rollback.remove(&id).await;
            }
            Err(_) => self.rollback.undo_create(&id, cancellation).await,
            Ok(None) if has_record => self.cache.records().remove(&id).await,
            Ok(_) => {}
        }
        // A Destroy that overtook the create has missed the services that came after it.
        if result.is_err()
            && !service_ids.is_empty()
            && matches!(self.runtime.get(&id).await, Ok(None))
        {
            for (_, id) in &service_ids {
                self.rollback.remove(id).await;
            }
        }
        result
    }

    /// Creates a shared pool's member, which the platform starts. Succeeds if the name is taken.
    /// Nothing is rolled back, since another controller may give the member to a caller.
    pub async fn create_only(&self, plan: CreatePlan) -> Result<(), Failure> {
        let (id, egress_in_store) = (plan.record.id.clone(), plan.record.egress_in_store);
        if egress_in_store {
            let (egress, created_at) = (Some(self.sealed_egress(&plan)?), Some(SystemTime::now()));
            let record = MutableRecord { egress, created_at, ..Default::default() };
            self.cache.records().insert(&id, &record).await?;
        }
        let created = self.runtime.create(plan).await;
        if egress_in_store
            && !matches!(created, Ok(Some(_)))
            && matches!(self.runtime.get(&id).await, Ok(None))
        {
            self.cache.records().remove(&id).await;
        }
        created.map(drop)
    }

    async fn pull_for(&self, CreatePlan { spec, record, .. }: &CreatePlan) -> Result<(), Failure> {
        if record.fork.is_some() {
            return Ok(());
        }
        let pull = async {
            let progress = self.pull(&spec.image, spec.platform.as_deref()).await?;
            progress.try_for_each(|_| async { Ok(()) }).await
        };
        pull.await.map_err(|failure| record.about(failure))
    }

    /// Creates the services that another create of the sandbox has not, or not yet.
    pub async fn create_missing_services(
        &self,
        sandbox: &Arc<CachedSandbox>,
        spec: &Spec,
        bounds: &Bounds,
    ) -> Result<(), Failure> {
        let container = sandbox.container();
        if spec.services.is_empty() || !self.is_unfinished(sandbox).await {
            return Ok(());
        }
        self.begin_lifetime(sandbox).await?;
        self.starter.boot_for_new_lifetime(sandbox).await?;
        let (id, name) = (container.record.id.clone(), container.qualified_name.clone());
        let mut missing = Vec::new();
        for plan in self.plan(id, name, spec, bounds).services {
            if self.runtime.get(&plan.record.id).await?.is_none() {
                missing.push(plan);
            }
        }
        services::create(&*self.runtime, missing).await
    }

    /// Whether a create or a start of the sandbox is under way, or was interrupted.
    pub async fn is_unfinished(&self, sandbox: &Arc<CachedSandbox>) -> bool {
        sandbox.container().is_new() || self.starter.is_starting(sandbox).await == Ok(true)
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

    /// Starts a sandbox unless it is running, and returns once it is ready.
    pub async fn start(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        self.begin_lifetime(sandbox).await?;
        self.starter.boot_for_new_lifetime(sandbox).await?;
        self.starter.finish(sandbox).await
    }

    async fn begin_lifetime(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        let container = sandbox.container();
        let will_boot = container.is_new() || container.status == SandboxStatus::Stopped;
        if will_boot && container.qualified_name.identity().is_some() {
            self.guests.begin_lifetime(sandbox).await?;
        }
        Ok(())
    }
}
