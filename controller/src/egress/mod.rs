//! `allow_hosts` and `secrets`. A sandbox has no network: its guest asks for each connection, and
//! the controller checks the host, resolves it, checks the address, and dials that same address.
//! It relays the bytes, unless the host is a secret's: then `intercept` reads the requests.

mod address;
mod audit;
mod connect_error;
mod dial;
mod inject;
mod intercept;
mod limiter;
mod limits;
mod relay;
mod request;
mod rules;
mod session;
mod settings;
mod throttle;
mod unclean_eof;
mod upstream_proxy;

use std::sync::Arc;

use sandgate_proto::Failure;

use self::{limiter::Limiter, relay::GuestClient, session::Session, settings::Routing};
pub use self::{
    limits::RECHECK_INTERVAL,
    rules::{EgressGrant, EgressGrants, RecordSource},
    settings::Settings,
};
use crate::{history::Recorder, secrets::Secrets};

/// What the sessions of all sandboxes share.
pub struct Egress {
    routing: Routing,
    grants: EgressGrants,
    secrets: Arc<Secrets>,
    limiter: Limiter,
}

impl Egress {
    pub fn new(
        settings: Settings,
        grants: EgressGrants,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, Failure> {
        let (routing, secrets) = (settings.into_routing()?, secrets.clone());
        Ok(Self { routing, grants, secrets, limiter: Limiter::default() })
    }

    /// Makes a sandbox's connections until its link ends, or another link takes them over.
    pub async fn serve(
        self: Arc<Self>,
        guest: GuestClient,
        recorder: Recorder,
        record: Arc<dyn RecordSource>,
    ) {
        let sandbox = recorder.id.clone();
        if let Err(status) = Session::new(self, recorder, record).run(guest).await {
            tracing::debug!(%sandbox, code = ?status.code(), "egress ended with its link");
        }
    }
}
