//! The state that all calls share: the policy, the limiter, the token key and the lifecycle.

use std::sync::Arc;

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::watch;

use super::{
    audit::Observer,
    failed_reloads::FailedReloads,
    limiter::CallLimiter,
    limits::{CallLimits, DRAIN_RETRY_DELAY},
    policy::{CurrentPolicy, Policy},
    revocations::Revocations,
    rpc::Rpc,
    token::TokenKey,
};
use crate::{lifecycle::Lifecycle, model::Installation};

pub struct Authorizer {
    pub failed_reloads: FailedReloads,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) policy: CurrentPolicy,
    pub(super) revocations: Arc<Revocations>,
    pub(super) token_key: TokenKey,
    pub(super) limiter: CallLimiter,
    pub(super) observer: Observer,
    /// Whether the controller is draining. Each send also makes open calls recheck their rights.
    draining: watch::Sender<bool>,
}

impl Authorizer {
    pub fn new(
        lifecycle: Arc<Lifecycle>,
        installation: Installation,
        policy: CurrentPolicy,
        revocations: Arc<Revocations>,
        limits: CallLimits,
        observer: Observer,
    ) -> Arc<Self> {
        Rpc::load_all();
        Arc::new(Self {
            failed_reloads: FailedReloads::default(),
            lifecycle,
            policy,
            revocations,
            token_key: TokenKey::new(&installation),
            limiter: CallLimiter::new(limits),
            observer,
            draining: watch::Sender::new(false),
        })
    }

    /// The most calls that one identity can have in progress, with and without tokens.
    pub fn max_calls_per_identity(&self) -> u32 {
        self.limiter.max_calls_per_identity()
    }

    /// Also ends the open calls that the new policy would refuse.
    pub fn set_policy(&self, policy: Policy) {
        self.policy.replace(policy);
        self.draining.send_modify(|_| {});
    }

    /// Refuses new calls, and ends the open calls that might never end by themselves.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    /// Notifies the receiver of each new policy, and of the drain.
    pub(super) fn subscribe(&self) -> watch::Receiver<bool> {
        self.draining.subscribe()
    }

    pub(super) fn check_not_draining(&self) -> Result<(), Failure> {
        if *self.draining.borrow() {
            let message = "the controller is shutting down. Try again shortly.";
            let failure = Failure::new(ErrorReason::ShuttingDown, message);
            return Err(failure.retry_after(DRAIN_RETRY_DELAY));
        }
        Ok(())
    }
}
