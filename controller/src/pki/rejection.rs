//! The reasons to reject a client's certificate.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use humantime::format_rfc3339_seconds as timestamp;
use rustls::{CertificateError, pki_types::UnixTime};

/// The message is sent to the client, and logged.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error(
        "the client presented no certificate; get one with `sandgate-controller issue NAME \
         --out DIR`, and use the cert and key that its client.toml names"
    )]
    NoCertificate,
    #[error("the client certificate expired at {}; get a new one", timestamp(*.0))]
    Expired(SystemTime),
    #[error(
        "the client certificate is not valid before {}; check the clocks of the controller and \
         of the CA",
        timestamp(*.0)
    )]
    NotYetValid(SystemTime),
    #[error(
        "the client certificate was issued by {0:?}, a CA that this controller does not trust; \
         check the endpoint, or get a certificate from this controller's CA"
    )]
    UnknownIssuer(String),
    #[error(
        "the certificate is a server's, or otherwise not for client authentication; use a \
         client certificate"
    )]
    WrongPurpose,
    #[error("the client certificate names no identity: {0}")]
    NoIdentity(String),
    #[error(
        "the client certificate cannot be verified ({0}); it must be an X.509 version 3 \
         certificate, and not a CA's"
    )]
    BadCertificate(String),
}

impl Rejection {
    /// A stable name, for programs and metrics.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NoCertificate => "no_certificate",
            Self::Expired(_) => "expired",
            Self::NotYetValid(_) => "not_yet_valid",
            Self::UnknownIssuer(_) => "unknown_issuer",
            Self::WrongPurpose => "wrong_purpose",
            Self::NoIdentity(_) => "no_identity",
            Self::BadCertificate(_) => "bad_certificate",
        }
    }

    /// Translates the error from verifying a certificate that names `issuer` as its CA.
    pub(super) fn from_verifier(error: rustls::Error, issuer: &str) -> Self {
        use CertificateError::*;
        let at = |time: UnixTime| UNIX_EPOCH + Duration::from_secs(time.as_secs());
        let rustls::Error::InvalidCertificate(problem) = &error else {
            return Self::BadCertificate(error.to_string());
        };
        match problem {
            ExpiredContext { not_after, .. } => Self::Expired(at(*not_after)),
            NotValidYetContext { not_before, .. } => Self::NotYetValid(at(*not_before)),
            // A bad signature usually means another CA with the same name.
            UnknownIssuer | BadSignature => Self::UnknownIssuer(issuer.chars().take(200).collect()),
            InvalidPurpose | InvalidPurposeContext { .. } => Self::WrongPurpose,
            Other(cause) => Self::BadCertificate(cause.to_string()),
            _ => Self::BadCertificate(error.to_string()),
        }
    }
}
