//! The rules by which a revocation applies to a credential.

use std::collections::{HashMap, HashSet};

use crate::{
    access::token::{Origin, Token},
    pki::CertificateId,
    store::{Revocation, Revoked},
};

#[derive(Default)]
pub struct Index {
    token_ids: HashSet<String>,
    /// By issuer and sandbox, the latest expiry among the untraced tokens that are revoked.
    untraced_tokens: HashMap<(String, String), u64>,
    certificates: HashMap<String, RevokedCertificates>,
}

/// Those of one identity.
#[derive(Default)]
struct RevokedCertificates {
    key_ids: HashSet<String>,
    issued_until: Option<u64>,
}

impl Index {
    pub fn new<'a>(entries: impl Iterator<Item = &'a Revocation>) -> Self {
        let mut index = Self::default();
        for entry in entries {
            match entry.what.clone() {
                Revoked::Token { id, .. } => _ = index.token_ids.insert(id),
                Revoked::UntracedToken { issuer, sandbox, expiry, .. } => {
                    let latest = index.untraced_tokens.entry((issuer, sandbox)).or_default();
                    *latest = expiry.max(*latest);
                }
                Revoked::Key { identity, key_id } => {
                    index.certificates.entry(identity).or_default().key_ids.insert(key_id);
                }
                Revoked::Identity { identity } => {
                    let revoked = index.certificates.entry(identity).or_default();
                    revoked.issued_until = revoked.issued_until.max(Some(entry.at));
                }
            }
        }
        index
    }

    /// Whether all that the identity had at the time `at` is revoked.
    pub fn has_identity(&self, identity: &str, at: u64) -> bool {
        self.certificates.get(identity).is_some_and(|revoked| revoked.issued_until >= Some(at))
    }

    pub fn has_certificate(&self, identity: &str, certificate: &CertificateId) -> bool {
        let revoked = self.certificates.get(identity);
        revoked.is_some_and(|revoked| revoked.key_ids.contains(&*certificate.key_id))
            || self.has_identity(identity, certificate.issued_at)
    }

    pub fn has_token(&self, token: &Token) -> bool {
        let issuer = token.issuer.as_str();
        let is_origin_revoked = match &token.origin {
            Origin::Certificate(certificate) => self.has_certificate(issuer, certificate),
            // Any of the issuer's certificates may have asked for it.
            Origin::UntracedToken { expiry } => {
                let key = (issuer.to_owned(), token.sandbox.to_string());
                self.certificates.contains_key(issuer)
                    || self.untraced_tokens.get(&key) >= Some(expiry)
            }
        };
        is_origin_revoked
            || token.ancestors.iter().chain([&token.id]).any(|id| self.token_ids.contains(id))
    }
}
