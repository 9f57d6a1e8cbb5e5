//! Serves one HTTP/2 connection.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use sandgate_proto::limits::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::sleep,
};
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use super::limits::{MAX_HEADER_BYTES, PING_INTERVAL, SPARE_STREAMS};
use crate::{memory, model::Identity};

/// How long a graceful shutdown waits for the client to disconnect: after its last call has ended,
/// or if it had no calls. An idle client may not be reading its socket at all.
const CLOSE_DELAY_AFTER_CALLS: Duration = Duration::from_secs(2);
const CLOSE_DELAY_WHEN_IDLE: Duration = Duration::from_millis(200);

/// Once `closing` resolves, the calls in progress are the last.
pub async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request<Body>) -> F,
    closing: impl Future<Output = ()>,
    identity: Identity,
    max_calls: u32,
) -> hyper::Result<()> {
    // At HTTP/2's stream limit a client's library queues new calls, even a cancel. So the limit
    // is above all that the call limiter admits, and an excess call gets OVERLOADED at once.
    let max_streams = max_calls.saturating_add(SPARE_STREAMS);
    let service = service_fn(|request: Request<Incoming>| {
        handler(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let calls = CallExecutor { identity, tasks: TaskTracker::new() };
    let mut connection = pin!(
        http2::Builder::new(calls.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .max_concurrent_streams(max_streams.min(i32::MAX as u32))
            // A client may cancel all its calls at once, which must not count as a flood.
            .max_pending_accept_reset_streams(max_streams as usize)
            .max_local_error_reset_streams(max_streams as usize)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(STREAM_WINDOW_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES as u32)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        ended = &mut connection => return ended,
        () = closing => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        ended = &mut connection => ended,
        () = calls.wait_until_idle() => Ok(()),
    }
}

/// Spawns and tracks the tasks of one connection's calls.
#[derive(Clone)]
struct CallExecutor {
    identity: Identity,
    tasks: TaskTracker,
}

impl CallExecutor {
    /// Resolves once no call is left, and the client has had time to disconnect.
    async fn wait_until_idle(&self) {
        self.tasks.close();
        if self.tasks.is_empty() {
            sleep(CLOSE_DELAY_WHEN_IDLE).await;
        }
        while !self.tasks.is_empty() {
            self.tasks.wait().await;
            sleep(CLOSE_DELAY_AFTER_CALLS).await;
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for CallExecutor {
    fn execute(&self, call: F) {
        self.tasks.spawn(memory::tracked(self.identity.clone(), call));
    }
}
