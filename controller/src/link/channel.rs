//! The service on which tonic's clients call a guest, with no queue or task between.

use std::task::{Context, Poll};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, uri::Scheme};
use http_body_util::BodyExt;
use hyper::client::conn::http2::SendRequest;
use sandgate_proto::guest::USERS_HEADER;
use tonic::{Status, body::Body};

use crate::memory;

#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Body>,
    users: Option<HeaderValue>,
}

impl Channel {
    pub(super) fn new(sender: SendRequest<Body>) -> Self {
        Self { sender, users: None }
    }

    /// Its calls reach only the commands of the default user and of `users`. See [`USERS_HEADER`].
    pub fn limited_to(self, users: Option<HeaderValue>) -> Self {
        Self { users, ..self }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(Scheme::HTTP);
        parts.authority = Some(http::uri::Authority::from_static("guest"));
        *request.uri_mut() = Uri::from_parts(parts).expect("tonic gives every call a path");
        if let Some(users) = &self.users {
            request.headers_mut().insert(USERS_HEADER, users.clone());
        }
        let response = self.sender.send_request(request);
        Box::pin(async move {
            let mut response = response.await?;
            drop_bad_details(response.headers_mut());
            Ok(response.map(|body| {
                Body::new(body.map_frame(|mut frame| {
                    memory::count(frame.data_ref().map_or(0, Bytes::len));
                    frame.trailers_mut().map(drop_bad_details);
                    frame
                }))
            }))
        })
    }
}

/// tonic panics on details that are not base64.
fn drop_bad_details(headers: &mut HeaderMap) {
    let details = headers.get(Status::GRPC_STATUS_DETAILS);
    if details.is_some_and(|details| BASE64_STANDARD_NO_PAD.decode(details).is_err()) {
        headers.remove(Status::GRPC_STATUS_DETAILS);
    }
}
