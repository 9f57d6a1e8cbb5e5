//! Takes a new connection through TLS and the connection limit, and then serves or rejects it.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    sync::watch,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::ApiConnection,
    connection_limiter::{ConnectionLimiter, ConnectionPermit},
    limits::{HANDSHAKE_TIMEOUT, MAX_PENDING_HANDSHAKES, MAX_REFUSALS_LOGGED_PER_SECOND},
    refusal::ConnectionRefusal,
    unauthenticated::UnauthenticatedConnections,
};
use crate::{
    access::Revocations,
    api,
    pki::{Handshake, Trust, VerifiedClient},
    telemetry::Metrics,
};

/// Without a buffer, rustls would read one record at a time from the socket.
const READ_BUFFER_BYTES: usize = 64 << 10;

/// The first byte of every TLS connection.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub struct Acceptor {
    service: api::Service,
    trust: watch::Receiver<Arc<Trust>>,
    revocations: Arc<Revocations>,
    pending_handshakes: UnauthenticatedConnections,
    limiter: Arc<ConnectionLimiter>,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
    /// The start of the current second, and the number of refusals in that second.
    recent_refusals: Mutex<(Instant, u32)>,
}

impl Acceptor {
    pub fn new(
        service: api::Service,
        trust: watch::Receiver<Arc<Trust>>,
        revocations: Arc<Revocations>,
        limiter: Arc<ConnectionLimiter>,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let pending_handshakes = UnauthenticatedConnections::new(MAX_PENDING_HANDSHAKES);
        let recent_refusals = Mutex::new((Instant::now(), 0));
        Self {
            service,
            trust,
            revocations,
            pending_handshakes,
            limiter,
            metrics,
            draining,
            recent_refusals,
        }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream, address: SocketAddr) {
        // Boxed, so that the handshake's state is freed once the connection is authenticated.
        let handshake = Box::pin(
            self.pending_handshakes.run(HANDSHAKE_TIMEOUT, self.authenticate(socket, address)),
        );
        let authenticated = self.draining.run_until_cancelled(handshake).await;
        if let Some((connection, _permit)) = authenticated.flatten().flatten() {
            connection.serve(&self.service, &self.revocations, &self.draining).await;
        }
    }

    /// Returns None if the client disconnected or was refused.
    async fn authenticate(
        &self,
        socket: TcpStream,
        address: SocketAddr,
    ) -> Option<(ApiConnection, ConnectionPermit<'_>)> {
        socket.set_nodelay(true).ok()?;
        let mut first_byte = [0];
        // A load balancer's probe connects and disconnects, which is not worth logging.
        if socket.peek(&mut first_byte).await.ok()? == 0 {
            return None;
        }
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        if first_byte != [TLS_HANDSHAKE_RECORD] {
            self.refuse(socket, address, ConnectionRefusal::plaintext()).await;
            return None;
        }

        let mut trust = self.trust.clone();
        let current = trust.borrow_and_update().clone();
        let (stream, refusal) = match current.accept(socket).await {
            Ok(Handshake::Verified(stream)) => match self.admit(stream.client()) {
                Ok(permit) => return Some((ApiConnection { stream, address, trust }, permit)),
                Err(refusal) => (stream.into_parts().0, *refusal),
            },
            Ok(Handshake::Rejected(stream, rejection)) => (stream, rejection.into()),
            Err(error) => {
                let problem = format!(
                    "the TLS handshake failed: {error}; a client gives up if its ca is not this \
                     controller's, or if the certificate lacks the name that it dialled (--san)"
                );
                self.report(address, "handshake", &problem, None);
                return None;
            }
        };
        self.refuse(stream, address, refusal).await;
        None
    }

    fn admit(
        &self,
        client: &VerifiedClient,
    ) -> Result<ConnectionPermit<'_>, Box<ConnectionRefusal>> {
        if let Some(failure) = self.revocations.refusal_of(client) {
            return Err(ConnectionRefusal::revoked(failure).into());
        }
        let (identity, limit) = (client.identity(), self.limiter.limit);
        let permit = self.limiter.try_acquire(identity);
        permit.ok_or_else(|| ConnectionRefusal::too_many_connections(identity, limit).into())
    }

    async fn refuse<S>(&self, stream: S, address: SocketAddr, refusal: ConnectionRefusal)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        self.report(address, refusal.cause, &refusal.failure.message, Some(&refusal.request_id));
        refusal.send(stream).await;
    }

    /// Anyone who can reach the port can cause a refusal, so the log lines are rate-limited.
    fn report(
        &self,
        address: SocketAddr,
        cause: &'static str,
        problem: &str,
        request_id: Option<&str>,
    ) {
        self.metrics.count_refused_connection(cause);
        let mut recent = self.recent_refusals.lock().unwrap_or_else(PoisonError::into_inner);
        let (second_started, count) = &mut *recent;
        if second_started.elapsed() >= Duration::from_secs(1) {
            (*second_started, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count <= MAX_REFUSALS_LOGGED_PER_SECOND {
            tracing::warn!(%address, cause, problem, request_id, "connection refused");
        }
    }
}
