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

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Reply<v1::RevokeTokenResponse> {
        let (permit, request) = Permit::<verb::Delegate>::claim(request)?;
        let revocation = Some(permit.revoke_token(&request.token).await?);
        Ok(Response::new(v1::RevokeTokenResponse { revocation }))
    }

    async fn revoke_certificates(
        &self,
        request: Request<v1::RevokeCertificatesRequest>,
    ) -> Reply<v1::RevokeCertificatesResponse> {
        let (permit, request) = Permit::<verb::Revoke>::claim(request)?;
        let revocation = Some(permit.revoke_certificates(request).await?);
        Ok(Response::new(v1::RevokeCertificatesResponse { revocation }))
    }

    async fn list_revocations(
        &self,
        request: Request<v1::ListRevocationsRequest>,
    ) -> Reply<v1::ListRevocationsResponse> {
        let (permit, request) = Permit::<verb::Revoke>::claim(request)?;
        Ok(Response::new(permit.list_revocations(&request.page_token).await?))
    }

    async fn delete_revocation(
        &self,
        request: Request<v1::DeleteRevocationRequest>,
    ) -> Reply<v1::DeleteRevocationResponse> {
        let (permit, request) = Permit::<verb::Revoke>::claim(request)?;
        let revocation = permit.delete_revocation(&request.id).await?;
        Ok(Response::new(v1::DeleteRevocationResponse { revocation }))
    }
}
