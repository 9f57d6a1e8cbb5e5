//! What the guest knows of one command, and the streams that follow it.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use futures_util::{Stream, stream};
use sandgate_proto::{
    Failure,
    limits::CHUNK_BYTES,
    v1::{ErrorReason, Exit, ProcessEvent, ProcessInfo, Started, process_event::Event},
};
use tokio::{sync::Notify, time::Instant};

use super::{
    command::{Command, Retention},
    input::Input,
    output::{Log, Piece},
    stdio::End,
    tree::ProcessTree,
};
use crate::limits::{READ_AHEAD_BYTES, REPLAY_BYTES};

pub struct ProcessRecord {
    pub id: String,
    /// Counts up with each command that starts.
    pub number: u64,
    pub command_digest: u64,
    /// As the request named it.
    pub user: String,
    pub is_startup: bool,
    pub input: Arc<tokio::sync::Mutex<Input>>,
    pub pid: u32,
    summary: String,
    started_at: SystemTime,
    state: Mutex<State>,
    changed: Notify,
}

pub struct State {
    pub log: Log,
    pub exit: Option<Exit>,
    /// Both are None once the command has ended.
    pub tree: Option<ProcessTree>,
    pub terminal: Option<End>,
    pub cancelled: bool,
    /// With no stream attached, output is kept for one that comes back.
    pub expects_reconnect: bool,
    /// A stream has been handed the exit.
    pub delivered: bool,
    /// The output no longer fits the budget, and is kept only for the attached streams.
    pub evicted: bool,
    retention: Retention,
    /// The caller has received the output up to here.
    acknowledged: u64,
    /// The command waits until the caller has sent Exec again.
    pub needs_acknowledgement: bool,
    followers: BTreeMap<u64, Position>,
    last_follower: u64,
    /// Where the last stream was when it left, and when that was.
    last_detach: (u64, Instant),
}

/// Where an attached stream is.
#[derive(Clone, Copy)]
pub struct Position {
    pub offset: u64,
    /// The stream is an Exec that its caller will send again if it fails.
    pub will_be_resent: bool,
}

impl State {
    pub fn no_stream_since(&self) -> Option<Instant> {
        self.followers.is_empty().then_some(self.last_detach.1)
    }

    /// Output from here on has yet to be sent, and is never dropped.
    fn unsent_from(&self) -> u64 {
        let with_no_stream =
            if self.expects_reconnect { self.last_detach.0 } else { self.log.end() };
        self.followers.values().map(|position| position.offset).min().unwrap_or(with_no_stream)
    }

    pub fn has_room(&self) -> bool {
        // Streams that cannot acknowledge must not be left waiting for a caller that has gone.
        let only_attached = !self.followers.is_empty()
            && self.followers.values().all(|position| !position.will_be_resent);
        let is_held = self.needs_acknowledgement && self.expects_reconnect && !only_attached;
        !is_held && self.log.bytes_from(self.unsent_from()) < READ_AHEAD_BYTES
    }

    /// Trims the log to `allowance`, as far as that loses nothing that a caller may ask for again.
    pub fn fit_log(&mut self, allowance: usize) {
        match self.retention {
            Retention::All => {}
            Retention::Unacknowledged if self.expects_reconnect && allowance < REPLAY_BYTES => {
                self.trim_log(REPLAY_BYTES);
                self.log.trim(allowance, self.acknowledged.min(self.unsent_from()));
                if self.log.held_bytes() > allowance {
                    self.request_acknowledgement();
                }
            }
            _ => self.trim_log(allowance),
        }
    }

    /// Does nothing for a small amount of output, which is not worth a round trip.
    pub fn request_acknowledgement(&mut self) {
        self.needs_acknowledgement |= self.retention == Retention::Unacknowledged
            && self.log.bytes_from(self.acknowledged) > CHUNK_BYTES as u64;
    }

    /// A thousand finished commands should not double the guest's memory.
    pub fn shrink(&mut self) {
        self.log.shrink();
        if self.followers.is_empty() {
            self.followers = BTreeMap::new();
        }
    }

    fn check_offset(&self, offset: u64) -> Result<(), Failure> {
        let end = self.log.end();
        if offset > end {
            let message = format!("the output ends at offset {end}; attach at or before it");
            return Err(Failure::new(ErrorReason::OffsetOutOfRange, message));
        }
        Ok(())
    }

    pub fn trim_log(&mut self, max_bytes: usize) {
        self.log.trim(max_bytes, self.unsent_from());
    }
}

