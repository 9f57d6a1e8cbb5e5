//! Reads a command's pipes or terminal into its log, no faster than its streams take it.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    io, mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use rustix::{buffer::spare_capacity, io::Errno, pipe::fcntl_setpipe_size};
use sandgate_proto::{limits::CHUNK_BYTES, v1::Exit};
use tokio::task::{coop::consume_budget, yield_now};

use super::{Channel, Limiter, Piece};
use crate::{
    limits::{REPLAY_BYTES, RUNNING_REPLAY_BYTES, finished_replay_bytes},
    process::{record::ProcessRecord, stdio::End},
    workers,
};

/// A pipe is enlarged only once it is seen this full: all pipes of a user, across the
/// host's containers, share one quota.
const BUSY_PIPE_BYTES: usize = 32 << 10;
/// No pipe or terminal holds more, so the rest was written after the command's end.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// The memory that the replay buffers of running commands share.
pub struct ReplayBudget {
    max_bytes: usize,
    /// What the buffers may keep once their commands have finished.
    max_finished_bytes: usize,
    held_bytes: AtomicUsize,
    commands: AtomicUsize,
}

impl ReplayBudget {
    pub fn new(sandbox_memory_bytes: usize) -> Self {
        Self {
            max_bytes: RUNNING_REPLAY_BYTES.min(sandbox_memory_bytes / 4),
            max_finished_bytes: finished_replay_bytes(sandbox_memory_bytes),
            held_bytes: AtomicUsize::new(0),
            commands: AtomicUsize::new(0),
        }
    }

    /// What the other commands leave free, and never less than an equal share.
    fn allowance(&self, own_bytes: usize) -> usize {
        let left = self.max_bytes.saturating_sub(self.held_bytes.load(Relaxed) - own_bytes);
        REPLAY_BYTES.min(left.max(self.max_bytes / self.commands.load(Relaxed)))
    }

    /// Whether the other running commands, as they finish, could evict this one's output.
    fn is_contended(&self, own_bytes: usize) -> bool {
        self.held_bytes.load(Relaxed) > self.max_finished_bytes.max(own_bytes)
    }
}

pub struct Pump {
    /// The pipes that are still open. The one that was read last is at the back.
    sources: Vec<Source>,
    limiter: Limiter,
    /// A write to the capture's file, on a worker. It has the limiter until it is done.
    file_write: Option<BoxFuture<'static, (Limiter, Piece)>>,
    /// A cell's results that belong after the tail of its capped output.
    after_tail: Vec<Piece>,
    budget: Arc<ReplayBudget>,
    held_bytes: usize,
}

struct Source {
    channel: Channel,
    end: End,
    enlarged: bool,
}

impl Pump {
    pub fn new(
        stdout: End,
        stderr: Option<End>,
        limiter: Limiter,
        budget: Arc<ReplayBudget>,
    ) -> Self {
        let sources = [(Channel::Stdout, Some(stdout)), (Channel::Stderr, stderr)]
            .into_iter()
            .filter_map(|(channel, end)| Some(Source { channel, end: end?, enlarged: false }))
            .collect();
        budget.commands.fetch_add(1, Relaxed);
        Self { sources, limiter, file_write: None, after_tail: Vec::new(), budget, held_bytes: 0 }
    }

    /// Loses nothing when it is dropped.
    pub async fn run(&mut self, record: &ProcessRecord) -> Infallible {
        while !self.sources.is_empty() {
            record.until(|state| state.has_room()).await;
            let (index, data) = poll_fn(|context| {
                for (index, source) in self.sources.iter_mut().enumerate() {
                    if let Poll::Ready(data) = source.poll_read(context) {
                        return Poll::Ready((index, data));
                    }
                }
                Poll::Pending
            })
            .await;
            let source = self.sources.remove(index);
            if !data.is_empty() {
                let is_flood = data.len() >= BUSY_PIPE_BYTES;
                let channel = source.channel;
                self.sources.push(source);
                self.deliver(record, channel, data).await;
                // Output that is capped, or that no stream reads, never waits for room, and must let other calls in.
                if is_flood { yield_now().await } else { consume_budget().await }
            }
        }
        pending().await
    }

