//! The connections of one sandbox, for the life of one link. Its guest is not trusted.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use sandgate_proto::guest::{AnswerEgressRequest, WatchEgressRequest, WatchEgressResponse};
use tokio::{net::TcpStream, sync::watch, task::JoinSet, time};
use tonic::Status;

use super::{
    Egress, address,
    audit::AuditLine,
    connect_error::ConnectError,
    dial::{HostStream, first_to_connect, look_up, static_addresses},
    intercept,
    limiter::{ConnectionPermit, SandboxLimiter},
    limits::{
        CONNECT_TIMEOUT, CONNECTION_INTERVAL, MAX_HOST_BYTES, MAX_REQUESTS_PER_SANDBOX,
        RECHECK_INTERVAL, SECRET_REQUEST_INTERVAL,
    },
    relay::{self, GuestClient},
    request::format_target,
    rules::{EgressGrant, RecordSource, Rules},
    throttle::Throttle,
};
use crate::{audit_backlog, history::Recorder, memory};

pub struct Session {
    pub egress: Arc<Egress>,
    pub secret_requests: Throttle,
    pub recorder: Recorder,
    record: Arc<dyn RecordSource>,
    limiter: SandboxLimiter,
    /// The rules as last read for the open connections, each of which has a receiver.
    rechecks: watch::Sender<Rules>,
}

struct HostConnection<'a> {
    stream: HostStream,
    port: u16,
    /// Unknown if the upstream proxy resolved the name.
    address: Option<IpAddr>,
    has_secret: bool,
    _permit: ConnectionPermit<'a>,
}

impl Session {
    pub fn new(
        egress: Arc<Egress>,
        recorder: Recorder,
        record: Arc<dyn RecordSource>,
    ) -> Arc<Self> {
        Arc::new(Self {
            limiter: egress.limiter.for_sandbox_of(&recorder.owner),
            secret_requests: Throttle::new(SECRET_REQUEST_INTERVAL),
            rechecks: watch::Sender::default(),
            egress,
            recorder,
            record,
        })
    }

    /// Dropping this future closes all the sandbox's connections.
    pub async fn run(self: Arc<Self>, guest: GuestClient) -> Result<(), Status> {
        tokio::select! {
            ended = self.clone().answer_all(guest) => ended,
            never = self.keep_rechecking() => match never {},
        }
    }

    /// Nothing is cached, so that an update through any controller, or a reload, applies at once.
    pub async fn rules(&self) -> Rules {
        let grant = || (self.egress.grants)(&self.recorder.owner, self.record.created_at());
        // A revocation must not wait for a slow store.
        let revoked = async {
            while !grant().is_revoked {
                time::sleep(RECHECK_INTERVAL).await;
            }
        };
        let record = tokio::select! {
            biased;
            () = revoked => None,
            record = self.record.read() => record,
        };
        Rules { record, grant: grant() }
    }

