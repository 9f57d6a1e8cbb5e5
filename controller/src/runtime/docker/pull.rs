//! Finds a plan's image, and pulls a missing one once however many callers wait for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bollard::{models::ImageInspect, query_parameters::CreateImageOptions};
use futures_util::{StreamExt, stream};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, PullImageResponse},
};
use tokio::{sync::watch, time::timeout};

use super::{
    Docker,
    builds::{self, Builds},
    create::Image,
    credentials,
    errors::{EngineResult, cause, is_disk_full, is_unreachable},
};
use crate::{
    runtime::{Container, CreatePlan, Images, PullCause, Updates},
    spec::{ImageReference, SNAPSHOT_SCHEME},
};

/// The engine has no deadline of its own for a pull that stalls.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
/// A pull goes on this long with nobody waiting, so that a caller can reconnect and rejoin it.
const ABANDON_AFTER: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
enum Pull {
    Running(PullImageResponse),
    Ended(Result<(), Failure>),
}

/// An image and a platform.
type Key = (String, String);

#[derive(Clone, Default)]
pub struct Pulls(Arc<Mutex<HashMap<Key, watch::Sender<Pull>>>>);

impl Docker {
    pub(super) async fn image(&self, reference: &str) -> Result<Option<ImageInspect>, Failure> {
        builds::inspect(&self.api, reference).await.or_start_failed("inspect the image")
    }

    pub(super) async fn resolve_image(&self, plan: &CreatePlan) -> Result<Image, Failure> {
        let requested = &plan.spec.image;
        let fork_image = plan.record.fork.as_ref().map(|fork| fork.image.as_str());
        let reference = match fork_image {
            Some(image) => self.fork_reference(image),
            None => self.reference(requested, &plan.qualified_name)?,
        };
        let image = self.image(&reference).await?;
        let platform = plan.spec.platform.clone().unwrap_or_default();
        let (config, platform) = match fork_image.or(requested.strip_prefix(SNAPSHOT_SCHEME)) {
            Some(name) => super::snapshot::image_config(name, image, &plan.spec)?,
            None => {
                let image = image.filter(|image| !super::snapshot::is_private(image));
                let image = image.ok_or_else(|| {
                    failed(requested, PullCause::NotFound, "the engine has no such image")
                })?;
                let config = self.builds.config_after_pull(&reference, image, &platform).await;
                let config = config.or_start_failed("inspect the image")?;
                (config.ok_or_else(|| no_build(requested, &platform))?, platform)
            }
        };
        Ok(Image { reference, platform, config })
    }
}

#[async_trait]
impl Images for Docker {
    async fn tag_has_moved(&self, container: &Container) -> Result<bool, Failure> {
        let reference =
            self.reference(&container.record.requested_spec.image, &container.qualified_name)?;
        let current = self.image(&reference).await?.and_then(|image| image.id);
        let digest = |id: &str| id.trim_start_matches("sha256:").to_owned();
        Ok(current.as_deref().map(digest) != Some(digest(&container.image_id)))
    }

    async fn pull(
        &self,
        image: &str,
        platform: Option<&str>,
    ) -> Result<Updates<PullImageResponse>, Failure> {
        if image.starts_with(SNAPSHOT_SCHEME) {
            return Ok(stream::empty().boxed());
        }
        let (builds, platform) = (self.builds.clone(), platform.unwrap_or_default());
        if let Some(present) = self.image(image).await? {
            let config = builds.config(image, present, platform).await;
            if config.or_start_failed("inspect the image")?.is_some() {
                return Ok(stream::empty().boxed());
            }
        }
        let start = |key, progress| async move { pull(&builds, &key, &progress).await };
        let mut pull = self.pulls.join((image.into(), platform.into()), start);
        Ok(Box::pin(async_stream::try_stream! {
            loop {
                let state = pull.borrow_and_update().clone();
                match state {
                    Pull::Running(progress) => yield progress,
                    Pull::Ended(result) => break result?,
                }
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                let lost = |_| Failure::new(ErrorReason::Internal, "the pull was lost: try again");
                pull.changed().await.map_err(lost)?;
            }
        }))
    }
}

impl Pulls {
    /// Subscribes to the pull of `key`. Calls `pull` to start it, unless it is under way.
    fn join<F>(
        &self,
        key: Key,
        pull: impl FnOnce(Key, watch::Sender<Pull>) -> F,
    ) -> watch::Receiver<Pull>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let mut running = self.0.lock().unwrap();
        if let Some(progress) = running.get(&key) {
            return progress.subscribe();
        }
        let first = PullImageResponse { status: "Pulling".into(), ..Default::default() };
        let (progress, follower) = watch::channel(Pull::Running(first));
        running.insert(key.clone(), progress.clone());
        let (pulls, pulling) = (self.clone(), pull(key.clone(), progress.clone()));
        tokio::spawn(async move {
            tokio::select! {
                result = pulling => {
                    pulls.0.lock().unwrap().remove(&key);
                    progress.send_replace(Pull::Ended(result));
                }
                () = pulls.forget_when_abandoned(&key, &progress) => {
                    tracing::info!(image = key.0, "pull given up: nobody waits for it");
                }
            }
        });
        follower
    }

    async fn forget_when_abandoned(&self, key: &Key, progress: &watch::Sender<Pull>) {
        loop {
            progress.closed().await;
            tokio::time::sleep(ABANDON_AFTER).await;
            let mut running = self.0.lock().unwrap();
            if progress.is_closed() {
                running.remove(key);
                return;
            }
        }
    }
}

