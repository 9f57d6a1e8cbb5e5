//! The roots by which the controller verifies a secret's host: the system's, or `SSL_CERT_FILE`.

use std::{env, sync::Arc};

use rustls::{ClientConfig, RootCertStore, client::Resumption, pki_types::CertificateDer};
use tokio_rustls::TlsConnector;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::HTTP_1_1;

pub struct Roots {
    pub connector: TlsConnector,
    pub pem: String,
}

impl Roots {
    pub(super) fn load() -> Self {
        let found = rustls_native_certs::load_native_certs();
        for error in &found.errors {
            tracing::warn!(%error, "root certificates not read");
        }
        let is_chosen =
            ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(env::var_os).iter().any(Option::is_some);
        let roots = or_built_in(found.certs, is_chosen);
        let blocks: Vec<_> =
            roots.iter().map(|root| pem::Pem::new("CERTIFICATE", root.to_vec())).collect();
        let mut store = RootCertStore::empty();
        if store.add_parsable_certificates(roots).0 == 0 {
            tracing::warn!("no root certificate for the secrets' hosts: check SSL_CERT_FILE");
        }
        let mut config = ClientConfig::builder_with_provider(crate::pki::crypto_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_root_certificates(store)
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1_1.into()];
        // One owner's sandbox must not continue the session of another's.
        config.resumption = Resumption::disabled();
        Self { connector: Arc::new(config).into(), pem: pem::encode_many(&blocks) }
    }
}

/// The controller's own image has no roots. An operator who chose some never gets others, even if
/// the chosen ones cannot be read.
fn or_built_in(
    found: Vec<CertificateDer<'static>>,
    is_chosen: bool,
) -> Vec<CertificateDer<'static>> {
    if found.is_empty() && !is_chosen { TLS_SERVER_ROOT_CERTS.to_vec() } else { found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_roots_are_only_for_a_system_that_has_none() {
        let own = vec![CertificateDer::from(vec![1])];
        assert_eq!(or_built_in(own.clone(), false), own);
        assert!(or_built_in(Vec::new(), true).is_empty());
        let built_in = or_built_in(Vec::new(), false);
        assert!(RootCertStore::empty().add_parsable_certificates(built_in).0 > 50);
    }
}
