//! What all calls share: the policy, the limits, and the only way to the lifecycle.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::watch;

use super::{
    audit::Observer,
    call::Call,
    fairness::Fairness,
    limits::{CallLimits, EXPIRY_CHECK_INTERVAL},
    policy::{CurrentPolicy, Policy},
    reloads::Reloads,
    rpc::Rpc,
    token::TokenKey,
};
use crate::{lifecycle::Lifecycle, model::Installation};

pub struct Gate {
    pub reloads: Reloads,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) policy: CurrentPolicy,
    pub(super) token_key: TokenKey,
    pub(super) fairness: Fairness,
    pub(super) observer: Observer,
    /// Whether the controller drains. Each send also makes open calls check their rights again.
    draining: watch::Sender<bool>,
}

impl Gate {
    pub fn new(
        lifecycle: Arc<Lifecycle>,
        installation: Installation,
        policy: CurrentPolicy,
        limits: CallLimits,
        observer: Observer,
    ) -> Arc<Self> {
        Rpc::prepare();
        Arc::new(Self {
            reloads: Reloads::default(),
            lifecycle,
            policy,
            token_key: TokenKey::new(&installation),
            fairness: Fairness::new(limits),
            observer,
            draining: watch::Sender::new(false),
        })
    }

    /// Also cuts the open calls that the new policy would refuse.
    pub fn set_policy(&self, policy: Policy) {
        self.policy.replace(policy);
        self.draining.send_modify(|_| {});
    }

    /// Refuses new calls, and ends the streams that would not end by themselves.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    pub(super) fn check_open(&self) -> Result<(), Failure> {
        if *self.draining.borrow() {
            let message = "the controller is shutting down. Try again shortly.";
            return Err(Failure::new(ErrorReason::ShuttingDown, message));
        }
        Ok(())
    }

    /// Resolves when an admitted call may no longer go on.
    pub(super) async fn cut(call: Arc<Call>) -> Failure {
        let mut changes = call.gate.draining.subscribe();
        loop {
            match call.gate.recheck(&call) {
                // Either a change or the time is a cause to look again.
                Ok(left) => _ = tokio::time::timeout(left, changes.changed()).await,
                Err(failure) => return failure,
            }
        }
    }

    /// Gives the time until the next check.
    fn recheck(&self, call: &Call) -> Result<Duration, Failure> {
        if call.rpc.is_open_ended() {
            self.check_open()?;
        }
        let now = SystemTime::now();
        let grant = call.caller.authorize(call.rpc, &self.policy.load(), now)?;
        // The call may be at work in another owner's sandbox.
        if call.grant.administrator && !grant.administrator {
            let message = format!(
                "{} is no longer an administrator. Call again to go on in its own sandboxes.",
                call.caller.principal()
            );
            return Err(Failure::new(ErrorReason::CapabilityMissing, message)
                .with("capability", call.rpc.capability.name()));
        }
        let left = call.caller.expires_at().duration_since(now).unwrap_or_default();
        Ok(left.min(EXPIRY_CHECK_INTERVAL))
    }
}
