//! Lets a test hold or fail one controller's calls to the in-memory platform.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const MAX_LATENCY_MILLIS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Pull,
    Create,
    Start,
    Stop,
    Remove,
    List,
    Inspect,
    Connect,
    Hello,
    SetLifetime,
    /// Any call that the guest counts as activity.
    Activity,
    Rename,
    SaveSnapshot,
}

/// A moment in a call: before the call takes effect, or after that and before its answer arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Before(Call),
    After(Call),
}

enum Action {
    Hold { reached: CancellationToken, released: CancellationToken },
    Fail(ErrorReason),
}

/// Keeps one call waiting until it is dropped.
pub struct Hold {
    step: Step,
    reached: CancellationToken,
    released: CancellationToken,
}

impl Hold {
    pub async fn reached(&self) {
        let reached = timeout(Duration::from_secs(600), self.reached.cancelled()).await;
        assert!(reached.is_ok(), "no call reached {:?}", self.step);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.released.cancel();
    }
}

pub struct Script {
    /// Each action applies only to the next call that reaches its step.
    actions: Mutex<HashMap<Step, Action>>,
    latencies: Mutex<StdRng>,
    slowdown: AtomicU32,
}

impl Script {
    pub fn new(seed: u64) -> Arc<Self> {
        let latencies = Mutex::new(StdRng::seed_from_u64(seed));
        Arc::new(Self { actions: Mutex::default(), latencies, slowdown: 1.into() })
    }

    /// Multiplies the latency of every later call.
    pub fn slow_down(&self, factor: u32) {
        self.slowdown.store(factor, Ordering::Relaxed);
    }

    pub fn hold(&self, step: Step) -> Hold {
        let (reached, released) = (CancellationToken::new(), CancellationToken::new());
        let action = Action::Hold { reached: reached.clone(), released: released.clone() };
        self.actions.lock().unwrap().insert(step, action);
        Hold { step, reached, released }
    }

    pub fn fail(&self, step: Step, reason: ErrorReason) {
        self.actions.lock().unwrap().insert(step, Action::Fail(reason));
    }

    /// Runs `effect` as a real engine would: after a delay, and even if the caller has left.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        call: Call,
        effect: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let script = self.clone();
        let request = tokio::spawn(async move {
            script.pass(Step::Before(call)).await?;
            let result = effect();
            script.pass(Step::After(call)).await?;
            result
        });
        request.await.unwrap()
    }

    async fn pass(&self, step: Step) -> Result<(), Failure> {
        let latency = self.latencies.lock().unwrap().random_range(1..=MAX_LATENCY_MILLIS);
        sleep(Duration::from_millis(latency) * self.slowdown.load(Ordering::Relaxed)).await;
        let action = self.actions.lock().unwrap().remove(&step);
        match action {
            Some(Action::Fail(reason)) => return Err(Failure::new(reason, "scripted failure")),
            Some(Action::Hold { reached, released }) => {
                reached.cancel();
                released.cancelled().await;
            }
            None => {}
        }
        Ok(())
    }
}
