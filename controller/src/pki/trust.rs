//! The server's side of TLS, and the judgement of a client's certificate.
//!
//! The two are apart. A TLS 1.3 client has finished its handshake before the server sees its
//! certificate, so gRPC libraries report an alert as a closed socket, and retry. The handshake
//! therefore only proves that the client holds its key; `Trust::identify` then verifies the
//! chain, and its `Rejection` can be put in words.

use std::{
    path::Path,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use humantime::format_rfc3339_seconds as timestamp;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{Error, certificate::Certificate};
use crate::model::Identity;

#[allow(deprecated, reason = "the engine's and Kubernetes' clients use ring too")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A PEM file's contents, with the path to blame.
#[derive(Clone, Copy)]
pub struct Pem<'a> {
    pub path: &'a Path,
    pub contents: &'a [u8],
}

impl<'a> Pem<'a> {
    fn text(self) -> &'a [u8] {
        self.contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.contents)
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>, Error> {
        match CertificateDer::pem_slice_iter(self.text()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => Ok(found),
            _ => Err(Error::unusable(self.path, "it holds no certificate in PEM form")),
        }
    }

    fn key(self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.text()).map_err(|_| {
            Error::unusable(self.path, "it holds no unencrypted private key in PEM form")
        })
    }
}

/// Why a client is not believed.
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
    Bad(String),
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
            Self::Bad(_) => "bad_certificate",
        }
    }
}

pub struct Trust {
    tls: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    own: Certificate,
}

impl Trust {
    /// Serves with `cert` and `key`, and believes the clients of the CAs in `ca`.
    pub fn new(ca: Pem<'_>, cert: Pem<'_>, key: Pem<'_>, now: SystemTime) -> Result<Self, Error> {
        let provider = Arc::new(crypto_provider());
        let mut roots = RootCertStore::empty();
        for root in ca.certificates()? {
            roots.add(root).map_err(|error| Error::unusable(ca.path, error))?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|error| Error::unusable(ca.path, error))?;

        let chain = cert.certificates()?;
        let own = Certificate::from_der(&chain[0])
            .ok_or_else(|| Error::unusable(cert.path, "its certificate is malformed"))?;
        if own.not_after < now {
            let problem = format!("it expired at {}; renew it", timestamp(own.not_after));
            return Err(Error::unusable(cert.path, problem));
        }
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(HoldsItsKey(verifier.clone())))
            .with_single_cert(chain, key.key()?)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => Error::unusable(
                    key.path,
                    format!("it is not the key of {}", cert.path.display()),
                ),
                rustls::Error::InvalidCertificate(_) => Error::unusable(cert.path, error),
                _ => Error::unusable(key.path, error),
            })?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        // No resumption: connections are long-lived, and each proves its key afresh.
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        Ok(Self { tls: Arc::new(tls), verifier, own })
    }

    /// A connection made with this is anonymous until `identify` has accepted its chain.
    pub fn tls(&self) -> Arc<ServerConfig> {
        self.tls.clone()
    }

    /// The end of the server's own certificate.
    pub fn expires_at(&self) -> SystemTime {
        self.own.not_after
    }

    /// Who presented `chain`, and until when its certificate is valid.
    pub fn identify(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<(Identity, SystemTime), Rejection> {
        let (leaf, intermediates) = chain.split_first().ok_or(Rejection::NoCertificate)?;
        ParsedCertificate::try_from(leaf).map_err(bad)?;
        let client = Certificate::from_der(leaf).ok_or(Rejection::Bad("malformed".to_owned()))?;
        let now = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap_or_default());
        if let Err(error) = self.verifier.verify_client_cert(leaf, intermediates, now) {
            return Err(explain(error, client));
        }
        // An operator's certificate often states no purpose, and then serves both.
        if client.public_key == self.own.public_key {
            return Err(Rejection::WrongPurpose);
        }
        Ok((client.identity.map_err(Rejection::NoIdentity)?, client.not_after))
    }
}

fn explain(error: rustls::Error, client: Certificate) -> Rejection {
    use CertificateError::*;
    let at = |time: UnixTime| UNIX_EPOCH + std::time::Duration::from_secs(time.as_secs());
    match error {
        rustls::Error::InvalidCertificate(error) => match error {
            ExpiredContext { not_after, .. } => Rejection::Expired(at(not_after)),
            NotValidYetContext { not_before, .. } => Rejection::NotYetValid(at(not_before)),
            // A bad signature is another CA of the same name.
            UnknownIssuer | BadSignature => {
                Rejection::UnknownIssuer(client.issuer.chars().take(200).collect())
            }
            InvalidPurpose | InvalidPurposeContext { .. } => Rejection::WrongPurpose,
            other => bad(other.into()),
        },
        other => bad(other),
    }
}

fn bad(error: rustls::Error) -> Rejection {
    Rejection::Bad(match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => cause.to_string(),
        other => other.to_string(),
    })
}

/// Checks the handshake's signature, and leaves the chain to `Trust::identify`.
#[derive(Debug)]
struct HoldsItsKey(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for HoldsItsKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// None, since a client that is given hints withholds another CA's certificate, and would
    /// then be told that it has none.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        unless_unreadable(certificate, || {
            self.0.verify_tls12_signature(message, certificate, signature)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        unless_unreadable(certificate, || {
            self.0.verify_tls13_signature(message, certificate, signature)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// `Trust::identify` refuses an unreadable certificate before all else, and can say why. Older
/// releases of `openssl x509 -req` make such ones, of version 1, unless given an extension.
fn unless_unreadable(
    certificate: &CertificateDer<'_>,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    match ParsedCertificate::try_from(certificate) {
        Ok(_) => verify(),
        Err(_) => Ok(HandshakeSignatureValid::assertion()),
    }
}
