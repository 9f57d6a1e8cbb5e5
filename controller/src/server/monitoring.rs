//! The plaintext port for probes and Prometheus, which have no client certificate.

use std::{convert::Infallible, future::ready, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::{
    limits::{MAX_HEADER_BYTES, MAX_MONITORING_CONNECTIONS, MONITORING_TIMEOUT},
    unauthenticated::UnauthenticatedConnections,
};
use crate::access::Revocations;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct MonitoringServer {
    metrics: Box<dyn Fn() -> String + Send + Sync>,
    not_ready: CancellationToken,
    revocations: Arc<Revocations>,
    connections: UnauthenticatedConnections,
}

impl MonitoringServer {
    pub fn new(
        metrics: impl Fn() -> String + Send + Sync + 'static,
        not_ready: CancellationToken,
        revocations: Arc<Revocations>,
    ) -> Self {
        let connections = UnauthenticatedConnections::new(MAX_MONITORING_CONNECTIONS);
        Self { metrics: Box::new(metrics), not_ready, revocations, connections }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let service = service_fn(|request| ready(Ok::<_, Infallible>(self.respond(&request))));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        self.connections.run(MONITORING_TIMEOUT, connection).await;
    }

    fn respond<B>(&self, request: &Request<B>) -> Response<String> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return plain_text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        match request.uri().path() {
            "/readyz" if self.not_ready.is_cancelled() => {
                plain_text(StatusCode::SERVICE_UNAVAILABLE, "shutting down")
            }
            "/readyz" if !self.revocations.are_readable() => {
                plain_text(StatusCode::SERVICE_UNAVAILABLE, "the revocations cannot be read")
            }
            "/healthz" | "/readyz" => plain_text(StatusCode::OK, "ok"),
            "/metrics" => response(StatusCode::OK, OPEN_METRICS, (self.metrics)()),
            _ => plain_text(StatusCode::NOT_FOUND, "this port has /healthz, /readyz and /metrics"),
        }
    }
}

pub fn plain_text(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
