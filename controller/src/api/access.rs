use sandgate_proto::v1::{self, access_server::Access};
use tonic::{Request, Response};

use super::{Handlers, Reply};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Access for Handlers {
    async fn delegate(&self, request: Request<v1::DelegateRequest>) -> Reply<v1::DelegateResponse> {
        let (permit, request) = Permit::<verb::Delegate>::claim(request)?;
        Ok(Response::new(permit.delegate(request).await?))
    }

    async fn who_am_i(&self, request: Request<v1::WhoAmIRequest>) -> Reply<v1::WhoAmIResponse> {
        let (permit, _) = Permit::<verb::Authenticated>::claim(request)?;
        Ok(Response::new(permit.describe_caller().await?))
    }
}
