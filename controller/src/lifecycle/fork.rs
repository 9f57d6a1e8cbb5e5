//! ForkSandbox: an image that nobody names, and one ordinary create from it for each fork.
//! A runtime that cannot save an image gets a copy of the working directory instead.

use std::{num::NonZeroU32, ops::RangeInclusive, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use prost::Message;
use sandgate_proto::{
    Failure,
    limits::MAX_RESPONSE_BYTES,
    v1::{self, ErrorReason},
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    admission::Reservation,
    cache::{Cache, not_found_as_none},
    cancel::Cancellation,
    create::Creator,
    guest::Guests,
    idempotency::KeyDigest,
    leftovers,
    locks::KeyedLocks,
    request::{CreateRequest, Fork},
    resume::Resumer,
    rollback::Rollback,
    sandbox::CachedSandbox,
    snapshot::check_request_id,
    tasks::{Tasks, task_failed},
    working_dir,
};
use crate::{
    model::{Identity, Installation, Name, SandboxId, Scope},
    runtime::{Container, ForkOrigin, ImageGuard, QualifiedName, Runtime},
    secrets::Secrets,
};

const COUNTS: RangeInclusive<u32> = 1..=100;

/// The policy of the parent's owner.
#[async_trait]
pub trait ForkRights: Send + Sync {
    /// Checks the forks' spec as a create's. Also returns the most bytes that their image may have.
    async fn allow(
        &self,
        owner: &Identity,
        spec: v1::SandboxSpec,
    ) -> Result<(CreateRequest, Option<u64>), Failure>;
}

/// A checked request.
pub struct ForkRequest {
    parent: SandboxId,
    count: u32,
    request_id: String,
}

impl ForkRequest {
    pub fn new(parent: SandboxId, count: u32, request_id: String) -> Result<Self, Failure> {
        if !COUNTS.contains(&count) {
            return Err(Failure::invalid("count", format!("give 1 to {}", COUNTS.end())));
        }
        check_request_id(&request_id)?;
        Ok(Self { parent, count, request_id })
    }
}

pub struct Forker {
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) cache: Arc<Cache>,
    pub(super) guests: Arc<Guests>,
    pub(super) creator: Arc<Creator>,
    pub(super) resumer: Arc<Resumer>,
    pub(super) rollback: Arc<Rollback>,
    pub(super) secrets: Arc<Secrets>,
    pub(super) installation: Installation,
    pub(super) tasks: Tasks,
    /// One fork starts no more creates than can work at once, so it does not fill their queue.
    pub(super) concurrency: NonZeroU32,
    /// Where the archive of a working directory waits.
    pub(super) spool_dir: PathBuf,
    /// By image. A repeated request waits until the earlier one has finished or been undone.
    pub(super) request_locks: KeyedLocks<String>,
}

