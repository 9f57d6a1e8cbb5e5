//! Tells a client why its connection is refused.
//!
//! This file has no access to the API. Every request gets the same response, and no request body
//! is read.

use std::{convert::Infallible, future::ready, num::NonZeroU32, pin::pin, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};

use super::{
    limits::{MAX_HEADER_BYTES, MAX_REFUSED_STREAMS},
    monitoring::plain_text,
};
use crate::{access::random_id, connect, model::Identity, pki::Rejection};

/// The connection stays open this long after its first response, so that calls which were sent
/// together are all answered. This is less than the retry delay, so a retry opens a new connection.
const LINGER: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct ConnectionRefusal {
    pub cause: &'static str,
    pub failure: Failure,
    /// Shared by all calls on the connection, since they have one line in the log.
    pub request_id: String,
}

impl ConnectionRefusal {
    fn new(cause: &'static str, failure: Failure) -> Self {
        Self { cause, failure: failure.with("cause", cause), request_id: random_id() }
    }

    pub fn plaintext() -> Self {
        let message = "this port speaks only TLS with a client certificate, and the client spoke \
                       plaintext; connect with the ca, cert and key that client.toml names";
        Self::new("plaintext", Failure::new(ErrorReason::Unauthenticated, message))
    }

    pub fn revoked(failure: Failure) -> Self {
        Self::new("revoked", failure)
    }

    pub fn too_many_connections(identity: &Identity, limit: NonZeroU32) -> Self {
        let message = format!(
            "{identity} has {limit} connections open, which is its limit; share one client among \
             calls, or raise limits.connections_per_identity in the controller's config"
        );
        let failure = Failure::new(ErrorReason::Overloaded, message).retry_after(RETRY_DELAY);
        Self::new("too_many_connections", failure)
    }

    /// Answers each request on `stream` with this refusal, over HTTP/1 or HTTP/2.
    pub async fn send(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let answered = CancellationToken::new();
        let service = service_fn(|request| {
            answered.cancel();
            ready(Ok::<_, Infallible>(self.response(&request)))
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().keep_alive(false).max_buf_size(MAX_HEADER_BYTES);
        server
            .http2()
            .max_concurrent_streams(MAX_REFUSED_STREAMS)
            .initial_connection_window_size(u32::from(u16::MAX));
        let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            () = async { answered.cancelled().await; tokio::time::sleep(LINGER).await } => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }

    fn response<B>(&self, request: &Request<B>) -> Response<Body> {
        let failure = self.failure.clone();
        let mut response = if connect::is_grpc(request) {
            Status::from(failure).into_http()
        } else {
            connect::refuse_connection(failure, request.headers()).unwrap_or_else(|| {
                let status = match self.failure.reason {
                    ErrorReason::Overloaded => StatusCode::TOO_MANY_REQUESTS,
                    _ => StatusCode::FORBIDDEN,
                };
                plain_text(status, &self.failure.message).map(Body::new)
            })
        };
        let request_id = self.request_id.parse().expect("hex is a header value");
        response.headers_mut().insert(REQUEST_ID_HEADER, request_id);
        response
    }
}

impl From<Rejection> for ConnectionRefusal {
    fn from(rejection: Rejection) -> Self {
        let failure = Failure::new(ErrorReason::Unauthenticated, rejection.to_string());
        Self::new(rejection.cause(), failure)
    }
}
