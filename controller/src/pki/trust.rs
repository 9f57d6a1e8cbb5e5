//! The server's side of TLS, and the verification of a client's certificate.
//!
//! The certificate chain is verified right after the handshake, not during it. A TLS 1.3 client
//! has finished its handshake before the server sees its certificate. So gRPC libraries report a
//! TLS alert as a closed socket and retry, and the user never learns that, say, the certificate
//! has expired. Finishing the handshake lets the server send the reason as a gRPC status.
//!
//! The check cannot be skipped. The TLS config is private to this file, [`Trust::accept`] is the
//! only way to use it, and the API needs a [`VerifiedClient`], which only this file can make.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use humantime::format_rfc3339_seconds as timestamp;
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Error, Rejection,
    certificate::{Certificate, CertificateId},
};
use crate::model::Identity;

#[allow(deprecated, reason = "the engine's and Kubernetes' clients use ring too")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A PEM file's contents, and its path for error messages.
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

/// A client that has proved that it holds the key of a trusted certificate.
#[derive(Clone)]
pub struct VerifiedClient {
    identity: Identity,
    certificate: CertificateId,
    expires_at: SystemTime,
    chain: Vec<CertificateDer<'static>>,
}

impl VerifiedClient {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn certificate(&self) -> &CertificateId {
        &self.certificate
    }

    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }
}

/// A TLS stream, and the verified client at its other end.
pub struct VerifiedStream<S> {
    stream: TlsStream<S>,
    client: VerifiedClient,
}

impl<S> VerifiedStream<S> {
    pub fn client(&self) -> &VerifiedClient {
        &self.client
    }

    pub fn into_parts(self) -> (TlsStream<S>, VerifiedClient) {
        (self.stream, self.client)
    }
}

/// The result of a completed handshake.
pub enum Handshake<S> {
    Verified(VerifiedStream<S>),
    /// The stream is only for telling the client why it is rejected.
    Rejected(TlsStream<S>, Rejection),
}

/// The server's certificate and key, and the CAs whose clients it accepts.
pub struct Trust {
    tls: Arc<ServerConfig>,
    verifier: Arc<dyn ClientCertVerifier>,
    own: Certificate,
}

impl Trust {
    /// Serves with `cert` and `key`, and accepts the clients of the CAs in `ca`.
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
            .with_client_cert_verifier(Arc::new(KeyPossessionVerifier(verifier.clone())))
            .with_single_cert(chain, key.key()?)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => Error::unusable(
                    key.path,
                    format!("it is not the key of {}", cert.path.display()),
                ),
                rustls::Error::InvalidCertificate(_) => Error::unusable(cert.path, error),
                _ => Error::unusable(key.path, error),
            })?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        // No resumption: connections are long-lived, and each must prove that it holds its key.
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        Ok(Self { tls: Arc::new(tls), verifier, own })
    }

    /// Runs the TLS handshake, and then verifies the client's certificate.
    pub async fn accept<S>(&self, socket: S) -> io::Result<Handshake<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let stream = TlsAcceptor::from(self.tls.clone()).accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        Ok(match self.verify_chain(&chain, SystemTime::now()) {
            Ok((identity, Certificate { id: certificate, not_after: expires_at, .. })) => {
                let client = VerifiedClient { identity, certificate, expires_at, chain };
                Handshake::Verified(VerifiedStream { stream, client })
            }
            Err(rejection) => Handshake::Rejected(stream, rejection),
        })
    }

    /// Checks a client that was accepted before the certificates were reloaded.
    pub fn reverify(&self, client: &VerifiedClient) -> Result<(), Rejection> {
        self.verify_chain(&client.chain, SystemTime::now()).map(drop)
    }

    /// When the server's own certificate expires.
    pub fn expires_at(&self) -> SystemTime {
        self.own.not_after
    }

    /// Returns the identity that `chain` names, and its certificate.
    pub(super) fn verify_chain(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<(Identity, Certificate), Rejection> {
        let (leaf, intermediates) = chain.split_first().ok_or(Rejection::NoCertificate)?;
        ParsedCertificate::try_from(leaf).map_err(|error| Rejection::from_verifier(error, ""))?;
        let client =
            Certificate::from_der(leaf).ok_or(Rejection::BadCertificate("malformed".to_owned()))?;
        let now = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap_or_default());
        if let Err(error) = self.verifier.verify_client_cert(leaf, intermediates, now) {
            return Err(Rejection::from_verifier(error, &client.issuer));
        }
        // An operator's server certificate often states no purpose, and would pass as a client's.
        if client.public_key == self.own.public_key {
            return Err(Rejection::WrongPurpose);
        }
        Ok((client.identity.clone().map_err(Rejection::NoIdentity)?, client))
    }
}

/// Checks only the handshake's signature. `Trust::accept` verifies the chain.
#[derive(Debug)]
struct KeyPossessionVerifier(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for KeyPossessionVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// Empty. Given hints, a client would withhold a certificate from another CA, and would then
    /// get the misleading error that it presented no certificate.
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
        verify_if_parsable(certificate, || {
            self.0.verify_tls12_signature(message, certificate, signature)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_if_parsable(certificate, || {
            self.0.verify_tls13_signature(message, certificate, signature)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

/// Lets the handshake finish with a certificate that cannot be parsed. That is safe because
/// `Trust::verify_chain` starts with the same parse, and rejects the certificate with a reason.
/// The common case is X.509 version 1, which older releases of `openssl x509 -req` make.
fn verify_if_parsable(
    certificate: &CertificateDer<'_>,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    match ParsedCertificate::try_from(certificate) {
        Ok(_) => verify(),
        Err(_) => Ok(HandshakeSignatureValid::assertion()),
    }
}
