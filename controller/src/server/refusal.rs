//! Tells a connection why it is turned away, in the protocol that it speaks.
//!
//! Nothing here knows the API: every request gets the same answer, and its body is never read.

use std::{convert::Infallible, future::ready, num::NonZeroU32, pin::pin, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{limits::MAX_REFUSED_STREAMS, monitoring::plain_text};
use crate::{access::random_id, model::Identity, pki::Rejection};

/// The connection stays this long after its first answer, so that calls sent together all get
/// theirs. It is less than the retry delay, so a retry is judged on a new connection.
const LINGER: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Refusal {
    pub cause: &'static str,
    pub failure: Failure,
    /// Of all its calls, which share one line in the log.
    pub request_id: String,
}

impl Refusal {
    fn new(cause: &'static str, failure: Failure) -> Self {
        Self { cause, failure: failure.with("cause", cause), request_id: random_id() }
    }

    pub fn plaintext() -> Self {
        let message = "this port speaks only TLS with a client certificate, and the client spoke \
                       plaintext; connect with the ca, cert and key that client.toml names";
        Self::new("plaintext", Failure::new(ErrorReason::Unauthenticated, message))
    }

    pub fn too_many_connections(identity: &Identity, limit: NonZeroU32) -> Self {
        let message = format!(
            "{identity} has {limit} connections open, which is its limit; share one client among \
             calls, or raise limits.connections_per_identity in the controller's config"
        );
        let failure = Failure::new(ErrorReason::Overloaded, message).retry_after(RETRY_DELAY);
        Self::new("too_many_connections", failure)
    }

    pub async fn answer_http2(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let answered = CancellationToken::new();
        let service = service_fn(|request| {
            answered.cancel();
            ready(Ok::<_, Infallible>(self.response(&request)))
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MAX_REFUSED_STREAMS)
                .initial_connection_window_size(u32::from(u16::MAX))
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            _ = &mut connection => return,
            () = async { answered.cancelled().await; tokio::time::sleep(LINGER).await } => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }

    pub async fn answer_http1(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| ready(Ok::<_, Infallible>(self.response(&request))));
        let _ = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    fn response<B>(&self, request: &Request<B>) -> Response<String> {
        let content_type = request.headers().get(CONTENT_TYPE);
        let is_grpc =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        let mut response = match self.failure.reason {
            _ if is_grpc => Status::from(self.failure.clone()).into_http(),
            ErrorReason::Overloaded => {
                plain_text(StatusCode::TOO_MANY_REQUESTS, &self.failure.message)
            }
            _ => plain_text(StatusCode::FORBIDDEN, &self.failure.message),
        };
        let request_id = self.request_id.parse().expect("hex is a header value");
        response.headers_mut().insert(REQUEST_ID_HEADER, request_id);
        response
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let failure = Failure::new(ErrorReason::Unauthenticated, rejection.to_string());
        Self::new(rejection.cause(), failure)
    }
}
