//! Serves the API on a connection whose client is verified.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use sandgate_proto::limits::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use tokio::{io::BufReader, net::TcpStream, sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::body::Body;

use super::limits::{PING_INTERVAL, SPARE_STREAMS};
use crate::{
    access::Peer,
    api,
    pki::{Rejection, Trust, VerifiedClient, VerifiedStream},
};

/// How long a graceful shutdown waits for the client to disconnect: after its last call has ended,
/// or if it had no calls. An idle client may not be reading its socket at all.
const CLOSE_DELAY_AFTER_CALLS: Duration = Duration::from_secs(2);
const CLOSE_DELAY_WHEN_IDLE: Duration = Duration::from_millis(200);

pub struct ApiConnection {
    pub stream: VerifiedStream<BufReader<TcpStream>>,
    pub address: SocketAddr,
    pub trust: watch::Receiver<Arc<Trust>>,
}

impl ApiConnection {
    pub async fn serve(self, service: &api::Service, draining: &CancellationToken) {
        let Self { stream, address, trust } = self;
        let (mut stream, client) = stream.into_parts();
        // Room for a whole chunk, so that the chunk is sent in one write.
        stream.get_mut().1.set_buffer_limit(Some(STREAM_WINDOW_BYTES as usize / 2));

        // At HTTP/2's stream limit a client's library queues new calls, even a cancel. So the limit
        // is above all that the call limiter admits, and an excess call gets OVERLOADED at once.
        let max_streams = service.max_calls_per_identity().saturating_add(SPARE_STREAMS);
        let peer = Arc::new(Peer::new(client.clone(), address));
        let handler = service_fn(move |request: http::Request<Incoming>| {
            service.call(peer.clone(), request.map(Body::new)).map(Ok::<_, Infallible>)
        });
        let calls = CallExecutor(TaskTracker::new());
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
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), handler)
        );
        let served = async {
            // When its certificate expires, the client is asked to reconnect with a renewed one.
            let valid_for =
                client.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
            tokio::select! {
                biased;
                ended = &mut connection => return ended,
                () = draining.cancelled() => {}
                () = sleep(valid_for) => {}
            }
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                ended = &mut connection => ended,
                () = calls.wait_until_idle() => Ok(()),
            }
        };
        tokio::select! {
            biased;
            ended = served => if let Err(error) = ended {
                tracing::debug!(%address, %error, "connection lost");
            },
            rejection = wait_until_untrusted(trust, &client) => {
                tracing::warn!(%address, cause = rejection.cause(), "connection cut by a reload");
            }
        }
    }
}

/// Resolves when the CAs are reloaded and no longer accept the client.
async fn wait_until_untrusted(
    mut trust: watch::Receiver<Arc<Trust>>,
    client: &VerifiedClient,
) -> Rejection {
    while trust.changed().await.is_ok() {
        let current = trust.borrow_and_update().clone();
        match current.reverify(client) {
            // An expiry closes the connection gracefully instead.
            Ok(()) | Err(Rejection::Expired(_)) => {}
            Err(rejection) => return rejection,
        }
    }
    std::future::pending().await
}

/// Spawns and tracks the tasks of one connection's calls.
#[derive(Clone)]
struct CallExecutor(TaskTracker);

impl CallExecutor {
    /// Resolves once no call is left, and the client has had time to disconnect.
    async fn wait_until_idle(&self) {
        self.0.close();
        if self.0.is_empty() {
            sleep(CLOSE_DELAY_WHEN_IDLE).await;
        }
        while !self.0.is_empty() {
            self.0.wait().await;
            sleep(CLOSE_DELAY_AFTER_CALLS).await;
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for CallExecutor {
    fn execute(&self, call: F) {
        self.0.spawn(call);
    }
}
