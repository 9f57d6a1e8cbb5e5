//! Lists images while others are being removed.

use std::collections::HashMap;

use bollard::{errors::Error, models::ImageSummary, query_parameters::ListImagesOptions};
use futures_util::TryFutureExt;
use sandgate_proto::Failure;

use super::{Docker, errors::EngineResult, podman};

impl Docker {
    pub(super) async fn list_images(
        &self,
        filters: HashMap<String, Vec<String>>,
    ) -> Result<Vec<ImageSummary>, Failure> {
        let options = ListImagesOptions { filters: Some(filters), ..Default::default() };
        // The containerd image store answers 404 if any image is removed during the request.
        let make_retryable = |error| match error {
            Error::DockerResponseServerError { status_code: 404, message } => {
                Error::DockerResponseServerError { status_code: 500, message }
            }
            other => other,
        };
        let list = || self.api.list_images(Some(options.clone())).map_err(make_retryable);
        podman::retry_read(list).await.or_engine_error("list images")
    }
}
