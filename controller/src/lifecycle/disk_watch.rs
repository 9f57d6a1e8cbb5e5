//! Holds a `disk_limit` that has no quota behind it, by measuring.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{Failure, guest::UsageRequest, v1::StopReason};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{Lifecycle, known::Known, tend::has_ended};
use crate::model::Scope;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A writer into the page cache. A sandbox at work is measured again before it could use up its
/// room at this rate.
const FAST_BYTES_PER_SECOND: f64 = (2u64 << 30) as f64;
/// Measuring walks the sandbox's files, so it rests at least this many times as long as it took.
const REST_FACTOR: u32 = 2;

impl Lifecycle {
    /// Returns once the sandbox has stopped.
    pub(super) async fn watch_disk(self: &Arc<Self>, known: &Arc<Known>, limit: u64) {
        let (mut used, mut seen_by_guest) = (0, 0);
        let (mut pause, mut at_work) = (least_pause(limit, Duration::ZERO), false);
        loop {
            let was_called = rest(pause, at_work, &known.called).await;
            let (began, before) = (Instant::now(), used);
            let checked = async {
                let container = self.running(known).await?;
                let written = self.runtime.written_bytes(&container).await?;
                if written <= limit {
                    // The engine's figure still counts when the guest gives none.
                    seen_by_guest = self.bytes_seen_by_guest(known).await.unwrap_or(seen_by_guest);
                }
                used = written.saturating_add(seen_by_guest);
                known.facts().disk_bytes = Some(used);
                if used > limit {
                    tracing::info!(sandbox = %known.id, used, limit, "stopping at the disk limit");
                    self.runtime.stop(&container, StopReason::DiskLimit).await?;
                }
                Ok(())
            };
            pause = match checked.await {
                Ok(()) => least_pause(limit.saturating_sub(used), began.elapsed()),
                Err(failure) if has_ended(&failure) => return,
                Err(error) => {
                    tracing::warn!(sandbox = %known.id, %error, "disk not measured");
                    LONGEST_PAUSE.max(began.elapsed() * REST_FACTOR)
                }
            };
            // What a call starts has written nothing yet when the call is noticed.
            at_work = was_called || used > before;
        }
    }

    /// What the engine's figure leaves out: unlinked files, and the sandbox's own volumes.
    async fn bytes_seen_by_guest(self: &Arc<Self>, known: &Known) -> Result<u64, Failure> {
        let measure = |request| self.usage(&Scope::All, &known.id, request);
        let unlinked =
            measure(UsageRequest { measure_unlinked: true, ..Default::default() }).await?;
        let mut bytes = unlinked.unlinked_bytes.unwrap_or_default();
        for dir in &known.container().record.own_volumes {
            let usage =
                measure(UsageRequest { measure_dir: dir.clone(), ..Default::default() }).await?;
            bytes = bytes.saturating_add(usage.dir_bytes.unwrap_or_default());
        }
        Ok(bytes)
    }
}

fn least_pause(room_bytes: u64, measuring_took: Duration) -> Duration {
    let until_full = Duration::from_secs_f64(room_bytes as f64 / FAST_BYTES_PER_SECOND);
    until_full.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(measuring_took * REST_FACTOR)
}

/// An idle sandbox rests on after `least`, until it is called. Tells whether it was.
async fn rest(least: Duration, at_work: bool, called: &Notify) -> bool {
    sleep(least).await;
    let more = if at_work { Duration::ZERO } else { LONGEST_PAUSE.saturating_sub(least) };
    timeout(more, called.notified()).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn less_room_shortens_the_pause_unless_measuring_is_slow() {
        let pause = |room, took| least_pause(room, Duration::from_millis(took)).as_millis();
        assert_eq!([0, 1 << 30, u64::MAX].map(|room| pause(room, 10)), [100, 500, 1000]);
        assert_eq!(pause(0, 3000), 6000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_work_or_a_call_shortens_the_rest_and_never_below_the_least() {
        for (at_work, call_at, expected) in [
            (false, 5000, (1000, false)),
            (true, 5000, (100, false)),
            (false, 300, (300, true)),
            (false, 0, (100, true)),
        ] {
            let (called, began) = (Notify::new(), Instant::now());
            let call = async {
                sleep(Duration::from_millis(call_at)).await;
                called.notify_one();
            };
            let rested = async {
                let was_called = rest(SHORTEST_PAUSE, at_work, &called).await;
                (began.elapsed().as_millis(), was_called)
            };
            assert_eq!(tokio::join!(call, rested).1, expected, "{at_work} {call_at}");
        }
    }
}
