//! Delays work and never drops it, so that each piece gets its audit line.

use std::{sync::Mutex, time::Duration};

use tokio::time::{self, Instant};

use super::limits::BURST;

pub struct Throttle {
    interval: Duration,
    /// When the work so far would be through at the steady rate.
    caught_up: Mutex<Instant>,
}

impl Throttle {
    pub fn new(interval: Duration) -> Self {
        Self { interval, caught_up: Mutex::new(Instant::now()) }
    }

    pub async fn wait(&self) {
        let delay = {
            let (now, mut caught_up) = (Instant::now(), self.caught_up.lock().unwrap());
            *caught_up = now.max(*caught_up) + self.interval;
            (*caught_up - now).saturating_sub(self.interval * BURST)
        };
        if !delay.is_zero() {
            time::sleep(delay).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_a_burst_work_passes_at_the_steady_rate() {
        let interval = Duration::from_millis(10);
        let (throttle, started) = (Throttle::new(interval), Instant::now());
        for _ in 0..BURST + 100 {
            throttle.wait().await;
        }
        assert_eq!(started.elapsed(), interval * 100);
    }
}
