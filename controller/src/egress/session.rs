//! The connections of one sandbox, for the life of one link. Its guest is not trusted.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use sandgate_proto::guest::{AnswerEgressRequest, WatchEgressRequest, WatchEgressResponse};
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
    time::{self, Instant},
};
use tonic::Status;

use super::{
    address,
    connect_error::ConnectError,
    dial::{HostStream, first_to_connect, look_up, static_addresses},
    limits::{
        CONNECT_TIMEOUT, MAX_CONNECTIONS, MAX_CONNECTIONS_PER_SANDBOX, MAX_HOST_BYTES, MAX_LOOKUPS,
        MAX_LOOKUPS_PER_SANDBOX, MAX_REQUESTS_PER_SANDBOX, REQUEST_BURST, REQUEST_INTERVAL,
    },
    relay::{self, GuestClient},
    settings::Routing,
};
use crate::{
    audit_backlog,
    model::{HostPattern, Identity, SandboxId},
};

/// Returns the non-public addresses that the policy allows to an owner's sandboxes.
pub type PrivateRanges = Arc<dyn Fn(&Identity) -> Vec<IpNet> + Send + Sync>;

/// What the sessions of all sandboxes share.
pub struct Shared {
    routing: Routing,
    private_ranges: PrivateRanges,
    connections: Semaphore,
    lookups: Arc<Semaphore>,
}

impl Shared {
    pub(super) fn new(routing: Routing, private_ranges: PrivateRanges) -> Self {
        let connections = Semaphore::new(MAX_CONNECTIONS);
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self { routing, private_ranges, connections, lookups }
    }
}

pub struct Session {
    shared: Arc<Shared>,
    sandbox: SandboxId,
    owner: Identity,
    allowed: Vec<HostPattern>,
    connections: Semaphore,
    lookups: Arc<Semaphore>,
}

struct HostConnection<'a> {
    stream: HostStream,
    /// Unknown if the upstream proxy resolved the name.
    address: Option<IpAddr>,
    _permits: [SemaphorePermit<'a>; 2],
}

impl Session {
    pub fn new(
        shared: Arc<Shared>,
        sandbox: SandboxId,
        owner: Identity,
        allowed: Vec<HostPattern>,
    ) -> Arc<Self> {
        let connections = Semaphore::new(MAX_CONNECTIONS_PER_SANDBOX);
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS_PER_SANDBOX));
        Arc::new(Self { shared, sandbox, owner, allowed, connections, lookups })
    }

    /// Dropping this future closes all the sandbox's connections.
    pub async fn run(self: Arc<Self>, mut guest: GuestClient) -> Result<(), Status> {
        let mut requests = guest.watch_egress(WatchEgressRequest {}).await?.into_inner();
        let mut answers = JoinSet::new();
        let mut throttle = Throttle::new();
        while let Some(request) = requests.message().await? {
            throttle.wait().await;
            while answers.try_join_next().is_some() {}
            if answers.len() == MAX_REQUESTS_PER_SANDBOX {
                answers.join_next().await;
            }
            answers.spawn(self.clone().answer(guest.clone(), request));
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, guest: GuestClient, request: WatchEgressResponse) {
        let WatchEgressResponse { connection_id, mut host, port } = request;
        let target = format_target(&host, port);
        if host.len() > MAX_HOST_BYTES {
            host = String::new();
        }
        match self.connect_and_audit(&host, port, &target).await {
            Ok(connection) => {
                if let Err(error) = relay::relay(guest, connection_id, connection.stream).await {
                    tracing::debug!(sandbox = %self.sandbox, %error, "an egress connection broke");
                }
            }
            Err(error) => {
                let answer = AnswerEgressRequest {
                    connection_id,
                    refusal: error.explain(&target, &self.allowed),
                    unreachable: matches!(error, ConnectError::Unreachable(_)),
                    ..Default::default()
                };
                relay::refuse(guest, answer).await;
            }
        }
    }

    async fn connect_and_audit(
        &self,
        host: &str,
        port: u32,
        target: &str,
    ) -> Result<HostConnection<'_>, ConnectError> {
        if audit_backlog::is_full() {
            return Err(ConnectError::AuditBacklogFull);
        }
        let line = EgressAuditLine::new(self, target);
        let connected = time::timeout(CONNECT_TIMEOUT, self.connect(host, port))
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        line.finish(&connected);
        connected
    }

    async fn connect(&self, host: &str, port: u32) -> Result<HostConnection<'_>, ConnectError> {
        // Checked before any DNS lookup, because a lookup could itself leak data.
        let port = u16::try_from(port)
            .ok()
            .filter(|&port| self.allowed.iter().any(|pattern| pattern.allows(host, port)))
            .ok_or(ConnectError::NotAllowed)?;
        let _permits = [
            self.connections.try_acquire().map_err(|_| ConnectError::SandboxFull)?,
            self.shared.connections.try_acquire().map_err(|_| ConnectError::ControllerFull)?,
        ];
        let proxy = self.shared.routing.proxy_for(host)?;
        let literal =
            static_addresses(host).map(|addresses| self.permitted(addresses)).transpose()?;
        if let Some(proxy) = proxy.filter(|_| self.shared.routing.proxy_resolves) {
            let stream = proxy.connect(format_target(host, port.into())).await?;
            return Ok(HostConnection { stream, address: None, _permits });
        }
        let addresses = match literal {
            Some(addresses) => addresses,
            None => self.permitted(look_up(host, [&self.lookups, &self.shared.lookups]).await?)?,
        };
        let (stream, address) = first_to_connect(addresses, |address| async move {
            let address = SocketAddr::new(address.to_canonical(), port);
            match proxy {
                Some(proxy) => proxy.connect(address.to_string()).await,
                None => TcpStream::connect(address).await.map(HostStream::from),
            }
        })
        .await?;
        Ok(HostConnection { stream, address: Some(address), _permits })
    }

    /// Keeps the allowed addresses. Reads the policy each time, so a reload applies at once.
    fn permitted(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, ConnectError> {
        let granted = (self.shared.private_ranges)(&self.owner);
        let refused = addresses.iter().find_map(|&address| address::check(address, &granted).err());
        addresses.retain(|&address| address::check(address, &granted).is_ok());
        match refused {
            Some(class) if addresses.is_empty() => Err(ConnectError::Address(class)),
            _ => Ok(addresses),
        }
    }
}

