//! The value of a secret.

use std::fmt;

const MAX_BYTES: usize = 8 << 10;

/// Text that can stand in an HTTP header. It has no `Display` and no `Serialize`, so that only a
/// call of `expose` can put it anywhere.
#[derive(Clone)]
pub struct SecretValue(String);

impl SecretValue {
    /// The error follows "the value", and never quotes it.
    pub fn parse(text: String) -> Result<Self, String> {
        if text.is_empty() || text.len() > MAX_BYTES {
            return Err(format!("must have 1 to {MAX_BYTES} bytes"));
        }
        if text.contains(char::is_control) {
            return Err("has a line break or another control character, which a header cannot \
                        hold: remove it"
                .to_owned());
        }
        Ok(Self(text))
    }

    pub fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SecretValue").finish_non_exhaustive()
    }
}
