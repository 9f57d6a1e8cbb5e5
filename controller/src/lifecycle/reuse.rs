//! What a create does if a sandbox already has its name. A refusal leaves that sandbox untouched.

use std::sync::Arc;

use sandgate_proto::{Failure, v1::ErrorReason};

use super::{
    cache::{Cache, not_found_as_none},
    guest::Guests,
    idempotency::ClaimKeys,
    leftovers,
    provision::Provisioner,
    request::{CreateRequest, PreparedCreate},
    resume::Resumer,
    sandbox::CachedSandbox,
    working_dir::wait_until_copied,
};
use crate::{
    runtime::{Container, NameLookup, Runtime},
    spec::Spec,
};

// Each kind of mismatch, and the words that go before its fields.
const DIFFERENT_SPEC: (&str, &str) = ("different_spec", "was created with a different");
const DRIFTED: (&str, &str) = ("drifted", "was changed through the engine, in its");
const IMAGE_CHANGED: (&str, &str) = ("image_changed", "runs an older build of its");

pub struct Reuse {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    provisioner: Arc<Provisioner>,
    resumer: Arc<Resumer>,
    claim_keys: ClaimKeys,
}

impl Reuse {
    pub fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        provisioner: &Arc<Provisioner>,
        resumer: &Arc<Resumer>,
        claim_keys: &ClaimKeys,
    ) -> Self {
        Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            guests: guests.clone(),
            provisioner: provisioner.clone(),
            resumer: resumer.clone(),
            claim_keys: claim_keys.clone(),
        }
    }

    /// Returns the sandbox that has the create's name, or None if the name is free. Fails if the
    /// name is taken and the create may not have that sandbox.
    pub async fn find(
        &self,
        create: &PreparedCreate,
    ) -> Result<Option<Arc<CachedSandbox>>, Failure> {
        let sandbox = match self.cache.look_up(&create.qualified_name).await? {
            None => return Ok(None),
            Some(NameLookup::Sandbox(container)) if !container.record.adopted => {
                self.cache.insert(*container)
            }
            Some(_) => return Err(not_created_by_sandgate(create)),
        };
        if let Some(refusal) = self.refusal(create, &sandbox.container()).await? {
            return Err(refusal.with("sandbox_id", sandbox.id()));
        }
        if !wait_until_copied(&self.cache, &sandbox).await? {
            return Ok(None);
        }
        let take_over = Box::pin(self.take_over(create, &sandbox));
        let taken = leftovers::with_lease(&self.cache, &sandbox, take_over).await;
        // A sandbox that still has its lease was never returned to a caller.
        if taken.as_ref().is_err_and(|failure| failure.reason == ErrorReason::NotReady)
            && self.cache.records().read(sandbox.id()).await.remove_at.is_some()
        {
            self.cache.remove(&sandbox).await?;
        }
        Ok(not_found_as_none(taken)?.map(|()| sandbox))
    }

    /// Makes sure that the sandbox takes commands, and that its creator will not roll it back.
    async fn take_over(
        &self,
        create: &PreparedCreate,
        sandbox: &Arc<CachedSandbox>,
    ) -> Result<(), Failure> {
        let container = sandbox.container();
        let CreateRequest { spec, bounds, get_or_create, .. } = &create.request;
        self.provisioner.create_missing_services(sandbox, spec, bounds).await?;
        if *get_or_create && container.resumes_on_use() && !container.is_new() {
            self.resumer.for_get_or_create(sandbox, &create.request.start_rights).await?;
        } else if container.is_new() || container.is_running() {
            // A new sandbox's creator is another controller, which may be dead. Two starts do no harm.
            self.provisioner.start(sandbox).await?;
        } else {
            return Err(container.not_running());
        }
        if *get_or_create && container.is_running() && create.request.start_rights.has_control() {
            self.provisioner.starter.start_services(sandbox).await?;
        }
        if self.guests.mark_reused(sandbox).await? {
            self.cache.records().refresh(sandbox).await;
            return Ok(());
        }
        // The creator is rolling the sandbox back. This finishes the job, in case the creator dies.
        self.runtime.remove(&container).await?;
        self.cache.evict(sandbox.id());
        Err(sandbox.id().not_found())
    }

    async fn refusal(
        &self,
        create: &PreparedCreate,
        container: &Container,
    ) -> Result<Option<Failure>, Failure> {
        if let Some(key) = create.key
            && key.made(container, &self.claim_keys).await
        {
            let problem = "was used with another spec: use a new key";
            let is_same = container.record.canonical == create.canonical;
            return Ok((!is_same).then(|| Failure::invalid("idempotency_key", problem)));
        }
        match create.request.get_or_create {
            true => self.mismatch(create, container).await,
            false => Ok(Some(name_in_use(create))),
        }
    }

    /// How the sandbox differs from what `get_or_create` asks for.
    async fn mismatch(
        &self,
        create: &PreparedCreate,
        container: &Container,
    ) -> Result<Option<Failure>, Failure> {
        let spec = &create.request.spec;
        let differing = container.record.canonical.differing_fields(&create.canonical);
        if !differing.is_empty() {
            return Ok(Some(mismatch_in(create, DIFFERENT_SPEC, "", &differing)));
        }
        if let Some(failure) = self.container_mismatch(create, "", spec, container).await? {
            return Ok(Some(failure));
        }
        // Asked first, since the other create may finish while the services are looked up.
        let is_unfinished = !spec.services.is_empty()
            && self.provisioner.is_unfinished(&self.cache.insert(container.clone())).await;
        for (name, service) in &spec.services {
            let prefix = format!("services.{name}.");
            let mismatch = match self.runtime.get(&container.record.id.of_service(name)).await? {
                Some(found) => {
                    self.container_mismatch(create, &prefix, &service.spec, &found).await?
                }
                None if is_unfinished => None,
                None => Some(mismatch_in(create, DRIFTED, "services.", &[name])),
            };
            if mismatch.is_some() {
                return Ok(mismatch);
            }
        }
        Ok(None)
    }

    /// What an equal fingerprint does not rule out. `prefix` goes before each field's name.
    async fn container_mismatch(
        &self,
        create: &PreparedCreate,
        prefix: &str,
        spec: &Spec,
        container: &Container,
    ) -> Result<Option<Failure>, Failure> {
        let failure = |kind, fields: &[&str]| Ok(Some(mismatch_in(create, kind, prefix, fields)));
        let unmet = spec.unmet_limits(&container.record.limits);
        if !unmet.is_empty() {
            return failure(DIFFERENT_SPEC, &unmet);
        }
        if !container.drifted.is_empty() {
            return failure(DRIFTED, &container.drifted);
        }
        if let Some(images) = self.runtime.images()
            && images.tag_has_moved(container).await?
        {
            return failure(IMAGE_CHANGED, &["image"]);
        }
        Ok(None)
    }
}

