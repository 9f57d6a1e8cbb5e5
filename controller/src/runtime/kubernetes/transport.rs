//! The HTTP client for the API server. It retries a busy server, and renews its credentials.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::{Request, Response, StatusCode};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};

use super::limits::{MAX_RETRIES, MIN_RENEWAL_INTERVAL, REQUEST_TIMEOUT};

const KEEPALIVE: Duration = Duration::from_secs(15);
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub fn client(config: Config) -> kube::Result<Client> {
    let namespace = config.default_namespace.clone();
    let current = ArcSwap::from_pointee(authenticated(&config)?);
    let transport = Arc::new(Transport { config, current, last_renewal: Mutex::default() });
    // For 429, 503 and 504. kube's own policy would outlast a request's deadline, and so hide them.
    let retries = RetryPolicy::new(MIN_BACKOFF, MAX_BACKOFF, MAX_RETRIES, true)
        .expect("the shortest backoff is below the longest");
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new(retries))
        .service_fn(move |request| transport.clone().send(request));
    Ok(Client::new(service, namespace))
}

/// kube renews a token that has an expiry, but reads a client certificate only once.
struct Transport {
    config: Config,
    current: ArcSwap<Client>,
    last_renewal: Mutex<Option<Instant>>,
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let copy = body.try_clone().map(|body| Request::from_parts(head.clone(), body));
        let client = self.current.load_full();
        let result = client.send(Request::from_parts(head, body)).await;
        let is_refused =
            result.as_ref().is_ok_and(|reply| reply.status() == StatusCode::UNAUTHORIZED);
        // A proxy refuses an expired certificate in TLS, which looks like any broken connection.
        // Such a request may have taken effect, so only the next one gains from the renewal.
        if (is_refused || result.is_err())
            && let Some(renewed) = self.renew(&client).await
            && let Some(copy) = copy.filter(|_| is_refused)
        {
            return Ok(renewed.send(copy).await?);
        }
        Ok(result?)
    }

    /// Runs the kubeconfig's plugin, or reads its files, again. None if that fails or is too soon.
    async fn renew(&self, failed: &Arc<Client>) -> Option<Arc<Client>> {
        let mut last_renewal = self.last_renewal.lock().await;
        let current = self.current.load_full();
        if !Arc::ptr_eq(&current, failed) {
            return Some(current);
        }
        if last_renewal.is_some_and(|at| at.elapsed() < MIN_RENEWAL_INTERVAL) {
            return None;
        }
        *last_renewal = Some(Instant::now());
        let config = self.config.clone();
        let renewal = spawn_blocking(move || authenticated(&config).ok());
        let Ok(Ok(Some(renewed))) = timeout(REQUEST_TIMEOUT, renewal).await else {
            // Without the error, which quotes the plugin's output and so may hold a secret.
            tracing::warn!("could not renew the credentials: try the kubeconfig with kubectl");
            return None;
        };
        self.current.store(Arc::new(renewed));
        Some(self.current.load_full())
    }
}

/// kube's default client leaves Nagle's algorithm on, which adds 40 ms to each command. It also
/// has no TCP keepalive, so it would not notice that a watch's server has vanished.
fn authenticated(config: &Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    tcp.set_connect_timeout(Some(REQUEST_TIMEOUT));
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(tls));
    Ok(Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests;
