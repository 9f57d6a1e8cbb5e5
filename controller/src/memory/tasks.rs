//! The tasks that carry streams, and which of them to cancel when memory is short.
//!
//! HTTP/2's buffers cannot be seen from outside. So a task is taken to hold as much as it has
//! received, up to what its buffers can take.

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
    held_bytes: u64,
    received_at: Instant,
}

/// Runs `work` for this identity. None if it was dropped to free memory.
pub async fn tracked<F: Future>(identity: Identity, work: F) -> Option<F::Output> {
    let usage = Mutex::new(Usage { held_bytes: MIN_HELD_BYTES, received_at: Instant::now() });
    let task = Arc::new(Task { identity, usage, cancel: CancellationToken::new() });
    register(&task);
    // Boxed, since each wrapper would otherwise hold room for a copy of it.
    task.cancel.run_until_cancelled(CURRENT.scope(task.clone(), Box::pin(work))).await
}

/// Notes that the current task has received these bytes.
pub fn count(bytes: usize) {
    let _ = CURRENT.try_with(|task| task.count(bytes));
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
pub fn cancel_to_free(bytes: u64) -> Option<(Identity, usize)> {
    let mut tasks = Vec::from_iter(lock(&TASKS).iter().filter_map(Weak::upgrade));
    tasks.retain(|task| !task.cancel.is_cancelled());
    let chosen = choose(&tasks, bytes);
    chosen.iter().for_each(|task| task.cancel.cancel());
    Some((chosen.first()?.identity.clone(), chosen.len()))
}

/// Of the identity that holds most, the tasks that have stood still longest. Those that have
/// received little, such as quiet commands, are chosen only if it has no other.
fn choose(tasks: &[Arc<Task>], bytes: u64) -> Vec<&Task> {
    let mut by_identity = HashMap::<_, Vec<_>>::new();
    for task in tasks {
        by_identity.entry(&task.identity).or_default().push((*lock(&task.usage), &**task));
    }
    let total = |own: &Vec<(Usage, _)>| own.iter().map(|(usage, _)| usage.held_bytes).sum::<u64>();
    let mut chosen = by_identity.into_values().max_by_key(total).unwrap_or_default();
    let is_large = |(usage, _): &(Usage, _)| usage.held_bytes > 2 * MIN_HELD_BYTES;
    if chosen.iter().any(is_large) {
        chosen.retain(is_large);
    }
    chosen.sort_by_key(|(usage, _)| usage.received_at);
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
        usage.held_bytes = MAX_HELD_BYTES.min(usage.held_bytes + bytes as u64);
        usage.received_at = Instant::now();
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
        let task = |(identity, held_bytes, second)| {
            let usage = Usage { held_bytes, received_at: began + Duration::from_secs(second) };
            let identity = Identity::parse(identity).unwrap();
            Arc::new(Task { identity, usage: usage.into(), cancel: CancellationToken::new() })
        };
        let tasks = [
            ("other", MAX_HELD_BYTES, 0),
            ("greedy", MIN_HELD_BYTES, 1),
            ("greedy", MAX_HELD_BYTES, 4),
            ("greedy", MAX_HELD_BYTES, 2),
            ("greedy", MAX_HELD_BYTES, 3),
        ]
        .map(task);
        let seconds = |tasks: &[_], bytes| {
            let second = |task: &Task| (lock(&task.usage).received_at - began).as_secs();
            Vec::from_iter(choose(tasks, bytes).into_iter().map(second))
        };
        assert_eq!(seconds(&tasks, 1), [2]);
        assert_eq!(seconds(&tasks, 1 << 30), [2, 3, 4]);
        assert_eq!(seconds(&tasks[1..2], 1), [1]);
    }
}
