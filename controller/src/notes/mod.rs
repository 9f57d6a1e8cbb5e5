//! The sentences that a model reads: a sandbox's description, and the notes in a command's output.

mod cell;
mod command;
mod description;

pub use cell::{CellNotes, error_note};
pub use command::{OutputTail, exit_note, gap_note, with_resume_note};
pub use description::description;
use sandgate_proto::v1::{Limits, Sandbox};

/// The entries of `allow_hosts`, and then the further hosts of the secrets.
fn reachable_hosts(limits: &Limits) -> Vec<&str> {
    let mut hosts: Vec<_> = limits.allow_hosts.iter().map(String::as_str).collect();
    for host in limits.secrets.values().flat_map(|secret| &secret.hosts) {
        if !hosts.contains(&host.as_str()) {
            hosts.push(host);
        }
    }
    hosts
}

/// Whether the sandbox surely reaches nothing but what its proxy allows.
fn is_isolated(sandbox: &Sandbox) -> bool {
    sandbox.limits.as_ref().is_some_and(|limits| limits.network_mode == "none")
        // A service's limits do not show its parent's proxy.
        && sandbox.parent_id.is_empty()
        && !sandbox.unenforced.iter().any(|field| field == "network_mode")
}

fn has_no_capabilities(sandbox: &Sandbox) -> bool {
    let is_hardened = sandbox.limits.as_ref().is_some_and(|limits| limits.profile == "hardened");
    let spec = sandbox.spec.as_ref();
    is_hardened
        && spec.is_some_and(|spec| spec.cap_add.is_empty() && spec.cap_drop_all != Some(false))
}
