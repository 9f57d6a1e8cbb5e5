//! A caller's stream of requests on its way to a guest.
//!
//! tonic's clients can end a request stream but not fail it, and to a guest an end means a whole
//! upload or a half-close. So the HTTP body is made to fail instead, which resets the stream.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body::Frame;
use sandgate_proto::limits::MAX_REQUEST_BYTES;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Status, body::Body};

use crate::access::unreadable;

/// Dropping it resets the stream, unless that has ended.
pub struct RequestStream {
    state: Arc<State>,
    _abandon: DropGuard,
}

struct State {
    /// How the caller's stream ended.
    end: OnceLock<Result<(), Status>>,
    /// When the guest was given the last request. None while the caller's next one is awaited.
    guest_busy_since: Mutex<Option<Instant>>,
}

impl RequestStream {
    pub fn new<T, S>(first: T, mut rest: S) -> (Self, impl Stream<Item = T> + Send)
    where
        T: Send,
        S: Stream<Item = Result<T, Status>> + Send + Unpin,
    {
        let guest_busy_since = Mutex::new(Some(Instant::now()));
        let state = Arc::new(State { end: OnceLock::new(), guest_busy_since });
        let abandoned = CancellationToken::new();
        let request_stream =
            Self { state: state.clone(), _abandon: abandoned.clone().drop_guard() };

        let rest = stream::poll_fn(move |context| {
            let next = rest.poll_next_unpin(context);
            *state.guest_busy_since.lock().unwrap_or_else(PoisonError::into_inner) =
                next.is_ready().then(Instant::now);
            let end = match ready!(next) {
                Some(Ok(request)) => return Poll::Ready(Some(request)),
                Some(Err(status)) => Err(unreadable(status, MAX_REQUEST_BYTES)),
                None => Ok(()),
            };
            state.end.get_or_init(|| end);
            Poll::Ready(None)
        });
        (request_stream, stream::iter([first]).chain(rest).take_until(abandoned.cancelled_owned()))
    }

    pub fn failure(&self) -> Option<Status> {
        self.state.end.get()?.clone().err()
    }

    /// Resolves once the guest has neither taken a request nor answered for this long.
    pub async fn stalled(&self, limit: Duration) {
        loop {
            let since = *self.state.guest_busy_since.lock().unwrap_or_else(PoisonError::into_inner);
            match limit.saturating_sub(since.map_or(Duration::ZERO, |since| since.elapsed())) {
                Duration::ZERO => return,
                left => sleep(left).await,
            }
        }
    }
}

/// A channel whose request ends cleanly only if the caller's did.
pub struct ResettingChannel<C> {
    channel: C,
    state: Option<Arc<State>>,
}

impl<C> ResettingChannel<C> {
    pub fn new(channel: C, request_stream: Option<&RequestStream>) -> Self {
        Self { channel, state: request_stream.map(|request_stream| request_stream.state.clone()) }
    }
}

impl<C: tower::Service<http::Request<Body>>> tower::Service<http::Request<Body>>
    for ResettingChannel<C>
{
    type Response = C::Response;
    type Error = C::Error;
    type Future = C::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> C::Future {
        self.channel.call(match self.state.clone() {
            Some(state) => request.map(|body| Body::new(ResettingBody { body, state })),
            None => request,
        })
    }
}

struct ResettingBody {
    body: Body,
    state: Arc<State>,
}

impl http_body::Body for ResettingBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            None if !matches!(self.state.end.get(), Some(Ok(()))) => {
                Some(Err(Status::aborted("the caller's stream broke")))
            }
            frame => frame,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::poll_fn};

    use futures_util::FutureExt;
    use http_body::Body as _;
    use sandgate_proto::v1::{PutFilesRequest, files_client::FilesClient};
    use tokio::{sync::mpsc, time::timeout};
    use tokio_stream::wrappers::UnboundedReceiverStream;

    use super::*;

    type Sender = mpsc::UnboundedSender<Result<PutFilesRequest, Status>>;

    /// An upload, and its body as the link to the guest would read it.
    async fn upload() -> (Sender, RequestStream, Body) {
        let (caller, rest) = mpsc::unbounded_channel();
        let (request_stream, requests) =
            RequestStream::new(PutFilesRequest::default(), UnboundedReceiverStream::new(rest));
        let mut sent = None;
        let link = tower::service_fn(|request: http::Request<Body>| {
            sent = Some(request.into_body());
            std::future::pending::<Result<http::Response<Body>, Infallible>>()
        });
        let mut client = FilesClient::new(ResettingChannel::new(link, Some(&request_stream)));
        assert!(client.put_files(requests).now_or_never().is_none());
        (caller, request_stream, sent.unwrap())
    }

    async fn ends_cleanly(body: &mut Body) -> bool {
        loop {
            match poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).await {
                Some(Ok(_)) => {}
                end => return end.is_none(),
            }
        }
    }

    #[tokio::test]
    async fn only_the_callers_own_end_reaches_the_guest_as_an_end() {
        let (caller, request_stream, mut body) = upload().await;
        drop(caller);
        assert!(ends_cleanly(&mut body).await && request_stream.failure().is_none());

        let (caller, request_stream, mut body) = upload().await;
        caller.send(Err(Status::aborted("cut"))).unwrap();
        drop(caller);
        assert!(!ends_cleanly(&mut body).await && request_stream.failure().is_some());

        let (_caller, request_stream, mut body) = upload().await;
        drop(request_stream);
        assert!(!ends_cleanly(&mut body).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_caller_is_not_a_stalled_guest() {
        let (limit, long) = (Duration::from_secs(10), Duration::from_secs(1000));
        let (caller, request_stream, mut body) = upload().await;
        assert!(ends_cleanly(&mut body).now_or_never().is_none());
        assert!(timeout(long, request_stream.stalled(limit)).await.is_err());

        drop(caller);
        assert!(ends_cleanly(&mut body).await);
        assert!(timeout(long, request_stream.stalled(limit)).await.is_ok());
    }
}
