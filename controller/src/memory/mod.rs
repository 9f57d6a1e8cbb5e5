//! Holds the controller's memory at a limit.
//!
//! A stream that nobody reads fills about 2 MiB of buffers, and most streams fill none. Reserving
//! that much for each would allow too few. So the memory is measured, and at the limit new work is
//! refused and streams are reset. Like the memory itself, the state is global.

mod system;
mod tasks;

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

pub use self::tasks::{count, counted, drained, tracked};

pub const FULL_MESSAGE: &str = "the controller is at its memory limit. Try again shortly, or \
    raise `memory` under [limits] in the controller's configuration.";

pub const MIN_LIMIT_BYTES: u64 = 32 << 20;
const MAX_DEFAULT_BYTES: u64 = 2 << 30;

/// The next check comes before memory that grows this fast would reach the limit.
const GROWTH_BYTES_PER_SECOND: f64 = 2e9;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Small tasks are spared this long. Answers on their way hold memory too, and free it soon.
const SMALL_TASKS_DELAY: Duration = Duration::from_secs(5);
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

static IS_FULL: AtomicBool = AtomicBool::new(false);

pub fn is_full() -> bool {
    IS_FULL.load(Relaxed)
}

/// Leaves a quarter of a container's memory for the program, its sockets and a late check.
pub fn default_limit() -> u64 {
    let of_container = system::container_limit().map_or(u64::MAX, |bytes| bytes / 4 * 3);
    of_container.clamp(MIN_LIMIT_BYTES, MAX_DEFAULT_BYTES)
}

/// Uses a thread, since tasks wait their turn just when the controller is overloaded.
pub fn enforce(limit: u64) -> io::Result<()> {
    if system::used().is_none() {
        return Ok(());
    }
    thread::Builder::new().name("memory".to_owned()).spawn(move || watch(limit)).map(drop)
}

fn watch(limit: u64) {
    let (mut trimmed_at, mut full_since) = (Instant::now(), None);
    loop {
        // The read fails while the process has no descriptor left.
        let mut used = system::used().unwrap_or(0);
        if used > limit || trimmed_at.elapsed() > TRIM_INTERVAL {
            system::trim_allocator();
            (used, trimmed_at) = (system::used().unwrap_or(used), Instant::now());
        }
        IS_FULL.store(used > limit, Relaxed);
        if used > limit {
            let since = full_since.get_or_insert_with(Instant::now);
            let includes_small = since.elapsed() > SMALL_TASKS_DELAY;
            if includes_small {
                *since = Instant::now();
            }
            // An eighth more than the excess, so that there is room for other callers.
            let bytes = used - limit + limit / 8;
            if let Some((identity, streams)) = tasks::cancel_to_free(bytes, includes_small) {
                tracing::warn!(%identity, streams, limit, "streams reset at the memory limit");
            }
        } else {
            full_since = None;
        }
        let to_fill = limit.saturating_sub(used) as f64 / GROWTH_BYTES_PER_SECOND;
        thread::sleep(Duration::from_secs_f64(to_fill).clamp(MIN_CHECK_INTERVAL, TRIM_INTERVAL));
    }
}
