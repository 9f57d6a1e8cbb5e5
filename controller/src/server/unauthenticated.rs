//! Bounds the number and the lifetime of connections whose client is not known.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

/// At capacity, a new connection evicts the oldest. A real client needs only milliseconds, so
/// idle sockets cannot lock it out.
pub struct UnauthenticatedConnections {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    /// Cancelling a token evicts its connection. The lowest id is the oldest connection.
    evictions: BTreeMap<u64, CancellationToken>,
}

impl UnauthenticatedConnections {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// Runs a connection's `work`. Returns None if that timed out, or the connection was evicted.
    pub async fn run<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        let evicted = CancellationToken::new();
        let _registration = self.register(evicted.clone());
        evicted.run_until_cancelled(tokio::time::timeout(timeout, work)).await?.ok()
    }

    fn register(&self, evicted: CancellationToken) -> Registration<'_> {
        let mut state = self.lock();
        if state.evictions.len() >= self.capacity
            && let Some((_, oldest)) = state.evictions.pop_first()
        {
            oldest.cancel();
        }
        state.last_id += 1;
        let id = state.last_id;
        state.evictions.insert(id, evicted);
        Registration { connections: self, id }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Registration<'a> {
    connections: &'a UnauthenticatedConnections,
    id: u64,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.connections.lock().evictions.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_connection_is_evicted_and_an_idle_one_times_out() {
        let (connections, start) = (&UnauthenticatedConnections::new(2), Instant::now());
        let connect = |starts_at, takes| async move {
            sleep(Duration::from_secs(starts_at)).await;
            let work = sleep(Duration::from_secs(takes));
            let done = connections.run(Duration::from_secs(10), work).await;
            (done.is_some(), start.elapsed().as_secs())
        };
        let outcomes = tokio::join!(connect(0, 99), connect(1, 99), connect(2, 1), connect(4, 1));
        assert_eq!(outcomes, ((false, 2), (false, 11), (true, 3), (true, 5)));
        assert!(connections.lock().evictions.is_empty());
    }
}
