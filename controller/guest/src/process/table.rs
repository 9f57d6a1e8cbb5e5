//! The commands that the sandbox knows, and the bounds on what finished ones may keep.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;

use super::record::Record;
use crate::limits::{
    EARLY_CANCEL_RETENTION, FINISHED_REPLAY_BYTES, FINISHED_RETENTION, MAX_EARLY_CANCELS,
    MAX_FINISHED_COMMANDS,
};

#[derive(Default)]
pub struct Table {
    records: HashMap<String, Arc<Record>>,
    /// Oldest first, as are the next two.
    retired: VecDeque<(Instant, Arc<Record>)>,
    /// The retired that still hold output, and their sum.
    holders: VecDeque<Arc<Record>>,
    held_bytes: usize,
    early_cancels: VecDeque<(Instant, String)>,
}

impl Table {
    pub fn get(&self, id: &str) -> Option<Arc<Record>> {
        self.records.get(id).cloned()
    }

    pub fn insert(&mut self, record: Arc<Record>) {
        self.records.insert(record.id.clone(), record);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Record>> {
        let mut records: Vec<_> = self.records.values().cloned().collect();
        records.sort_unstable_by_key(|record| record.number);
        records
    }

    /// Those that run, or still owe a stream their exit.
    pub fn live_count(&self) -> usize {
        self.records.len() - self.retired.len()
    }

    /// Puts a finished command under the shared bounds, at the cost of the oldest.
    pub fn retire(&mut self, record: Arc<Record>) {
        self.held_bytes += record.state().log.held_bytes();
        self.retired.push_back((Instant::now(), record.clone()));
        self.holders.push_back(record);
        if self.retired.len() > MAX_FINISHED_COMMANDS {
            self.forget_oldest();
        }
        while self.held_bytes > FINISHED_REPLAY_BYTES && self.holders.len() > 1 {
            self.drop_oldest_output();
        }
    }

    /// Forgets those whose time is up, and says when the next one's is.
    pub fn expire(&mut self) -> Option<Instant> {
        loop {
            let expires_at = self.retired.front()?.0 + FINISHED_RETENTION;
            if expires_at > Instant::now() {
                return Some(expires_at);
            }
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if self.holders.len() == self.retired.len() {
            self.drop_oldest_output();
        }
        if let Some((_, record)) = self.retired.pop_front() {
            self.records.remove(&record.id);
        }
    }

    fn drop_oldest_output(&mut self) {
        if let Some(record) = self.holders.pop_front() {
            let mut state = record.state();
            self.held_bytes -= state.log.held_bytes();
            state.trim_log(0);
        }
    }

    pub fn cancel_early(&mut self, id: String) {
        if self.early_cancels.len() == MAX_EARLY_CANCELS {
            self.early_cancels.pop_front();
        }
        self.early_cancels.push_back((Instant::now(), id));
    }

    pub fn was_cancelled_early(&mut self, id: &str) -> bool {
        self.early_cancels.retain(|(at, _)| at.elapsed() < EARLY_CANCEL_RETENTION);
        self.early_cancels.iter().any(|(_, cancelled)| cancelled == id)
    }
}
