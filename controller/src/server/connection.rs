//! Serves the API on a connection whose client is known.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use sandgate_proto::limits::{CONNECTION_WINDOW_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};
use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::{door::Stream, limits::PING_INTERVAL};
use crate::{
    access::Peer,
    api,
    pki::{Rejection, Trust},
};

/// A drain waits this long for a client to take its leave, after the last of its calls has
/// ended, or if it had none. An idle client may not read its socket at all.
const LEAVE_AFTER_CALLS: Duration = Duration::from_secs(2);
const LEAVE_WHEN_IDLE: Duration = Duration::from_millis(200);

pub struct Connection {
    pub stream: Stream,
    pub peer: Peer,
    pub trust: watch::Receiver<Arc<Trust>>,
}

impl Connection {
    pub async fn serve(self, service: api::Service, draining: &CancellationToken) {
        let Self { mut stream, peer, trust } = self;
        let (address, expires_at) = (peer.address, peer.certificate_expires_at);
        let session = stream.get_mut().1;
        let chain = session.peer_certificates().unwrap_or_default().to_vec();
        // Room for a whole chunk, which then leaves in one write.
        session.set_buffer_limit(Some(STREAM_WINDOW_BYTES as usize / 2));

        let service = service_fn(move |mut request| {
            request.extensions_mut().insert(peer.clone());
            service.clone().oneshot(request)
        });
        let calls = Calls(TaskTracker::new());
        let mut connection = pin!(
            http2::Builder::new(calls.clone())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_INTERVAL)
                .max_concurrent_streams(MAX_STREAMS)
                // A client may cancel all its calls at once without being taken for a flood.
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_frame_size(STREAM_WINDOW_BYTES)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service)
        );
        let served = async {
            // At its certificate's end the client is asked to connect again, with a renewed one.
            let valid_for = expires_at.duration_since(SystemTime::now()).unwrap_or_default();
            tokio::select! {
                biased;
                ended = &mut connection => return ended,
                () = draining.cancelled() => {}
                () = sleep(valid_for) => {}
            }
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                ended = &mut connection => ended,
                () = calls.finished() => Ok(()),
            }
        };
        tokio::select! {
            biased;
            ended = served => if let Err(error) = ended {
                tracing::debug!(%address, %error, "connection lost");
            },
            rejection = distrusted(trust, &chain) => {
                tracing::warn!(%address, cause = rejection.cause(), "connection cut by a reload");
            }
        }
    }
}

/// Ends when reloaded certificates no longer vouch for `chain`.
async fn distrusted(
    mut trust: watch::Receiver<Arc<Trust>>,
    chain: &[CertificateDer<'_>],
) -> Rejection {
    while trust.changed().await.is_ok() {
        let current = trust.borrow_and_update().clone();
        match current.identify(chain, SystemTime::now()) {
            Ok(_) | Err(Rejection::Expired(_)) => {}
            Err(rejection) => return rejection,
        }
    }
    std::future::pending().await
}

/// Runs a connection's calls, and knows when none is left.
#[derive(Clone)]
struct Calls(TaskTracker);

impl Calls {
    async fn finished(&self) {
        self.0.close();
        if self.0.is_empty() {
            sleep(LEAVE_WHEN_IDLE).await;
        }
        while !self.0.is_empty() {
            self.0.wait().await;
            sleep(LEAVE_AFTER_CALLS).await;
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        self.0.spawn(call);
    }
}
