//! What Sandgate reads from a certificate.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{extensions::GeneralName, prelude::X509Certificate, time::ASN1Time};

use crate::model::Identity;

pub struct Certificate {
    /// The error says why the certificate names no identity.
    pub identity: Result<Identity, String>,
    pub issuer: String,
    pub public_key: Vec<u8>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Self {
            identity: identity(&parsed),
            issuer: parsed.issuer().to_string(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            not_before: system_time(parsed.validity().not_before),
            not_after: system_time(parsed.validity().not_after),
        })
    }

    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_der(&CertificateDer::from_pem_slice(pem).ok()?)
    }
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