impl ProcessRecord {
    pub fn new(command: &Command, number: u64, pid: u32, input: Input) -> Arc<Self> {
        Arc::new(Self {
            id: command.id.clone(),
            number,
            command_digest: command.digest(),
            user: command.user.clone(),
            is_startup: command.is_startup,
            input: Arc::new(input.into()),
            pid,
            summary: command.summary(),
            started_at: SystemTime::now(),
            state: Mutex::new(State {
                log: Log::default(),
                exit: None,
                tree: None,
                terminal: None,
                cancelled: false,
                expects_reconnect: command.grace.is_some(),
                delivered: false,
                evicted: false,
                retention: command.retention(),
                acknowledged: 0,
                needs_acknowledgement: false,
                followers: BTreeMap::new(),
                last_follower: 0,
                last_detach: (0, Instant::now()),
            }),
            changed: Notify::new(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Changes the state, and wakes all who wait on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    pub async fn wait<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&self.state()) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.wait(|state| holds(state).then_some(())).await;
    }

    pub async fn exited(&self) {
        self.until(|state| state.exit.is_some()).await;
    }

    pub fn finish(&self, pieces: Vec<Piece>, exit: Exit) {
        self.update(|state| {
            pieces.into_iter().for_each(|piece| state.log.push(piece));
            (state.exit, state.tree, state.terminal) = (Some(exit), None, None);
        });
    }

    pub fn info(&self) -> ProcessInfo {
        let state = self.state();
        ProcessInfo {
            process_id: self.id.clone(),
            pid: self.pid,
            command: self.summary.clone(),
            started_at: Some(self.started_at.into()),
            exit: state.exit,
            user: self.user.clone(),
            output_bytes: state.log.end(),
        }
    }

    pub fn follow(self: &Arc<Self>, position: Position) -> Result<Follower, Failure> {
        self.update(|state| {
            state.check_offset(position.offset)?;
            if position.will_be_resent {
                state.acknowledged = state.acknowledged.max(position.offset);
                if mem::take(&mut state.needs_acknowledgement) {
                    state.log.trim(0, state.acknowledged.min(state.unsent_from()));
                }
            }
            state.last_follower += 1;
            state.followers.insert(state.last_follower, position);
            Ok(Follower { record: self.clone(), key: Some(state.last_follower), position })
        })
    }

    /// A stream that the command does not know of, and so never waits for.
    pub fn follow_passively(self: &Arc<Self>, offset: u64) -> Result<Follower, Failure> {
        self.state().check_offset(offset)?;
        let position = Position { offset, will_be_resent: false };
        Ok(Follower { record: self.clone(), key: None, position })
    }
}

/// An attached stream. The slowest one sets the command's pace.
pub struct Follower {
    pub record: Arc<ProcessRecord>,
    /// None if it is passive.
    key: Option<u64>,
    position: Position,
}

impl Follower {
    pub fn events(self) -> impl Stream<Item = Result<ProcessEvent, Failure>> {
        let started = Started { process_id: self.record.id.clone(), pid: self.record.pid };
        stream::try_unfold(Some((self, Some(started))), |follower| async {
            let Some((mut follower, started)) = follower else { return Ok(None) };
            let event = match started {
                Some(started) => Event::Started(started),
                None => follower.next().await?,
            };
            let rest = (!matches!(event, Event::Exit(_))).then_some((follower, None));
            Ok(Some((ProcessEvent { event: Some(event), ..Default::default() }, rest)))
        })
    }

    async fn next(&mut self) -> Result<Event, Failure> {
        let Position { offset, will_be_resent } = self.position;
        let (event, end) = (self.record)
            .wait(|state| match state.log.read(offset) {
                Some(output) => Some(Ok(output)),
                None if will_be_resent && state.needs_acknowledgement => Some(Err(send_again())),
                None => state.exit.map(|exit| Ok((Event::Exit(exit), offset))),
            })
            .await?;
        self.position.offset = end;
        if let Some(key) = self.key {
            self.record.update(|state| {
                state.followers.insert(key, self.position);
                state.delivered |= matches!(event, Event::Exit(_));
            });
        }
        Ok(event)
    }
}

fn send_again() -> Failure {
    let message = "the sandbox is short of memory for output that may have to be sent again. \
                   Send Exec again with `output_offset`, which acknowledges what has arrived";
    Failure::new(ErrorReason::Overloaded, message).retry_after(Duration::ZERO)
}

impl Drop for Follower {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        self.record.update(|state| {
            state.followers.remove(&key);
            state.last_detach = (self.position.offset, Instant::now());
            if state.evicted {
                state.trim_log(0);
            }
        });
    }
}
