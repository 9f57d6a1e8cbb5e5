//! A call that has been authorized, and the checks that continue while it runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use sandgate_proto::{Failure, v1::ErrorReason};

use super::{
    audit::Targets, authorizer::Authorizer, caller::Caller, limits::EXPIRY_CHECK_INTERVAL,
    policy::Grant, rpc::Rpc,
};

pub struct Call {
    pub authorizer: Arc<Authorizer>,
    pub rpc: &'static Rpc,
    pub caller: Caller,
    /// The principal's grant, as it was when the call began.
    pub grant: Arc<Grant>,
    pub targets: Arc<Targets>,
    /// A caller that revokes its own certificate must still learn that it has succeeded.
    pub revokes_itself: AtomicBool,
}

impl Call {
    /// Resolves when the call must end: after a policy change, a revocation, an expiry or a drain.
    pub async fn wait_for_revocation(self: Arc<Self>) -> Failure {
        let mut changes = self.authorizer.subscribe();
        let mut revocations = self.authorizer.revocations.subscribe();
        loop {
            let next_check = match self.recheck() {
                Ok(next_check) => next_check,
                Err(failure) => return failure,
            };
            tokio::select! {
                _ = changes.changed() => {}
                _ = revocations.changed() => {}
                () = tokio::time::sleep(next_check) => {}
            }
        }
    }

    /// Returns the time until the next check.
    fn recheck(&self) -> Result<Duration, Failure> {
        if self.rpc.is_open_ended()
            && let Err(mut failure) = self.authorizer.check_not_draining()
        {
            // A two-way stream, such as a forwarded connection, cannot resume where it ended.
            if self.rpc.streams_requests {
                failure.retry_after = None;
            }
            return Err(failure);
        }
        if !self.revokes_itself.load(Ordering::Relaxed) {
            let (revocations, caller) = (&self.authorizer.revocations, &self.caller);
            revocations.check_certificate(&caller.identity, &caller.certificate)?;
            caller.token.iter().try_for_each(|token| revocations.check_token(token))?;
        }
        let now = SystemTime::now();
        let grant = self.caller.authorize(self.rpc, &self.authorizer.policy.load(), now)?;
        // The call may be working in another owner's sandbox.
        if self.grant.administrator && !grant.administrator {
            let message = format!(
                "{} is no longer an administrator. Call again to continue in its own sandboxes.",
                self.caller.principal()
            );
            return Err(Failure::new(ErrorReason::CapabilityMissing, message)
                .with("capability", self.rpc.capability.name()));
        }
        if self.grant.view_all
            && !grant.view_all
            && self.rpc.streams_responses
            && !self.rpc.on_one_sandbox
        {
            let message = format!(
                "{} no longer has `view_all`. Call again to see its own sandboxes.",
                self.caller.principal()
            );
            return Err(Failure::new(ErrorReason::CapabilityMissing, message)
                .with("capability", self.rpc.capability.name()));
        }
        let until_expiry = self.caller.expires_at().duration_since(now).unwrap_or_default();
        Ok(until_expiry.min(EXPIRY_CHECK_INTERVAL))
    }
}
