//! The build RPCs: the cache, the queue, the time limit, and what a stopped build leaves.

mod contexts;
mod log;
mod owners;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::{
    Failure,
    v1::{BuildImageResponse, BuiltImage, ErrorReason, Snapshot, build_image_response::Event},
};
use tokio::{
    sync::{RwLockWriteGuard, Semaphore, mpsc},
    time::{Instant, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use self::{
    contexts::{Contexts, StoredContext},
    log::Log,
    owners::Owner,
};
use super::{
    locks::KeyedLocks,
    snapshot::{SnapshotQuota, Snapshots},
    tasks::Tasks,
};
use crate::{
    build::{
        Context, NamedImage, Plan, Recipe, archive,
        limits::{MAX_BUILDS, MAX_BUILDS_BETWEEN_CLEANUPS},
    },
    model::{Identity, Installation, Name, Scope, describe_size},
    runtime::{
        BaseImage, BuildEvent, BuildJob, ImageBuilder, NewSnapshot, Runtime, StepLimits, Updates,
        needs_registry,
    },
};

/// A build that the policy allows.
pub struct BuildOrder {
    pub owner: Identity,
    pub plan: Plan,
    pub timeout: Duration,
    pub limits: StepLimits,
    pub quota: SnapshotQuota,
}

pub struct Builder {
    pub contexts: Contexts,
    runtime: Arc<dyn Runtime>,
    snapshots: Arc<Snapshots>,
    installation: Installation,
    tasks: Tasks,
    /// By the image's name. Of equal builds one runs, and the others then find its image.
    image_locks: KeyedLocks<String>,
    slots: Semaphore,
}

impl Builder {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        snapshots: &Arc<Snapshots>,
        installation: &Installation,
        state_dir: &Path,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            contexts: Contexts::new(state_dir),
            runtime: runtime.clone(),
            snapshots: snapshots.clone(),
            installation: installation.clone(),
            tasks: tasks.clone(),
            image_locks: KeyedLocks::default(),
            slots: Semaphore::new(MAX_BUILDS),
        })
    }

    /// The engine's own platform. It fails if the runtime cannot build.
    pub fn platform(&self) -> Result<String, Failure> {
        Ok(self.engine()?.platform())
    }

    /// Dropping the stream stops the build.
    pub fn build(
        self: &Arc<Self>,
        order: BuildOrder,
        stored: StoredContext,
    ) -> Updates<BuildImageResponse> {
        let (sender, responses) = mpsc::channel(16);
        let this = self.clone();
        self.tasks.spawn(async move {
            let StoredContext { context, owner, permits } = stored;
            let mut log = Log::new(sender.clone());
            let shutting_down = || {
                Failure::new(
                    ErrorReason::ShuttingDown,
                    "the controller is shutting down: try again",
                )
            };
            let result = tokio::select! {
                result = this.find_or_build(&order, context, &owner, &mut log) => result,
                () = sender.closed() => Err(shutting_down()),
                () = this.tasks.closing().cancelled() => Err(shutting_down()),
            };
            drop(permits);
            // A running build's images look unfinished too, so the last build cleans up for all.
            if let Ok(idle) = owner.building.try_write() {
                this.remove_unfinished(&order.owner, &owner, idle).await;
            }
            let result =
                result.map(|built| BuildImageResponse { event: Some(Event::Built(built)) });
            // A caller that does not read must not hold up the controller's exit.
            drop(log);
            tokio::spawn(async move { sender.send(result).await.is_ok() });
            if owner.begun.load(Ordering::Relaxed) >= MAX_BUILDS_BETWEEN_CLEANUPS {
                this.remove_unfinished(&order.owner, &owner, owner.building.write().await).await;
            }
        });
        ReceiverStream::new(responses).boxed()
    }

    fn engine(&self) -> Result<&dyn ImageBuilder, Failure> {
        self.runtime.image_builder().ok_or_else(|| needs_registry("builds"))
    }

    async fn find_or_build(
        &self,
        order: &BuildOrder,
        context: Context,
        owner: &Owner,
        log: &mut Log,
    ) -> Result<BuiltImage, Failure> {
        let (engine, settings, began) = (self.engine()?, &order.plan.settings, Instant::now());
        let images = timeout(order.timeout, self.base_images(order, log)).await;
        let images = images.map_err(|_| log.timed_out(order.timeout))??;
        let time_left = order.timeout.saturating_sub(began.elapsed());
        // This checks the Dockerfile, so it comes before the cache.
        let mut recipe = Recipe::new(&order.plan, &images, !engine.stops_steps())?;
        let new = self.name_image(order, &recipe, &context)?;

        let name = new.name.to_string();
        let lock = self.image_locks.lock(&name);
        let _image_lock = log.wait(lock, "Waiting for an equal build\n").await;
        // Only the engine learns whether what a URL gives has changed.
        if !(settings.no_cache || recipe.files.has_remote)
            && let Some(snapshot) = self.find(&new).await?
        {
            check_size(order, snapshot.size_bytes)?;
            return Ok(BuiltImage { snapshot: Some(snapshot), cached: true });
        }
        drop(self.snapshots.reserve(&new, order.quota.max_count).await?);
        let turn = async {
            (owner.slots.acquire().await, owner.building.read().await, self.slots.acquire().await)
        };
        let _turn = log.wait(turn, "Waiting for other builds to end\n").await;

        recipe.add_labels(&engine.labels(&new, &settings.network));
        let (lines, origins): (Vec<_>, _) = recipe.steps.into_iter().unzip();
        let keyword = |line: &String| line.split(' ').next().unwrap_or_default().to_owned();
        let events = engine.build(BuildJob {
            keywords: lines.iter().map(keyword).collect(),
            archive: archive(lines.join("\n") + "\n", recipe.files, context),
            network: settings.network.clone(),
            platform: settings.platform.clone(),
            no_cache: settings.no_cache,
            limits: order.limits,
        })?;
        log.begin(origins);
        let built = timeout(time_left, follow(events, owner, log)).await;
        let (image_id, size_bytes) = built.map_err(|_| log.timed_out(order.timeout))??;

        check_size(order, size_bytes)?;
        let _reserved = self.snapshots.reserve(&new, order.quota.max_count).await?;
        engine.keep(&image_id, &new).await?;
        let snapshot = self.find(&new).await?.ok_or_else(|| {
            Failure::new(
                ErrorReason::EngineError,
                "the image was deleted as it was built: try again",
            )
        })?;
        Ok(BuiltImage { snapshot: Some(snapshot), cached: false })
    }

    /// The controller pulls, with its own credentials. The engine's builder never does.
    async fn base_images(
        &self,
        BuildOrder { owner, plan, .. }: &BuildOrder,
        log: &Log,
    ) -> Result<BTreeMap<NamedImage, BaseImage>, Failure> {
        let mut found = BTreeMap::new();
        for image in plan.images() {
            let NamedImage { reference, platform } = image;
            if let Some(images) = self.runtime.images() {
                let wanted = (!platform.is_empty()).then_some(platform.as_str());
                let mut progress = images.pull(reference, wanted).await?;
                if progress.try_next().await?.is_some() {
                    log.send(format!("Pulling {reference}\n")).await;
                    progress.try_for_each(|_| async { Ok(()) }).await?;
                }
            }
            let is_untrusted = !plan.settings.is_administrator && plan.builds_on(image);
            let base = self.engine()?.base_image(owner, reference, platform, is_untrusted).await?;
            found.insert(image.clone(), base);
        }
        Ok(found)
    }

    /// The name derives from all that goes into the image. It is keyed, so it reveals no argument.
    fn name_image(
        &self,
        BuildOrder { owner, plan, .. }: &BuildOrder,
        recipe: &Recipe,
        context: &Context,
    ) -> Result<NewSnapshot, Failure> {
        let settings = &plan.settings;
        let args = serde_json::to_vec(&settings.args).expect("they are plain text");
        let (owner_name, network) = (owner.as_str().as_bytes(), settings.network.as_bytes());
        let parts = [owner_name, &recipe.content(), &context.digest, &args, network];
        let digest = hex::encode(self.installation.derive("build", &parts));
        let name = Name::parse(&format!("build-{}", &digest[..24]))?;
        Ok(NewSnapshot { owner: owner.clone(), name, request_digest: Some(digest) })
    }

    async fn find(&self, new: &NewSnapshot) -> Result<Option<Snapshot>, Failure> {
        let store = self.runtime.snapshots().ok_or_else(|| needs_registry("snapshots"))?;
        let mut all = store.list_snapshots(&Scope::Owner(new.owner.clone())).await?.into_iter();
        Ok(all.find(|stored| stored.request_digest == new.request_digest).map(|it| it.snapshot))
    }

    async fn remove_unfinished(
        &self,
        identity: &Identity,
        owner: &Owner,
        _idle: RwLockWriteGuard<'_, ()>,
    ) {
        if let Ok(engine) = self.engine()
            && owner.begun.swap(0, Ordering::Relaxed) > 0
        {
            let was_stopped = owner.unended.swap(0, Ordering::Relaxed) > 0;
            if let Err(error) = engine.remove_unfinished(identity, was_stopped).await {
                tracing::warn!(%error, "a build's unfinished images are left for the sweep");
            }
        }
    }
}