impl Forker {
    pub async fn fork(
        self: &Arc<Self>,
        scope: Scope,
        request: ForkRequest,
        rights: Arc<dyn ForkRights>,
    ) -> Result<Vec<v1::Sandbox>, Failure> {
        let ForkRequest { parent, count, request_id } = request;
        let parts = [parent.as_str(), &request_id].map(str::as_bytes);
        let digest = match request_id.is_empty() {
            true => rand::random(),
            false => self.installation.derive("fork request", &parts),
        };
        let origin = ForkOrigin {
            parent: parent.to_string(),
            image: hex::encode(&digest[..16]),
            count,
            working_dir_only: self.runtime.snapshots().is_none(),
        };
        let request_lock = self.request_locks.lock(&origin.image).await;
        if !request_id.is_empty()
            && let Some(earlier) = self.find_earlier_result(&scope, &origin).await?
        {
            return Ok(earlier);
        }
        let parent = self.cache.get(&scope, &parent).await?;
        let container = self.cache.refresh(&parent).await?;
        let owner = container.qualified_name.identity().ok_or_else(|| parent.id().not_found())?;
        let (mut create, max_bytes) = rights.allow(owner, self.spec(&parent, count).await?).await?;
        if origin.working_dir_only {
            self.resumer.resume_if_idle(&parent, create.start_rights.clone()).await?;
        }

        let stop = CancellationToken::new();
        let _stop_on_drop = stop.clone().drop_guard();
        let (this, (reply, response)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let mut created = Vec::new();
            let result = async {
                let _reservation = this.reserve(&create, &origin).await?;
                let (fork, _image) = this.save(&parent, &origin, max_bytes, &stop).await?;
                create.fork = Some(fork);
                this.create_all(&create, &origin, &stop, &mut created).await
            };
            let result = result.await;
            // A failure is reported only once nothing is left of the fork.
            match result {
                Ok(forks) => {
                    if reply.send(Ok(forks)).is_err() {
                        this.undo(&origin, &created).await;
                    }
                }
                Err(failure) => {
                    this.undo(&origin, &created).await;
                    drop(reply.send(Err(failure)));
                }
            }
            drop(request_lock);
        });
        response.await.map_err(task_failed)?
    }

    async fn save(
        &self,
        parent: &Arc<CachedSandbox>,
        origin: &ForkOrigin,
        max_bytes: Option<u64>,
        stop: &CancellationToken,
    ) -> Result<(Fork, Option<ImageGuard>), Failure> {
        let mut fork = Fork { origin: origin.clone(), working_dir_archive: None };
        if let Some(store) = self.runtime.snapshots() {
            let image =
                store.save_fork_image(&parent.container(), &origin.image, max_bytes).await?;
            return Ok((fork, Some(image)));
        }
        let guest = self.guests.for_call(parent.clone()).await.map_err(|mut failure| {
            if failure.reason == ErrorReason::SandboxNotRunning {
                failure.message += ". Here a fork reads its parent's files while the parent runs";
            }
            failure
        })?;
        let saved = working_dir::save(&guest, &self.spool_dir, max_bytes);
        fork.working_dir_archive = Some(Cancellation::new(stop.clone()).or_cancelled(saved).await?);
        Ok((fork, None))
    }

    /// The forks of an earlier request with the same id, if all are there. The parent need not be.
    async fn find_earlier_result(
        &self,
        scope: &Scope,
        origin: &ForkOrigin,
    ) -> Result<Option<Vec<v1::Sandbox>>, Failure> {
        let mut listed = self.runtime.list().await?;
        listed.retain(|other| {
            other.qualified_name.is_in(scope)
                && other.record.fork.as_ref().is_some_and(|fork| fork.image == origin.image)
        });
        let Some(first) = listed.first() else { return Ok(None) };
        if first.record.fork.as_ref() != Some(origin) {
            return Err(Failure::invalid(
                "request_id",
                "was used with another count: use a new id",
            ));
        }
        let Some(owner) = first.qualified_name.identity() else { return Ok(None) };
        let mut forks = Vec::new();
        for name in self.names(owner, origin)? {
            let was_started = |other: &&Container| other.qualified_name == name && !other.is_new();
            let Some(found) = listed.iter().find(was_started) else { return Ok(None) };
            let Some(fork) = not_found_as_none(self.take_over(scope, found).await)? else {
                return Ok(None);
            };
            forks.push(fork);
        }
        Ok(Some(forks))
    }

    /// Finishes the startup that a killed controller began, and keeps another controller, whose
    /// caller has left, from rolling the fork back.
    async fn take_over(&self, scope: &Scope, found: &Container) -> Result<v1::Sandbox, Failure> {
        let fork = self.cache.get(scope, &found.record.id).await?;
        if !working_dir::wait_until_copied(&self.cache, &fork).await? {
            return Err(fork.id().not_found());
        }
        if self.cache.refresh(&fork).await?.is_running() {
            let start = Box::pin(self.creator.provisioner().start(&fork));
            leftovers::with_lease(&self.cache, &fork, start).await?;
            if !self.guests.mark_reused(&fork).await? {
                return Err(fork.id().not_found());
            }
        }
        self.cache.records().refresh(&fork).await;
        Ok(fork.to_proto())
    }

    /// The parent's spec with its values, and with its hosts and secrets as last updated.
    async fn spec(&self, parent: &CachedSandbox, count: u32) -> Result<v1::SandboxSpec, Failure> {
        let container = parent.container();
        if container.record.adopted {
            let message = "an adopted container has no spec, so it cannot be forked: create a \
                           sandbox from its image";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        if !container.record.requested_spec.services.is_empty() || container.record.parent.is_some()
        {
            let message = "a sandbox that has services, or is one, cannot be forked: create new \
                           sandboxes, from a snapshot of each where the runtime has snapshots";
            return Err(Failure::new(ErrorReason::Unsupported, message).with("field", "services"));
        }
        self.cache.records().try_refresh(parent).await?;
        // A fork's state is about as long as its parent's.
        let most = MAX_RESPONSE_BYTES / (parent.to_proto().encoded_len() + 1024);
        if count as usize > most {
            let problem = format!("with so large a spec, one answer holds {most} forks: ask twice");
            return Err(Failure::invalid("count", problem));
        }
        let egress = parent.egress().ok_or_else(|| {
            let message = "the record of this sandbox's hosts and secrets cannot be read: try \
                           again, or set them anew with `update`";
            Failure::new(ErrorReason::Internal, message)
        })?;
        let mut secrets = egress.redacted_secrets();
        for (variable, secret) in secrets.iter_mut().filter(|(_, secret)| secret.name.is_empty()) {
            let value = self.secrets.unseal(parent.id(), variable, &egress.secrets[variable]);
            let value = value.ok_or_else(|| {
                let message =
                    format!("the secret {variable} is damaged: set it again with `update`");
                Failure::new(ErrorReason::Internal, message)
            })?;
            secret.value = String::from_utf8_lossy(value.expose()).into_owned();
        }
        Ok(v1::SandboxSpec {
            name: String::new(),
            env: self.runtime.read_env(&container).await?,
            allow_hosts: egress.allow_hosts,
            secrets,
            ..container.record.requested_spec.clone()
        })
    }

    /// The idempotency key of each fork's create, from which its name derives.
    fn keys(origin: &ForkOrigin) -> Vec<String> {
        (0..origin.count).map(|index| format!("fork {} {index}", origin.image)).collect()
    }

    fn names(&self, owner: &Identity, origin: &ForkOrigin) -> Result<Vec<QualifiedName>, Failure> {
        let name = |key: &String| -> Result<Name, Failure> {
            Ok(KeyDigest::new(&self.installation, owner, key)?.generated_name())
        };
        Self::keys(origin).iter().map(|key| Ok(QualifiedName::owned(owner, name(key)?))).collect()
    }

    async fn reserve(
        &self,
        create: &CreateRequest,
        origin: &ForkOrigin,
    ) -> Result<Option<Reservation<'_>>, Failure> {
        let Some(max) = create.max_sandboxes else { return Ok(None) };
        let names = self.names(&create.owner, origin)?;
        self.creator.quotas().reserve_all(&create.owner, names, max).await.map(Some)
    }

    /// A failure cancels `stop`, which rolls back the creates under way. `created` gets the forks
    /// that no earlier attempt made.
    async fn create_all(
        &self,
        create: &CreateRequest,
        origin: &ForkOrigin,
        stop: &CancellationToken,
        created: &mut Vec<SandboxId>,
    ) -> Result<Vec<v1::Sandbox>, Failure> {
        let results = stream::iter(Self::keys(origin).into_iter().enumerate())
            .take_while(|_| std::future::ready(!stop.is_cancelled()))
            .map(|(index, idempotency_key)| {
                let request =
                    CreateRequest { idempotency_key, max_sandboxes: None, ..create.clone() };
                let (creator, stop) = (self.creator.clone(), stop.child_token());
                async move { (index, creator.create_until(request, stop).await) }
            })
            .buffer_unordered(self.concurrency.get() as usize)
            .inspect(|(_, result)| {
                if result.is_err() {
                    stop.cancel();
                }
            });
        let (mut forks, mut first_failure) = (Vec::new(), None);
        for (index, result) in results.collect::<Vec<_>>().await {
            match result {
                Ok(response) => {
                    let fork = response.sandbox.unwrap_or_default();
                    created.extend(SandboxId::parse(&fork.id).ok().filter(|_| response.created));
                    forks.push((index, fork));
                }
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        forks.sort_by_key(|(index, _)| *index);
        first_failure.map_or_else(|| Ok(forks.into_iter().map(|(_, fork)| fork).collect()), Err)
    }

    async fn undo(&self, origin: &ForkOrigin, created: &[SandboxId]) {
        let cancellation = Cancellation::new(CancellationToken::new());
        let undone = created.iter().map(|id| self.rollback.undo_create(id, &cancellation));
        futures_util::future::join_all(undone).await;
        if let Some(store) = self.runtime.snapshots() {
            store.release_fork_image(&origin.image).await;
        }
    }
}
