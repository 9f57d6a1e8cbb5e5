//! Starts commands, waits for their end, and keeps their records until they expire.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::process::WaitStatus;
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, Exit, ProcessInfo},
};
use tokio::{
    sync::{Notify, oneshot},
    time::sleep_until,
};

use super::{
    cells::{self, Contexts},
    command::{Command, CommandLine, OutputMode, Retention},
    input::Input,
    launch::{Launched, Launcher, cannot_start},
    output::{Channel, Limiter, Piece, Pump, ReplayBudget},
    record::{Follower, Position, ProcessRecord},
    running::{Running, exit_of, grace_expired},
    stdio,
    table::Table,
    tree::{ProcessTree, Tags},
};
use crate::{
    activity::Activity, cgroup::Cgroup, limits::MAX_RUNNING_COMMANDS, reaper::Reaper,
    request_log::RequestLog, sys, users::User,
};

/// Expired commands are forgotten in batches, to spare an idle guest a wake-up for each.
const EXPIRY_SLACK: Duration = Duration::from_secs(60);

pub struct Supervisor {
    pub(super) launcher: Launcher,
    pub(super) reaper: Arc<Reaper>,
    pub(super) cgroup: Arc<Cgroup>,
    pub(super) activity: Activity,
    requests: Arc<RequestLog>,
    pub(super) tags: Tags,
    pub(super) replay: Arc<ReplayBudget>,
    pub(super) contexts: Contexts,
    table: Mutex<Table>,
    retired: Notify,
    pub(super) starts: AtomicU64,
    pub(super) running: AtomicUsize,
}