/// Gives the new image's id and size.
async fn follow(
    mut events: Updates<BuildEvent>,
    owner: &Owner,
    log: &mut Log,
) -> Result<(String, u64), Failure> {
    owner.begun.fetch_add(1, Ordering::Relaxed);
    owner.unended.fetch_add(1, Ordering::Relaxed);
    let result = loop {
        match events.try_next().await? {
            Some(BuildEvent::Step(index)) => log.step(index).await,
            Some(BuildEvent::Cached) => log.cached().await,
            Some(BuildEvent::Received(bytes)) => log.count(bytes)?,
            Some(BuildEvent::Output(text)) => log.output(text).await,
            Some(BuildEvent::Failed { cause, exit_code }) => {
                break Err(log.failed(&cause, exit_code));
            }
            Some(BuildEvent::Built { image_id, size_bytes }) => break Ok((image_id, size_bytes)),
            None => {
                break Err(Failure::new(ErrorReason::Internal, "the build was lost: try again"));
            }
        }
    };
    owner.unended.fetch_sub(1, Ordering::Relaxed);
    result
}

fn check_size(BuildOrder { owner, quota, .. }: &BuildOrder, size: u64) -> Result<(), Failure> {
    let Some(max) = quota.max_bytes.filter(|max| size > *max) else { return Ok(()) };
    let message = format!(
        "the image has {size} bytes, and the limit for {owner} is {}: make it smaller",
        describe_size(max)
    );
    Err(Failure::new(ErrorReason::PolicyDenied, message).with("size_bytes", size))
}
