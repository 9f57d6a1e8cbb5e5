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
use crate::{
    model::{Identity, Installation, SandboxId},
    pki::CertificateId,
};

const VERSION: u32 = 1;
const RANDOM_ID_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    /// Names the token in audit lines. It is not secret.
    pub id: String,
    /// The ids of the tokens that it was delegated from, oldest first.
    pub ancestors: Vec<String>,
    pub origin: Origin,
    pub issuer: Identity,
    pub sandbox: SandboxId,
    pub capabilities: BTreeSet<Capability>,
    /// The users, beside the sandbox's default one, that a call may name.
    pub users: BTreeSet<String>,
    /// In seconds since the epoch.
    pub expiry: u64,
}

/// Where a chain of delegations starts, as far as that is known.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The issuer's certificate that asked for the first token.
    Certificate(CertificateId),
    /// A token of a release that recorded neither certificate nor ancestors.
    UntracedToken { expiry: u64 },
}

#[derive(Serialize, Deserialize)]
struct Claims {
    ver: u32,
    jti: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ancestors: Vec<String>,
    /// The only ancestor that an untraced token may name.
    #[serde(default, skip_serializing)]
    root: Option<String>,
    /// The key's id, and when the certificate was issued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cert: Option<(String, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untraced_exp: Option<u64>,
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

    /// The first token of its chain. The whole chain shares one call limit, so a holder gains
    /// nothing by delegating to itself.
    pub fn root_id(&self) -> &str {
        self.ancestors.first().unwrap_or(&self.id)
    }

    /// Whether an earlier release made it, so that the tokens delegated from it may not name it.
    pub fn is_untraced(&self) -> bool {
        expiry_in_id(&self.id).is_none()
    }
}

/// An id holds its token's expiry, so that a revocation by id can expire too.
pub fn new_id(expiry: u64) -> String {
    format!("{}-{expiry}", hex::encode(rand::random::<[u8; RANDOM_ID_BYTES]>()))
}

/// None for an earlier release's id, and for one that was not copied whole.
pub fn expiry_in_id(id: &str) -> Option<u64> {
    let (random, expiry) = id.split_once('-')?;
    expiry.parse().ok().filter(|_| random.len() == 2 * RANDOM_ID_BYTES && expiry.len() == 10)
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
        let (cert, untraced_exp) = match &token.origin {
            Origin::Certificate(id) => (Some((id.key_id.to_string(), id.issued_at)), None),
            Origin::UntracedToken { expiry } => (None, Some(*expiry)),
        };
        let claims = Claims {
            ver: VERSION,
            jti: token.id.clone(),
            ancestors: token.ancestors.clone(),
            root: None,
            cert,
            untraced_exp,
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
        self.decode(text).map_err(|problem| invalid(&problem))
    }

    /// The error completes the sentence "the token ...".
    pub fn decode(&self, text: &str) -> Result<Token, String> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(format!("is longer than {MAX_TOKEN_BYTES} bytes"));
        }
        let claims = jsonwebtoken::decode::<Claims>(text, &self.verifying, &self.validation)
            .map_err(|error| match error.kind() {
                ErrorKind::InvalidSignature => "is another installation's, or was altered",
                _ => "is malformed",
            })?
            .claims;
        if claims.ver != VERSION {
            return Err("was made by another release of Sandgate".to_owned());
        }
        let origin = match claims.cert {
            Some((key_id, issued_at)) => {
                Origin::Certificate(CertificateId { key_id: key_id.into(), issued_at })
            }
            None => Origin::UntracedToken { expiry: claims.untraced_exp.unwrap_or(claims.exp) },
        };
        Ok(Token {
            id: claims.jti,
            ancestors: claims.root.into_iter().chain(claims.ancestors).collect(),
            origin,
            issuer: Identity::parse(&claims.iss).map_err(|_| "names no issuer")?,
            sandbox: SandboxId::parse(&claims.sub).map_err(|_| "names no sandbox")?,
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
            ancestors: Vec::new(),
            origin: Origin::Certificate(CertificateId { key_id: "4c".into(), issued_at: 1 }),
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
    fn the_largest_token_is_accepted() {
        use crate::access::limits::{MAX_TOKEN_ANCESTORS, MAX_TOKEN_USERS, MAX_USER_BYTES};
        let token = Token {
            id: new_id(4_000_000_000),
            ancestors: vec![new_id(4_000_000_000); MAX_TOKEN_ANCESTORS],
            origin: Origin::Certificate(CertificateId {
                key_id: "f".repeat(32).into(),
                issued_at: 1 << 32,
            }),
            sandbox: SandboxId::random(),
            users: (0..MAX_TOKEN_USERS).map(|n| format!("{n:0MAX_USER_BYTES$}")).collect(),
            ..token(&"\"".repeat(255), &Capability::GRANTABLE)
        };
        assert_eq!(verify(&key(1), &key(1).sign(&token).unwrap()), Ok(token));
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
