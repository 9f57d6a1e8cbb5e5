//! A call's request and response bodies, which end early if the call is revoked.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use http_body::Frame;
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Code, Status, body::Body};
use tracing::Span;

use super::{audit::AuditLine, call::Call, limiter::CallPermit};
use crate::memory;

type Revocation = BoxFuture<'static, Failure>;
/// What a call holds of its caller's limits, and of its connection's.
type LimitPermits = (CallPermit, Option<OwnedSemaphorePermit>);
type NextFrame = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// A stream of requests. It checks for revocation too, because the response body is not polled
/// while the caller does not read.
pub struct RequestBody {
    open: Option<(Body, Revocation)>,
}

impl RequestBody {
    pub fn new(body: Body, call: Arc<Call>) -> Self {
        Self { open: Some((body, call.wait_for_revocation().boxed())) }
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let Some((body, revocation)) = &mut self.open else { return Poll::Ready(None) };
        let status = match revocation.poll_unpin(context) {
            Poll::Ready(failure) => failure.into(),
            Poll::Pending => match ready!(Pin::new(body).poll_frame(context)) {
                // Not `Cancelled`, which tonic would treat as a clean end of the stream.
                Some(Err(_)) => Status::aborted("the request stream broke"),
                frame => return Poll::Ready(frame),
            },
        };
        self.open = None;
        Poll::Ready(Some(Err(status)))
    }
}

/// Holds the call's permits and audit line until the status is sent, or the caller cancels.
pub struct ResponseBody {
    open: Option<OpenResponse>,
    span: Span,
}

struct OpenResponse {
    body: Body,
    revocation: Revocation,
    line: AuditLine,
    _permits: LimitPermits,
}

impl ResponseBody {
    pub fn new(body: Body, revocation: Revocation, line: AuditLine, permits: LimitPermits) -> Self {
        Self {
            open: Some(OpenResponse { body, revocation, line, _permits: permits }),
            span: Span::current(),
        }
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let Self { open: state, span } = self.get_mut();
        let Some(open) = state else { return Poll::Ready(None) };
        let _entered = span.enter();

        // A unary call has done its work by now, and an error would hide that from the caller.
        let is_stream = open.line.rpc.is_some_and(|rpc| rpc.streams_responses);
        let revocation =
            if is_stream { open.revocation.poll_unpin(context) } else { Poll::Pending };
        let status = match revocation {
            // tonic puts only whole messages in a frame, so ending here never splits a message.
            Poll::Ready(failure) => failure.into(),
            Poll::Pending => match Pin::new(&mut open.body).poll_frame(context) {
                Poll::Pending => {
                    memory::drained();
                    return Poll::Pending;
                }
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    return Poll::Ready(Some(Ok(frame)));
                }
                Poll::Ready(Some(Err(status))) => status,
                Poll::Ready(end) => end
                    .and_then(|frame| Status::from_header_map(frame.ok()?.trailers_ref()?))
                    .unwrap_or_else(|| Status::internal("the response ended without a status")),
            },
        };

        open.line.note_outcome(&status);
        let mut trailers = HeaderMap::new();
        let written = status.add_header(&mut trailers);
        if status.code() != Code::Ok {
            // Many clients show only the trailers with an error.
            trailers.extend(open.line.request_id.parse().map(|id| (REQUEST_ID, id)));
        }
        *state = None;
        Poll::Ready(Some(written.map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.open.is_none()
    }
}

const REQUEST_ID: http::HeaderName = http::HeaderName::from_static(REQUEST_ID_HEADER);

/// Adds a Sandgate reason to a status that tonic made while it read a request. A status that
/// already has a reason is returned unchanged.
pub fn unreadable(status: Status, max_bytes: usize) -> Status {
    if !status.details().is_empty() {
        return status;
    }
    let cause = status.message();
    match status.code() {
        Code::OutOfRange => {
            let message = format!(
                "this request may have at most {max_bytes} bytes. Shorten it; large data goes in \
                 parts, through PutFiles or WriteStdin."
            );
            Failure::new(ErrorReason::LimitExceeded, message).with("limit_bytes", max_bytes).into()
        }
        Code::Internal => Failure::invalid("request", format!("cannot be read: {cause}")).into(),
        Code::Unimplemented => {
            let message = format!("{cause}. Send the request without compression.");
            Failure::new(ErrorReason::Unsupported, message).into()
        }
        _ => Status::cancelled("the caller ended the call"),
    }
}
