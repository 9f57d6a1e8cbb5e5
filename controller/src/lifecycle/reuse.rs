//! What a create does if a sandbox already has its name. A refusal leaves that sandbox untouched.

use std::sync::Arc;

use sandgate_proto::{Failure, v1::ErrorReason};

use super::{
    cache::{Cache, not_found_as_none},
    guest::Guests,
    idempotency::ClaimKeys,
    provision::Provisioner,
    request::PreparedCreate,
    resume::Resumer,
    sandbox::CachedSandbox,
};
use crate::runtime::{Container, NameLookup, Runtime};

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
        Ok(not_found_as_none(self.take_over(create, &sandbox).await)?.map(|()| sandbox))
    }

    /// Makes sure that the sandbox takes commands, and that its creator will not roll it back.
    async fn take_over(
        &self,
        create: &PreparedCreate,
        sandbox: &Arc<CachedSandbox>,
    ) -> Result<(), Failure> {
        let container = sandbox.container();
        if create.request.get_or_create && container.resumes_on_use() && !container.is_new() {
            self.resumer.for_get_or_create(sandbox, &create.request.start_rights).await?;
        } else if container.is_new() || container.is_running() {
            // A new sandbox's creator is another controller, which may be dead. Two starts do no harm.
            self.provisioner.start(sandbox).await?;
        } else {
            return Err(container.not_running());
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
        let failure = |kind, cause: &str, fields: &[&str]| {
            let cause = format!("{cause} {}", fields.join(", "));
            Ok(Some(spec_mismatch(create, kind, &cause).with("fields", fields.join(","))))
        };
        let mut differing = container.record.canonical.differing_fields(&create.canonical);
        if differing.is_empty() {
            differing = create.request.spec.unmet_limits(&container.record.limits);
        }
        if !differing.is_empty() {
            return failure("different_spec", "was created with a different", &differing);
        }
        if !container.drifted.is_empty() {
            return failure(
                "drifted",
                "was changed through the engine, in its",
                &container.drifted,
            );
        }
        if let Some(images) = self.runtime.images()
            && images.tag_has_moved(container).await?
        {
            return failure("image_changed", "runs an older build of its", &["image"]);
        }
        Ok(None)
    }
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
