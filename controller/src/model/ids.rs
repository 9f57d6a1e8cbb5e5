//! Who owns a sandbox, and what it is called.

use std::{fmt, sync::Arc};

use sandgate_proto::{Failure, v1::ErrorReason};
use sha2::{Digest, Sha256};

const MAX_IDENTITY_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 63;
const ID_BYTES: usize = 12;
const GENERATED_PREFIX: &str = "sandbox-";
const GENERATED_BYTES: usize = 8;

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}

text_type! {
    /// A caller, as its certificate names it.
    Identity
}
text_type! {
    /// Random, and never used twice.
    SandboxId
}
text_type! {
    /// The name of a sandbox or a snapshot. Unique per owner.
    Name
}

impl Identity {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if text.is_empty() || text.len() > MAX_IDENTITY_BYTES || text.contains(char::is_control) {
            let rule =
                format!("must have 1 to {MAX_IDENTITY_BYTES} bytes and no control character");
            return Err(Failure::invalid("identity", rule));
        }
        Ok(Self(text.into()))
    }
}

impl SandboxId {
    pub fn random() -> Self {
        Self(hex::encode(rand::random::<[u8; ID_BYTES]>()).into())
    }

    pub fn from_digest(digest: &[u8; 32]) -> Self {
        Self(hex::encode(&digest[..ID_BYTES]).into())
    }

    /// Derived, so that all controllers agree on it. Stored sandboxes depend on this form.
    pub fn of_service(&self, name: &str) -> Self {
        Self::from_digest(&Sha256::digest(format!("{self}/{name}")).into())
    }

    /// Checks only the form. An unknown id then fails as "not found", like a destroyed sandbox's.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if !is_plain_name(text) {
            let problem = format!("{text:?} is not an id: give the `id` of a sandbox");
            return Err(Failure::invalid("sandbox_id", problem));
        }
        Ok(Self(text.into()))
    }

    pub fn not_found(&self) -> Failure {
        let message = format!(
            "sandbox {self} does not exist: it was destroyed, or is not yours. Create a new one"
        );
        Failure::new(ErrorReason::SandboxNotFound, message).with("sandbox_id", self)
    }
}

impl Name {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if !is_plain_name(text) {
            let problem = format!(
                "{text:?} is not a name: use up to {MAX_NAME_BYTES} of A-Z a-z 0-9 _ . - \
                 and begin with a letter or digit"
            );
            return Err(Failure::invalid("name", problem));
        }
        Ok(Self(text.into()))
    }

    /// For a request's field, which is empty if it was left out.
    pub fn parse_optional(text: &str) -> Result<Option<Self>, Failure> {
        (!text.is_empty()).then(|| Self::parse(text)).transpose()
    }

    pub fn generate(seed: &[u8; 32]) -> Self {
        Self(format!("{GENERATED_PREFIX}{}", hex::encode(&seed[..GENERATED_BYTES])).into())
    }

    /// Goes by the name's form. A flag in the record would not do, since a pool's sandbox gets its
    /// name after the record was written.
    pub fn is_generated(&self) -> bool {
        self.0.strip_prefix(GENERATED_PREFIX).is_some_and(|rest| {
            rest.len() == 2 * GENERATED_BYTES && rest.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    }
}

fn is_plain_name(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Whose sandboxes a call can see. All other sandboxes look absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Owner(Identity),
}

impl Scope {
    pub fn includes(&self, owner: &Identity) -> bool {
        match self {
            Self::All => true,
            Self::Owner(identity) => identity == owner,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_path_of_an_engine_request() {
        for bad in ["", "../images", "a/b", "a?b", "-a", ".", "a b", "é", &"a".repeat(64)] {
            assert!(Name::parse(bad).is_err(), "{bad:?}");
            assert!(SandboxId::parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_the_generated_form_counts_as_generated() {
        assert!(Name::generate(&[0xab; 32]).is_generated());
        for chosen in ["sandbox-1", "sandbox-abababababababag", "box-abababababababab"] {
            assert!(!Name::parse(chosen).unwrap().is_generated(), "{chosen}");
        }
    }
}
