//! Counts what is going on, so that others can wait for work or for quiet.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

#[derive(Clone)]
pub struct Activity(watch::Sender<State>);

#[derive(Clone, Copy)]
struct State {
    busy: usize,
    last_end: Instant,
}

/// Counts as activity until it is dropped.
pub struct Busy(Activity);

impl Default for Activity {
    fn default() -> Self {
        Self(watch::Sender::new(State { busy: 0, last_end: Instant::now() }))
    }
}

impl Activity {
    pub fn begin(&self) -> Busy {
        self.0.send_modify(|state| state.busy += 1);
        Busy(self.clone())
    }

    pub async fn next_change(&self) {
        let _ = self.0.subscribe().changed().await;
    }

    /// Tells `send` whether anything goes on, now and after each change, until `send` fails.
    pub async fn report<E>(&self, mut send: impl AsyncFnMut(bool) -> Result<(), E>) -> E {
        let mut state = self.0.subscribe();
        loop {
            let is_busy = state.borrow_and_update().busy > 0;
            if let Err(error) = send(is_busy).await {
                return error;
            }
            let _ = state.changed().await;
        }
    }

    /// Waits until nothing has gone on for `period`, counted from now at the earliest.
    pub async fn quiet_for(&self, period: Duration) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + period).await;
            let _ = self.0.subscribe().wait_for(|state| state.busy == 0).await;
            let last_end = self.0.borrow().last_end;
            if last_end <= since {
                return;
            }
            since = last_end;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0
            .0
            .send_modify(|state| *state = State { busy: state.busy - 1, last_end: Instant::now() });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn quiet_counts_from_the_end_of_the_last_work() {
        let (activity, start, seconds) = (Activity::default(), Instant::now(), Duration::from_secs);
        let work = async {
            sleep(seconds(9)).await;
            drop(activity.begin());
            sleep(seconds(9)).await;
            let _busy = activity.begin();
            sleep(seconds(100)).await;
        };
        let quiet = async {
            activity.quiet_for(seconds(10)).await;
            start.elapsed()
        };
        assert_eq!(tokio::join!(quiet, work).0, seconds(128));
    }
}
