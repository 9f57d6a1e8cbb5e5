//! Who makes a call, and whether the policy allows the call.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::SystemTime};

use sandgate_proto::{
    Failure,
    v1::{Capability, ErrorReason},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    limits::{BUSY_RETRY_DELAY, MAX_REQUEST_STREAMS_PER_CONNECTION},
    policy::{Grant, Policy},
    rpc::Rpc,
    token::{self, Token},
};
use crate::{
    history::Actor,
    model::Identity,
    pki::{CertificateId, VerifiedClient},
};

/// The client at the other end of a connection. Only a verified certificate can make one.
pub struct Peer {
    client: VerifiedClient,
    pub address: SocketAddr,
    request_streams: Arc<Semaphore>,
}

impl Peer {
    pub fn new(client: VerifiedClient, address: SocketAddr) -> Self {
        let request_streams = Arc::new(Semaphore::new(MAX_REQUEST_STREAMS_PER_CONNECTION as usize));
        Self { client, address, request_streams }
    }

    pub fn identity(&self) -> &Identity {
        self.client.identity()
    }

    pub fn certificate(&self) -> &CertificateId {
        self.client.certificate()
    }

    /// Returns None if the RPC does not stream its requests, and so needs no permit.
    pub(super) fn try_acquire_request_stream(
        &self,
        rpc: &Rpc,
    ) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let permit = rpc.streams_requests.then(|| self.request_streams.clone().try_acquire_owned());
        permit.transpose().map_err(|_| {
            let message = format!(
                "this connection is at its limit of {MAX_REQUEST_STREAMS_PER_CONNECTION} uploads \
                 and forwarded connections. Try again shortly, or use a second client."
            );
            Failure::new(ErrorReason::Overloaded, message).retry_after(BUSY_RETRY_DELAY)
        })
    }
}

/// The credentials of one call.
pub struct Caller {
    pub identity: Identity,
    pub certificate: CertificateId,
    pub certificate_expires_at: SystemTime,
    pub token: Option<Token>,
}

impl Caller {
    pub fn new(peer: &Peer, token: Option<Token>) -> Self {
        let certificate_expires_at = peer.client.expires_at();
        let (identity, certificate) = (peer.identity().clone(), peer.certificate().clone());
        Self { identity, certificate, certificate_expires_at, token }
    }

    /// The identity whose rights apply: the token's issuer, or else the certificate's identity.
    pub fn principal(&self) -> &Identity {
        self.token.as_ref().map_or(&self.identity, |token| &token.issuer)
    }

    pub fn actor(&self) -> Actor {
        let token_id = self.token.as_ref().map(|token| token.id.clone());
        Actor { identity: self.identity.clone(), token_id }
    }

    /// When the certificate or the token expires, whichever is first.
    pub fn expires_at(&self) -> SystemTime {
        let certificate = self.certificate_expires_at;
        self.token.as_ref().map_or(certificate, |token| token.expires_at().min(certificate))
    }

    /// What the caller may do, given its principal's grant.
    pub fn capabilities(&self, grant: &Grant) -> BTreeSet<Capability> {
        let held = &grant.capabilities;
        self.token.as_ref().map_or_else(|| held.clone(), |token| &token.capabilities & held)
    }

    /// Returns the principal's grant if it allows this RPC now.
    pub fn authorize(
        &self,
        rpc: &Rpc,
        policy: &Policy,
        now: SystemTime,
    ) -> Result<Arc<Grant>, Failure> {
        self.check_expiry(now)?;
        let grant = policy.grant(self.principal());
        if self.token.is_some() {
            grant.require(self.principal(), Capability::Delegate, "A token's issuer")?;
        }
        if rpc.capability != Capability::Authenticated {
            self.token.as_ref().map_or(Ok(()), |token| check_token(token, rpc))?;
            grant.require(self.principal(), rpc.capability, &rpc.name)?;
        }
        Ok(grant.clone())
    }

