//! Lets a request stream end in a reset. tonic's generated clients can only end one well.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tonic::{Status, body::Body};
use tower::Service;

type Request = http::Request<Body>;

/// While it is armed, the end of the requests resets their stream.
#[derive(Clone, Default)]
pub(crate) struct Reset(Arc<AtomicBool>);

impl Reset {
    pub fn set_armed(&self, armed: bool) {
        self.0.store(armed, Ordering::Release);
    }
}

pub(crate) struct Resetting(pub(super) super::Service, pub(super) Reset);

impl Service<Request> for Resetting {
    type Response = <super::Service as Service<Request>>::Response;
    type Error = <super::Service as Service<Request>>::Error;
    type Future = <super::Service as Service<Request>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Service::<Request>::poll_ready(&mut self.0, context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.0.call(request.map(|body| Body::new(Guarded { body, reset: self.1.clone() })))
    }
}

struct Guarded {
    body: Body,
    reset: Reset,
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            None if self.reset.0.load(Ordering::Acquire) => {
                Some(Err(Status::aborted("the requests were cut short")))
            }
            frame => frame,
        })
    }
}
