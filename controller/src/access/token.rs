//! Tokens for one sandbox: JWTs that are signed with a key derived from the installation's key.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use sandgate_proto::{
    Failure,
    v1::{Capability, ErrorReason},
};
use serde::{Deserialize, Serialize};

use super::limits::MAX_TOKEN_BYTES;
use crate::model::{Identity, Installation, SandboxId};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    /// Names the token in audit lines. It is not secret.
    pub id: String,
    /// The id of the first token in a chain of delegations. The whole chain shares one call limit,
    /// so a holder gains nothing by delegating to itself.
    pub root_id: String,
    pub issuer: Identity,
    pub sandbox: SandboxId,
    pub capabilities: BTreeSet<Capability>,
    /// The users, beside the sandbox's default one, that a call may name.
    pub users: BTreeSet<String>,
    /// In seconds since the epoch.
    pub expiry: u64,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    ver: u32,
    jti: String,
    /// Left out if it equals `jti`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    root: Option<String>,
    iss: String,
    sub: String,
    scope: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    users: BTreeSet<String>,
    exp: u64,
}

impl Token {
    pub fn expires_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.expiry)
    }
}

pub struct TokenKey {
    signing: EncodingKey,
    verifying: DecodingKey,
    validation: Validation,
}

impl TokenKey {
    pub fn new(installation: &Installation) -> Self {
        let secret = installation.derive("token", &[]);
        let mut validation = Validation::new(Algorithm::HS256);
        // `Caller::authorize` checks the expiry, and does so again while a call runs.
        validation.validate_exp = false;
        Self {
            signing: EncodingKey::from_secret(&secret),
            verifying: DecodingKey::from_secret(&secret),
            validation,
        }
    }

    pub fn sign(&self, token: &Token) -> Result<String, Failure> {
        let scope: Vec<_> = token.capabilities.iter().map(|capability| capability.name()).collect();
        let claims = Claims {
            ver: VERSION,
            jti: token.id.clone(),
            root: (token.root_id != token.id).then(|| token.root_id.clone()),
            iss: token.issuer.to_string(),
            sub: token.sandbox.to_string(),
            scope: scope.join(" "),
            users: token.users.clone(),
            exp: token.expiry,
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing).map_err(
            |error| Failure::new(ErrorReason::Internal, format!("cannot sign a token: {error}")),
        )
    }

    /// Reads the value of an `authorization` header.
    pub fn verify(&self, header: &[u8]) -> Result<Token, Failure> {
        let text = str::from_utf8(header)
            .ok()
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, text)| text.trim())
            .ok_or_else(|| invalid("is not sent as `authorization: Bearer TOKEN`"))?;
        if text.len() > MAX_TOKEN_BYTES {
            return Err(invalid(&format!("is longer than {MAX_TOKEN_BYTES} bytes")));
        }
        let claims = jsonwebtoken::decode::<Claims>(text, &self.verifying, &self.validation)
            .map_err(|error| match error.kind() {
                ErrorKind::InvalidSignature => invalid("is another installation's, or was altered"),
                _ => invalid("is malformed"),
            })?
            .claims;
        if claims.ver != VERSION {
            return Err(invalid("was made by another release of Sandgate"));
        }
        Ok(Token {
            root_id: claims.root.unwrap_or_else(|| claims.jti.clone()),
            id: claims.jti,
            issuer: Identity::parse(&claims.iss).map_err(|_| invalid("names no issuer"))?,
            sandbox: SandboxId::parse(&claims.sub).map_err(|_| invalid("names no sandbox"))?,
            // A newer replica may know more capabilities. Ignoring those grants nothing.
            capabilities: claims.scope.split(' ').filter_map(Capability::from_name).collect(),
            users: claims.users,
            expiry: claims.exp,
        })
    }
}

pub fn invalid(problem: &str) -> Failure {
    let message = format!("the token {problem}. Ask the sandbox's owner to delegate a new one.");
    Failure::new(ErrorReason::InvalidToken, message)
}

#[cfg(test)]
pub mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use proptest::{prelude::*, sample::Index};

    use super::*;

    pub const SANDBOX: &str = "5a4d";

    pub fn token(issuer: &str, capabilities: &[Capability]) -> Token {
        Token {
            users: BTreeSet::new(),
            id: "1f".to_owned(),
            root_id: "1f".to_owned(),
            issuer: Identity::parse(issuer).unwrap(),
            sandbox: SandboxId::parse(SANDBOX).unwrap(),
            capabilities: capabilities.iter().copied().collect(),
            expiry: 4_000_000_000,
        }
    }

    fn key(byte: u8) -> TokenKey {
        TokenKey::new(&Installation::new([byte; 32]))
    }

    fn verify(key: &TokenKey, text: &str) -> Result<Token, Failure> {
        key.verify(format!("Bearer {text}").as_bytes())
    }

    #[test]
    fn only_its_own_installation_accepts_a_token() {
        let token = token("ci", &[Capability::Exec, Capability::FilesRead]);
        let text = key(1).sign(&token).unwrap();
        assert_eq!(verify(&key(1), &text), Ok(token));
        assert!(verify(&key(2), &text).unwrap_err().message.contains("another installation's"));
    }

    #[test]
    fn an_unsigned_token_is_refused() {
        let text = key(1).sign(&token("ci", &[Capability::Exec])).unwrap();
        let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
        let claims = text.split('.').nth(1).unwrap();
        assert!(verify(&key(1), &format!("{header}.{claims}.")).is_err());
    }

    #[test]
    fn a_token_of_another_version_is_refused() {
        let claims = serde_json::json!({
            "ver": 2, "jti": "1f", "iss": "ci", "sub": SANDBOX, "scope": "exec", "exp": 4e9 as u64,
        });
        let text = jsonwebtoken::encode(&Header::default(), &claims, &key(1).signing).unwrap();
        assert!(verify(&key(1), &text).unwrap_err().message.contains("another release"));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_altered_token_is_refused(at: Index, letter in "[A-Za-z0-9._-]") {
            let text = key(1).sign(&token("ci", &[Capability::Exec])).unwrap();
            let (mut altered, at) = (text.clone(), at.index(text.len()));
            altered.replace_range(at..=at, &letter);
            prop_assert_eq!(verify(&key(1), &altered).is_ok(), altered == text);
        }

        #[test]
        fn prop_garbage_is_an_invalid_token(garbage: Vec<u8>) {
            let failure = key(1).verify(&[b"Bearer ", &garbage[..]].concat()).unwrap_err();
            prop_assert_eq!(failure.reason, ErrorReason::InvalidToken);
        }
    }
}
