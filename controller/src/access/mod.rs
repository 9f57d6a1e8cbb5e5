//! Who may do what. Every call passes the [`Gate`], and reaches a sandbox only through a [`Permit`].

mod audit;
mod bodies;
mod call;
mod caller;
#[cfg(test)]
mod docs_tests;
mod fairness;
mod gate;
mod limits;
mod permit;
mod policy;
mod reloads;
mod rpc;
mod serve;
mod token;
mod trace;

pub use audit::{FinishedCall, Observer, random_id};
pub use bodies::unreadable;
pub use caller::Peer;
pub use gate::Gate;
pub use limits::{CallLimits, MAX_CONTROL_REQUEST_BYTES};
pub use permit::{Permit, verb};
pub use policy::{ADMINISTRATOR, CurrentPolicy, Policy};