    /// Takes what the command wrote before it ended. A background child that still holds a
    /// pipe is read from then on, and ignored, so that its writes neither block nor kill it.
    pub async fn finish(&mut self, record: &ProcessRecord) -> (Vec<Piece>, Exit) {
        self.complete_file_write(record).await;
        self.drain(record).await;
        for mut source in mem::take(&mut self.sources) {
            tokio::spawn(async move {
                while !poll_fn(|context| source.poll_read(context)).await.is_empty() {
                    yield_now().await;
                }
            });
        }
        if self.budget.is_contended(self.held_bytes) {
            record.state().request_acknowledgement();
        }
        let (mut pieces, exit) = mem::take(&mut self.limiter).finish();
        pieces.append(&mut self.after_tail);
        (pieces, exit)
    }

    /// Takes what the pipes hold now, whether or not the log has room.
    pub async fn drain(&mut self, record: &ProcessRecord) {
        'sources: for mut source in mem::take(&mut self.sources) {
            let mut drained = 0;
            while drained < MAX_PIPE_BYTES {
                let Ok(data) = source.read() else { break };
                if data.is_empty() {
                    continue 'sources;
                }
                drained += data.len();
                self.deliver(record, source.channel, data).await;
            }
            self.sources.push(source);
        }
    }

    /// Puts a cell's result after the output that has been read.
    pub fn insert(&mut self, record: &ProcessRecord, result: Piece) {
        match &self.limiter {
            Limiter::Capped(cap) if cap.is_head_closed() => self.after_tail.push(result),
            _ => self.log(record, result),
        }
    }

    async fn deliver(&mut self, record: &ProcessRecord, channel: Channel, data: Bytes) {
        if matches!(&self.limiter, Limiter::Captured(capture) if capture.needs_file(&data)) {
            let mut limiter = mem::take(&mut self.limiter);
            let write = workers::run(move || {
                let data = limiter.pass(channel, data);
                (limiter, Piece::Data(channel, data))
            });
            self.file_write = Some(write.boxed());
            return self.complete_file_write(record).await;
        }
        let data = self.limiter.pass(channel, data);
        self.log(record, Piece::Data(channel, data));
    }

    async fn complete_file_write(&mut self, record: &ProcessRecord) {
        if let Some(write) = &mut self.file_write {
            let (limiter, piece) = write.await;
            (self.limiter, self.file_write) = (limiter, None);
            self.log(record, piece);
        }
    }

    fn log(&mut self, record: &ProcessRecord, piece: Piece) {
        if matches!(&piece, Piece::Data(_, data) if data.is_empty()) {
            return;
        }
        let held_bytes = record.update(|state| {
            state.log.push(piece);
            state.fit_log(self.budget.allowance(self.held_bytes));
            state.log.held_bytes()
        });
        self.budget.held_bytes.fetch_add(held_bytes, Relaxed);
        self.budget.held_bytes.fetch_sub(mem::replace(&mut self.held_bytes, held_bytes), Relaxed);
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.budget.held_bytes.fetch_sub(self.held_bytes, Relaxed);
        self.budget.commands.fetch_sub(1, Relaxed);
    }
}

impl Source {
    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Bytes> {
        let end = self.end.clone();
        loop {
            let Ok(mut ready) = ready!(end.poll_read_ready(context)) else {
                return Poll::Ready(Bytes::new());
            };
            if let Ok(data) = ready.try_io(|_| self.read()) {
                return Poll::Ready(data.unwrap_or_default());
            }
        }
    }

    /// Empty at the end. The only error is `WouldBlock`.
    fn read(&mut self) -> io::Result<Bytes> {
        let mut data = Vec::with_capacity(CHUNK_BYTES);
        // A terminal ends with EIO.
        if rustix::io::read(&self.end, spare_capacity(&mut data)) == Err(Errno::AGAIN) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        if data.len() < BUSY_PIPE_BYTES {
            return Ok(Bytes::copy_from_slice(&data));
        }
        if !mem::replace(&mut self.enlarged, true) {
            let _ = fcntl_setpipe_size(&self.end, CHUNK_BYTES);
        }
        Ok(data.into_boxed_slice().into())
    }
}
