//! Caps on connections.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::model::Identity;

/// Holds connections that have proved nothing. When it is full the oldest leaves, not the
/// newest: an honest client needs milliseconds, so idle sockets cannot lock it out.
pub struct Lobby {
    capacity: usize,
    visitors: Mutex<Visitors>,
}

#[derive(Default)]
struct Visitors {
    arrivals: u64,
    by_arrival: BTreeMap<u64, CancellationToken>,
}

impl Lobby {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, visitors: Mutex::default() }
    }

    /// None if the visit outlasted `timeout` or had to make room.
    pub async fn host<T>(&self, timeout: Duration, visit: impl Future<Output = T>) -> Option<T> {
        let evicted = CancellationToken::new();
        let _visitor = self.enter(evicted.clone());
        evicted.run_until_cancelled(tokio::time::timeout(timeout, visit)).await?.ok()
    }

    fn enter(&self, evicted: CancellationToken) -> Visitor<'_> {
        let mut visitors = lock(&self.visitors);
        if visitors.by_arrival.len() >= self.capacity
            && let Some((_, oldest)) = visitors.by_arrival.pop_first()
        {
            oldest.cancel();
        }
        visitors.arrivals += 1;
        let arrival = visitors.arrivals;
        visitors.by_arrival.insert(arrival, evicted);
        Visitor { lobby: self, arrival }
    }
}

struct Visitor<'a> {
    lobby: &'a Lobby,
    arrival: u64,
}

impl Drop for Visitor<'_> {
    fn drop(&mut self) {
        lock(&self.lobby.visitors).by_arrival.remove(&self.arrival);
    }
}

/// Counts the connections of each identity.
pub struct Seats {
    pub per_identity: NonZeroU32,
    taken: Mutex<HashMap<Identity, u32>>,
}

impl Seats {
    pub fn new(per_identity: NonZeroU32) -> Self {
        Self { per_identity, taken: Mutex::default() }
    }

    pub fn take(&self, identity: &Identity) -> Option<Seat<'_>> {
        let mut taken = lock(&self.taken);
        let count = taken.entry(identity.clone()).or_default();
        (*count < self.per_identity.get()).then(|| {
            *count += 1;
            Seat { seats: self, identity: identity.clone() }
        })
    }

    pub fn total(&self) -> u32 {
        lock(&self.taken).values().sum()
    }
}

pub struct Seat<'a> {
    seats: &'a Seats,
    identity: Identity,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = lock(&self.seats.taken);
        match taken.get_mut(&self.identity) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.identity)),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_lobby_drops_its_oldest_and_an_idle_visitor_times_out() {
        let (lobby, start) = (&Lobby::new(2), Instant::now());
        let visit = |arrives, stays| async move {
            sleep(Duration::from_secs(arrives)).await;
            let done = lobby.host(Duration::from_secs(10), sleep(Duration::from_secs(stays))).await;
            (done.is_some(), start.elapsed().as_secs())
        };
        let outcomes = tokio::join!(visit(0, 99), visit(1, 99), visit(2, 1), visit(4, 1));
        assert_eq!(outcomes, ((false, 2), (false, 11), (true, 3), (true, 5)));
        assert!(lock(&lobby.visitors).by_arrival.is_empty());
    }

    #[test]
    fn each_identity_has_its_own_seats_and_gets_them_back() {
        let seats = Seats::new(NonZeroU32::new(2).unwrap());
        let (busy, other) = (Identity::parse("busy").unwrap(), Identity::parse("other").unwrap());
        let held = [seats.take(&busy).unwrap(), seats.take(&busy).unwrap()];
        assert!(seats.take(&busy).is_none());
        assert!(seats.take(&other).is_some());
        assert_eq!(seats.total(), 2);
        drop(held);
        assert!(lock(&seats.taken).is_empty());
    }
}
