//! Pings find a link that died in silence, so that its commands' grace can start. hyper
//! would send them on an idle link too; this timer holds them back until a call is open.

use std::{
    pin::Pin,
    sync::Mutex,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use tokio::time::{sleep_until, timeout_at};

use crate::{activity::Activity, limits::IDLE_PING_DELAY};

pub struct Timer {
    calls: Activity,
}

impl Timer {
    pub fn new(calls: Activity) -> Self {
        Self { calls }
    }
}

impl hyper::rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        let (calls, deadline) = (self.calls.clone(), tokio::time::Instant::from_std(deadline));
        let sleep = async move {
            sleep_until(deadline).await;
            let _ = timeout_at(deadline + IDLE_PING_DELAY, calls.busy()).await;
        };
        Box::pin(Sleep(Mutex::new(sleep.boxed().fuse())))
    }
}

/// The mutex only makes it `Sync`, as hyper demands.
struct Sleep(Mutex<Fuse<BoxFuture<'static, ()>>>);

impl hyper::rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let sleep = self.get_mut().0.get_mut().unwrap();
        if sleep.is_terminated() { Poll::Ready(()) } else { sleep.poll_unpin(context) }
    }
}

#[cfg(test)]
mod tests {
    use hyper::rt::Timer as _;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_ping_that_is_due_waits_for_a_call() {
        let (calls, second) = (Activity::default(), Duration::from_secs(1));
        let mut due = Timer::new(calls.clone()).sleep(second);
        assert!(timeout(IDLE_PING_DELAY / 2, &mut due).await.is_err());
        let _call = calls.begin();
        assert!(timeout(second, &mut due).await.is_ok());
    }
}
