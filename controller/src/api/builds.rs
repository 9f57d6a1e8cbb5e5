//! The handlers of the Builds service.

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::v1::{builds_server::Builds, *};
use tonic::{Request, Response, Streaming};

use super::{Handlers, Replies, Reply};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Builds for Handlers {
    type BuildImageStream = Replies<BuildImageResponse>;

    async fn filter_build_context(
        &self,
        request: Request<FilterBuildContextRequest>,
    ) -> Reply<FilterBuildContextResponse> {
        let (permit, request) = Permit::<verb::Build>::claim(request)?;
        Ok(Response::new(FilterBuildContextResponse { wanted: permit.filter(request).await? }))
    }

    async fn put_build_context(
        &self,
        request: Request<Streaming<PutBuildContextRequest>>,
    ) -> Reply<PutBuildContextResponse> {
        let (permit, requests) = Permit::<verb::Build>::claim(request)?;
        let context_id = permit.put_context(requests).await?;
        Ok(Response::new(PutBuildContextResponse { context_id }))
    }

    async fn build_image(
        &self,
        request: Request<BuildImageRequest>,
    ) -> Reply<Self::BuildImageStream> {
        let (permit, request) = Permit::<verb::Build>::claim(request)?;
        Ok(Response::new(permit.build(request)?.err_into().boxed()))
    }
}
