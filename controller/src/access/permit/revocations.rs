//! Who may revoke what, and how a request names it.

use std::{sync::atomic::Ordering, time::SystemTime};

use sandgate_proto::{
    Failure,
    v1::{self, Capability, ErrorReason},
};

use super::{Permit, Verb, verb};
use crate::{
    access::{
        caller::token_denied,
        limits::{EXPIRED_REVOCATION_RETENTION, MAX_TOKEN_TTL, REVOCATIONS_PER_PAGE},
        revocations::{seconds, time},
        token::{Token, expiry_in_id},
    },
    model::Identity,
    pki::{identify_certificate, parse_key_id},
    store::{Revocation, Revoked},
};

impl<V: Verb> Permit<V> {
    async fn revoke(&self, what: Revoked) -> Result<v1::Revocation, Failure> {
        let revoked_by = self.principal().as_str();
        let holder = self.call.caller.token.as_ref().map(Token::root_id);
        Ok(describe(
            revoked_by,
            self.call.authorizer.revocations.add(revoked_by, holder, what).await?,
        ))
    }
}

impl Permit<verb::Delegate> {
    pub async fn revoke_token(&self, text: &str) -> Result<v1::Revocation, Failure> {
        let text = text.trim();
        let is_id = text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let what = match text {
            "" => return Err(Failure::invalid("token", "is empty: give the token to revoke")),
            _ if is_id => self.token_by_id(&text.to_ascii_lowercase())?,
            _ => self.token_by_text(text)?,
        };
        self.revoke(what).await
    }

    fn token_by_text(&self, text: &str) -> Result<Revoked, Failure> {
        let token = self.call.authorizer.token_key.decode(text).map_err(|problem| {
            Failure::invalid("token", format!("it {problem}: give it as `delegate` gave it"))
        })?;
        self.call.targets.note_object(&token.id);
        self.call.targets.note_sandbox(token.sandbox.as_str());
        match &self.call.caller.token {
            Some(held) if token.is_untraced() || !token.ancestors.contains(&held.id) => {
                return Err(not_given_by_holder());
            }
            None if token.issuer != *self.principal() => {
                let action = "Revoking another identity's token";
                self.call.grant.require(self.principal(), Capability::Revoke, action)?;
            }
            _ => {}
        }
        let (id, issuer, expiry) = (token.id.clone(), token.issuer.to_string(), token.expiry);
        Ok(match token.is_untraced() {
            true => {
                Revoked::UntracedToken { id, issuer, sandbox: token.sandbox.to_string(), expiry }
            }
            false => Revoked::Token { id, issuer, expiry },
        })
    }

    /// An id does not say whose token it is.
    fn token_by_id(&self, id: &str) -> Result<Revoked, Failure> {
        self.call.targets.note_object(id);
        if self.call.caller.token.is_some() {
            return Err(not_given_by_holder());
        }
        self.call.grant.require(
            self.principal(),
            Capability::Revoke,
            "Revoking a token by its id",
        )?;
        let latest = seconds(SystemTime::now() + MAX_TOKEN_TTL + EXPIRED_REVOCATION_RETENTION);
        let expiry = expiry_in_id(id).filter(|expiry| *expiry <= latest).ok_or_else(|| {
            let problem = "it is not the id of one of this release's tokens: copy the whole \
                           `token_id` from the audit log. For an older token, whose id has no \
                           dash, give the token itself, or destroy its sandbox";
            Failure::invalid("token", problem)
        })?;
        Ok(Revoked::Token { id: id.to_owned(), issuer: String::new(), expiry })
    }
}

fn not_given_by_holder() -> Failure {
    let problem = "a token's holder can revoke only a token that was delegated from that token";
    token_denied(Capability::Revoke, problem, "Ask the sandbox's owner to revoke it")
}