impl Supervisor {
    pub fn new(
        launcher: Launcher,
        reaper: Arc<Reaper>,
        cgroup: Arc<Cgroup>,
        activity: Activity,
        requests: Arc<RequestLog>,
    ) -> Arc<Self> {
        let memory_bytes = cgroup.memory_limit_bytes().and_then(|limit| limit.try_into().ok());
        let memory_bytes = memory_bytes.unwrap_or(usize::MAX);
        let supervisor = Arc::new(Self {
            replay: Arc::new(ReplayBudget::new(memory_bytes)),
            launcher,
            reaper,
            cgroup,
            activity,
            requests,
            tags: Tags::new(),
            contexts: Contexts::default(),
            table: Mutex::new(Table::new(memory_bytes)),
            retired: Notify::new(),
            starts: AtomicU64::new(0),
            running: AtomicUsize::new(0),
        });
        tokio::spawn(supervisor.clone().forget_expired());
        supervisor
    }

    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap()
    }

    pub fn has_bash(&self) -> bool {
        self.launcher.has_bash()
    }

    pub async fn describe(&self, id: &str, wait_for_exit: bool) -> Result<ProcessInfo, Failure> {
        let record = {
            let table = self.table();
            table.get(id).ok_or_else(|| table.not_found(id))?
        };
        if wait_for_exit {
            record.exited().await;
        }
        Ok(record.info())
    }

    /// Ends all that any command started.
    pub async fn end_all(&self) {
        for record in self.table().all() {
            record.update(|state| state.cancelled = true);
        }
        self.tags.everyone().end().await;
    }

    /// Follows the command from its `output_offset`, and starts it first if it has never run.
    pub(super) fn exec(self: &Arc<Self>, command: Command) -> Result<Follower, Failure> {
        let will_be_resent = command.retention() == Retention::Unacknowledged;
        let position = Position { offset: command.output_offset, will_be_resent };
        let mut table = self.table();
        if let Some(record) = table.get(&command.id) {
            if record.command_digest != command.digest() {
                let problem =
                    format!("`{}` belongs to another command; choose a new id", record.id);
                return Err(Failure::invalid("process_id", problem));
            }
            return record.follow(position);
        }
        if position.offset > 0 {
            return Err(table.not_found(&command.id));
        }
        let (boot_id, digest) = (command.boot_id.clone(), self.requests.digest(&command.id));
        let record = (self.requests)
            .admit(&boot_id, digest, || self.start_unless_cancelled(command, &mut table))
            .map_err(|stale| Failure::may_have_run(&stale.current))??;
        table.insert(record.clone());
        record.follow(position)
    }

    fn start_unless_cancelled(
        self: &Arc<Self>,
        command: Command,
        table: &mut Table,
    ) -> Result<Arc<ProcessRecord>, Failure> {
        if table.live_count() >= MAX_RUNNING_COMMANDS {
            let message = format!("{MAX_RUNNING_COMMANDS} commands are running; end some first");
            return Err(Failure::new(ErrorReason::SpawnFailed, message));
        }
        let user = self.launcher.users.resolve(&command.user)?;
        let number = self.starts.fetch_add(1, Relaxed);
        let is_cancelled = table.was_cancelled_early(&command.id);
        if let CommandLine::Cell(cell) = &command.line {
            let record = cells::start(self, &command, cell, user, number)?;
            record.update(|state| state.cancelled = is_cancelled);
            return Ok(record);
        }
        if is_cancelled {
            let signal = libc::SIGTERM;
            let exit = Exit { code: 128 + signal, signal, cancelled: true, ..Exit::default() };
            return Ok(self.not_run(command, user, number, String::new(), exit));
        }
        self.start(command, user, number)
    }

    pub(super) fn start(
        self: &Arc<Self>,
        mut command: Command,
        user: User,
        number: u64,
    ) -> Result<Arc<ProcessRecord>, Failure> {
        let (ends, command_ends) = stdio::open(&command).map_err(cannot_start)?;
        let running = Running::begin(self, number, &command);
        let tag = self.tags.nth(number);
        let pid = match self.launcher.launch(&command, &command_ends, None, &user, tag)? {
            Launched::Running(pid) => pid,
            Launched::NotRun { code, message } => {
                let exit = Exit { code, ..Exit::default() };
                return Ok(self.not_run(command, user, number, message, exit));
            }
        };
        let status = self.reaper.status_of(pid);
        let tree = self.tags.tree(number, pid);
        let input = Input::new(ends.stdin);
        let record = ProcessRecord::new(&command, number, pid.as_raw_pid().cast_unsigned(), input);
        record.update(|state| {
            (state.tree, state.terminal) = (Some(tree.clone()), ends.terminal);
        });
        write_first_input(&record, &mut command);

        let limiter = Limiter::new(&command.output_limit, &self.launcher.working_dir, user);
        let mut pump = Pump::new(ends.stdout, ends.stderr, limiter, self.replay.clone());
        let started_record = record.clone();
        tokio::spawn(async move {
            let exit = tokio::select! {
                biased;
                exit = wait_for_end(&running, &record, status, tree) => exit,
                never = pump.run(&record) => match never {},
            };
            running.finish(record, pump, None, exit).await;
        });
        Ok(started_record)
    }

    fn not_run(
        self: &Arc<Self>,
        command: Command,
        user: User,
        number: u64,
        message: String,
        exit: Exit,
    ) -> Arc<ProcessRecord> {
        let record = ProcessRecord::new(&command, number, 0, Input::default());
        let is_split = matches!(command.output_mode, OutputMode::Split);
        let channel = if is_split { Channel::Stderr } else { Channel::Stdout };
        let mut limiter = Limiter::new(&command.output_limit, &self.launcher.working_dir, user);
        let head = Piece::Data(channel, limiter.pass(channel, message.into()));
        let (mut pieces, Exit { truncated, captured, .. }) = limiter.finish();
        pieces.insert(0, head);
        let duration = Some(prost_types::Duration::default());
        record.finish(pieces, Exit { truncated, captured, duration, ..exit });
        let (this, retiring) = (self.clone(), record.clone());
        tokio::spawn(async move { this.retire(retiring, command.grace).await });
        record
    }

    /// A finished command keeps all its output while a stream reads it, or may come back.
    pub(super) async fn retire(&self, record: Arc<ProcessRecord>, grace: Option<Duration>) {
        if record.is_startup {
            return;
        }
        let grace = grace.filter(|_| record.state().expects_reconnect);
        tokio::select! {
            biased;
            () = record.until(|state| state.delivered && state.no_stream_since().is_some()) => {}
            () = grace_expired(&record, grace.unwrap_or_default()) => {}
        }
        record.update(|state| state.expects_reconnect = false);
        self.table().retire(record);
        self.retired.notify_one();
    }

    async fn forget_expired(self: Arc<Self>) {
        loop {
            let next = self.table().expire();
            match next {
                Some(next) => sleep_until(next + EXPIRY_SLACK).await,
                None => {
                    sys::trim_allocator();
                    self.retired.notified().await;
                }
            }
        }
    }
}

/// Locks stdin before the task is spawned, so that no WriteStdin can overtake the first input.
fn write_first_input(record: &Arc<ProcessRecord>, command: &mut Command) {
    let (data, close) = (std::mem::take(&mut command.stdin), !command.keep_stdin_open);
    if data.is_empty() && !matches!(command.output_mode, OutputMode::Terminal(_)) {
        return;
    }
    let (record, input) = (record.clone(), record.input.clone().try_lock_owned());
    tokio::spawn(async move {
        // A command need not read its input.
        let _ = input.ok()?.write(0, None, &data, close, record.exited()).await;
        Some(())
    });
}

/// Waits for the command's end, or ends its process tree at a timeout or a cancel.
async fn wait_for_end(
    running: &Running,
    record: &ProcessRecord,
    mut status: oneshot::Receiver<WaitStatus>,
    tree: ProcessTree,
) -> Exit {
    let cause = tokio::select! {
        biased;
        status = &mut status => return exit_of(status.ok(), None),
        cause = running.stop_requested(record) => cause,
    };
    tree.end().await;
    exit_of(status.await.ok(), Some(cause))
}
