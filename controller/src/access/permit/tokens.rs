//! Delegate and WhoAmI.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sandgate_proto::{
    Failure,
    v1::{self, Capability, ErrorReason},
};

use super::{Permit, verb};
use crate::access::{
    caller::not_in_token,
    limits::{MAX_TOKEN_ANCESTORS, MAX_TOKEN_TTL, MAX_TOKEN_USERS, MAX_USER_BYTES},
    rpc::acts_on_one_sandbox,
    token::{Origin, Token, new_id},
};

impl Permit<verb::Delegate> {
    pub async fn delegate(
        &self,
        request: v1::DelegateRequest,
    ) -> Result<v1::DelegateResponse, Failure> {
        let sandbox = self.sandbox(&request.sandbox_id)?;
        let capabilities = capabilities(&request.capabilities)?;
        let ttl = ttl(request.ttl)?;
        let parent = self.call.caller.token.as_ref();
        for &capability in &capabilities {
            if parent.is_some_and(|parent| !parent.capabilities.contains(&capability)) {
                return Err(not_in_token(capability));
            }
            self.call.grant.require(self.principal(), capability, "This token")?;
        }
        let users = users(request.users)?;
        users.iter().try_for_each(|user| self.check_user(user))?;
        self.lifecycle().inspector.get(&self.scope(), &sandbox).await?;

        // Rounded up, so that a token lasts at least as long as requested.
        let end = (SystemTime::now() + ttl).duration_since(UNIX_EPOCH).unwrap_or_default();
        let expiry = (end.as_secs() + 1).min(parent.map_or(u64::MAX, |parent| parent.expiry));
        let issuer = self.principal().clone();
        let (ancestors, origin) = match parent {
            Some(parent) => (ancestors_below(parent)?, parent.origin.clone()),
            None => (Vec::new(), Origin::Certificate(self.call.caller.certificate.clone())),
        };
        let id = new_id(expiry);
        let token = Token { id, ancestors, origin, issuer, sandbox, capabilities, users, expiry };
        self.call.targets.note_object(&token.id);
        Ok(v1::DelegateResponse {
            token: self.call.authorizer.token_key.sign(&token)?,
            expires_at: Some(token.expires_at().into()),
        })
    }
}

fn ancestors_below(parent: &Token) -> Result<Vec<String>, Failure> {
    if parent.ancestors.len() >= MAX_TOKEN_ANCESTORS {
        let message = format!(
            "this token was delegated through {MAX_TOKEN_ANCESTORS} others, which is the limit. \
             Delegate from an earlier token of the chain."
        );
        return Err(Failure::new(ErrorReason::LimitExceeded, message));
    }
    Ok(parent.ancestors.iter().chain([&parent.id]).cloned().collect())
}

fn capabilities(numbers: &[i32]) -> Result<BTreeSet<Capability>, Failure> {
    let invalid = |problem: String| {
        let usable = Capability::GRANTABLE.into_iter().filter(|each| acts_on_one_sandbox(*each));
        let usable: Vec<_> = usable.map(Capability::name).collect();
        Failure::invalid("capabilities", format!("{problem}: choose from {}", usable.join(", ")))
    };
    if numbers.is_empty() {
        return Err(invalid("is empty".to_owned()));
    }
    let usable = |&number: &i32| match Capability::try_from(number) {
        Ok(capability) if acts_on_one_sandbox(capability) => Ok(capability),
        Ok(other) => Err(invalid(format!("no token can hold `{}`", other.name()))),
        Err(_) => Err(invalid(format!("{number} is not a capability"))),
    };
    numbers.iter().map(usable).collect()
}

fn users(users: Vec<String>) -> Result<BTreeSet<String>, Failure> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-:".contains(&byte);
    let is_user =
        |user: &String| (1..=MAX_USER_BYTES).contains(&user.len()) && user.bytes().all(is_allowed);
    if users.len() > MAX_TOKEN_USERS || !users.iter().all(is_user) {
        let problem = format!(
            "give at most {MAX_TOKEN_USERS}, each of 1 to {MAX_USER_BYTES} letters, digits and _.-:"
        );
        return Err(Failure::invalid("users", problem));
    }
    Ok(users.into_iter().collect())
}

fn ttl(requested: Option<prost_types::Duration>) -> Result<Duration, Failure> {
    let ttl = requested.and_then(|ttl| Duration::try_from(ttl).ok());
    ttl.filter(|ttl| !ttl.is_zero() && *ttl <= MAX_TOKEN_TTL).ok_or_else(|| {
        let max = MAX_TOKEN_TTL.as_secs();
        Failure::invalid("ttl", format!("give more than 0 and at most {max} seconds"))
    })
}

impl Permit<verb::Authenticated> {
    pub async fn describe_caller(&self) -> Result<v1::WhoAmIResponse, Failure> {
        let (caller, grant) = (&self.call.caller, &self.call.grant);
        let token = match &caller.token {
            Some(token) => Some(self.describe_token(token).await?),
            None => None,
        };
        Ok(v1::WhoAmIResponse {
            identity: caller.identity.to_string(),
            administrator: grant.administrator && token.is_none(),
            capabilities: caller.capabilities(grant).into_iter().map(Into::into).collect(),
            certificate_expires_at: Some(caller.certificate_expires_at.into()),
            controller_version: env!("CARGO_PKG_VERSION").to_owned(),
            key_id: caller.certificate.key_id.to_string(),
            view_all: grant.view_all && token.is_none(),
            token,
        })
    }

    async fn describe_token(&self, token: &Token) -> Result<v1::TokenScope, Failure> {
        self.call.targets.note_sandbox(token.sandbox.as_str());
        let sandbox = match self.lifecycle().inspector.get(&self.scope(), &token.sandbox).await {
            Err(failure) if failure.reason == ErrorReason::SandboxNotFound => None,
            found => Some(found?),
        };
        Ok(v1::TokenScope {
            issuer: token.issuer.to_string(),
            sandbox_id: token.sandbox.to_string(),
            expires_at: Some(token.expires_at().into()),
            sandbox,
            users: token.users.iter().cloned().collect(),
        })
    }
}
