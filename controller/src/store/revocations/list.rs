//! The stored form of one identity's revocations. Times are in seconds since the epoch.

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevocationList {
    version: u32,
    pub revoked_by: String,
    pub entries: Vec<Revocation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub id: String,
    pub at: u64,
    pub what: Revoked,
    /// Set if a token's holder revoked it: the first token of that holder's chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Revoked {
    /// `issuer` is empty if only the id was given.
    Token {
        id: String,
        issuer: String,
        expiry: u64,
    },
    /// A token of a release that recorded no ancestors. Any of its issuer's other such tokens for
    /// the sandbox that expire no later may have been delegated from it.
    UntracedToken {
        id: String,
        issuer: String,
        sandbox: String,
        expiry: u64,
    },
    Key {
        identity: String,
        key_id: String,
    },
    /// The certificates that were issued, and the sandboxes that were created, until `at`.
    Identity {
        identity: String,
    },
}

impl Revoked {
    /// None for certificates: one with the same key or identity may last any time.
    pub fn expiry(&self) -> Option<u64> {
        match self {
            Self::Token { expiry, .. } | Self::UntracedToken { expiry, .. } => Some(*expiry),
            Self::Key { .. } | Self::Identity { .. } => None,
        }
    }
}

impl RevocationList {
    pub fn new(revoked_by: &str) -> Self {
        Self { version: VERSION, revoked_by: revoked_by.to_owned(), entries: Vec::new() }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a list is plain data")
    }

    /// None if the text is damaged, or of a later release.
    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|list: &Self| list.version == VERSION)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;

    const STORED: &str = concat!(
        r#"{"version":1,"revoked_by":"admin","entries":["#,
        r#"{"id":"a","at":1,"what":{"token":{"id":"1f-9","issuer":"ci","expiry":9}},"holder":"2e-9"},"#,
        r#"{"id":"b","at":2,"what":{"untraced_token":{"id":"3d","issuer":"ci","sandbox":"5a","expiry":9}}},"#,
        r#"{"id":"c","at":3,"what":{"key":{"identity":"ci","key_id":"4c"}}},"#,
        r#"{"id":"d","at":4,"what":{"identity":{"identity":"ci"}}}]}"#,
    );

    #[test]
    fn version_1_is_read_whole() {
        assert_eq!(RevocationList::decode(STORED).unwrap().encode(), STORED);
    }

    #[test]
    fn a_later_version_or_kind_is_never_read_in_part() {
        assert_eq!(RevocationList::decode(&STORED.replace("n\":1", "n\":2")), None);
        assert_eq!(RevocationList::decode(&STORED.replace("\"key\"", "\"group\"")), None);
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_list_that_is_cut_short_is_unreadable(at: Index) {
            prop_assert_eq!(RevocationList::decode(&STORED[..at.index(STORED.len())]), None);
        }
    }
}
