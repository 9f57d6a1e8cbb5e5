//! A call that the gate has let in.

use std::sync::Arc;

use super::{audit::Targets, caller::Caller, gate::Gate, policy::Grant, rpc::Rpc};

pub struct Call {
    pub gate: Arc<Gate>,
    pub rpc: &'static Rpc,
    pub caller: Caller,
    /// The principal's, as it was when the call began.
    pub grant: Arc<Grant>,
    pub targets: Arc<Targets>,
}
