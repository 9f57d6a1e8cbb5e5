//! Links: the byte streams on which the guest serves the controller. Any may break at any
//! time, and any number may be open.

pub mod bridge;
mod router;

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sandgate_proto::{
    guest::{GREETING, GuestConfig, SECRET_BYTES},
    limits::{CHUNK_BYTES, CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES},
};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::router::Router;
use crate::{
    group::Services,
    limits::{HANDSHAKE_TIMEOUT, MAX_HANDSHAKES, PING_INTERVAL, PING_TIMEOUT, REDIAL_INTERVAL},
};

/// How long the last answers may take to leave a guest that is released.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub fn listen(socket_name: &str) -> io::Result<net::UnixListener> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves links until `closing` is cancelled.
pub async fn serve(
    config: &GuestConfig,
    listener: net::UnixListener,
    router: Router,
    services: Services,
    closing: CancellationToken,
) -> io::Result<()> {
    let links = Links { router: Arc::new(router), services, closing, open: TaskTracker::new() };
    tokio::select! {
        () = links.accept(UnixListener::from_std(listener)?, config) => {}
        () = links.dial(&config.dial_path), if !config.dial_path.is_empty() => {}
        () = links.closing.cancelled() => {}
    }
    links.open.close();
    let _ = timeout(CLOSE_TIMEOUT, links.open.wait()).await;
    Ok(())
}

#[derive(Clone)]
struct Links {
    router: Arc<Router>,
    services: Services,
    closing: CancellationToken,
    open: TaskTracker,
}

impl Links {
    async fn accept(&self, listener: UnixListener, config: &GuestConfig) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(handshake) = handshakes.clone().acquire_owned().await {
            let Ok((mut stream, _)) = listener.accept().await else {
                // Out of descriptors or of memory, which may pass.
                sleep(REDIAL_INTERVAL).await;
                continue;
            };
            let (links, secret_sha256) = (self.clone(), config.secret_sha256.clone());
            let service_secret_sha256 = config.service_secret_sha256.clone();
            self.open.spawn(async move {
                let mut secret = [0; SECRET_BYTES];
                let read = timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut secret)).await;
                drop(handshake);
                // The time that comparing digests takes says nothing of the secret.
                let is = |sha256: &[u8]| {
                    matches!(read, Ok(Ok(_))) && Sha256::digest(secret)[..] == *sha256
                };
                if is(&secret_sha256) {
                    links.serve_one(stream).await;
                } else if is(&service_secret_sha256) {
                    links.services.serve(stream).await;
                }
            });
        }
    }

    async fn dial(&self, path: &str) {
        loop {
            if let Ok(stream) = UnixStream::connect(path).await {
                let _ = self.open.spawn(self.clone().serve_one(stream)).await;
            }
            sleep(REDIAL_INTERVAL).await;
        }
    }

    async fn serve_one(self, mut stream: UnixStream) {
        // The default holds less than one chunk. The kernel grants what it can.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, 2 * CHUNK_BYTES);
        if stream.write_all(GREETING).await.is_err() {
            return;
        }
        let service = service_fn(|request| self.router.clone().call(request));
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            // Pings find a link that died in silence, so that its commands' grace can start.
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            // The controller limits calls. A limit here would queue a cancel behind the commands.
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(2 * CHUNK_BYTES as u32)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::pin!(connection);
        if self.closing.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