/// Written when it is dropped, so that a guest cannot hide a lookup by breaking its link.
struct EgressAuditLine<'a> {
    session: &'a Session,
    target: &'a str,
    started: Instant,
    allowed: bool,
    outcome: &'static str,
    dialed: Option<IpAddr>,
}

impl<'a> EgressAuditLine<'a> {
    fn new(session: &'a Session, target: &'a str) -> Self {
        let started = Instant::now();
        Self { session, target, started, allowed: true, outcome: "CANCELLED", dialed: None }
    }

    fn finish(mut self, connected: &Result<HostConnection, ConnectError>) {
        match connected {
            Ok(connection) => (self.outcome, self.dialed) = ("OK", connection.address),
            Err(error) => (self.outcome, self.allowed) = (error.outcome(), !error.is_denial()),
        }
    }
}

impl Drop for EgressAuditLine<'_> {
    fn drop(&mut self) {
        tracing::info!(
            target: "audit",
            parent: None,
            identity = self.session.owner.as_str(),
            verb = "Egress",
            sandbox = self.session.sandbox.as_str(),
            object = self.target,
            dialed = self.dialed.map(tracing::field::display),
            allowed = self.allowed,
            outcome = self.outcome,
            duration_us = self.started.elapsed().as_micros() as u64,
            "egress"
        );
    }
}

/// `host:port`, in printable ASCII and of bounded length whatever the guest sent.
fn format_target(host: &str, port: u32) -> String {
    if host.parse::<Ipv6Addr>().is_ok() {
        return format!("[{host}]:{port}");
    }
    let host: String = host.escape_default().take(MAX_HOST_BYTES).collect();
    format!("{host}:{port}")
}

/// Delays requests and never drops them, so each request gets its audit line.
struct Throttle {
    /// When the requests so far would be through at the steady rate.
    caught_up: Instant,
}

impl Throttle {
    fn new() -> Self {
        Self { caught_up: Instant::now() }
    }

    async fn wait(&mut self) {
        let now = Instant::now();
        self.caught_up = self.caught_up.max(now) + REQUEST_INTERVAL;
        let delay = (self.caught_up - now).saturating_sub(REQUEST_INTERVAL * REQUEST_BURST);
        if !delay.is_zero() {
            time::sleep(delay).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_a_burst_requests_pass_at_the_steady_rate() {
        let (mut throttle, started) = (Throttle::new(), Instant::now());
        for _ in 0..REQUEST_BURST + 100 {
            throttle.wait().await;
        }
        assert_eq!(started.elapsed(), REQUEST_INTERVAL * 100);
    }

    #[test]
    fn a_host_is_shown_as_one_short_line() {
        assert_eq!(format_target("a\r\n\x1b", 80), "a\\r\\n\\u{1b}:80");
        assert_eq!(format_target("::1", 80), "[::1]:80");
        assert_eq!(format_target(&"a".repeat(9999), 1).len(), MAX_HOST_BYTES + 2);
    }
}
