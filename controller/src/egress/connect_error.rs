//! Why a connection was not made, for the agent and for the audit log.

use std::io;

use super::{address::AddressClass, limits::MAX_CONNECTIONS_PER_SANDBOX};
use crate::{audit_backlog, memory};

/// A message shows at most this many entries of `allow_hosts`.
const SHOWN_PATTERNS: usize = 20;

#[derive(Debug)]
pub enum ConnectError {
    /// With the hosts that the sandbox has.
    NotAllowed(Vec<String>),
    /// The sandbox has the host, and its owner's policy no longer does.
    NotGranted,
    OwnerRevoked,
    RecordLost,
    Address(AddressClass),
    SandboxFull,
    OwnerFull,
    AuditBacklogFull,
    MemoryFull,
    Unreachable(io::Error),
}

impl ConnectError {
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::NotAllowed(_) | Self::NotGranted => "HOST_NOT_ALLOWED",
            Self::OwnerRevoked => "REVOKED",
            Self::RecordLost => "RECORD_LOST",
            Self::Address(_) => "ADDRESS_NOT_ALLOWED",
            Self::SandboxFull | Self::OwnerFull | Self::AuditBacklogFull | Self::MemoryFull => {
                "OVERLOADED"
            }
            Self::Unreachable(_) => "UNREACHABLE",
        }
    }

    pub fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::NotAllowed(_)
                | Self::NotGranted
                | Self::OwnerRevoked
                | Self::RecordLost
                | Self::Address(_)
        )
    }

    /// Names an address's class and not the address, which would reveal the operator's network.
    pub fn explain(&self, target: &str) -> String {
        let why = match self {
            Self::NotAllowed(allowed) if allowed.is_empty() => {
                "this sandbox's allow_hosts is empty".to_owned()
            }
            Self::NotAllowed(allowed) => {
                let shown = &allowed[..allowed.len().min(SHOWN_PATTERNS)];
                let more = if allowed.len() > SHOWN_PATTERNS { ", ..." } else { "" };
                format!(
                    "it is not in this sandbox's allow_hosts ({}{more}; ports 80 and 443 unless \
                     one is given)",
                    shown.join(", ")
                )
            }
            Self::NotGranted => {
                "the operator's policy no longer allows it to this sandbox's owner".to_owned()
            }
            Self::OwnerRevoked => "this sandbox's owner was revoked, or the controller cannot read \
                                   its record of revocations"
                .to_owned(),
            Self::RecordLost => "the controller's record of this sandbox's hosts and secrets is \
                                 lost or unreadable; after a loss, its owner can set them with `update`"
                .to_owned(),
            Self::Address(class) => format!(
                "it has a {} address, which the policy's private_addresses does not name",
                class.name()
            ),
            Self::SandboxFull => format!(
                "this sandbox has {MAX_CONNECTIONS_PER_SANDBOX} connections open; close some"
            ),
            Self::OwnerFull => {
                "this owner's sandboxes have too many connections open; close some".to_owned()
            }
            Self::AuditBacklogFull => audit_backlog::FULL_MESSAGE.to_owned(),
            Self::MemoryFull => memory::FULL_MESSAGE.to_owned(),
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
