//! Removes the images that builds leave: earlier stages, the steps before a failure, and a result
//! that was replaced. No quota would count them.

use std::time::{Duration, SystemTime};

use bollard::{models::ImageSummary, query_parameters::RemoveImageOptions};
use sandgate_proto::Failure;
use tokio::time::{Instant, sleep};

use super::LABEL;
use crate::runtime::{
    MAX_BUILD_TIME,
    docker::{Docker, podman},
};

/// The engine stops a build in the background, and does not say when it has.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Docker {
    pub(super) async fn remove_unfinished_images(
        &self,
        owner_mark: &str,
        was_stopped: bool,
    ) -> Result<(), Failure> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        loop {
            if was_stopped {
                sleep(STOP_POLL_INTERVAL).await;
            }
            let images = self.unnamed_images(format!("{LABEL}={owner_mark}")).await?;
            let mut has_removed = false;
            for image in &images {
                has_removed |= self.remove_unless_needed(image).await;
            }
            let may_be_ending = was_stopped && !images.is_empty() && Instant::now() < deadline;
            if !has_removed && !may_be_ending {
                return Ok(());
            }
        }
    }

    /// For what a killed controller left, and for a replaced image whose last sandbox has gone.
    pub(in crate::runtime::docker) async fn sweep_unfinished_images(&self) -> Result<(), Failure> {
        let prefix = format!("{}.", self.installation.id());
        for image in self.unnamed_images(LABEL.to_owned()).await? {
            let created =
                SystemTime::UNIX_EPOCH + Duration::from_secs(image.created.unsigned_abs());
            if image.labels.get(LABEL).is_some_and(|mark| mark.starts_with(&prefix))
                && created + MAX_BUILD_TIME < self.now()
            {
                self.remove_unless_needed(&image).await;
            }
        }
        Ok(())
    }

    async fn unnamed_images(&self, label: String) -> Result<Vec<ImageSummary>, Failure> {
        let filters = [("label".into(), vec![label]), ("dangling".into(), vec!["true".into()])];
        self.list_images(filters.into()).await
    }

    /// The engine refuses if a container has the image, and also removes its unnamed parents.
    async fn remove_unless_needed(&self, image: &ImageSummary) -> bool {
        let remove = || self.api.remove_image(&image.id, None::<RemoveImageOptions>, None);
        let removed = podman::retry_read(remove).await;
        removed.is_ok_and(|removed| removed.iter().any(|item| item.deleted.is_some()))
    }
}
