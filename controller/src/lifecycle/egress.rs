//! Brings a sandbox's allowed hosts and secrets to `egress` and to the guest.
//!
//! A sandbox that is created with any gets a mutable record of them, and its label says so. Its
//! label's hosts then never apply again, so a lost record cannot undo an update.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use sandgate_proto::{
    Failure,
    guest::{LoopbackHost, SetProxyRequest},
    v1::ErrorReason,
};
use tokio::{sync::Mutex, time::Instant};

use super::{cache::Cache, records::Records, sandbox::CachedSandbox};
use crate::{
    egress::RecordSource,
    link::{ANSWER_TIMEOUT, Link},
    model::HostPattern,
    runtime::Record,
    secrets::Secrets,
    spec::member_hosts,
    store::EgressRecord,
};

/// A sandbox decides how often its record is read, so it must not reach a store's server each time.
/// The server is asked at this interval, in case the store's watch is broken.
const CONFIRM_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// After this long with no answer from the server, the record counts as lost.
const MAX_UNCONFIRMED: Duration = Duration::from_secs(30);

pub struct SandboxRecord {
    cache: Arc<Cache>,
    sandbox: Arc<CachedSandbox>,
    confirmation: Mutex<Confirmation>,
}

struct Confirmation {
    due_at: Instant,
    valid_until: Instant,
}

impl SandboxRecord {
    pub fn new(cache: &Arc<Cache>, sandbox: &Arc<CachedSandbox>) -> Self {
        let now = Instant::now();
        let confirmation = Mutex::new(Confirmation { due_at: now, valid_until: now });
        Self { cache: cache.clone(), sandbox: sandbox.clone(), confirmation }
    }

    /// Returns whether the sandbox's copy can be trusted.
    async fn refresh(&self) -> bool {
        let (records, mut state) = (self.cache.records(), self.confirmation.lock().await);
        if Instant::now() >= state.due_at {
            let is_confirmed = records.try_refresh(&self.sandbox).await.is_ok();
            let now = Instant::now();
            if is_confirmed {
                (state.due_at, state.valid_until) = (now + CONFIRM_INTERVAL, now + MAX_UNCONFIRMED);
                return true;
            }
            state.due_at = now + RETRY_INTERVAL;
        }
        records.refresh_cached(&self.sandbox).await;
        Instant::now() < state.valid_until
    }
}

#[async_trait]
impl RecordSource for SandboxRecord {
    fn created_at(&self) -> SystemTime {
        let container = self.sandbox.container();
        container.record.requested_at.unwrap_or(container.controller_time(container.created_at))
    }

    async fn read(&self) -> Option<EgressRecord> {
        if !self.sandbox.container().record.has_fixed_egress() && !self.refresh().await {
            return None;
        }
        self.sandbox.egress()
    }

    async fn updated(&self) {
        self.sandbox.egress_updated().notified().await;
    }
}

/// The refusal of what only a mutable record can hold.
pub fn needs_store(feature: &str, remedy: &str) -> Failure {
    let message = format!(
        "{feature} needs a state directory that all replicas share, and this controller has an \
         `installation_key_file`: {remedy}"
    );
    Failure::new(ErrorReason::Unsupported, message)
}

/// Brings the guest in line with the cached record. Only a broken link is an error: a sandbox whose
/// guest refuses must still take commands, and a create or an update has reported that refusal.
pub async fn send_recorded(
    secrets: &Secrets,
    records: &Records,
    sandbox: &CachedSandbox,
    link: &Link,
) -> Result<(), Failure> {
    let mut sent = None;
    // The record is read again after a send, which may have overtaken another controller's.
    while let Some(egress) = sandbox.egress().filter(|_| sandbox.has_proxy()) {
        let request = proxy_settings(secrets, &sandbox.container().record, &egress).await;
        if sent.as_ref() == Some(&request) {
            break;
        }
        match send(link, request.clone()).await {
            Err(failure) if failure.reason == ErrorReason::GuestUnreachable => return Err(failure),
            Err(error) => tracing::debug!(sandbox = %sandbox.id(), %error, "proxy not set"),
            Ok(()) => {}
        }
        sent = Some(request);
        records.refresh(sandbox).await;
    }
    Ok(())
}

/// Fails unless the guest now gives commands what they need in order to use `egress`.
pub async fn require(
    secrets: &Secrets,
    record: &Record,
    egress: &EgressRecord,
    link: &Link,
) -> Result<(), Failure> {
    send(link, proxy_settings(secrets, record, egress).await).await.map_err(|failure| {
        if failure.reason != ErrorReason::Unsupported {
            return failure;
        }
        let message = "`secrets`, and an `update` that adds the first host, need a newer guest than \
                       this sandbox has: create a new sandbox, with this release's guest";
        Failure::new(ErrorReason::Unsupported, message)
    })
}

async fn proxy_settings(
    secrets: &Secrets,
    record: &Record,
    egress: &EgressRecord,
) -> SetProxyRequest {
    let mut request = SetProxyRequest::default();
    request.member_hosts.extend(member_hosts(&record.requested_spec));
    request.direct_hosts.clone_from(&request.member_hosts);
    for pattern in egress.hosts().flat_map(|text| HostPattern::parse(text)) {
        // In `no_proxy` a name covers those below it, so a service `app` would hide `example.app`.
        request.direct_hosts.retain(|name| !pattern.may_allow_below(name));
        let Some(host) = pattern.loopback_host() else { continue };
        let on_port = |port: &u16| LoopbackHost { host: host.clone(), port: (*port).into() };
        // A name below `localhost` may have every port. The guest needs only the name then.
        request.loopback_hosts.extend(pattern.ports().unwrap_or(&[0]).iter().map(on_port));
    }
    for variable in egress.secrets.keys() {
        request.placeholders.insert(variable.clone(), secrets.placeholder(&record.id, variable));
    }
    if !egress.secrets.is_empty() {
        request.ca.clone_from(&secrets.authority.pem);
        request.fallback_roots.clone_from(&secrets.roots().await.pem);
    }
    request
}

async fn send(link: &Link, request: SetProxyRequest) -> Result<(), Failure> {
    link.answer(ANSWER_TIMEOUT, link.client().set_proxy(request)).await.map(drop)
}
