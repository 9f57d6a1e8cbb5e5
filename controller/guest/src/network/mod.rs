//! Connections into and out of a sandbox, which travel over the link.

mod egress;
mod forward;
mod proxy;
mod request;
mod settings;
mod trust_bundle;
mod tunnel;

pub use self::{forward::Service, proxy::Proxy, trust_bundle::VARIABLES as TRUST_VARIABLES};
