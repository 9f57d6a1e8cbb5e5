//! What Sandgate reads from a certificate.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha2::{Digest, Sha256};
use x509_parser::{extensions::GeneralName, prelude::X509Certificate, time::ASN1Time};

use crate::model::Identity;

/// The built-in CA's certificates start this much in the past, for machines whose clocks lag.
pub const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);
pub const BUILT_IN_CA_NAME: &str = "Sandgate CA";

const KEY_ID_BYTES: usize = 16;

/// What a revocation knows a certificate by. It is the key that leaks, and a renewal may keep the
/// key, so neither the serial number nor the certificate's hash would do.
#[derive(Clone, Debug, PartialEq)]
pub struct CertificateId {
    /// The start of the SHA-256 of the SubjectPublicKeyInfo, in hex.
    pub key_id: Arc<str>,
    /// In seconds since the epoch. For another CA than the built-in one, the start of its validity.
    pub issued_at: u64,
}

pub struct Certificate {
    pub id: CertificateId,
    /// The error says why the certificate names no identity.
    pub identity: Result<Identity, String>,
    pub issuer: String,
    pub is_ca: bool,
    pub public_key: Vec<u8>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let (issuer, not_before) =
            (parsed.issuer().to_string(), system_time(parsed.validity().not_before));
        let is_built_in = issuer.starts_with(&format!("CN={BUILT_IN_CA_NAME} "));
        let issued_at = if is_built_in { not_before + CLOCK_SKEW } else { not_before };
        let id = CertificateId {
            key_id: hex::encode(&Sha256::digest(parsed.public_key().raw)[..KEY_ID_BYTES]).into(),
            issued_at: issued_at.duration_since(UNIX_EPOCH).ok()?.as_secs(),
        };
        Some(Self {
            id,
            identity: identity(&parsed),
            issuer,
            is_ca: parsed.is_ca(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            not_before,
            not_after: system_time(parsed.validity().not_after),
        })
    }

    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(pem).ok()?)
    }
}

/// Reads the first certificate of a PEM file that a caller wants revoked. The error has a remedy.
pub fn identify_certificate(pem: &str) -> Result<(Identity, CertificateId), String> {
    let der = CertificateDer::from_pem_slice(pem.trim_start_matches('\u{feff}').as_bytes()).ok();
    let found = der.as_ref().and_then(|der| Certificate::from_der(der));
    let found = found.ok_or("it holds no certificate in PEM form: give the client's cert.pem")?;
    if found.is_ca {
        return Err(
            "it is a CA's: give the client's cert.pem, or remove the CA from `tls.ca`".into()
        );
    }
    let identity = found.identity.map_err(|problem| format!("it names no identity: {problem}"))?;
    Ok((identity, found.id))
}

/// Also takes the whole hash, in either case and with colons, as `openssl` may print it.
pub fn parse_key_id(text: &str) -> Option<String> {
    let hash = hex::decode(text.trim().replace(':', "")).ok()?;
    matches!(hash.len(), KEY_ID_BYTES | 32).then(|| hex::encode(&hash[..KEY_ID_BYTES]))
}

/// The first URI SAN, else the first DNS SAN, else the CN. If that name is not a valid
/// identity it is an error, because falling back to the next name could give another identity.
fn identity(certificate: &X509Certificate<'_>) -> Result<Identity, String> {
    let extension = certificate.subject_alternative_name().map_err(|error| error.to_string())?;
    let names = extension.map_or(&[][..], |extension| &extension.value.general_names);
    if names.iter().any(|name| matches!(name, GeneralName::Invalid(..))) {
        return Err("one of its alternative names is malformed".to_owned());
    }
    let uri = names.iter().find_map(|name| match name {
        GeneralName::URI(uri) => Some(*uri),
        _ => None,
    });
    let dns = names.iter().find_map(|name| match name {
        GeneralName::DNSName(dns) => Some(*dns),
        _ => None,
    });
    let common_name = || certificate.subject().iter_common_name().next()?.as_str().ok();
    let name = uri.or(dns).or_else(common_name).ok_or("it has no URI SAN, DNS SAN or CN")?;
    Identity::parse(name).map_err(|failure| failure.message)
}

fn system_time(time: ASN1Time) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_only_a_key_id_or_a_whole_hash_names_a_key(
            bytes in vec(any::<u8>(), 0..34),
            separator in ":?",
        ) {
            let text = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02X}")));
            let is_whole = [KEY_ID_BYTES, 32].contains(&bytes.len());
            let expected = is_whole.then(|| hex::encode(&bytes[..KEY_ID_BYTES]));
            prop_assert_eq!(parse_key_id(&text.join(separator.as_str())), expected);
        }
    }
}
