//! The bounded queue between the calls and the writer.

use std::{
    mem,
    sync::{Condvar, Mutex},
    time::Duration,
};

use prost::Message;

use super::{entry::Entry, limits::MAX_QUEUED_BYTES};

#[derive(Default)]
pub struct Queue {
    batch: Mutex<Batch>,
    has_entries: Condvar,
}

#[derive(Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    /// How many entries found the queue full.
    pub dropped: u64,
    bytes: usize,
}

impl Queue {
    pub fn push(&self, entry: Entry) {
        let key_bytes = entry.key.as_ref().map_or(0, String::len);
        let bytes = size_of::<Entry>() + key_bytes + entry.event.encoded_len();
        let mut batch = self.batch.lock().unwrap();
        if batch.bytes + bytes > MAX_QUEUED_BYTES {
            batch.dropped += 1;
            return;
        }
        batch.bytes += bytes;
        batch.entries.push(entry);
        if batch.entries.len() == 1 {
            self.has_entries.notify_one();
        }
    }

    pub fn take(&self) -> Batch {
        mem::take(&mut self.batch.lock().unwrap())
    }

    /// Returns once there is an entry, or after `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let batch = self.batch.lock().unwrap();
        drop(self.has_entries.wait_timeout_while(batch, timeout, |batch| batch.entries.is_empty()));
    }
}
