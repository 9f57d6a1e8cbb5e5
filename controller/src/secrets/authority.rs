//! The CA that signs for the secrets' hosts. Only sandboxes trust it, and mutual TLS has another.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_ED25519, PublicKeyData,
    SignatureAlgorithm, SigningKey,
};
use ring::signature::{Ed25519KeyPair, KeyPair as _};
use rustls::{ServerConfig, server::NoServerSessionStorage};
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

use super::HTTP_1_1;
use crate::model::Installation;

/// A host's certificate is made for one connection. This margin covers a wrong clock in a sandbox.
const VALID_AROUND_NOW: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Authority {
    /// The same for every controller of an installation.
    pub pem: String,
    issuer: Issuer<'static, DerivedKey>,
    host_key: KeyPair,
}

/// Ed25519, since that is the kind of key that ring can make from a seed.
struct DerivedKey(Ed25519KeyPair);

impl PublicKeyData for DerivedKey {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}

impl SigningKey for DerivedKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(self.0.sign(message).as_ref().to_vec())
    }
}

impl Authority {
    pub(super) fn new(installation: &Installation) -> Self {
        let seed = installation.derive("secrets CA", &[]);
        let key = DerivedKey(Ed25519KeyPair::from_seed_unchecked(&seed).expect("it has 32 bytes"));
        // rcgen's default dates are fixed and centuries apart, so this certificate never changes.
        let mut params = CertificateParams::default();
        let name = format!("Sandgate secrets CA {}", hex::encode(&key.der_bytes()[..6]));
        params.distinguished_name = common_name(&name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self {
            pem: params.self_signed(&key).expect("the parameters are valid").pem(),
            issuer: Issuer::new(params, key),
            host_key: KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
                .expect("the system has an RNG"),
        }
    }

    /// Ends a workload's TLS in the name of `host`, which is a name or an address.
    pub fn acceptor(&self, host: &str) -> Result<TlsAcceptor, BoxError> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name = common_name("Sandgate proxy");
        params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
        params.not_before = (SystemTime::now() - VALID_AROUND_NOW).into();
        params.not_after = (SystemTime::now() + VALID_AROUND_NOW).into();
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&self.host_key, &self.issuer)?;

        let mut config = ServerConfig::builder_with_provider(crate::pki::crypto_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.into()],
                self.host_key.serialize_der().try_into()?,
            )?;
        config.alpn_protocols = vec![HTTP_1_1.into()];
        // This configuration serves one connection, so no session could be resumed.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn common_name(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_depends_only_on_the_installations_key() {
        let pem = |key| Authority::new(&Installation::new([key; 32])).pem;
        assert_eq!(pem(7), pem(7));
        assert_ne!(pem(7), pem(8));
    }
}
