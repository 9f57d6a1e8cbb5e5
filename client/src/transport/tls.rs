//! Makes one mutually authenticated connection, and explains why it could not.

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
        "the server answers in plaintext, so it is no Sandgate controller. Check `endpoint` in \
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

pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = read_text(path).map_err(|error| unusable(path, error))?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(path, "it holds no PEM certificate")),
    }
}

pub(super) fn client_config(config: &Config) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(&config.ca)? {
        roots.add(certificate).map_err(|error| unusable(&config.ca, error))?;
    }
    let chain = read_certificates(&config.cert)?;
    let key = read_text(&config.key).map_err(|error| unusable(&config.key, error))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| unusable(&config.key, "it holds no unencrypted PEM private key"))?;
    #[allow(deprecated, reason = "the controller uses ring, which builds with no more than cc")]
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
    Ok(tls)
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> Error {
    let problem = format!(
        "{problem}. Correct its path in client.toml, or get new files with `sandgate-controller \
         issue`"
    );
    Error::Config { path: path.to_owned(), problem }
}

/// Reads the certificates anew, so that a long-lived client picks up renewed ones.
pub(super) async fn connect(config: &Config) -> Result<TlsStream<TcpStream>> {
    let connector = TlsConnector::from(Arc::new(client_config(config)?));
    let name = ServerName::try_from(config.server_name.clone()).map_err(|_| Error::Tls {
        endpoint: config.endpoint.clone(),
        fault: TlsFault::Other(format!("{:?} is no host name or address", config.server_name)),
    })?;
    let handshake = async {
        let tcp = TcpStream::connect(&config.endpoint).await?;
        tcp.set_nodelay(true)?;
        connector.connect(name, tcp).await
    };
    let outcome = timeout(CONNECT_TIMEOUT, handshake).await.unwrap_or_else(|_| {
        Err(io::Error::other(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs())))
    });
    outcome.map_err(|error| explain(config, &error))
}

fn explain(config: &Config, error: &io::Error) -> Error {
    let endpoint = config.endpoint.clone();
    if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return Error::Tls { endpoint, fault: fault_of(error, &config.server_name) };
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

fn fault_of(error: &rustls::Error, server_name: &str) -> TlsFault {
    use CertificateError as Bad;
    match error {
        rustls::Error::InvalidMessage(_) => TlsFault::Plaintext,
        rustls::Error::InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature) => {
            TlsFault::ForeignServer
        }
        rustls::Error::InvalidCertificate(
            Bad::Expired
            | Bad::ExpiredContext { .. }
            | Bad::NotValidYet
            | Bad::NotValidYetContext { .. },
        ) => TlsFault::ExpiredServer,
        rustls::Error::InvalidCertificate(
            Bad::NotValidForName | Bad::NotValidForNameContext { .. },
        ) => TlsFault::WrongName(server_name.to_owned()),
        other => TlsFault::Other(other.to_string()),
    }
}
