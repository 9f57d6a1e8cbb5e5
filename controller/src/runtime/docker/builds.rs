//! Finds an image's build for a platform.
//!
//! Docker's containerd image store keeps several builds under one tag, and an inspection describes
//! the host's. Other stores keep one build, which a pull for another platform replaces.

use std::sync::{Arc, Mutex};

use bollard::{
    errors::Error,
    models::{ContainerCreateBody, HostConfig, ImageConfig, ImageInspect},
};
use serde_json::Value;

use super::{
    errors::{EngineResult, status_of},
    helper::Helpers,
    podman,
};
use crate::runtime::cpu::Cpu;

#[derive(Clone)]
pub struct Builds {
    pub helpers: Helpers,
    several_per_tag: bool,
    last_found: Arc<Mutex<Option<Found>>>,
}

/// The build that a helper container last showed.
struct Found {
    image_id: String,
    platform: String,
    config: ImageConfig,
}

/// If the containerd image store has no complete build for the host, it gives no architecture, no
/// settings, and an empty `RootFS` that bollard cannot read.
pub async fn inspect(
    api: &bollard::Docker,
    reference: &str,
) -> Result<Option<ImageInspect>, Error> {
    let answer = podman::retry_read(|| api.inspect_image(reference)).await.not_found_as_none();
    let Err(Error::JsonDataError { contents, .. }) = &answer else { return answer };
    let Ok(Value::Object(mut fields)) = serde_json::from_str(contents) else { return answer };
    fields.remove("RootFS");
    serde_json::from_value(fields.into()).or(answer)
}

impl Builds {
    pub fn new(helpers: Helpers, several_per_tag: bool) -> Self {
        Self { helpers, several_per_tag, last_found: Arc::default() }
    }

    /// Like [`Builds::config`], for a build that a pull has just found. A build's settings never
    /// change, so this saves a second helper, but it does not show that the build is still there.
    pub async fn config_after_pull(
        &self,
        reference: &str,
        image: ImageInspect,
        platform: &str,
    ) -> Result<Option<ImageConfig>, Error> {
        if let Some(found) = &*self.last_found.lock().unwrap()
            && image.id.as_ref() == Some(&found.image_id)
            && found.platform == platform
        {
            return Ok(Some(found.config.clone()));
        }
        self.config(reference, image, platform).await
    }

    /// The settings of the build for `platform`, or None if the engine does not have that build.
    /// `image` is the inspection of `reference`.
    pub async fn config(
        &self,
        reference: &str,
        image: ImageInspect,
        platform: &str,
    ) -> Result<Option<ImageConfig>, Error> {
        let is_described = image.architecture.as_ref().is_some_and(|name| !name.is_empty());
        if is_for(&image, platform) && (is_described || !self.several_per_tag) {
            return Ok(Some(image.config.unwrap_or_default()));
        }
        if !self.several_per_tag {
            return Ok(None);
        }
        // An inspection can name a platform only from Docker 28.1, and a create always can.
        let body = self.helpers.body(reference, HostConfig::default());
        let inspect = |api: bollard::Docker, id: String| async move {
            api.inspect_container(&id, None).await
        };
        // Without an entrypoint the helper shows the image's, but is refused if the image has none.
        let plain = ContainerCreateBody { entrypoint: None, ..body.clone() };
        let (helper, has_command) = match self.helpers.run(plain, platform, inspect).await {
            Err(error) if status_of(&error) == Some(400) => {
                (self.helpers.run(body, platform, inspect).await, false)
            }
            helper => (helper, true),
        };
        let Some(helper) = helper.not_found_as_none()? else { return Ok(None) };
        let config = helper.config.map(|config| ImageConfig {
            entrypoint: config.entrypoint.filter(|_| has_command),
            cmd: config.cmd,
            stop_signal: config.stop_signal,
            env: config.env,
            user: config.user,
            volumes: config.volumes,
            working_dir: config.working_dir,
            ..Default::default()
        });
        *self.last_found.lock().unwrap() = (helper.image.zip(config.clone()))
            .map(|(image_id, config)| Found { image_id, platform: platform.to_owned(), config });
        Ok(config)
    }
}

/// `platform` is `OS[/ARCHITECTURE[/VARIANT]]`, an architecture alone, or empty for any.
fn parts(platform: &str) -> impl Iterator<Item = &str> {
    platform.split_terminator('/').map(|part| Cpu::named(part).map_or(part, |cpu| cpu.name))
}

pub fn satisfies(platform: &str, requested: &str) -> bool {
    parts(requested).take(2).all(|part| parts(platform).any(|own| own == part))
}

fn is_for(image: &ImageInspect, platform: &str) -> bool {
    let [os, architecture] =
        [&image.os, &image.architecture].map(|part| part.as_deref().unwrap_or_default());
    satisfies(&format!("{os}/{architecture}"), platform)
}

/// The platform, as `OS/ARCHITECTURE[/VARIANT]`, of a container that was created from `image` for
/// `requested`. Empty if it is not known.
pub fn platform_of(image: &ImageInspect, requested: &str) -> String {
    let mut parts: Vec<_> = parts(requested).filter(|part| *part != "linux").collect();
    if parts.is_empty() {
        let of_image = [&image.architecture, &image.variant].into_iter().flatten();
        parts.extend(of_image.map(String::as_str).filter(|part| !part.is_empty()));
    }
    if parts.is_empty() { String::new() } else { format!("linux/{}", parts.join("/")) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn image(architecture: &str) -> ImageInspect {
        let (os, architecture) = (Some("linux".into()), Some(architecture.into()));
        ImageInspect { os, architecture, ..Default::default() }
    }

    #[test]
    fn a_platform_may_be_short_or_use_the_kernels_names() {
        for (requested, matches, full) in [
            ("", true, "linux/amd64"),
            ("linux", true, "linux/amd64"),
            ("x86_64", true, "linux/amd64"),
            ("linux/aarch64", false, "linux/arm64"),
            ("arm64", false, "linux/arm64"),
            ("linux/arm/v7", false, "linux/arm/v7"),
        ] {
            assert_eq!(is_for(&image("amd64"), requested), matches, "{requested}");
            assert_eq!(platform_of(&image("amd64"), requested), full);
        }
        assert_eq!(platform_of(&ImageInspect::default(), ""), "");
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_snapshot_is_for_the_platform_that_its_sandbox_asked_for(
            requested in "(linux/)?(amd64|x86_64|aarch64|i386|s390x)|linux/arm(64)?/v[5-8]",
        ) {
            let platform = platform_of(&image("riscv64"), &requested);
            prop_assert!(satisfies(&platform, &requested));
            prop_assert!(!satisfies("linux/riscv64", &requested));
        }
    }
}
