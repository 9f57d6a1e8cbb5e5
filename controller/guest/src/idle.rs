//! The idle timeout.

use std::{convert::Infallible, future::pending, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use sandgate_proto::guest::GuestConfig;
use tokio::time::sleep;

use crate::{
    activity::Activity,
    cgroup::Cgroup,
    clock::Clock,
    limits::{BUSY_CPU_SHARE, MAX_CPU_SAMPLE_INTERVAL},
};

/// Returns once the sandbox has been idle for its timeout.
pub async fn wait(config: &GuestConfig, clock: &Clock, activity: &Activity, cgroup: &Cgroup) {
    let timeout = Duration::from_secs(config.idle_timeout_seconds.into());
    if timeout.is_zero() {
        return pending().await;
    }
    clock.lifetime_started().await;
    let interval = MAX_CPU_SAMPLE_INTERVAL.min(timeout / 4);
    tokio::select! {
        () = activity.quiet_for(timeout) => {}
        never = count_cpu_use(cgroup, activity, interval), if config.cpu_use_is_activity => match never {},
    }
}

async fn count_cpu_use(cgroup: &Cgroup, activity: &Activity, interval: Duration) -> Infallible {
    // Without the guest's own time, which it also spends on measuring the disk.
    let workload_seconds = || {
        let own = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        cgroup.cpu_seconds().map_or(0.0, |all| all - own.as_secs_f64())
    };
    loop {
        let before = workload_seconds();
        sleep(interval).await;
        if workload_seconds() - before > BUSY_CPU_SHARE * interval.as_secs_f64() {
            drop(activity.begin());
        }
    }
}
