//! Ends tokens and certificates before they expire.

use sandgate_proto::v1::{self, Revocation};

use crate::{Client, Result, error::required, transport::call};

impl Client {
    /// Ends a token, and all that were delegated from it, within two seconds. With the capability
    /// `revoke`, it may be anyone's token, or its id from the audit log.
    pub async fn revoke(&self, token: &str) -> Result<Revocation> {
        let request = v1::RevokeTokenRequest { token: token.into() };
        required(call!(self.transport, access.revoke_token, request)?.revocation, "revocation")
    }

    /// Ends one certificate, or all that an identity has so far, and the tokens that they gave.
    pub async fn revoke_certificates(
        &self,
        request: v1::RevokeCertificatesRequest,
    ) -> Result<Revocation> {
        required(
            call!(self.transport, access.revoke_certificates, request)?.revocation,
            "revocation",
        )
    }

    pub async fn revocations(&self) -> Result<Vec<Revocation>> {
        let (mut request, mut found) = (v1::ListRevocationsRequest::default(), Vec::new());
        loop {
            let page = call!(self.transport, access.list_revocations, request)?;
            found.extend(page.revocations);
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Undoes a revocation, and returns it. None if there is no such revocation.
    pub async fn delete_revocation(&self, id: &str) -> Result<Option<Revocation>> {
        let request = v1::DeleteRevocationRequest { id: id.into() };
        Ok(call!(self.transport, access.delete_revocation, request)?.revocation)
    }
}
