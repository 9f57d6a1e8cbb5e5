//! Builds with Docker's classic builder, or with Podman's Buildah.
//!
//! BuildKit cannot serve: all of an engine's users share its cache, whose entries cannot be removed
//! by owner, and it applies no limits to a step.

mod events;
mod query;
mod triggers;
mod unfinished;

use async_trait::async_trait;
use bollard::{
    BollardRequest, body_try_stream, models::ImageInspect, query_parameters::BuildImageOptions,
};
use futures_util::StreamExt;
use http::Uri;
use sandgate_proto::{Failure, v1::ErrorReason};
pub use triggers::TriggerCache;

use super::{
    Docker, builds,
    errors::{EngineResult, cause, is_disk_full, is_unreachable},
    pull, snapshot,
};
use crate::{
    model::Identity,
    runtime::{
        BaseImage, BuildEvent, BuildJob, BuildLabels, Cpu, ImageBuilder, MAX_BUILD_TIME,
        NewSnapshot, PullCause, Updates,
    },
    spec::{EffectiveLimits, SNAPSHOT_SCHEME},
};

/// On every image that a build makes, with the value of [`Docker::owner_mark`].
const LABEL: &str = "sandgate.build";

pub fn is_marked(image: &ImageInspect) -> bool {
    let labels = image.config.as_ref().and_then(|config| config.labels.as_ref());
    labels.is_some_and(|labels| labels.contains_key(LABEL))
}

impl Docker {
    fn owner_mark(&self, owner: &Identity) -> String {
        let digest = self.installation.derive("build owner", &[owner.as_str().as_bytes()]);
        format!("{}.{}", self.installation.id(), hex::encode(&digest[..16]))
    }

    /// The engine's name for an image that the owner may build on, and its inspection.
    async fn find_base(
        &self,
        owner: &Identity,
        image: &str,
    ) -> Result<(String, ImageInspect), Failure> {
        let Some(name) = image.strip_prefix(SNAPSHOT_SCHEME) else {
            let found = self.image(image).await?.filter(|found| !snapshot::is_private(found));
            let absent =
                || pull::failed(image, PullCause::NotFound, "the engine has no such image");
            return Ok((image.to_owned(), found.ok_or_else(absent)?));
        };
        let reference = self.snapshot_reference(owner.as_str(), name);
        let found = self.image(&reference).await?.ok_or_else(|| snapshot::not_found(name))?;
        if !snapshot::is_built(&found) {
            let message = format!(
                "{image} is a sandbox's snapshot, which a Dockerfile cannot name: use an image \
                 that a build gave"
            );
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        Ok((reference, found))
    }
}

#[async_trait]
impl ImageBuilder for Docker {
    fn platform(&self) -> String {
        let name = self.host.architecture();
        format!("linux/{}", Cpu::named(name).map_or(name, |cpu| cpu.name))
    }

    async fn base_image(
        &self,
        owner: &Identity,
        image: &str,
        platform: &str,
        must_find_triggers: bool,
    ) -> Result<BaseImage, Failure> {
        let (reference, found) = self.find_base(owner, image).await?;
        let id = found.id.clone().unwrap_or_default();
        // The settings of another platform come from a container, which has no triggers.
        let described = builds::platform_of(&found, "");
        let is_described = !described.is_empty() && builds::satisfies(&described, platform);
        let config = self.builds.config_after_pull(&reference, found, platform).await;
        let config = config.or_engine_error("inspect the image")?;
        let config = config.ok_or_else(|| pull::no_build(image, platform))?;
        let triggers = match self.host.is_podman {
            true => Some(self.triggers.find(&self.api, &id, must_find_triggers).await?),
            false => is_described.then(|| config.on_build.unwrap_or_default()),
        };
        let shell = config.shell.filter(|shell| !shell.is_empty());
        Ok(BaseImage { id, env: config.env.unwrap_or_default(), shell, triggers })
    }

    fn labels(&self, new: &NewSnapshot, network: &str) -> BuildLabels {
        let each_stage =
            format!("{LABEL}={} {LABEL}.network={network}", self.owner_mark(&new.owner));
        BuildLabels { each_stage, result: snapshot::built_label(new) }
    }

    fn stops_steps(&self) -> bool {
        !self.host.is_podman
    }

    fn build(&self, mut job: BuildJob) -> Result<Updates<BuildEvent>, Failure> {
        job.limits.cpus =
            job.limits.cpus.filter(|cpus| self.host.cpus().is_none_or(|all| *cpus < all));
        let (memory_bytes, cpus) = (job.limits.memory_bytes, job.limits.cpus);
        self.host.check_limits(&EffectiveLimits { memory_bytes, cpus, ..Default::default() })?;
        let query = query::of(&job, self.host.is_podman);
        let api = self.api.clone();
        // bollard's options lack Podman's, and hold no memory limit above 2 GiB.
        let builder = api.clone().with_timeout(MAX_BUILD_TIME).with_request_modifier(
            move |mut request: BollardRequest| {
                let mut parts = request.uri().clone().into_parts();
                let path = format!("{}?{query}", request.uri().path());
                parts.path_and_query = Some(path.parse().expect("the query is percent-encoded"));
                *request.uri_mut() = Uri::from_parts(parts).expect("only the query has changed");
                request
            },
        );
        let mut reader = events::Reader::new(job.keywords);
        Ok(Box::pin(async_stream::try_stream! {
            let archive = Some(body_try_stream(job.archive));
            let mut messages = Box::pin(builder.build_image(BuildImageOptions::default(), None, archive));
            let mut image_id = None;
            while let Some(message) = messages.next().await {
                let message = match message {
                    Err(error) if events::is_podmans_fault(&cause(&error)) => {
                        let message = "Podman failed in a step, through no fault of the step: try again";
                        Err(Failure::new(ErrorReason::EngineUnavailable, message))?
                    }
                    Err(error) if reader.has_begun() && !is_unreachable(&error) && !is_disk_full(&error) => {
                        yield events::failure(&cause(&error));
                        return;
                    }
                    message => message.or_engine_error("build the image")?,
                };
                image_id = message.aux.and_then(|aux| aux.id).or(image_id);
                let Some(text) = message.stream else { continue };
                yield BuildEvent::Received(text.len());
                if let Some(event) = reader.read(&text) {
                    yield event;
                }
            }
            // Docker also reports the image of each earlier stage.
            let image = match image_id.filter(|_| reader.has_ended()) {
                Some(id) => builds::inspect(&api, &id).await.or_engine_error("inspect the image")?,
                None => None,
            };
            let image = image.filter(snapshot::is_built).ok_or_else(|| {
                let message = "the engine ended the build without an image: see the engine's log";
                Failure::new(ErrorReason::EngineError, message)
            })?;
            let size_bytes = image.size.unwrap_or_default().unsigned_abs();
            yield BuildEvent::Built { image_id: image.id.unwrap_or_default(), size_bytes };
        }))
    }

    async fn keep(&self, image_id: &str, new: &NewSnapshot) -> Result<(), Failure> {
        let reference = self.snapshot_reference(new.owner.as_str(), new.name.as_str());
        self.tag_image(image_id, &reference).await.or_engine_error("name the image")
    }

    async fn remove_unfinished(&self, owner: &Identity, was_stopped: bool) -> Result<(), Failure> {
        self.remove_unfinished_images(&self.owner_mark(owner), was_stopped).await
    }
}
