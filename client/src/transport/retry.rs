//! The one rule of recovery: if a failure may pass, wait and send the same request again.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{PemFiles, Transport};
use crate::{Error, ErrorReason, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A call that waits for a command has made progress if it stayed open this long.
const LONG_ATTEMPT: Duration = Duration::from_secs(5);

/// The state of one call across its attempts.
pub(crate) struct Retry {
    transport: Transport,
    /// The certificates that the current attempt was sent with.
    certificates: Arc<PemFiles>,
    backoff: Backoff,
    attempt_start: Instant,
    waits_for_command: bool,
    /// An attempt failed in a way that leaves open whether it took effect.
    pub may_have_acted: bool,
}

impl Transport {
    pub fn retry(&self) -> Retry {
        Retry {
            transport: self.clone(),
            certificates: self.certificates(),
            backoff: Backoff::new(self.retry_window),
            attempt_start: Instant::now(),
            waits_for_command: false,
            may_have_acted: false,
        }
    }
}

impl Retry {
    /// For a unary call that stays open as long as a command needs, and so shows no progress.
    pub fn waiting_for_command(self) -> Self {
        Self { waits_for_command: true, ..self }
    }

    /// Starts the retry window again, after progress.
    pub fn reset(&mut self) {
        self.backoff = Backoff::new(self.transport.retry_window);
    }

    pub async fn run<T, F>(&mut self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.wait(error).await?,
            }
        }
    }

    /// Waits until the next attempt is due, or returns the error if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        self.transport.reload_certificates();
        let sent_with = std::mem::replace(&mut self.certificates, self.transport.certificates());
        let is_renewed = sent_with != self.certificates;

        let delay = match &error {
            // A controller that has never answered is more likely absent than restarting.
            Error::Unreachable { .. } if !self.transport.has_connected() => None,
            Error::Unreachable { .. } | Error::Disconnected(_) => Some(FIRST_PAUSE),
            Error::Api(api) => api.failure.retry_after.or(is_renewed.then_some(Duration::ZERO)),
            Error::Tls { .. } => is_renewed.then_some(Duration::ZERO),
            _ => None,
        };
        let Some(delay) = delay else { return Err(error) };
        let was_not_sent = matches!(error, Error::Unreachable { .. } | Error::Tls { .. });
        if !was_not_sent && error.reason() != Some(ErrorReason::Overloaded) {
            self.may_have_acted = true;
            if self.waits_for_command && self.attempt_start.elapsed() > LONG_ATTEMPT {
                self.reset();
            }
        }
        self.pause(delay, error).await
    }

    /// Waits for at least `delay`, or returns the error if the retry window has no room for that.
    pub(super) async fn pause(&mut self, delay: Duration, error: Error) -> Result<()> {
        let pause = self.backoff.next_pause(delay).ok_or(error)?;
        if !pause.is_zero() {
            sleep(pause).await;
        }
        self.attempt_start = Instant::now();
        Ok(())
    }
}

/// Pauses that grow, within a window that starts at the first failure.
struct Backoff {
    window: Duration,
    first_failure: Option<Instant>,
    extra_pause: Duration,
}

impl Backoff {
    fn new(window: Duration) -> Self {
        Self { window, first_failure: None, extra_pause: Duration::ZERO }
    }

    fn next_pause(&mut self, delay: Duration) -> Option<Duration> {
        let now = Instant::now();
        let elapsed = now - *self.first_failure.get_or_insert(now);
        // The jitter spreads out callers that were refused together.
        let pause = delay.saturating_add(self.extra_pause.mul_f64(rand::random_range(0.5..=1.0)));
        self.extra_pause = (self.extra_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        (elapsed.saturating_add(pause) <= self.window).then_some(pause)
    }
}

/// One unary RPC with its retries: `call!(transport, files.stat, request)`. A fourth argument
/// gives the [`Retry`] to use.
macro_rules! call {
    ($transport:expr, $service:ident . $method:ident, $request:expr) => {
        call!($transport, $service.$method, $request, $transport.retry())
    };
    ($transport:expr, $service:ident . $method:ident, $request:expr, $retry:expr) => {{
        let (transport, request) = (&$transport, &$request);
        let attempt =
            || async move { Ok(transport.$service().$method(request.clone()).await?.into_inner()) };
        $retry.run(attempt).await
    }};
}
pub(crate) use call;

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn pauses_are_as_long_as_asked_and_end_with_the_window() {
        let (start, delay) = (Instant::now(), Duration::from_secs(5));
        let mut backoff = Backoff::new(WINDOW);
        while let Some(pause) = backoff.next_pause(delay) {
            assert!((delay..=delay + LONGEST_PAUSE).contains(&pause));
            sleep(pause).await;
        }
        assert!((WINDOW - delay - LONGEST_PAUSE..=WINDOW).contains(&start.elapsed()));
    }

    #[test]
    fn a_window_of_zero_allows_only_one_immediate_repeat() {
        assert_eq!(Backoff::new(Duration::ZERO).next_pause(FIRST_PAUSE), None);
        let mut backoff = Backoff::new(Duration::ZERO);
        assert_eq!(backoff.next_pause(Duration::ZERO), Some(Duration::ZERO));
        assert_eq!(backoff.next_pause(Duration::ZERO), None);
    }
}
