//! Serves the API on a connection whose client is verified.

use std::{error::Error, io, net::SocketAddr, pin::pin, sync::Arc, time::SystemTime};

use futures_util::FutureExt;
use sandgate_proto::limits::STREAM_WINDOW_BYTES;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::{
    http1, http2,
    limits::{HTTP1_IDLE_TIMEOUT, REVOKED_LINGER},
};
use crate::{
    access::{Grpc, Peer, Revocations},
    api, connect, memory,
    pki::{Rejection, Trust, VerifiedClient, VerifiedStream},
};

pub struct ApiConnection {
    pub stream: VerifiedStream<BufReader<TcpStream>>,
    pub address: SocketAddr,
    pub trust: watch::Receiver<Arc<Trust>>,
}

impl ApiConnection {
    pub async fn serve(
        self,
        service: &api::Service,
        revocations: &Revocations,
        draining: &CancellationToken,
    ) {
        let Self { stream, address, trust } = self;
        let (mut stream, client) = stream.into_parts();
        // Room for a whole chunk, so that the chunk is sent in one write.
        stream.get_mut().1.set_buffer_limit(Some(STREAM_WINDOW_BYTES as usize / 2));

        let peer = Arc::new(Peer::new(client.clone(), address));
        let identity = peer.identity().clone();
        let handler = move |request: http::Request<Body>| {
            if connect::is_grpc(&request) {
                service.call(peer.clone(), request, Grpc)
            } else {
                connect::serve(service, peer.clone(), request).boxed()
            }
        };
        // When its certificate expires, the client is asked to reconnect with a renewed one.
        let valid_for = client.expires_at().duration_since(SystemTime::now()).unwrap_or_default();
        let served = async {
            let mut closing = pin!(draining.run_until_cancelled(sleep(valid_for)).map(drop));
            let is_http2 = tokio::select! {
                is_http2 = speaks_http2(&mut stream) => is_http2?,
                () = &mut closing => return Ok(()),
            };
            // Boxed, so that a connection holds the state of only its own version.
            if is_http2 {
                let max_calls = service.max_calls_per_identity();
                http2::serve(stream, handler, closing, identity, max_calls).boxed().await?;
            } else {
                http1::detect_dead_peer(stream.get_ref().0.get_ref())?;
                let served = http1::serve(stream, handler, closing).boxed();
                memory::tracked(identity, served).await.transpose()?;
            }
            Ok::<_, Box<dyn Error + Send + Sync>>(())
        };
        let revoked = async {
            revocations.wait_until_revoked(&client).await;
            sleep(REVOKED_LINGER).await;
        };
        tokio::select! {
            biased;
            ended = served => if let Err(error) = ended {
                tracing::debug!(%address, %error, "connection lost");
            },
            rejection = wait_until_untrusted(trust, &client) => {
                tracing::warn!(%address, cause = rejection.cause(), "connection cut by a reload");
            }
            () = revoked => tracing::debug!(%address, "connection cut by a revocation"),
        }
    }
}

/// A client that names no protocol in its TLS handshake is known by its first bytes.
async fn speaks_http2(stream: &mut TlsStream<BufReader<TcpStream>>) -> io::Result<bool> {
    if let Some(protocol) = stream.get_ref().1.alpn_protocol() {
        return Ok(protocol == b"h2");
    }
    Ok(timeout(HTTP1_IDLE_TIMEOUT, stream.fill_buf()).await??.starts_with(b"PRI "))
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
