//! `allow_hosts`. A sandbox has no network: its guest asks for each connection, and the controller
//! checks the host, resolves it, checks the address, and dials that same address.

mod address;
mod connect_error;
mod dial;
mod limits;
mod relay;
mod session;
mod settings;
mod upstream_proxy;

use std::sync::Arc;

use sandgate_proto::Failure;

use self::{
    relay::GuestClient,
    session::{Session, Shared},
};
pub use self::{session::PrivateRanges, settings::Settings};
use crate::model::{HostPattern, Identity, SandboxId};

pub struct Egress(Arc<Shared>);

impl Egress {
    pub fn new(settings: Settings, private_ranges: PrivateRanges) -> Result<Self, Failure> {
        Ok(Self(Arc::new(Shared::new(settings.into_routing()?, private_ranges))))
    }

    /// Makes a sandbox's connections until its link ends, or another link takes them over.
    pub async fn serve(
        self: Arc<Self>,
        guest: GuestClient,
        sandbox: SandboxId,
        owner: Identity,
        allowed: Vec<HostPattern>,
    ) {
        let session = Session::new(self.0.clone(), sandbox.clone(), owner, allowed);
        if let Err(status) = session.run(guest).await {
            tracing::debug!(%sandbox, code = ?status.code(), "egress ended with its link");
        }
    }
}
