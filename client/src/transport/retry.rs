//! Which failures are tried again, and when.

use std::time::Duration;

use sandgate_proto::v1::ErrorReason;
use tokio::time::{Instant, sleep};

use crate::{Error, Result, limits::DOWNSTREAM_RETRY_WINDOW};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// When a call may be made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    /// Twice does what once does.
    Freely,
    /// Only if it is certain that nothing was done.
    IfUntouched,
    /// It takes up a stream, whose command waits for the whole window.
    ToResume,
}

pub(crate) struct Retry {
    repeat: Repeat,
    window: Duration,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Retry {
    pub fn new(repeat: Repeat, window: Duration) -> Self {
        Self { repeat, window, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Waits until the next attempt is due, or gives the error back if there is to be none.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let Some(window) = self.window_for(&error) else { return Err(error) };
        let asked = error.api().and_then(|error| error.failure.retry_after).unwrap_or_default();
        // The jitter parts callers that were turned away together.
        let pause = asked.saturating_add(self.pause.mul_f64(rand::random_range(0.5..=1.0)));
        let elapsed = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if elapsed.saturating_add(pause) > window {
            return Err(error);
        }
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        sleep(pause).await;
        Ok(())
    }

    fn window_for(&self, error: &Error) -> Option<Duration> {
        use ErrorReason::{EngineUnavailable, GuestUnreachable, Overloaded, ShuttingDown};
        match (error, error.reason(), self.repeat) {
            (Error::Unreachable { .. }, ..) | (_, Some(Overloaded | ShuttingDown), _) => {
                Some(self.window)
            }
            (.., Repeat::IfUntouched) => None,
            (Error::Disconnected(_), ..)
            | (_, Some(EngineUnavailable | GuestUnreachable), Repeat::ToResume) => {
                Some(self.window)
            }
            (_, Some(EngineUnavailable | GuestUnreachable), _) => {
                Some(self.window.min(DOWNSTREAM_RETRY_WINDOW))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use sandgate_proto::Failure;

    use super::*;

    const WINDOW: Duration = Duration::from_secs(60);

    fn failed(reason: ErrorReason) -> Error {
        Failure::new(reason, "failed").into()
    }

    async fn seconds_retried(repeat: Repeat, error: impl Fn() -> Error) -> u64 {
        let (start, mut retry) = (Instant::now(), Retry::new(repeat, WINDOW));
        while retry.after(error()).await.is_ok() {}
        start.elapsed().as_secs_f64().ceil() as u64
    }

    #[tokio::test(start_paused = true)]
    async fn the_controllers_delay_is_honoured() {
        let delay = Duration::from_secs(5);
        let start = Instant::now();
        let busy = Failure::new(ErrorReason::Overloaded, "busy").retry_after(delay);
        Retry::new(Repeat::IfUntouched, WINDOW).after(busy.into()).await.unwrap();
        assert!((delay..=delay + FIRST_PAUSE).contains(&start.elapsed()));
    }

    #[tokio::test(start_paused = true)]
    async fn each_fault_has_its_window() {
        let lost = || Error::Disconnected("reset".to_owned());
        let silent = || failed(ErrorReason::GuestUnreachable);
        assert_eq!(seconds_retried(Repeat::Freely, lost).await, 60);
        assert_eq!(seconds_retried(Repeat::Freely, silent).await, 10);
        assert_eq!(seconds_retried(Repeat::ToResume, silent).await, 60);
        assert_eq!(seconds_retried(Repeat::Freely, || failed(ErrorReason::QuotaExceeded)).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_may_have_acted_is_not_repeated() {
        let lost = || Error::Disconnected("reset".to_owned());
        assert_eq!(seconds_retried(Repeat::IfUntouched, lost).await, 0);
        let silent = || failed(ErrorReason::GuestUnreachable);
        assert_eq!(seconds_retried(Repeat::IfUntouched, silent).await, 0);
    }
}