    pub fn audit<'a>(&'a self, verb: &'static str, target: &'a str) -> AuditLine<'a> {
        AuditLine::new(&self.recorder, verb, target)
    }

    async fn keep_rechecking(&self) -> Infallible {
        loop {
            let _ = time::timeout(RECHECK_INTERVAL, self.record.updated()).await;
            if self.rechecks.receiver_count() > 0 {
                self.rechecks.send_replace(self.rules().await);
            }
        }
    }

    async fn answer_all(self: Arc<Self>, mut guest: GuestClient) -> Result<(), Status> {
        let mut requests = guest.watch_egress(WatchEgressRequest {}).await?.into_inner();
        let mut answers = JoinSet::new();
        let throttle = Throttle::new(CONNECTION_INTERVAL);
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
        let WatchEgressResponse { connection_id, mut host, port, plain_http } = request;
        let target = format_target(&host, port);
        if host.len() > MAX_HOST_BYTES {
            host = String::new();
        }
        // Subscribed before the first check, so that no update falls between the two.
        let rechecks = self.rechecks.subscribe();
        let connection = match self.connect_and_audit(&host, port, &target).await {
            Ok(connection) => connection,
            Err(error) => {
                let answer = AnswerEgressRequest {
                    connection_id,
                    refusal: error.explain(&target),
                    unreachable: matches!(error, ConnectError::Unreachable(_)),
                    ..Default::default()
                };
                return relay::refuse(guest, answer).await;
            }
        };
        let HostConnection { stream, port, address, has_secret, _permit } = connection;
        let relay = async {
            if has_secret && !plain_http {
                let serve =
                    |workload| intercept::serve(self.clone(), &host, port, workload, stream);
                relay::relay_to_server(guest, connection_id, serve).await
            } else {
                relay::relay(guest, connection_id, stream).await
            }
        };
        tokio::select! {
            relayed = memory::tracked(self.recorder.owner.clone(), relay) => {
                if let Some(Err(error)) = relayed {
                    tracing::debug!(sandbox = %self.recorder.id, %error, "an egress connection broke");
                }
            }
            () = self.wait_until_revoked(rechecks, &host, port, address) => {
                self.audit("Egress", &target).denied("REVOKED");
            }
        }
    }

    async fn wait_until_revoked(
        &self,
        mut rechecks: watch::Receiver<Rules>,
        host: &str,
        port: u16,
        address: Option<IpAddr>,
    ) {
        let allows = |rules: &Rules| {
            rules.check_host(host, port).is_ok()
                && address.is_none_or(|address| rules.grant.allows_address(address))
        };
        while rechecks.changed().await.is_ok() {
            // The recheck may have been read before the update that allowed this connection.
            let is_in_doubt = !allows(&rechecks.borrow_and_update());
            if is_in_doubt && !allows(&self.rules().await) {
                return;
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
        if memory::is_full() {
            return Err(ConnectError::MemoryFull);
        }
        let mut line = self.audit("Egress", target);
        let connected = time::timeout(CONNECT_TIMEOUT, self.connect(host, port))
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        match &connected {
            Ok(connection) => {
                line.dialed = connection.address;
                line.allowed("OK");
            }
            Err(error) if error.is_denial() => line.denied(error.outcome()),
            Err(error) => line.allowed(error.outcome()),
        }
        connected
    }

    async fn connect(&self, host: &str, port: u32) -> Result<HostConnection<'_>, ConnectError> {
        // No pattern allows port 0.
        let (rules, port) = (self.rules().await, u16::try_from(port).unwrap_or(0));
        // Checked before any DNS lookup, because a lookup could itself leak data.
        rules.check_host(host, port)?;
        let (has_secret, _permit) = (rules.has_secret_for(host, port), self.limiter.try_connect()?);
        let routing = &self.egress.routing;
        let proxy = routing.proxy_for(host)?;
        let literal = static_addresses(host)
            .map(|addresses| permitted(addresses, &rules.grant))
            .transpose()?;
        if let Some(proxy) = proxy.filter(|_| routing.proxy_resolves) {
            let stream = proxy.connect(format_target(host, port.into())).await?;
            return Ok(HostConnection { stream, port, address: None, has_secret, _permit });
        }
        let addresses = match literal {
            Some(addresses) => addresses,
            None => permitted(look_up(host, self.limiter.lookups()).await?, &rules.grant)?,
        };
        let (stream, address) = first_to_connect(addresses, |address| async move {
            let address = SocketAddr::new(address.to_canonical(), port);
            match proxy {
                Some(proxy) => proxy.connect(address.to_string()).await,
                None => TcpStream::connect(address).await.map(HostStream::from),
            }
        })
        .await?;
        Ok(HostConnection { stream, port, address: Some(address), has_secret, _permit })
    }
}

/// Keeps the allowed addresses.
fn permitted(mut addresses: Vec<IpAddr>, grant: &EgressGrant) -> Result<Vec<IpAddr>, ConnectError> {
    let granted = &grant.private_addresses;
    let refused = addresses.iter().find_map(|&address| address::check(address, granted).err());
    addresses.retain(|&address| grant.allows_address(address));
    match refused {
        Some(class) if addresses.is_empty() => Err(ConnectError::Address(class)),
        _ => Ok(addresses),
    }
}
