//! Against a TLS server on loopback, which gives the statuses that an API server documents.

use std::{
    convert::Infallible,
    fs,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::pki::crypto_provider;

struct Cluster {
    client: Client,
    directory: TempDir,
    users: [CertifiedKey<KeyPair>; 2],
    requests: Arc<AtomicU32>,
}

impl Cluster {
    /// `answer` gets the number of earlier requests, and the index of the caller's certificate.
    async fn start(answer: fn(u32, usize) -> u16) -> Self {
        let [server, first, second] = ["127.0.0.1", "first", "second"]
            .map(|name| generate_simple_self_signed([name.into()]).unwrap());
        let users = [first, second];
        let known = users.each_ref().map(|user| user.cert.der().clone());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(known.clone());
        // As the controller's `main` does, for kube.
        let _ = crypto_provider().install_default();
        let provider = Arc::new(crypto_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicU32::new(0));
        let counter = requests.clone();
        tokio::spawn(async move {
            loop {
                let stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
                let presented = &stream.get_ref().1.peer_certificates().unwrap()[0];
                let user = known.iter().position(|known| known == presented).unwrap();
                let counter = counter.clone();
                let serve = service_fn(move |_| {
                    let reply =
                        Response::builder().status(answer(counter.fetch_add(1, SeqCst), user));
                    async { Ok::<_, Infallible>(reply.body(Full::<Bytes>::default()).unwrap()) }
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), serve));
            }
        });

        let directory = TempDir::new().unwrap();
        issue(&directory, &users[0]);
        let mut config = Config::new(url.parse().unwrap());
        config.root_cert = Some(vec![server.cert.der().to_vec()]);
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "cat",
            "args": [directory.path().join("credential")],
            "interactiveMode": "Never",
        });
        config.auth_info = serde_json::from_value(json!({"exec": plugin})).unwrap();
        Self { client: client(config).unwrap(), directory, users, requests }
    }

    /// The status that the caller gets, and the number of requests that the server has seen.
    async fn get(&self) -> (u16, u32) {
        let request = Request::get("/version").body(Body::empty()).unwrap();
        let reply = self.client.send(request).await.unwrap();
        (reply.status().as_u16(), self.requests.load(SeqCst))
    }
}

fn issue(directory: &TempDir, user: &CertifiedKey<KeyPair>) {
    let status = json!({
        "clientCertificateData": user.cert.pem(),
        "clientKeyData": user.signing_key.serialize_pem(),
    });
    fs::write(directory.path().join("credential"), json!({"status": status}).to_string()).unwrap();
}

#[tokio::test]
async fn a_busy_server_is_asked_again() {
    let cluster = Cluster::start(|earlier, _| [429, 503, 504, 200][earlier as usize]).await;
    assert_eq!(cluster.get().await, (200, 4));
}

#[tokio::test]
async fn the_caller_learns_that_a_server_stays_busy() {
    assert_eq!(Cluster::start(|_, _| 429).await.get().await, (429, MAX_RETRIES + 1));
}

#[tokio::test]
async fn a_plugins_certificate_is_renewed_once_it_is_refused() {
    let cluster = Cluster::start(|earlier, user| if earlier > 0 && user == 0 { 401 } else { 200 });
    let cluster = cluster.await;
    assert_eq!(cluster.get().await, (200, 1));
    issue(&cluster.directory, &cluster.users[1]);
    assert_eq!(cluster.get().await, (200, 3));
    assert_eq!(cluster.get().await, (200, 4));
}

#[tokio::test]
async fn a_refusal_stands_if_the_renewal_fails_or_does_not_help() {
    assert_eq!(Cluster::start(|_, _| 401).await.get().await, (401, 2));
    let cluster = Cluster::start(|_, _| 401).await;
    fs::remove_file(cluster.directory.path().join("credential")).unwrap();
    assert_eq!(cluster.get().await, (401, 1));
}
