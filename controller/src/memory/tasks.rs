//! The tasks that carry streams, and which of them to cancel when memory is short.
//!
//! HTTP/2's buffers cannot be seen from outside. So a task is taken to hold as much as it has
//! received, up to what its buffers can take, unless it has passed all of that on.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Instant,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use sandgate_proto::limits::STREAM_WINDOW_BYTES;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::model::Identity;

const MAX_HELD_BYTES: u64 = 2 * STREAM_WINDOW_BYTES as u64;
/// What a task holds that has received nothing.
const MIN_HELD_BYTES: u64 = 32 << 10;

static TASKS: Mutex<Vec<Weak<Task>>> = Mutex::new(Vec::new());

tokio::task_local! {
    static CURRENT: Arc<Task>;
}

struct Task {
    identity: Identity,
    usage: Mutex<Usage>,
    cancel: CancellationToken,
}

#[derive(Clone, Copy)]
struct Usage {
    received_bytes: u64,
    received_at: Instant,
    is_drained: bool,
}

impl Usage {
    fn held_bytes(&self) -> u64 {
        let bytes = if self.is_drained { 0 } else { self.received_bytes };
        bytes.clamp(MIN_HELD_BYTES, MAX_HELD_BYTES)
    }

    fn is_small(&self) -> bool {
        self.held_bytes() == MIN_HELD_BYTES
    }
}

/// Runs `work` for this identity. None if it was dropped to free memory.
pub async fn tracked<F: Future>(identity: Identity, work: F) -> Option<F::Output> {
    let usage =
        Mutex::new(Usage { received_bytes: 0, received_at: Instant::now(), is_drained: false });
    let task = Arc::new(Task { identity, usage, cancel: CancellationToken::new() });
    register(&task);
    // Boxed, since each wrapper would otherwise hold room for a copy of it.
    task.cancel.run_until_cancelled(CURRENT.scope(task.clone(), Box::pin(work))).await
}

/// Notes that the current task has received these bytes.
pub fn count(bytes: usize) {
    let _ = CURRENT.try_with(|task| task.count(bytes));
}

/// Notes that the current task has passed on all that it has received.
pub fn drained() {
    let _ = CURRENT.try_with(|task| lock(&task.usage).is_drained = true);
}

/// Counts the body for the current task, whichever task reads it.
pub fn counted(body: Body) -> Body {
    let Ok(task) = CURRENT.try_with(Arc::clone) else { return body };
    Body::new(body.map_frame(move |frame| {
        task.count(frame.data_ref().map_or(0, Bytes::len));
        frame
    }))
}

/// Cancels tasks of one identity. Returns that identity, and their number.
pub fn cancel_to_free(bytes: u64, includes_small: bool) -> Option<(Identity, usize)> {
    let mut tasks = Vec::from_iter(lock(&TASKS).iter().filter_map(Weak::upgrade));
    tasks.retain(|task| !task.cancel.is_cancelled());
    let chosen = choose(&tasks, bytes, includes_small);
    chosen.iter().for_each(|task| task.cancel.cancel());
    Some((chosen.first()?.identity.clone(), chosen.len()))
}

/// Of the identity that holds most, the tasks that have stood still longest.
fn choose(tasks: &[Arc<Task>], bytes: u64, includes_small: bool) -> Vec<&Task> {
    let mut by_identity = HashMap::<_, Vec<_>>::new();
    for task in tasks {
        let usage = *lock(&task.usage);
        if includes_small || !usage.is_small() {
            by_identity.entry(&task.identity).or_default().push((usage, &**task));
        }
    }
    let total = |own: &Vec<(Usage, _)>| own.iter().map(|(each, _)| each.held_bytes()).sum::<u64>();
    let mut chosen = by_identity.into_values().max_by_key(total).unwrap_or_default();
    chosen.sort_by_key(|(usage, _)| (usage.is_small(), usage.received_at));
    let count = bytes.div_ceil(MAX_HELD_BYTES) as usize;
    chosen.into_iter().take(count).map(|(_, task)| task).collect()
}

/// Finished tasks are removed whenever the list would otherwise grow.
fn register(task: &Arc<Task>) {
    let mut tasks = lock(&TASKS);
    if tasks.len() == tasks.capacity() {
        tasks.retain(|task| task.strong_count() > 0);
        let running = tasks.len();
        tasks.reserve(running);
    }
    tasks.push(Arc::downgrade(task));
}

impl Task {
    fn count(&self, bytes: usize) {
        let mut usage = lock(&self.usage);
        usage.received_bytes += bytes as u64;
        (usage.received_at, usage.is_drained) = (Instant::now(), false);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_largest_holder_loses_its_stalled_streams_and_keeps_its_quiet_ones() {
        let began = Instant::now();
        let task = |(identity, received_bytes, is_drained, second)| {
            let received_at = began + Duration::from_secs(second);
            let usage = Usage { received_bytes, received_at, is_drained };
            let identity = Identity::parse(identity).unwrap();
            Arc::new(Task { identity, usage: usage.into(), cancel: CancellationToken::new() })
        };
        let tasks = [
            ("other", 1 << 30, false, 0),
            ("greedy", 100, false, 1),
            ("greedy", 1 << 30, true, 2),
            ("greedy", 1 << 30, false, 4),
            ("greedy", 1 << 20, false, 3),
        ]
        .map(task);
        let seconds = |bytes, includes_small| {
            let second = |task: &Task| (lock(&task.usage).received_at - began).as_secs();
            Vec::from_iter(choose(&tasks, bytes, includes_small).into_iter().map(second))
        };
        assert_eq!(seconds(1, false), [3]);
        assert_eq!(seconds(1 << 30, false), [3, 4]);
        assert_eq!(seconds(1 << 30, true), [3, 4, 1, 2]);
    }
}
