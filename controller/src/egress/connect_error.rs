//! Why a connection was not made, for the agent and for the audit log.

use std::io;

use super::{address::AddressClass, limits::MAX_CONNECTIONS_PER_SANDBOX};
use crate::{audit_backlog, model::HostPattern};

/// A message shows at most this many entries of `allow_hosts`.
const SHOWN_PATTERNS: usize = 20;

#[derive(Debug)]
pub enum ConnectError {
    NotAllowed,
    Address(AddressClass),
    SandboxFull,
    ControllerFull,
    AuditBacklogFull,
    Unreachable(io::Error),
}

impl ConnectError {
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::NotAllowed => "HOST_NOT_ALLOWED",
            Self::Address(_) => "ADDRESS_NOT_ALLOWED",
            Self::SandboxFull | Self::ControllerFull | Self::AuditBacklogFull => "OVERLOADED",
            Self::Unreachable(_) => "UNREACHABLE",
        }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self, Self::NotAllowed | Self::Address(_))
    }

    /// Names an address's class and not the address, which would reveal the operator's network.
    pub fn explain(&self, target: &str, allowed: &[HostPattern]) -> String {
        let why = match self {
            Self::NotAllowed => {
                let shown: Vec<_> =
                    allowed.iter().take(SHOWN_PATTERNS).map(ToString::to_string).collect();
                let more = if allowed.len() > SHOWN_PATTERNS { ", ..." } else { "" };
                format!(
                    "it is not in this sandbox's allow_hosts ({}{more}; ports 80 and 443 unless \
                     one is given)",
                    shown.join(", ")
                )
            }
            Self::Address(class) => format!(
                "it has a {} address, which the policy's private_addresses does not name",
                class.name()
            ),
            Self::SandboxFull => format!(
                "this sandbox has {MAX_CONNECTIONS_PER_SANDBOX} connections open; close some"
            ),
            Self::ControllerFull => "the controller has too many connections; try again".to_owned(),
            Self::AuditBacklogFull => audit_backlog::FULL_MESSAGE.to_owned(),
            Self::Unreachable(cause) => {
                return format!("Sandgate allows {target} but could not reach it: {cause}");
            }
        };
        format!("Sandgate refused {target}: {why}")
    }
}

impl From<io::Error> for ConnectError {
    fn from(cause: io::Error) -> Self {
        Self::Unreachable(cause)
    }
}
