//! Decides who a new connection is, and whether it may come in.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
    sync::watch,
    time::Instant,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connection,
    limits::{HANDSHAKE_TIMEOUT, MAX_REFUSALS_LOGGED_PER_SECOND, MAX_STRANGERS},
    refusal::Refusal,
    seats::{Lobby, Seat, Seats},
};
use crate::{access::Peer, api, pki::Trust, telemetry::Metrics};

/// rustls alone would ask the socket for one record at a time.
const READ_BUFFER_BYTES: usize = 64 << 10;

const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub type Stream = TlsStream<BufReader<TcpStream>>;

pub struct Door {
    service: api::Service,
    trust: watch::Receiver<Arc<Trust>>,
    lobby: Lobby,
    seats: Arc<Seats>,
    metrics: Arc<Metrics>,
    draining: CancellationToken,
    /// The start of the current second, and the refusals in it.
    refusals: Mutex<(Instant, u32)>,
}

impl Door {
    pub fn new(
        service: api::Service,
        trust: watch::Receiver<Arc<Trust>>,
        seats: Arc<Seats>,
        metrics: Arc<Metrics>,
        draining: CancellationToken,
    ) -> Self {
        let (lobby, refusals) = (Lobby::new(MAX_STRANGERS), Mutex::new((Instant::now(), 0)));
        Self { service, trust, lobby, seats, metrics, draining, refusals }
    }

    pub async fn receive(self: Arc<Self>, socket: TcpStream, address: SocketAddr) {
        // Boxed, so that a connection does not carry the handshake's state for all its life.
        let admission = Box::pin(self.lobby.host(HANDSHAKE_TIMEOUT, self.admit(socket, address)));
        let admitted = self.draining.run_until_cancelled(admission).await;
        if let Some((connection, _seat)) = admitted.flatten().flatten() {
            connection.serve(self.service.clone(), &self.draining).await;
        }
    }

    /// None for a connection that left or has been turned away.
    async fn admit(
        &self,
        socket: TcpStream,
        address: SocketAddr,
    ) -> Option<(Connection, Seat<'_>)> {
        socket.set_nodelay(true).ok()?;
        let mut first = [0];
        // A load balancer's probe connects and leaves, which is worth no line in the log.
        if socket.peek(&mut first).await.ok()? == 0 {
            return None;
        }
        let mut socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        if first != [TLS_HANDSHAKE_RECORD] {
            let refusal = Refusal::plaintext();
            self.report(
                address,
                refusal.cause,
                &refusal.failure.message,
                Some(&refusal.request_id),
            );
            if socket.fill_buf().await.ok()?.starts_with(b"PRI") {
                refusal.answer_http2(socket).await;
            } else {
                refusal.answer_http1(socket).await;
            }
            return None;
        }

        let mut trust = self.trust.clone();
        let current = trust.borrow_and_update().clone();
        let stream = match TlsAcceptor::from(current.tls()).accept(socket).await {
            Ok(stream) => stream,
            Err(error) => {
                let problem = format!(
                    "the TLS handshake failed: {error}; a client gives up if its ca is not this \
                     controller's, or if the certificate lacks the name that it dialled (--san)"
                );
                self.report(address, "handshake", &problem, None);
                return None;
            }
        };
        match self.judge(&current, &stream, address) {
            Ok((peer, seat)) => Some((Connection { stream, peer, trust }, seat)),
            Err(refusal) => {
                self.report(
                    address,
                    refusal.cause,
                    &refusal.failure.message,
                    Some(&refusal.request_id),
                );
                if stream.get_ref().1.alpn_protocol().is_some() {
                    refusal.answer_http2(stream).await;
                } else {
                    refusal.answer_http1(stream).await;
                }
                None
            }
        }
    }

    fn judge(
        &self,
        trust: &Trust,
        stream: &Stream,
        address: SocketAddr,
    ) -> Result<(Peer, Seat<'_>), Refusal> {
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let (identity, certificate_expires_at) = trust.identify(chain, SystemTime::now())?;
        let seat = self.seats.take(&identity);
        let seat =
            seat.ok_or_else(|| Refusal::too_many_connections(&identity, self.seats.per_identity))?;
        Ok((Peer { identity, certificate_expires_at, address }, seat))
    }

    /// Anyone who reaches the port can cause this, so the log gets only so many.
    fn report(
        &self,
        address: SocketAddr,
        cause: &'static str,
        problem: &str,
        request_id: Option<&str>,
    ) {
        self.metrics.count_refused_connection(cause);
        let mut refusals = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        if refusals.0.elapsed() >= Duration::from_secs(1) {
            *refusals = (Instant::now(), 0);
        }
        refusals.1 += 1;
        if refusals.1 <= MAX_REFUSALS_LOGGED_PER_SECOND {
            tracing::warn!(%address, cause, problem, request_id, "connection refused");
        }
    }
}