async fn pull(
    builds: &Builds,
    (image, platform): &Key,
    progress: &watch::Sender<Pull>,
) -> Result<(), Failure> {
    tracing::info!(image, "pulling");
    let reference = ImageReference::parse(image);
    let (api, login) = (&builds.helpers.api, credentials::find(&reference).await);
    let options = CreateImageOptions {
        from_image: Some(reference.name.to_owned()),
        // Without a tag, an engine would pull every tag.
        tag: Some(reference.version_or_latest().to_owned()),
        platform: platform.clone(),
        ..Default::default()
    };
    // Podman sends no headers while it retries a registry, which can take minutes.
    let patient = api.clone().with_timeout(STALL_TIMEOUT * 2);
    let mut events = Box::pin(patient.create_image(Some(options), None, login.credentials));
    let mut layers: HashMap<String, (u64, u64)> = HashMap::new();
    let stalled = |_| {
        let mut failure =
            failed(image, PullCause::Unavailable, "the pull made no progress for five minutes");
        // The caller has waited long enough.
        failure.retry_after = None;
        failure
    };
    while let Some(event) = timeout(STALL_TIMEOUT, events.next()).await.map_err(stalled)? {
        let event = match event {
            Err(error) if !is_unreachable(&error) && !is_disk_full(&error) => {
                return Err(refused(image, &cause(&error), login.failed_helper.as_deref()));
            }
            event => event.or_engine_error("pull the image")?,
        };
        let status = event.status.unwrap_or_default();
        let (current, total) = layers.entry(event.id.unwrap_or_default()).or_default();
        match (status.as_str(), event.progress_detail) {
            ("Downloading", Some(detail)) => {
                *current = detail.current.unwrap_or_default().unsigned_abs();
                *total = detail.total.unwrap_or_default().max(0).unsigned_abs().max(*current);
            }
            _ => *current = *total,
        }
        progress.send_replace(Pull::Running(PullImageResponse {
            status,
            downloaded_bytes: layers.values().map(|(current, _)| current).sum(),
            total_bytes: layers.values().map(|(_, total)| total).sum(),
        }));
    }
    // Not every engine reports a failure in the form that bollard knows.
    let pulled = builds::inspect(api, image).await.or_engine_error("inspect the image")?;
    let pulled = pulled
        .ok_or_else(|| failed(image, PullCause::NotFound, "the registry did not deliver it"))?;
    let config = builds.config(image, pulled, platform).await;
    config.or_engine_error("inspect the image")?.map(drop).ok_or_else(|| no_build(image, platform))
}

/// The helper's own message is only in the log, since it may name the operator's accounts.
fn refused(image: &str, problem: &str, failed_helper: Option<&str>) -> Failure {
    match (PullCause::of(problem), failed_helper) {
        (cause @ (PullCause::Denied | PullCause::NotFound), Some(helper)) => {
            let message = format!(
                "could not pull image {image}: {}. The credential helper {helper} failed, and the \
                 controller's log says why: if the image is private, renew or unlock that login",
                problem.trim_end_matches('.')
            );
            cause.failure(image, message)
        }
        (cause, _) => failed(image, cause, problem),
    }
}

pub(super) fn no_build(image: &str, platform: &str) -> Failure {
    let platform = if platform.is_empty() { "the engine's platform" } else { platform };
    failed(image, PullCause::NoPlatform, &format!("it has no build for {platform}"))
}

pub(super) fn failed(image: &str, cause: PullCause, problem: &str) -> Failure {
    let remedy = match cause {
        PullCause::NotFound => "Check its name and tag",
        PullCause::Denied => {
            "Check its name; for a private image, run `docker login` as the controller's user, or \
             set DOCKER_AUTH_CONFIG for the controller"
        }
        PullCause::NoPlatform => {
            "Set `platform` to one that the image is built for, such as linux/amd64, or use \
             another image"
        }
        PullCause::RateLimited => {
            "The registry limits pulls: try again later, or run `docker login` as the \
             controller's user for a higher limit"
        }
        PullCause::Unavailable => "The registry is in trouble: try again later",
        PullCause::Unreachable => {
            "Check the registry's name, and the engine's network, proxy and trusted certificates"
        }
    };
    let problem = problem.trim_end_matches('.');
    cause.failure(image, format!("could not pull image {image}: {problem}. {remedy}"))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pull_ends_only_once_nobody_has_come_back_for_it() {
        let (pulls, held) = (Pulls::default(), Arc::new(()));
        let join = || {
            let held = held.clone();
            pulls.join(Key::default(), |_, _| async move {
                let _held = held;
                pending().await
            })
        };
        let under_way = || Arc::strong_count(&held) - 1;

        drop(join());
        sleep(ABANDON_AFTER / 2).await;
        let follower = join();
        sleep(ABANDON_AFTER * 3).await;
        assert_eq!(under_way(), 1);

        drop(follower);
        sleep(ABANDON_AFTER * 2).await;
        assert_eq!(under_way(), 0);
        let _follower = join();
        assert_eq!(under_way(), 1);
    }
}
