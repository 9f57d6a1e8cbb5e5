//! Encrypts a caller's value for the store.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::Secrets;
use crate::{
    model::{SandboxId, SecretValue},
    spec::{Secret, SecretSource},
    store::{SecretRecord, StoredValue},
};

impl Secrets {
    pub fn seal(&self, sandbox: &SandboxId, variable: &str, secret: &Secret) -> SecretRecord {
        let hosts: Vec<_> = secret.hosts.iter().map(ToString::to_string).collect();
        let headers = secret.headers.clone();
        let value = match &secret.source {
            SecretSource::Named(name) => StoredValue::Named(name.clone()),
            SecretSource::Value(value) => {
                let (nonce, mut sealed): ([u8; NONCE_LEN], _) =
                    (rand::random(), value.expose().to_vec());
                (self.key(sandbox))
                    .seal_in_place_append_tag(
                        Nonce::assume_unique_for_key(nonce),
                        binding(variable, &hosts, &headers),
                        &mut sealed,
                    )
                    .expect("a value is far shorter than the cipher's limit");
                StoredValue::Sealed(BASE64_STANDARD.encode([&nonce[..], &sealed].concat()))
            }
        };
        SecretRecord { value, hosts, headers }
    }

    /// None unless [`Secrets::seal`] made exactly this record, for this sandbox and variable.
    pub fn unseal(
        &self,
        sandbox: &SandboxId,
        variable: &str,
        secret: &SecretRecord,
    ) -> Option<SecretValue> {
        let StoredValue::Sealed(text) = &secret.value else { return None };
        let mut bytes = BASE64_STANDARD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let binding = binding(variable, &secret.hosts, &secret.headers);
        let value = self.key(sandbox).open_in_place(nonce, binding, sealed).ok()?;
        SecretValue::parse(String::from_utf8(value.to_vec()).ok()?).ok()
    }

    fn key(&self, sandbox: &SandboxId) -> LessSafeKey {
        let key = self.installation.derive("secret sealing", &[sandbox.as_str().as_bytes()]);
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("the key has 32 bytes"))
    }
}

/// Someone who can edit the store, and has no key, cannot send the value to another place.
fn binding(variable: &str, hosts: &[String], headers: &[String]) -> Aad<Vec<u8>> {
    Aad::from(serde_json::to_vec(&(variable, hosts, headers)).expect("text serialises"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{HostPattern, Installation};

    fn secrets(key: u8) -> Secrets {
        Secrets::new(&Installation::new([key; 32]))
    }

    fn sandbox() -> SandboxId {
        SandboxId::parse("0123456789abcdef01234567").unwrap()
    }

    fn sealed() -> SecretRecord {
        let secret = Secret {
            source: SecretSource::Value(SecretValue::parse("hunter2".into()).unwrap()),
            hosts: vec![HostPattern::parse("a.test").unwrap()],
            headers: vec!["authorization".into()],
            requested: Default::default(),
        };
        secrets(7).seal(&sandbox(), "TOKEN", &secret)
    }

    #[test]
    fn a_stored_value_keeps_opening() {
        let value = StoredValue::Sealed("AAECAwQFBgcICQoLWNIQBiIGQ9qNE3R/FRcglxLDJaMPhnE=".into());
        for record in [sealed(), SecretRecord { value, ..sealed() }] {
            assert_eq!(
                secrets(7).unseal(&sandbox(), "TOKEN", &record).unwrap().expose(),
                b"hunter2"
            );
        }
        assert_ne!(sealed(), sealed());
    }

    #[test]
    fn a_value_opens_only_where_it_was_sealed() {
        let other_host = SecretRecord { hosts: vec!["b.test".into()], ..sealed() };
        let other_header = SecretRecord { headers: vec!["origin".into()], ..sealed() };
        let cut = SecretRecord { value: StoredValue::Sealed("AAAA".into()), ..sealed() };
        for (key, sandbox, variable, record) in [
            (8, sandbox(), "TOKEN", sealed()),
            (7, SandboxId::random(), "TOKEN", sealed()),
            (7, sandbox(), "OTHER", sealed()),
            (7, sandbox(), "TOKEN", other_host),
            (7, sandbox(), "TOKEN", other_header),
            (7, sandbox(), "TOKEN", cut),
        ] {
            assert!(secrets(key).unseal(&sandbox, variable, &record).is_none(), "{record:?}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_changed_or_shortened_value_does_not_open(
            at in proptest::prelude::any::<proptest::sample::Index>(),
            change in 1..=255u8,
        ) {
            let StoredValue::Sealed(text) = sealed().value else { panic!("it is not sealed") };
            let mut bytes = BASE64_STANDARD.decode(text).unwrap();
            let at = at.index(bytes.len());
            let shortened = bytes[..at].to_vec();
            bytes[at] ^= change;
            for damaged in [bytes, shortened] {
                let value = StoredValue::Sealed(BASE64_STANDARD.encode(damaged));
                let record = SecretRecord { value, ..sealed() };
                proptest::prop_assert!(secrets(7).unseal(&sandbox(), "TOKEN", &record).is_none());
            }
        }
    }
}