    /// A connection can outlive the certificate that opened it.
    fn check_expiry(&self, now: SystemTime) -> Result<(), Failure> {
        let at = humantime::format_rfc3339_seconds;
        if now >= self.certificate_expires_at {
            let message = format!(
                "the certificate of {} expired at {}. Get a new one, as with \
                 `sandgate-controller issue`, and connect again.",
                self.identity,
                at(self.certificate_expires_at)
            );
            return Err(Failure::new(ErrorReason::Unauthenticated, message));
        }
        match self.token.as_ref().map(Token::expires_at) {
            Some(end) if now >= end => Err(token::invalid(&format!("expired at {}", at(end)))),
            _ => Ok(()),
        }
    }
}

fn check_token(token: &Token, rpc: &Rpc) -> Result<(), Failure> {
    // Delegate only narrows a token and RevokeToken undoes that, so every holder may call them.
    let carried =
        token.capabilities.contains(&rpc.capability) || rpc.capability == Capability::Delegate;
    if !rpc.on_one_sandbox && rpc.name != "RevokeToken" {
        let problem = format!("no token allows {}", rpc.name);
        Err(token_denied(rpc.capability, &problem, "Call it without the token"))
    } else if !carried {
        Err(not_in_token(rpc.capability))
    } else {
        Ok(())
    }
}

pub fn not_in_token(capability: Capability) -> Failure {
    let problem = format!("the token does not carry the capability `{}`", capability.name());
    token_denied(capability, &problem, "Ask the sandbox's owner to delegate it")
}

pub fn token_denied(capability: Capability, problem: &str, remedy: &str) -> Failure {
    Failure::new(ErrorReason::CapabilityMissing, format!("{problem}. {remedy}."))
        .with("capability", capability.name())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::token::tests::token, *};

    const EXEC: &str = "/sandgate.v1.Processes/Exec";

    fn holder() -> Caller {
        Caller {
            identity: Identity::parse("admin").unwrap(),
            certificate: CertificateId { key_id: "4c".into(), issued_at: 1 },
            certificate_expires_at: SystemTime::UNIX_EPOCH + Duration::from_secs(5_000_000_000),
            token: Some(token("ci", &[Capability::Exec, Capability::Inspect])),
        }
    }

    fn refusal(path: &str, issuer_holds: &str, now: SystemTime) -> Option<ErrorReason> {
        let policy = Policy::parse(&format!("identities.ci.capabilities = {issuer_holds}"));
        let outcome = holder().authorize(Rpc::at(path).unwrap(), &policy.unwrap(), now);
        outcome.err().map(|failure| failure.reason)
    }

    #[test]
    fn a_token_allows_no_more_than_its_issuer_may_do() {
        let (now, missing) = (SystemTime::UNIX_EPOCH, Some(ErrorReason::CapabilityMissing));
        let all = "['exec', 'inspect', 'destroy', 'delegate']";
        assert_eq!(refusal(EXEC, all, now), None);
        assert_eq!(refusal("/sandgate.v1.Access/Delegate", all, now), None);
        assert_eq!(refusal("/sandgate.v1.Sandboxes/Destroy", all, now), missing);
        assert_eq!(refusal("/sandgate.v1.Sandboxes/ListSandboxes", all, now), missing);
        assert_eq!(refusal(EXEC, "['delegate']", now), missing);
        assert_eq!(refusal(EXEC, "['exec']", now), missing);
    }

    #[test]
    fn credentials_expire_at_exactly_their_time() {
        let at = |now| refusal(EXEC, "['exec', 'delegate']", now);
        assert_eq!(at(holder().expires_at() - Duration::from_nanos(1)), None);
        assert_eq!(at(holder().expires_at()), Some(ErrorReason::InvalidToken));
        assert_eq!(at(holder().certificate_expires_at), Some(ErrorReason::Unauthenticated));
    }
}
