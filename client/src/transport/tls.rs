//! Makes a connection with mutual TLS, and explains its failures.

use std::{io, path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{Config, Error, Result, config::read_text, limits::CONNECT_TIMEOUT};

/// Why this client does not accept the server. When the controller does not accept the client,
/// the call fails with the reason `Unauthenticated` and the metadata `cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsFault {
    #[error(
        "the server answers in plaintext, so it is not a Sandgate controller. Check `endpoint` in \
         client.toml"
    )]
    Plaintext,
    #[error(
        "the controller's certificate is not signed by this client's CA. Point `ca` in \
         client.toml at the controller's CA, or use a client.toml that this controller issued"
    )]
    ForeignServer,
    #[error(
        "the controller's certificate has expired or is not valid yet. Check this machine's \
         clock, or renew the certificate"
    )]
    ExpiredServer,
    #[error(
        "the controller's certificate does not hold the name {0:?}. Start the controller with \
         `--san {0}`, or set `server_name` in client.toml"
    )]
    WrongName(String),
    #[error("{0}. Check `endpoint`, `server_name` and `ca` in client.toml")]
    Other(String),
}

/// The content of the three files that a [`Config`] names.
#[derive(PartialEq)]
pub(super) struct PemFiles {
    ca: String,
    cert: String,
    key: String,
}

impl PemFiles {
    pub fn read(config: &Config) -> Result<Self> {
        let Config { ca, cert, key, .. } = config;
        Ok(Self { ca: read_pem(ca)?, cert: read_pem(cert)?, key: read_pem(key)? })
    }
}

/// Leaves out the key.
impl std::fmt::Debug for PemFiles {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PemFiles").finish_non_exhaustive()
    }
}

pub(crate) fn read_pem(path: &Path) -> Result<String> {
    read_text(path).map_err(|error| unusable(path, error))
}

pub(crate) fn parse_certificates(path: &Path, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(path, "it holds no PEM certificate")),
    }
}

pub(super) struct Connector {
    config: Config,
    tls: TlsConnector,
}

impl Connector {
    pub fn new(config: &Config, files: &PemFiles) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in parse_certificates(&config.ca, &files.ca)? {
            roots.add(certificate).map_err(|error| unusable(&config.ca, error))?;
        }
        let chain = parse_certificates(&config.cert, &files.cert)?;
        let key = PrivateKeyDer::from_pem_slice(files.key.as_bytes())
            .map_err(|_| unusable(&config.key, "it holds no unencrypted PEM private key"))?;
        #[allow(deprecated, reason = "the controller uses ring, which needs only a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .map_err(|error| {
                let certificate = config.cert.display();
                unusable(&config.key, format!("it is not the key of {certificate} ({error})"))
            })?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { config: config.clone(), tls: Arc::new(tls).into() })
    }

    pub async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let Config { endpoint, server_name, .. } = &self.config;
        let name = ServerName::try_from(server_name.clone()).map_err(|_| Error::Tls {
            endpoint: endpoint.clone(),
            fault: TlsFault::Other(format!("{server_name:?} is not a host name or an address")),
        })?;
        let handshake = async {
            let tcp = TcpStream::connect(endpoint).await?;
            tcp.set_nodelay(true)?;
            self.tls.connect(name, tcp).await
        };
        let outcome = timeout(CONNECT_TIMEOUT, handshake).await.unwrap_or_else(|_| {
            Err(io::Error::other(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs())))
        });
        outcome.map_err(|error| connect_error(&self.config, &error))
    }
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> Error {
    let problem = format!(
        "{problem}. Correct its path in client.toml, or get new files with `sandgate-controller \
         issue`"
    );
    Error::Config { path: path.to_owned(), problem }
}

fn connect_error(config: &Config, error: &io::Error) -> Error {
    let endpoint = config.endpoint.clone();
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return Error::Tls { endpoint, fault: tls_fault(error, &config.server_name) };
    }
    let cause = match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            "it hung up during the TLS handshake, as a plaintext server or a full controller does"
                .to_owned()
        }
        _ => error.to_string(),
    };
    Error::Unreachable { endpoint, cause }
}

fn tls_fault(error: &rustls::Error, server_name: &str) -> TlsFault {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidMessage(_) => TlsFault::Plaintext,
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => TlsFault::ForeignServer,
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ) => TlsFault::ExpiredServer,
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            TlsFault::WrongName(server_name.to_owned())
        }
        other => TlsFault::Other(other.to_string()),
    }
}