fn mismatch_in(
    create: &PreparedCreate,
    (kind, cause): (&str, &str),
    prefix: &str,
    fields: &[&str],
) -> Failure {
    let fields: Vec<_> = fields.iter().map(|field| format!("{prefix}{field}")).collect();
    let cause = format!("{cause} {}", fields.join(", "));
    spec_mismatch(create, kind, &cause).with("fields", fields.join(","))
}

fn not_created_by_sandgate(create: &PreparedCreate) -> Failure {
    let cause = "is a container that Sandgate did not create";
    match create.request.get_or_create {
        true => spec_mismatch(create, "not_created_by_library", cause),
        false => name_in_use(create),
    }
}

fn spec_mismatch(create: &PreparedCreate, kind: &str, cause: &str) -> Failure {
    let name = &create.qualified_name.name;
    let message = format!("sandbox {name} {cause}. Destroy it, or choose another name");
    Failure::new(ErrorReason::SpecMismatch, message).with("name", name).with("mismatch", kind)
}

fn name_in_use(create: &PreparedCreate) -> Failure {
    let name = &create.qualified_name.name;
    let message = format!(
        "the name {name} is in use. Use get_or_create to share that sandbox, or choose another name"
    );
    Failure::new(ErrorReason::NameInUse, message).with("name", name)
}
