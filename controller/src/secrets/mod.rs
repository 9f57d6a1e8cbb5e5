//! What lets a workload use a secret that it cannot read: placeholders, sealed values, the
//! operator's files, and the two TLS ends between which `egress` replaces a placeholder.

mod authority;
pub mod headers;
mod named;
mod roots;
mod seal;

use sandgate_proto::secret::{PLACEHOLDER_DIGITS, PLACEHOLDER_PREFIX};
use tokio::sync::OnceCell;

pub use self::{authority::Authority, named::NamedSecret, roots::Roots};
use crate::{
    disk,
    model::{Installation, SandboxId},
};

/// The only protocol in which the controller can replace a header.
const HTTP_1_1: &[u8] = b"http/1.1";

pub struct Secrets {
    pub authority: Authority,
    installation: Installation,
    roots: OnceCell<Roots>,
}

impl Secrets {
    pub fn new(installation: &Installation) -> Self {
        Self {
            authority: Authority::new(installation),
            installation: installation.clone(),
            roots: OnceCell::new(),
        }
    }

    /// It does not depend on the value, so a running process keeps working after a rotation.
    pub fn placeholder(&self, sandbox: &SandboxId, variable: &str) -> String {
        let parts = [sandbox.as_str(), variable].map(str::as_bytes);
        let digest = self.installation.derive("secret placeholder", &parts);
        format!("{PLACEHOLDER_PREFIX}{}", hex::encode(&digest[..PLACEHOLDER_DIGITS / 2]))
    }

    /// Loaded at first use, which most controllers never reach.
    pub async fn roots(&self) -> &Roots {
        self.roots.get_or_init(|| disk::run_blocking(Roots::load)).await
    }
}
