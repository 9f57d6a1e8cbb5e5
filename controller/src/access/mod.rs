//! Who may do what. Every call goes through [`serve()`], and reaches a sandbox only with a
//! [`Permit`].

mod audit;
mod authorizer;
mod bodies;
mod call;
mod caller;
#[cfg(test)]
mod docs_tests;
mod failed_reloads;
mod limiter;
mod limits;
mod permit;
mod policy;
mod protocol;
mod revocations;
mod rpc;
mod serve;
mod token;
mod trace;

pub use audit::{FinishedCall, Observer, Targets, random_id};
pub use authorizer::Authorizer;
pub use bodies::unreadable;
pub use caller::Peer;
pub use limits::{CallLimits, MAX_CONTROL_REQUEST_BYTES};
pub use permit::{InGuest, Permit, verb};
pub use policy::{ADMINISTRATOR, CurrentPolicy, Policy};
pub use protocol::{Grpc, Protocol, sandbox_id_in};
pub use revocations::Revocations;
pub use rpc::Rpc;
pub use serve::serve;