impl Permit<verb::Revoke> {
    pub async fn revoke_certificates(
        &self,
        request: v1::RevokeCertificatesRequest,
    ) -> Result<v1::Revocation, Failure> {
        let (identity, key_id) = named_certificates(&request)?;
        self.call.targets.note_object(&match &key_id {
            Some(key_id) => format!("{key_id} {identity}"),
            None => identity.to_string(),
        });
        let caller = &self.call.caller;
        if self.call.authorizer.policy.load().grant(&identity).administrator
            && !self.call.grant.administrator
        {
            let message = format!(
                "{identity} is an administrator, whose certificates only an administrator may revoke"
            );
            return Err(Failure::new(ErrorReason::PolicyDenied, message).with("field", "identity"));
        }
        // So the administrator who revokes is still there afterwards.
        let is_own = identity == caller.identity
            && key_id.as_deref().is_none_or(|key_id| key_id == &*caller.certificate.key_id);
        if is_own && !request.force {
            let problem = "this would revoke the certificate that makes this call, and lock you \
                           out. Call with another certificate, or confirm with `force`";
            return Err(Failure::invalid("force", problem));
        }
        self.call.revokes_itself.store(is_own, Ordering::Relaxed);
        let identity = identity.to_string();
        let what = match key_id {
            Some(key_id) => Revoked::Key { identity, key_id },
            None => Revoked::Identity { identity },
        };
        self.revoke(what).await
    }

    pub async fn list_revocations(
        &self,
        page_token: &str,
    ) -> Result<v1::ListRevocationsResponse, Failure> {
        let mut revocations = self.all_revocations().await?;
        revocations.retain(|revocation| revocation.id.as_str() > page_token);
        revocations.sort_unstable_by(|left, right| left.id.cmp(&right.id));
        let mut next_page_token = String::new();
        if revocations.len() > REVOCATIONS_PER_PAGE {
            revocations.truncate(REVOCATIONS_PER_PAGE);
            next_page_token.clone_from(&revocations[REVOCATIONS_PER_PAGE - 1].id);
        }
        Ok(v1::ListRevocationsResponse { revocations, next_page_token })
    }

    pub async fn delete_revocation(&self, id: &str) -> Result<Option<v1::Revocation>, Failure> {
        self.call.targets.note_object(id);
        let mut all = self.all_revocations().await?.into_iter();
        let Some(found) = all.find(|revocation| revocation.id == id) else { return Ok(None) };
        if found.revoked_by != self.principal().as_str() && !self.call.grant.administrator {
            let message = format!("only {} or an administrator may undo it", found.revoked_by);
            return Err(Failure::new(ErrorReason::PolicyDenied, message).with("field", "id"));
        }
        self.call.authorizer.revocations.remove(&found.revoked_by, id).await?;
        Ok(Some(found))
    }

    async fn all_revocations(&self) -> Result<Vec<v1::Revocation>, Failure> {
        let mut all = Vec::new();
        for list in self.call.authorizer.revocations.lists().await? {
            all.extend(list.entries.into_iter().map(|entry| describe(&list.revoked_by, entry)));
        }
        Ok(all)
    }
}

/// The identity, and the key unless all its certificates are meant.
fn named_certificates(
    request: &v1::RevokeCertificatesRequest,
) -> Result<(Identity, Option<String>), Failure> {
    match (request.certificate.as_str(), request.identity.as_str(), request.key_id.as_str()) {
        ("", "", _) => Err(Failure::invalid("identity", "is empty: give it, or a `certificate`")),
        ("", identity, "") => Ok((Identity::parse(identity)?, None)),
        ("", identity, key_id) => {
            let key_id = parse_key_id(key_id).ok_or_else(|| {
                Failure::invalid("key_id", "give its 32 hex digits, as the audit log has them")
            })?;
            Ok((Identity::parse(identity)?, Some(key_id)))
        }
        (pem, "", "") => {
            let (identity, certificate) = identify_certificate(pem)
                .map_err(|problem| Failure::invalid("certificate", problem))?;
            Ok((identity, Some(certificate.key_id.to_string())))
        }
        _ => Err(Failure::invalid("certificate", "has its own identity and key: leave those out")),
    }
}

fn describe(revoked_by: &str, entry: Revocation) -> v1::Revocation {
    let none = String::new;
    let expires_at = entry.what.expiry().map(|expiry| time(expiry).into());
    let (identity, key_id, token_id) = match entry.what {
        Revoked::Token { id, issuer, .. } | Revoked::UntracedToken { id, issuer, .. } => {
            (issuer, none(), id)
        }
        Revoked::Key { identity, key_id } => (identity, key_id, none()),
        Revoked::Identity { identity } => (identity, none(), none()),
    };
    let (revoked_by, revoked_at) = (revoked_by.to_owned(), Some(time(entry.at).into()));
    v1::Revocation { id: entry.id, identity, key_id, token_id, revoked_by, revoked_at, expires_at }
}
