//! Counts each identity's calls, so that one caller cannot starve another.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;

use super::limits::{BUSY_RETRY_DELAY, CallLimits};
use crate::model::Identity;

const BURST_WINDOW: Duration = Duration::from_secs(1);

pub struct Fairness {
    limits: CallLimits,
    usage: Mutex<HashMap<Identity, Arc<Mutex<Usage>>>>,
}

struct Usage {
    calls: u32,
    streams: u32,
    /// Each call moves this on by its share of a second; it may run one window ahead of now.
    paid_until: Instant,
}

/// One call's place among its identity's, given back when dropped.
pub struct Slot {
    usage: Arc<Mutex<Usage>>,
    stream: bool,
}

impl Fairness {
    pub fn new(limits: CallLimits) -> Self {
        Self { limits, usage: Mutex::default() }
    }

    pub fn take(&self, identity: &Identity, stream: bool) -> Result<Slot, Failure> {
        let now = Instant::now();
        let shared = self.usage_of(identity, now);
        let mut usage = lock(&shared);

        let (most, what, key) = match stream {
            true => (self.limits.streams_per_identity, "open streams", "streams_per_identity"),
            false => (self.limits.calls_per_identity, "calls under way", "calls_per_identity"),
        };
        if *usage.under_way(stream) >= most.get() {
            return Err(overloaded(identity, &format!("{most} {what}"), key, BUSY_RETRY_DELAY));
        }

        let rate = self.limits.calls_per_second_per_identity;
        let paid_until = usage.paid_until.max(now) + BURST_WINDOW / rate.get();
        let early = paid_until.saturating_duration_since(now + BURST_WINDOW);
        if !early.is_zero() {
            let key = "calls_per_second_per_identity";
            let delay = early.max(BUSY_RETRY_DELAY);
            return Err(overloaded(identity, &format!("{rate} calls a second"), key, delay));
        }

        usage.paid_until = paid_until;
        *usage.under_way(stream) += 1;
        drop(usage);
        Ok(Slot { usage: shared, stream })
    }

    fn usage_of(&self, identity: &Identity, now: Instant) -> Arc<Mutex<Usage>> {
        let mut all = lock(&self.usage);
        if let Some(usage) = all.get(identity) {
            return usage.clone();
        }
        // Idle identities are forgotten whenever the table would otherwise grow.
        if all.len() == all.capacity() {
            all.retain(|_, usage| Arc::strong_count(usage) > 1 || lock(usage).paid_until > now);
        }
        let usage = Arc::new(Mutex::new(Usage { calls: 0, streams: 0, paid_until: now }));
        all.insert(identity.clone(), usage.clone());
        usage
    }
}

impl Usage {
    fn under_way(&mut self, stream: bool) -> &mut u32 {
        if stream { &mut self.streams } else { &mut self.calls }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *lock(&self.usage).under_way(self.stream) -= 1;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn overloaded(identity: &Identity, limit: &str, key: &str, delay: Duration) -> Failure {
    let message = format!(
        "{identity} is at its limit of {limit}. Try again shortly, or raise `{key}` under \
         [limits] in the controller's configuration."
    );
    Failure::new(ErrorReason::Overloaded, message).with("limit", key).retry_after(delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fairness(calls: u32, streams: u32, per_second: u32) -> Fairness {
        Fairness::new(CallLimits {
            calls_per_identity: calls.try_into().unwrap(),
            streams_per_identity: streams.try_into().unwrap(),
            calls_per_second_per_identity: per_second.try_into().unwrap(),
        })
    }

    fn identity(name: &str) -> Identity {
        Identity::parse(name).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn open_streams_hold_up_neither_calls_nor_other_identities() {
        let (fairness, busy) = (fairness(1, 1, 100), identity("busy"));
        let stream = fairness.take(&busy, true).unwrap();
        let refusal = fairness.take(&busy, true).err().unwrap();
        assert_eq!(refusal.metadata["limit"], "streams_per_identity");

        let _call = fairness.take(&busy, false).unwrap();
        let refusal = fairness.take(&busy, false).err().unwrap();
        assert_eq!(refusal.metadata["limit"], "calls_per_identity");
        assert!(fairness.take(&identity("other"), true).is_ok());

        drop(stream);
        assert!(fairness.take(&busy, true).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_past_the_rate_succeeds_after_the_delay_it_was_given() {
        let (fairness, busy) = (fairness(9, 9, 2), identity("busy"));
        tokio::time::advance(Duration::from_secs(60)).await;
        assert!(fairness.take(&busy, false).is_ok() && fairness.take(&busy, false).is_ok());
        let delay = fairness.take(&busy, false).err().unwrap().retry_after.unwrap();
        assert_eq!(delay, Duration::from_millis(500));

        tokio::time::advance(delay).await;
        assert!(fairness.take(&busy, false).is_ok());
        assert!(fairness.take(&busy, false).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn only_idle_identities_are_forgotten() {
        let (fairness, busy) = (fairness(1, 1, 100), identity("busy"));
        let _call = fairness.take(&busy, false).unwrap();
        for number in 0..1000 {
            fairness.take(&identity(&format!("job-{number}")), false).unwrap();
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert!(lock(&fairness.usage).len() < 20);
        assert!(fairness.take(&busy, false).is_err());
    }
}
