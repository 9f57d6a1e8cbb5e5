//! What the guest knows of one command, and the streams that follow it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use futures_util::{Stream, stream};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, Exit, ProcessEvent, ProcessInfo, Started, process_event::Event},
};
use tokio::{sync::Notify, time::Instant};

use super::{
    command::Command,
    family::Family,
    input::Input,
    output::{Log, Piece},
    stdio::End,
};
use crate::limits::READ_AHEAD_BYTES;

pub struct Record {
    pub id: String,
    /// Its place in the order of starts.
    pub number: u64,
    pub input: Arc<tokio::sync::Mutex<Input>>,
    pid: u32,
    summary: String,
    started_at: SystemTime,
    state: Mutex<State>,
    changed: Notify,
}

pub struct State {
    pub log: Log,
    pub exit: Option<Exit>,
    /// Both are None once the command has ended.
    pub family: Option<Family>,
    pub terminal: Option<End>,
    pub cancelled: bool,
    /// With no stream attached, output is kept for one that comes back.
    pub awaits_return: bool,
    /// A stream has been handed the exit.
    pub delivered: bool,
    /// Its output has lost its place in the budget, and stays only for the streams attached.
    pub evicted: bool,
    /// Each attached stream's offset.
    followers: BTreeMap<u64, u64>,
    last_follower: u64,
    /// Where the last stream was when it left, and when that was.
    left: (u64, Instant),
}

impl State {
    pub fn unattended_since(&self) -> Option<Instant> {
        self.followers.is_empty().then_some(self.left.1)
    }

    /// Output from here on has yet to be sent, and is never dropped.
    fn unsent_from(&self) -> u64 {
        let unattended = if self.awaits_return { self.left.0 } else { self.log.end() };
        self.followers.values().copied().min().unwrap_or(unattended)
    }

    pub fn has_room(&self) -> bool {
        self.log.end() - self.unsent_from() < READ_AHEAD_BYTES
    }

    /// A thousand finished commands should not double the guest's memory.
    pub fn shrink(&mut self) {
        self.log.shrink();
        if self.followers.is_empty() {
            self.followers = BTreeMap::new();
        }
    }

    pub fn trim_log(&mut self, max_bytes: usize) {
        self.log.trim(max_bytes, self.unsent_from());
    }
}

impl Record {
    pub fn new(command: &Command, number: u64, pid: u32, input: Input) -> Arc<Self> {
        Arc::new(Self {
            id: command.id.clone(),
            number,
            input: Arc::new(input.into()),
            pid,
            summary: command.summary(),
            started_at: SystemTime::now(),
            state: Mutex::new(State {
                log: Log::default(),
                exit: None,
                family: None,
                terminal: None,
                cancelled: false,
                awaits_return: command.grace.is_some(),
                delivered: false,
                evicted: false,
                followers: BTreeMap::new(),
                last_follower: 0,
                left: (0, Instant::now()),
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
            (state.exit, state.family, state.terminal) = (Some(exit), None, None);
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
            output_bytes: state.log.end(),
        }
    }

    pub fn follow(self: &Arc<Self>, offset: u64) -> Result<Follower, Failure> {
        self.update(|state| {
            let end = state.log.end();
            if offset > end {
                let message = format!("the output ends at offset {end}; attach at or before it");
                return Err(Failure::new(ErrorReason::OffsetOutOfRange, message));
            }
            state.last_follower += 1;
            state.followers.insert(state.last_follower, offset);
            Ok(Follower { record: self.clone(), key: state.last_follower, offset })
        })
    }
}

/// An attached stream. The slowest one sets the command's pace.
pub struct Follower {
    pub record: Arc<Record>,
    key: u64,
    offset: u64,
}

impl Follower {
    pub fn events(self) -> impl Stream<Item = ProcessEvent> {
        let started = Started { process_id: self.record.id.clone(), pid: self.record.pid };
        stream::unfold(Some((self, Some(started))), |follower| async {
            let (mut follower, started) = follower?;
            let event = match started {
                Some(started) => Event::Started(started),
                None => follower.next().await,
            };
            let rest = (!matches!(event, Event::Exit(_))).then_some((follower, None));
            Some((ProcessEvent { event: Some(event), ..Default::default() }, rest))
        })
    }

    async fn next(&mut self) -> Event {
        let (event, end) = (self.record)
            .wait(|state| {
                let exit = state.exit.map(|exit| (Event::Exit(exit), self.offset));
                state.log.read(self.offset).or(exit)
            })
            .await;
        self.offset = end;
        self.record.update(|state| {
            state.followers.insert(self.key, end);
            state.delivered |= matches!(event, Event::Exit(_));
        });
        event
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.record.update(|state| {
            state.followers.remove(&self.key);
            state.left = (self.offset, Instant::now());
            if state.evicted {
                state.trim_log(0);
            }
        });
    }
}
