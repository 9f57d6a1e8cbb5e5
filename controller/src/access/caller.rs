//! Who makes a call, and whether the policy lets them.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::SystemTime};

use sandgate_proto::{
    Failure,
    v1::{Capability, ErrorReason},
};

use super::{
    policy::{Grant, Policy},
    rpc::Rpc,
    token::{self, Token},
};
use crate::model::Identity;

/// What TLS established about a connection. The server puts it in each request's extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    pub identity: Identity,
    pub certificate_expires_at: SystemTime,
    pub address: SocketAddr,
}

pub struct Caller {
    pub identity: Identity,
    pub certificate_expires_at: SystemTime,
    pub token: Option<Token>,
}

impl Caller {
    /// In whose name the call acts. With a token, the certificate's own rights count for nothing.
    pub fn principal(&self) -> &Identity {
        self.token.as_ref().map_or(&self.identity, |token| &token.issuer)
    }

    /// When the first of its credentials ends.
    pub fn expires_at(&self) -> SystemTime {
        let certificate = self.certificate_expires_at;
        self.token.as_ref().map_or(certificate, |token| token.expires_at().min(certificate))
    }

    /// What the caller may do, given its principal's grant.
    pub fn capabilities(&self, grant: &Grant) -> BTreeSet<Capability> {
        let held = &grant.capabilities;
        self.token.as_ref().map_or_else(|| held.clone(), |token| &token.capabilities & held)
    }

    /// Gives the principal's grant if it allows this RPC now.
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
    // Delegate can only narrow a token, so every holder may call it.
    let carried =
        token.capabilities.contains(&rpc.capability) || rpc.capability == Capability::Delegate;
    if !rpc.on_one_sandbox {
        let problem = format!("{} reaches beyond one sandbox, so no token allows it", rpc.name);
        Err(beyond_token(rpc.capability, &problem, "Call it without the token"))
    } else if !carried {
        Err(not_in_token(rpc.capability))
    } else {
        Ok(())
    }
}

pub fn not_in_token(capability: Capability) -> Failure {
    let problem = format!("the token does not carry the capability `{}`", capability.name());
    beyond_token(capability, &problem, "Ask the sandbox's owner to delegate it")
}

pub fn beyond_token(capability: Capability, problem: &str, remedy: &str) -> Failure {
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
    fn a_token_has_no_more_than_its_issuer_whoever_carries_it() {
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
    fn credentials_end_on_the_second() {
        let at = |now| refusal(EXEC, "['exec', 'delegate']", now);
        assert_eq!(at(holder().expires_at() - Duration::from_nanos(1)), None);
        assert_eq!(at(holder().expires_at()), Some(ErrorReason::InvalidToken));
        assert_eq!(at(holder().certificate_expires_at), Some(ErrorReason::Unauthenticated));
    }
}
