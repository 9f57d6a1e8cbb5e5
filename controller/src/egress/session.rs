//! The connections of one sandbox, for the life of one link. Its guest is not trusted.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use sandgate_proto::guest::{AnswerEgressRequest, WatchEgressRequest, WatchEgressResponse};
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
    time::{self, Instant},
};
use tonic::Status;

use super::{
    Egress, Guest, address,
    dial::{first_to_connect, known_addresses, look_up},
    limits::{
        CONNECT_TIME, MAX_CONNECTIONS_PER_SANDBOX, MAX_HOST_BYTES, MAX_LOOKUPS_PER_SANDBOX,
        MAX_REQUESTS_PER_SANDBOX, REQUEST_BURST, REQUEST_INTERVAL,
    },
    refusal::Refusal,
    relay,
};
use crate::model::{HostPattern, Identity, SandboxId};

pub struct Session {
    egress: Arc<Egress>,
    sandbox: SandboxId,
    owner: Identity,
    allowed: Vec<HostPattern>,
    connections: Semaphore,
    lookups: Arc<Semaphore>,
}

struct Connection<'a> {
    stream: TcpStream,
    /// Unknown if the upstream proxy resolved the name.
    address: Option<IpAddr>,
    _seats: [SemaphorePermit<'a>; 2],
}

impl Session {
    pub fn new(
        egress: Arc<Egress>,
        sandbox: SandboxId,
        owner: Identity,
        allowed: Vec<HostPattern>,
    ) -> Arc<Self> {
        let connections = Semaphore::new(MAX_CONNECTIONS_PER_SANDBOX);
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS_PER_SANDBOX));
        Arc::new(Self { egress, sandbox, owner, allowed, connections, lookups })
    }

    /// Its connections end with it.
    pub async fn watch(self: Arc<Self>, mut guest: Guest) -> Result<(), Status> {
        let mut requests = guest.watch_egress(WatchEgressRequest {}).await?.into_inner();
        let mut answers = JoinSet::new();
        let mut pace = Pace::new();
        while let Some(request) = requests.message().await? {
            pace.wait().await;
            while answers.try_join_next().is_some() {}
            if answers.len() == MAX_REQUESTS_PER_SANDBOX {
                answers.join_next().await;
            }
            answers.spawn(self.clone().answer(guest.clone(), request));
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, guest: Guest, request: WatchEgressResponse) {
        let WatchEgressResponse { connection_id, mut host, port } = request;
        let target = show(&host, port);
        if host.len() > MAX_HOST_BYTES {
            host = String::new();
        }
        let line = AuditLine::new(&self, &target);
        let connected = time::timeout(CONNECT_TIME, self.connect(&host, port))
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        line.settle(&connected);
        match connected {
            Ok(connection) => {
                if let Err(error) = relay::carry(guest, connection_id, connection.stream).await {
                    tracing::debug!(sandbox = %self.sandbox, %error, "an egress connection broke");
                }
            }
            Err(refusal) => {
                let answer = AnswerEgressRequest {
                    connection_id,
                    refusal: refusal.explain(&target, &self.allowed),
                    unreachable: matches!(refusal, Refusal::Unreachable(_)),
                    ..Default::default()
                };
                relay::refuse(guest, answer).await;
            }
        }
    }

    async fn connect(&self, host: &str, port: u32) -> Result<Connection<'_>, Refusal> {
        // Before any lookup, which would itself carry data out.
        let port = u16::try_from(port)
            .ok()
            .filter(|&port| self.allowed.iter().any(|pattern| pattern.allows(host, port)))
            .ok_or(Refusal::NotAllowed)?;
        let _seats = [
            self.connections.try_acquire().map_err(|_| Refusal::SandboxFull)?,
            self.egress.connections.try_acquire().map_err(|_| Refusal::ControllerFull)?,
        ];
        let upstream = self.egress.upstream_for(host)?;
        let known = known_addresses(host).map(|addresses| self.permitted(addresses)).transpose()?;
        if let Some(upstream) = upstream.filter(|_| self.egress.upstream_resolves) {
            let stream = upstream.tunnel(show(host, port.into())).await?;
            return Ok(Connection { stream, address: None, _seats });
        }
        let addresses = match known {
            Some(addresses) => addresses,
            None => self.permitted(look_up(host, [&self.lookups, &self.egress.lookups]).await?)?,
        };
        let (stream, address) = first_to_connect(addresses, |address| async move {
            let address = SocketAddr::new(address.to_canonical(), port);
            match upstream {
                Some(upstream) => upstream.tunnel(address.to_string()).await,
                None => TcpStream::connect(address).await,
            }
        })
        .await?;
        Ok(Connection { stream, address: Some(address), _seats })
    }

    /// Asks the policy each time, so that a change holds from the next connection on.
    fn permitted(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
        let granted = (self.egress.private_ranges)(&self.owner);
        let refused = addresses.iter().find_map(|&address| address::check(address, &granted).err());
        addresses.retain(|&address| address::check(address, &granted).is_ok());
        match refused {
            Some(class) if addresses.is_empty() => Err(Refusal::Address(class)),
            _ => Ok(addresses),
        }
    }
}

/// Written when it is dropped, so that a guest cannot hide a lookup by breaking its link.
struct AuditLine<'a> {
    session: &'a Session,
    target: &'a str,
    started: Instant,
    allowed: bool,
    outcome: &'static str,
    dialed: Option<IpAddr>,
}

impl<'a> AuditLine<'a> {
    fn new(session: &'a Session, target: &'a str) -> Self {
        let started = Instant::now();
        Self { session, target, started, allowed: true, outcome: "CANCELLED", dialed: None }
    }

    fn settle(mut self, connected: &Result<Connection, Refusal>) {
        match connected {
            Ok(connection) => (self.outcome, self.dialed) = ("OK", connection.address),
            Err(refusal) => {
                (self.outcome, self.allowed) = (refusal.outcome(), !refusal.is_denial())
            }
        }
    }
}

impl Drop for AuditLine<'_> {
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
fn show(host: &str, port: u32) -> String {
    if host.parse::<Ipv6Addr>().is_ok() {
        return format!("[{host}]:{port}");
    }
    let host: String = host.escape_default().take(MAX_HOST_BYTES).collect();
    format!("{host}:{port}")
}

/// Slows requests down and drops none, so each has its audit line.
struct Pace {
    /// When the requests so far would be through at the steady rate.
    caught_up: Instant,
}

impl Pace {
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
        let (mut pace, started) = (Pace::new(), Instant::now());
        for _ in 0..REQUEST_BURST + 100 {
            pace.wait().await;
        }
        assert_eq!(started.elapsed(), REQUEST_INTERVAL * 100);
    }

    #[test]
    fn a_host_is_shown_as_one_short_line() {
        assert_eq!(show("a\r\n\x1b", 80), "a\\r\\n\\u{1b}:80");
        assert_eq!(show("::1", 80), "[::1]:80");
        assert_eq!(show(&"a".repeat(9999), 1).len(), MAX_HOST_BYTES + 2);
    }
}
