//! Queues lines for a thread that writes them, so that a call never waits for a disk or a pipe.

use std::{
    io, mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use tracing_subscriber::fmt::MakeWriter;

use crate::audit_backlog;

/// Log lines are dropped once this much is queued. They may share the queue with audit lines, so
/// they must not be able to fill the audit backlog by themselves.
const MAX_LOSSY_BYTES: usize = audit_backlog::MAX_BYTES / 2;

/// The writer pauses after each batch, so that it wakes once for many calls on a busy controller.
const BATCH_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct LineQueue {
    shared: Arc<Shared>,
    is_lossy: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_lines: Condvar,
    writer_is_idle: Condvar,
}

#[derive(Default)]
struct State {
    queued: Vec<u8>,
    dropped_lines: u64,
    writer_is_busy: bool,
    report_backlog: Option<fn(usize)>,
}

impl State {
    fn report_backlog(&self) {
        if let Some(report) = self.report_backlog {
            report(self.queued.len());
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for lines, and swaps them into `batch`. Returns how many lines were dropped meanwhile.
    fn take_batch(&self, batch: &mut Vec<u8>) -> u64 {
        let mut state = self.lock();
        state.writer_is_busy = false;
        self.writer_is_idle.notify_all();
        let woken = self.has_lines.wait_while(state, |state| state.queued.is_empty());
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.writer_is_busy = true;
        mem::swap(&mut state.queued, batch);
        state.report_backlog();
        mem::take(&mut state.dropped_lines)
    }
}

impl LineQueue {
    /// Starts the thread, which passes whole lines to `write`. The returned handle drops and counts
    /// the lines that find the queue full.
    pub fn start(mut write: impl FnMut(&[u8]) + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let queue = Self { shared: shared.clone(), is_lossy: true };
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            let mut batch = Vec::new();
            loop {
                let dropped_lines = shared.take_batch(&mut batch);
                write(&batch);
                batch.clear();
                batch.shrink_to(64 << 10);
                if dropped_lines > 0 {
                    tracing::warn!(dropped_lines, "the log's reader is too slow");
                }
                thread::sleep(BATCH_INTERVAL);
            }
        })?;
        Ok(queue)
    }

    /// A handle to the same queue that keeps every line. Its user must watch the backlog, and stop
    /// causing lines while the backlog is too large.
    pub fn lossless(&self) -> Self {
        Self { shared: self.shared.clone(), is_lossy: false }
    }

    /// Calls `report` with the number of queued bytes, whenever that number changes.
    pub fn report_backlog_to(&self, report: fn(usize)) {
        self.shared.lock().report_backlog = Some(report);
    }

    /// Waits at most `timeout`, and returns whether every line is written.
    pub fn flush(&self, timeout: Duration) -> bool {
        let unwritten = |state: &mut State| state.writer_is_busy || !state.queued.is_empty();
        let idle = &self.shared.writer_is_idle;
        idle.wait_timeout_while(self.shared.lock(), timeout, unwritten)
            .is_ok_and(|(_, waited)| !waited.timed_out())
    }

    fn push(&self, line: &[u8]) {
        let mut state = self.shared.lock();
        if self.is_lossy && state.queued.len() >= MAX_LOSSY_BYTES {
            state.dropped_lines += 1;
            return;
        }
        state.queued.extend_from_slice(line);
        state.report_backlog();
        if !state.writer_is_busy {
            self.shared.has_lines.notify_one();
        }
    }
}

impl io::Write for &LineQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for LineQueue {
    type Writer = &'a LineQueue;

    fn make_writer(&'a self) -> &'a LineQueue {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    };

    use super::*;

    const LINE: [u8; 1024] = [b'x'; 1024];
    const CAPACITY: usize = MAX_LOSSY_BYTES / LINE.len();

    #[test]
    fn behind_a_stalled_reader_log_lines_are_dropped_and_audit_lines_are_kept() {
        static BACKLOG: AtomicUsize = AtomicUsize::new(0);
        let (report, written) = mpsc::channel();
        let (resume, stalled) = mpsc::channel::<()>();
        let log = LineQueue::start(move |batch| {
            report.send(batch.len() / LINE.len()).unwrap();
            let _ = stalled.recv();
        })
        .unwrap();
        log.report_backlog_to(|bytes| BACKLOG.store(bytes, Relaxed));
        log.push(&LINE);
        assert_eq!(written.recv().unwrap(), 1);

        (0..CAPACITY + 7).for_each(|_| log.push(&LINE));
        assert_eq!(log.shared.lock().dropped_lines, 7);
        (0..3 * CAPACITY).for_each(|_| log.lossless().push(&LINE));
        assert_eq!(BACKLOG.load(Relaxed), 4 * MAX_LOSSY_BYTES);

        drop(resume);
        assert!(log.flush(Duration::from_secs(60)));
        assert_eq!(written.try_iter().sum::<usize>(), 4 * CAPACITY);
        assert_eq!(BACKLOG.load(Relaxed), 0);
    }
}
