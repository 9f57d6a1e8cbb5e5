//! AdoptSandbox: makes a sandbox of a running container that Sandgate did not create.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason, SandboxStatus},
};

use super::{
    adoption_store::AdoptionStore, cache::Cache, guest::Guests, locks::KeyedLocks, tasks::Tasks,
};
use crate::{
    model::{Identity, Installation, Name, SandboxId},
    runtime::{ForeignContainer, QualifiedName, Runtime, unsupported},
};

const MAX_REFERENCE_BYTES: usize = 512;

pub struct Adopter {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    adoptions: AdoptionStore,
    guests: Arc<Guests>,
    installation: Installation,
    tasks: Tasks,
    /// Makes a repeated request wait for the first, whose record it would otherwise overwrite.
    locks: KeyedLocks<SandboxId>,
}

impl Adopter {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        cache: &Arc<Cache>,
        adoptions: &AdoptionStore,
        guests: &Arc<Guests>,
        installation: &Installation,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            adoptions: adoptions.clone(),
            guests: guests.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
            locks: KeyedLocks::default(),
        })
    }

    pub async fn adopt(
        self: &Arc<Self>,
        owner: &Identity,
        reference: &str,
    ) -> Result<v1::Sandbox, Failure> {
        let foreign = self.find_running(reference).await?;
        let sandboxes = self.runtime.list().await?;
        if sandboxes.iter().any(|sandbox| sandbox.container_id == foreign.container_id) {
            let problem = format!("{reference} is a sandbox already: use it by its name or id");
            return Err(Failure::invalid("container", problem));
        }
        let (this, owner) = (self.clone(), owner.clone());
        self.tasks.run_detached(async move { this.record_and_link(&owner, &foreign).await }).await
    }

    async fn record_and_link(
        &self,
        owner: &Identity,
        foreign: &ForeignContainer,
    ) -> Result<v1::Sandbox, Failure> {
        let parts = [owner.as_str().as_bytes(), foreign.container_id.as_bytes()];
        let id = SandboxId::from_digest(&self.installation.derive("adoption", &parts));
        let _lock = self.locks.lock(&id).await;
        let is_new = self.adoptions.get(&id).await.is_none();
        if is_new {
            let name = self.choose_name(owner, &foreign.name, &id).await?;
            self.adoptions.insert(&id, owner, &name, &foreign.container_id).await?;
        }
        let sandbox =
            self.cache.insert(self.adoptions.get(&id).await.ok_or_else(|| id.not_found())?);
        if let Err(failure) = self.guests.link(&sandbox).await {
            if is_new {
                self.adoptions.remove(&id).await?;
                sandbox.history.rolled_back(false);
                self.cache.evict(&id);
            }
            return Err(failure);
        }
        let container = self.cache.refresh(&sandbox).await?;
        if is_new {
            let (kind, actor) = (v1::HistoryKind::Adopted, Some(owner.into()));
            sandbox.history.record(&container, kind, actor, None, |_| {});
        }
        Ok(sandbox.to_proto())
    }

    /// The container's own name if that is a valid name and is free, or else the sandbox's id.
    async fn choose_name(
        &self,
        owner: &Identity,
        container_name: &str,
        id: &SandboxId,
    ) -> Result<Name, Failure> {
        if let Ok(name) = Name::parse(container_name)
            && self.cache.look_up(&QualifiedName::owned(owner, name.clone())).await?.is_none()
        {
            return Ok(name);
        }
        Name::parse(id.as_str())
    }

    async fn find_running(&self, reference: &str) -> Result<ForeignContainer, Failure> {
        let reference = reference.trim_start_matches('/');
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if !reference.starts_with(|first: char| first.is_ascii_alphanumeric())
            || reference.len() > MAX_REFERENCE_BYTES
            || !reference.bytes().all(is_plain)
        {
            let problem = format!("{reference:?} is not a container's id or name: see `docker ps`");
            return Err(Failure::invalid("container", problem));
        }
        let engine =
            self.runtime.foreign_containers().ok_or_else(|| unsupported("adopted containers"))?;
        let state = match engine.inspect_foreign(reference).await? {
            Some(foreign) if foreign.status == SandboxStatus::Running => return Ok(foreign),
            Some(foreign) => format!("is {}: start it first", foreign.status.name()),
            None => "does not exist: see `docker ps`".to_owned(),
        };
        Err(Failure::new(ErrorReason::ContainerNotFound, format!("container {reference} {state}")))
    }
}
