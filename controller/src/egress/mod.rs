//! `allow_hosts`. A sandbox has no network: its guest asks for each connection, and the controller
//! decides, resolves, checks the address and dials that same address.

mod address;
mod dial;
mod limits;
mod refusal;
mod relay;
mod session;
mod upstream;

use std::{fmt, io, sync::Arc};

use ipnet::IpNet;
use sandgate_proto::{Failure, guest::guest_client::GuestClient};
use serde::Deserialize;
use tokio::sync::Semaphore;

use self::{
    limits::{MAX_CONNECTIONS, MAX_LOOKUPS},
    session::Session,
    upstream::{NO_PROXY_VARIABLES, PROXY_VARIABLES, Upstream, first_variable, is_exempt},
};
use crate::model::{HostPattern, Identity, SandboxId};

type Guest = GuestClient<crate::link::Channel>;

/// The addresses that the policy opens to an owner, though they are not public.
pub type PrivateRanges = Arc<dyn Fn(&Identity) -> Vec<IpNet> + Send + Sync>;

/// The `[sandboxes.egress]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// Empty for none. Default: the usual variables.
    upstream_proxy: Option<String>,
    /// Hosts that are dialled without it. Default: the usual variables.
    no_proxy: Option<Vec<String>>,
    /// Gives the proxy names instead of checked addresses.
    upstream_resolves: bool,
}

/// Leaves out the proxy's URL, which may hold a password.
impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Settings").finish_non_exhaustive()
    }
}

pub struct Egress {
    private_ranges: PrivateRanges,
    /// A variable that cannot be used fails each connection, and not the controller: it may be
    /// meant for other programs, but is no licence to go around the proxy.
    upstream: Option<Result<Upstream, &'static str>>,
    no_proxy: Vec<String>,
    upstream_resolves: bool,
    connections: Semaphore,
    lookups: Arc<Semaphore>,
}

impl Egress {
    pub fn new(settings: Settings, private_ranges: PrivateRanges) -> Result<Self, Failure> {
        let upstream = match settings.upstream_proxy.as_deref() {
            None => first_variable(&PROXY_VARIABLES).map(|url| Upstream::parse(&url)),
            Some("") => None,
            Some(url) => Some(Ok(Upstream::parse(url).map_err(|problem| {
                Failure::invalid("sandboxes.egress.upstream_proxy", problem)
            })?)),
        };
        if settings.upstream_resolves && upstream.is_none() {
            let field = "sandboxes.egress.upstream_resolves";
            return Err(Failure::invalid(field, "it needs an upstream_proxy"));
        }
        let no_proxy = settings.no_proxy.unwrap_or_else(|| {
            let list = first_variable(&NO_PROXY_VARIABLES).unwrap_or_default();
            list.split(',').map(str::to_owned).collect()
        });
        Ok(Self {
            private_ranges,
            upstream,
            no_proxy,
            upstream_resolves: settings.upstream_resolves,
            connections: Semaphore::new(MAX_CONNECTIONS),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        })
    }

    /// Makes a sandbox's connections until its link ends, or another link takes them over.
    pub async fn serve(
        self: Arc<Self>,
        guest: Guest,
        sandbox: SandboxId,
        owner: Identity,
        allowed: Vec<HostPattern>,
    ) {
        if let Err(status) = Session::new(self, sandbox.clone(), owner, allowed).watch(guest).await
        {
            tracing::debug!(%sandbox, code = ?status.code(), "egress ended with its link");
        }
    }

    fn upstream_for(&self, host: &str) -> io::Result<Option<&Upstream>> {
        match &self.upstream {
            _ if self.no_proxy.iter().any(|entry| is_exempt(entry, host)) => Ok(None),
            None => Ok(None),
            Some(Ok(upstream)) => Ok(Some(upstream)),
            Some(Err(problem)) => {
                Err(io::Error::other(format!("the controller's proxy variable: {problem}")))
            }
        }
    }
}
