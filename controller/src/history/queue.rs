//! The bounded queue between the calls and the writer.

use std::{
    collections::HashMap,
    mem,
    sync::{Condvar, Mutex},
    time::Duration,
};

use prost::Message;

use super::{
    entry::Entry,
    limits::{FAIR_QUEUED_BYTES, MAX_QUEUED_BYTES},
};

#[derive(Default)]
pub struct Queue {
    batch: Mutex<Batch>,
    has_entries: Condvar,
}

#[derive(Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub owners: HashMap<String, Share>,
    bytes: usize,
}

/// One owner's part of a batch.
#[derive(Default)]
pub struct Share {
    /// How many entries found no room.
    pub dropped: u64,
    bytes_by_class: [usize; Entry::CLASSES],
}

impl Queue {
    pub fn push(&self, entry: Entry) {
        let key_bytes = entry.key.as_ref().map_or(0, String::len);
        let bytes = size_of::<Entry>() + key_bytes + entry.event.encoded_len();
        let batch = &mut *self.batch.lock().unwrap();
        let share = batch.owners.entry(entry.event.owner.clone()).or_default();
        let own = &mut share.bytes_by_class[entry.class()];
        let room = if *own < FAIR_QUEUED_BYTES { MAX_QUEUED_BYTES } else { MAX_QUEUED_BYTES / 2 };
        if batch.bytes + bytes > room {
            share.dropped += 1;
            return;
        }
        *own += bytes;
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
