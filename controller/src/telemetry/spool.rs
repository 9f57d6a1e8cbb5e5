//! Hands lines to a thread that writes them, so that a call does not wait for a disk or a pipe.

use std::{
    io, mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use tracing_subscriber::fmt::MakeWriter;

/// The lines that may wait for a slow reader.
const MAX_WAITING_BYTES: usize = 4 << 20;

/// After a write, lines gather for this long, so that a busy controller wakes the writer once
/// for many calls and not once for each.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum WhenFull {
    /// The line is counted and dropped.
    Drop,
    /// Its caller waits.
    Wait,
}

#[derive(Clone)]
pub struct Spool {
    shared: Arc<Shared>,
    when_full: WhenFull,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    dropped_lines: u64,
    writer_is_busy: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for lines, and swaps them into `batch`. Returns how many were dropped meanwhile.
    fn take(&self, batch: &mut Vec<u8>) -> u64 {
        let mut state = self.lock();
        state.writer_is_busy = false;
        self.emptied.notify_all();
        let woken = self.filled.wait_while(state, |state| state.waiting.is_empty());
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.writer_is_busy = true;
        mem::swap(&mut state.waiting, batch);
        self.emptied.notify_all();
        mem::take(&mut state.dropped_lines)
    }
}

impl Spool {
    /// `write` is given whole lines.
    pub fn start(mut write: impl FnMut(&[u8]) + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let spool = Self { shared: shared.clone(), when_full: WhenFull::Drop };
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            let mut batch = Vec::new();
            loop {
                let dropped_lines = shared.take(&mut batch);
                write(&batch);
                batch.clear();
                batch.shrink_to(64 << 10);
                if dropped_lines > 0 {
                    tracing::warn!(dropped_lines, "the log's reader is too slow");
                }
                thread::sleep(GATHER);
            }
        })?;
        Ok(spool)
    }

    pub fn when_full(&self, when_full: WhenFull) -> Self {
        Self { shared: self.shared.clone(), when_full }
    }

    /// Returns once every line is written, or after `patience`.
    pub fn flush(&self, patience: Duration) {
        let unwritten = |state: &mut State| state.writer_is_busy || !state.waiting.is_empty();
        drop(self.shared.emptied.wait_timeout_while(self.shared.lock(), patience, unwritten));
    }

    fn push(&self, line: &[u8]) {
        let is_full = |state: &mut State| state.waiting.len() >= MAX_WAITING_BYTES;
        let mut state = self.shared.lock();
        if is_full(&mut state) {
            match self.when_full {
                WhenFull::Drop => return state.dropped_lines += 1,
                WhenFull::Wait => {
                    let woken = self.shared.emptied.wait_while(state, is_full);
                    state = woken.unwrap_or_else(PoisonError::into_inner);
                }
            }
        }
        state.waiting.extend_from_slice(line);
        if !state.writer_is_busy {
            self.shared.filled.notify_one();
        }
    }
}

impl io::Write for &Spool {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for Spool {
    type Writer = &'a Spool;

    fn make_writer(&'a self) -> &'a Spool {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const LINE: [u8; 1024] = [b'x'; 1024];
    const CAPACITY: usize = MAX_WAITING_BYTES / LINE.len();

    #[test]
    fn behind_a_stalled_reader_log_lines_are_dropped_and_audit_lines_wait() {
        let (report, written) = mpsc::channel();
        let (resume, stalled) = mpsc::channel::<()>();
        let log = Spool::start(move |batch| {
            report.send(batch.len() / LINE.len()).unwrap();
            let _ = stalled.recv();
        })
        .unwrap();
        log.push(&LINE);
        assert_eq!(written.recv().unwrap(), 1);

        (0..CAPACITY + 7).for_each(|_| log.push(&LINE));
        assert_eq!(log.shared.lock().dropped_lines, 7);

        let audit = log.when_full(WhenFull::Wait);
        let auditor = thread::spawn(move || (0..3 * CAPACITY).for_each(|_| audit.push(&LINE)));
        drop(resume);
        auditor.join().unwrap();
        log.flush(Duration::from_secs(60));
        assert_eq!(written.try_iter().sum::<usize>(), 4 * CAPACITY);
    }
}
