//! The verbs of builds.

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::{
    Failure,
    v1::{self, build_image_response::Event},
};
use tonic::{Status, Streaming};

use super::{Permit, verb};
use crate::{
    access::policy::over_quota,
    build::{self, Plan, Settings},
    disk,
    runtime::Updates,
};

impl Permit<verb::Build> {
    pub async fn filter(
        &self,
        request: v1::FilterBuildContextRequest,
    ) -> Result<Vec<bool>, Failure> {
        self.lifecycle().builder.platform()?;
        disk::run_blocking(move || build::filter(&request.dockerignore, &request.paths)).await
    }

    pub async fn put_context(
        &self,
        requests: Streaming<v1::PutBuildContextRequest>,
    ) -> Result<String, Status> {
        let builder = &self.lifecycle().builder;
        builder.platform()?;
        builder.contexts.put(self.principal(), requests).await
    }

    pub fn build(
        &self,
        request: v1::BuildImageRequest,
    ) -> Result<Updates<v1::BuildImageResponse>, Failure> {
        let (builder, grant, owner) =
            (&self.lifecycle().builder, &self.call.grant, self.principal());
        let platform = builder.platform()?;
        // Taken first, so that a refused build frees it.
        let context = builder.contexts.take(owner, &request.context_id)?;
        let settings = Settings::parse(&request, platform, grant.administrator)?;
        let order = grant.allow_build(owner, Plan::new(&request.dockerfile, settings)?)?;

        let (owner, targets) = (owner.clone(), self.call.targets.clone());
        let responses = builder.build(order, context).inspect_ok(move |response| {
            if let Some(Event::Built(v1::BuiltImage { snapshot: Some(image), .. })) =
                &response.event
            {
                targets.note_object(&image.name);
            }
        });
        Ok(responses.map_err(move |failure| over_quota(failure, &owner, "max_snapshots")).boxed())
    }
}
