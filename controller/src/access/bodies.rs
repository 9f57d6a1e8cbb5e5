//! The bodies of a call, which end when its right does.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use http_body::{Body as _, Frame};
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tonic::{Code, Status, body::Body};
use tracing::Span;

use super::{
    audit::AuditLine, call::Call, fairness::Slot, gate::Gate, limits::REFUSED_REQUEST_WAIT,
};

type Cut = BoxFuture<'static, Failure>;
type NextFrame = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// A stream of requests. It watches for the cut itself, since a response that the caller does
/// not read is not polled.
pub struct RequestBody {
    open: Option<(Body, Cut)>,
}

impl RequestBody {
    pub fn new(body: Body, call: Arc<Call>) -> Self {
        Self { open: Some((body, Gate::cut(call).boxed())) }
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let Some((body, cut)) = &mut self.open else { return Poll::Ready(None) };
        let status = match cut.poll_unpin(context) {
            Poll::Ready(failure) => failure.into(),
            Poll::Pending => match ready!(Pin::new(body).poll_frame(context)) {
                // Not `Cancelled`, which tonic would take for the stream's clean end.
                Some(Err(_)) => Status::aborted("the request stream broke"),
                frame => return Poll::Ready(frame),
            },
        };
        self.open = None;
        Poll::Ready(Some(Err(status)))
    }
}

/// Holds the call's slot and audit line until its status is sent, or the caller leaves.
pub struct ResponseBody {
    open: Option<OpenResponse>,
    span: Span,
}

struct OpenResponse {
    body: Body,
    cut: Cut,
    line: AuditLine,
    _slot: Slot,
}

impl ResponseBody {
    pub fn new(body: Body, cut: Cut, line: AuditLine, slot: Slot) -> Self {
        Self { open: Some(OpenResponse { body, cut, line, _slot: slot }), span: Span::current() }
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let Self { open: state, span } = self.get_mut();
        let Some(open) = state else { return Poll::Ready(None) };
        let _entered = span.enter();

        // A single response is ready by now, and its work is done: cutting it would hide that.
        let is_stream = open.line.rpc.is_some_and(|rpc| rpc.streams_responses);
        let cut = if is_stream { open.cut.poll_unpin(context) } else { Poll::Pending };
        let status = match cut {
            // tonic puts whole messages in a frame, so the status splits none.
            Poll::Ready(failure) => failure.into(),
            Poll::Pending => match ready!(Pin::new(&mut open.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                Some(Err(status)) => status,
                end => end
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

/// Gives a reason to a status that tonic made while it read a request. Leaves others as they are.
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

/// Reads a refused request just far enough to name its sandbox, if that comes first as is usual.
pub async fn peek_sandbox_id(mut body: Body) -> Option<String> {
    // A message's prefix, the key of field 1, and the longest string with a one-byte length.
    const ENOUGH: usize = 5 + 2 + 127;
    let read = async {
        let mut start = Vec::new();
        while start.len() < ENOUGH {
            let frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await?;
            let data = frame.ok()?.into_data().ok()?;
            start.extend(data.iter().take(ENOUGH));
            match start[..] {
                [0, _, _, _, _, 0x0a, length @ ..128, ref rest @ ..] => {
                    if let Some(id) = rest.get(..length.into()) {
                        return Some(String::from_utf8_lossy(id).into_owned());
                    }
                }
                [_, _, _, _, _, _, _, ..] => break,
                _ => {}
            }
        }
        None
    };
    tokio::time::timeout(REFUSED_REQUEST_WAIT, read).await.ok()?
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::StreamBody;
    use proptest::prelude::*;
    use prost::Message;
    use sandgate_proto::v1::StatRequest;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_sandbox_is_named_however_its_request_is_cut_into_frames(
            id in "[a-z0-9é]{0,100}",
            frame_bytes in 1..200usize,
        ) {
            let request =
                StatRequest { sandbox_id: id.clone(), path: "/a".into(), follow_links: true };
            let length = (request.encoded_len() as u32).to_be_bytes();
            let wire = [&[0], &length[..], &request.encode_to_vec()].concat();
            let frame = |data| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(data)));
            let frames: Vec<_> = wire.chunks(frame_bytes).map(frame).collect();
            let body = Body::new(StreamBody::new(stream::iter(frames)));

            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            let named = runtime.unwrap().block_on(peek_sandbox_id(body));
            prop_assert_eq!(named, (1..128).contains(&id.len()).then_some(id));
        }
    }
}
