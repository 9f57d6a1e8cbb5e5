//! The key that the controllers of one installation share, and the values derived from it.

use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;

const ID_BYTES: usize = 6;
const MAX_CHOSEN_ID_BYTES: usize = 63;

#[derive(Clone)]
pub struct Installation {
    key: [u8; 32],
    id: Arc<str>,
}

impl Installation {
    pub fn new(key: [u8; 32]) -> Self {
        let mut installation = Self { key, id: "".into() };
        installation.id = hex::encode(&installation.derive("id", &[])[..ID_BYTES]).into();
        installation
    }

    /// An id becomes part of the names of containers, images and pods.
    pub fn parse_id(text: &str) -> Result<String, &'static str> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        if text.len() > MAX_CHOSEN_ID_BYTES || !text.split('-').all(is_word) {
            return Err("use up to 63 lower-case letters and digits, with single dashes between");
        }
        Ok(text.to_owned())
    }

    /// Replaces the derived id with a configured one, such as the UID of a sidecar's pod.
    pub fn with_id(self, id: &str) -> Self {
        Self { id: id.into(), ..self }
    }

    /// The label value that tells this installation's containers from all others.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A secret or digest for one purpose. Stored sandboxes and tokens depend on the results.
    pub fn derive(&self, purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes any key");
        for part in [purpose.as_bytes()].iter().chain(parts) {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_key_never_changes() {
        assert_eq!(Installation::new([7; 32]).id(), "ef94d101949b");
    }

    #[test]
    fn parts_cannot_run_into_each_other() {
        let installation = Installation::new([7; 32]);
        assert_ne!(
            installation.derive("name", &[b"ab", b"c"]),
            installation.derive("name", &[b"a", b"bc"])
        );
    }
}
