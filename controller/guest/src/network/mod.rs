//! Connections into and out of a sandbox, which travel over the link.

mod egress;
mod forward;
mod proxy;
mod request;
mod tunnel;

pub use self::{egress::Egress, forward::Service, proxy::start as start_proxy};
