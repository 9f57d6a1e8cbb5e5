//! Enforces a `disk_limit` that has no quota: it measures the sandbox, and stops it at the limit.
//!
//! The engine's figure is only the fallback. It adds up the files' lengths, not their blocks, and
//! on some storage drivers the engine reads the whole image for it.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{Failure, guest::UsageRequest, v1::StopReason};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    cache::{Cache, is_stopped_or_gone},
    links::Links,
    sandbox::CachedSandbox,
};
use crate::{
    link::ANSWER_TIMEOUT,
    runtime::{Record, Runtime},
};

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The speed of a writer into the page cache. An active sandbox is measured again before it could
/// reach its limit at this speed.
const FAST_BYTES_PER_SECOND: f64 = (2u64 << 30) as f64;
/// A measurement walks the sandbox's files, so the pause after it is at least this much longer.
const PAUSE_FACTOR: u32 = 2;

pub struct DiskMonitor {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    links: Arc<Links>,
}

impl DiskMonitor {
    pub fn new(runtime: &Arc<dyn Runtime>, cache: &Arc<Cache>, links: &Arc<Links>) -> Self {
        Self { runtime: runtime.clone(), cache: cache.clone(), links: links.clone() }
    }

    /// None if the sandbox has no disk limit, or the platform enforces the limit.
    pub fn limit_to_enforce(&self, record: &Record) -> Option<u64> {
        let needs_monitor = self.runtime.disk_usage().is_some_and(|it| it.needs_monitor(record));
        record.limits.disk_bytes.filter(|_| needs_monitor)
    }

    /// Returns once the sandbox has stopped, or at once if there is no limit to enforce.
    pub async fn run(&self, sandbox: &CachedSandbox) {
        let limit = self.limit_to_enforce(&sandbox.container().record);
        let Some((limit, engine)) = limit.zip(self.runtime.disk_usage()) else { return };
        let (mut used, mut outside_layer) = (0, 0);
        let (mut pause, mut is_active) = (min_pause(limit, Duration::ZERO), false);
        loop {
            let was_called = wait(pause, is_active, sandbox.api_call()).await;
            let (began, used_before) = (Instant::now(), used);
            let checked = async {
                let (layer, outside) = self.ask_guest(sandbox).await.unzip();
                // The last figure still counts if the guest does not answer.
                outside_layer = outside.unwrap_or(outside_layer);
                let layer = match layer.flatten() {
                    Some(bytes) => bytes,
                    None => {
                        engine.written_bytes(&*self.cache.refresh_running(sandbox).await?).await?
                    }
                };
                used = layer.saturating_add(outside_layer);
                sandbox.set_disk_bytes(used);
                // One measurement can count a file twice, if it is moved or removed meanwhile.
                if used.min(used_before) > limit {
                    tracing::info!(sandbox = %sandbox.id(), used, limit, "stopping at the disk limit");
                    let container = self.cache.refresh_running(sandbox).await?;
                    self.runtime.stop(&container, StopReason::DiskLimit).await?;
                }
                Ok::<_, Failure>(())
            };
            pause = match checked.await {
                Ok(()) if used > limit && used_before <= limit => Duration::ZERO,
                Ok(()) => min_pause(limit.saturating_sub(used), began.elapsed()),
                Err(failure) if is_stopped_or_gone(&failure) => return,
                Err(error) => {
                    tracing::warn!(sandbox = %sandbox.id(), %error, "disk not measured");
                    MAX_PAUSE.max(began.elapsed() * PAUSE_FACTOR)
                }
            };
            // A call counts as activity, since its command may not have written anything yet.
            is_active = was_called || used > used_before;
        }
    }

    /// The size of the container's layer, if the guest can see all of it, and that of what lies
    /// outside the layer: unlinked files, and the sandbox's own volumes.
    async fn ask_guest(&self, sandbox: &CachedSandbox) -> Option<(Option<u64>, u64)> {
        let link = self.links.get(sandbox).await.ok()?;
        let ask = async |request: UsageRequest| {
            let answer = timeout(ANSWER_TIMEOUT, link.client().usage(request)).await;
            Some(answer.ok()?.ok()?.into_inner())
        };
        let container = sandbox.container();
        let skips_layer = self.runtime.disk_usage()?.limits_layer();
        let measure_layer_since = (!skips_layer).then(|| container.created_at.into());
        let request =
            UsageRequest { measure_unlinked: true, measure_layer_since, ..Default::default() };
        let usage = ask(request).await?;
        let mut outside = usage.unlinked_bytes();
        for dir in &container.record.own_volumes {
            let request = UsageRequest { measure_dir: dir.clone(), ..Default::default() };
            outside = outside.saturating_add(ask(request).await?.dir_bytes());
        }
        Some((usage.layer_bytes, outside))
    }
}

fn min_pause(free_bytes: u64, measuring_took: Duration) -> Duration {
    let until_full = Duration::from_secs_f64(free_bytes as f64 / FAST_BYTES_PER_SECOND);
    until_full.clamp(MIN_PAUSE, MAX_PAUSE).max(measuring_took * PAUSE_FACTOR)
}

/// Waits for `pause`. For an idle sandbox it then waits on, up to [`MAX_PAUSE`] or until an API
/// call arrives. Returns whether a call arrived.
async fn wait(pause: Duration, is_active: bool, api_call: &Notify) -> bool {
    sleep(pause).await;
    let extra = if is_active { Duration::ZERO } else { MAX_PAUSE.saturating_sub(pause) };
    timeout(extra, api_call.notified()).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn less_free_space_shortens_the_pause_unless_measuring_is_slow() {
        let pause = |free, took| min_pause(free, Duration::from_millis(took)).as_millis();
        assert_eq!([0, 1 << 30, u64::MAX].map(|free| pause(free, 10)), [100, 500, 1000]);
        assert_eq!(pause(0, 3000), 6000);
    }

    #[tokio::test(start_paused = true)]
    async fn only_activity_or_a_call_shortens_the_wait_and_never_below_the_pause() {
        for (is_active, call_at, expected) in [
            (false, 5000, (1000, false)),
            (true, 5000, (100, false)),
            (false, 300, (300, true)),
            (false, 0, (100, true)),
        ] {
            let (api_call, began) = (Notify::new(), Instant::now());
            let call = async {
                sleep(Duration::from_millis(call_at)).await;
                api_call.notify_one();
            };
            let waited = async {
                let was_called = wait(MIN_PAUSE, is_active, &api_call).await;
                (began.elapsed().as_millis(), was_called)
            };
            assert_eq!(tokio::join!(call, waited).1, expected, "{is_active} {call_at}");
        }
    }
}
