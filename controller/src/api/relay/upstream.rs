//! A caller's stream of requests on its way to a guest.
//!
//! tonic's clients can end a request stream but not fail it, and to a guest an end means a whole
//! upload or a half-close. So the HTTP body fails in its place, which resets the stream.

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
pub struct Upstream {
    state: Arc<State>,
    _abandon: DropGuard,
}

struct State {
    /// How the caller's stream ended.
    end: OnceLock<Result<(), Status>>,
    /// Since when it is the guest's turn. None while the caller's next request is awaited.
    handed_over: Mutex<Option<Instant>>,
}

impl Upstream {
    pub fn new<T, S>(first: T, mut rest: S) -> (Self, impl Stream<Item = T> + Send)
    where
        T: Send,
        S: Stream<Item = Result<T, Status>> + Send + Unpin,
    {
        let handed_over = Mutex::new(Some(Instant::now()));
        let state = Arc::new(State { end: OnceLock::new(), handed_over });
        let abandoned = CancellationToken::new();
        let upstream = Self { state: state.clone(), _abandon: abandoned.clone().drop_guard() };

        let rest = stream::poll_fn(move |context| {
            let next = rest.poll_next_unpin(context);
            *state.handed_over.lock().unwrap_or_else(PoisonError::into_inner) =
                next.is_ready().then(Instant::now);
            let end = match ready!(next) {
                Some(Ok(request)) => return Poll::Ready(Some(request)),
                Some(Err(status)) => Err(unreadable(status, MAX_REQUEST_BYTES)),
                None => Ok(()),
            };
            state.end.get_or_init(|| end);
            Poll::Ready(None)
        });
        (upstream, stream::iter([first]).chain(rest).take_until(abandoned.cancelled_owned()))
    }

    pub fn failure(&self) -> Option<Status> {
        self.state.end.get()?.clone().err()
    }

    /// Resolves once the guest has neither taken a request nor answered for this long.
    pub async fn stalled(&self, patience: Duration) {
        loop {
            let since = *self.state.handed_over.lock().unwrap_or_else(PoisonError::into_inner);
            match patience.saturating_sub(since.map_or(Duration::ZERO, |since| since.elapsed())) {
                Duration::ZERO => return,
                left => sleep(left).await,
            }
        }
    }
}

/// A channel whose request ends cleanly only if the caller's did.
pub struct Resetting<C> {
    channel: C,
    state: Option<Arc<State>>,
}

impl<C> Resetting<C> {
    pub fn new(channel: C, upstream: Option<&Upstream>) -> Self {
        Self { channel, state: upstream.map(|upstream| upstream.state.clone()) }
    }
}

impl<C: tower::Service<http::Request<Body>>> tower::Service<http::Request<Body>> for Resetting<C> {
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
    async fn upload() -> (Sender, Upstream, Body) {
        let (caller, rest) = mpsc::unbounded_channel();
        let (upstream, requests) =
            Upstream::new(PutFilesRequest::default(), UnboundedReceiverStream::new(rest));
        let mut sent = None;
        let link = tower::service_fn(|request: http::Request<Body>| {
            sent = Some(request.into_body());
            std::future::pending::<Result<http::Response<Body>, Infallible>>()
        });
        let mut client = FilesClient::new(Resetting::new(link, Some(&upstream)));
        assert!(client.put_files(requests).now_or_never().is_none());
        (caller, upstream, sent.unwrap())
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
        let (caller, upstream, mut body) = upload().await;
        drop(caller);
        assert!(ends_cleanly(&mut body).await && upstream.failure().is_none());

        let (caller, upstream, mut body) = upload().await;
        caller.send(Err(Status::aborted("cut"))).unwrap();
        drop(caller);
        assert!(!ends_cleanly(&mut body).await && upstream.failure().is_some());

        let (_caller, upstream, mut body) = upload().await;
        drop(upstream);
        assert!(!ends_cleanly(&mut body).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_caller_is_not_a_stalled_guest() {
        let (patience, long) = (Duration::from_secs(10), Duration::from_secs(1000));
        let (caller, upstream, mut body) = upload().await;
        assert!(ends_cleanly(&mut body).now_or_never().is_none());
        assert!(timeout(long, upstream.stalled(patience)).await.is_err());

        drop(caller);
        assert!(ends_cleanly(&mut body).await);
        assert!(timeout(long, upstream.stalled(patience)).await.is_ok());
    }
}
