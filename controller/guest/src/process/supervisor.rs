//! Starts commands, waits for their end, and keeps their records until they expire.

use std::{
    future::pending,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::process::WaitStatus;
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, Exit},
};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    command::{Command, OutputMode, Retention},
    input::Input,
    launch::{Launched, Launcher},
    output::{Channel, Limiter, Piece, Pump, ReplayBudget},
    record::{Follower, Position, ProcessRecord},
    table::Table,
    tree::{ProcessTree, Tags},
};
use crate::{
    activity::Activity,
    cgroup::Cgroup,
    disk,
    limits::{MAX_DISCONNECT_GRACE, MAX_RUNNING_COMMANDS},
    reaper::Reaper,
    request_log::RequestLog,
    sys,
    users::User,
};

/// Expired commands are forgotten in batches, to spare an idle guest a wake-up for each.
const EXPIRY_SLACK: Duration = Duration::from_secs(60);

pub struct Supervisor {
    launcher: Launcher,
    reaper: Arc<Reaper>,
    cgroup: Arc<Cgroup>,
    activity: Activity,
    requests: Arc<RequestLog>,
    tags: Tags,
    replay: Arc<ReplayBudget>,
    table: Mutex<Table>,
    retired: Notify,
    starts: AtomicU64,
    running: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Timeout,
    Cancel,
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
        if table.was_cancelled_early(&command.id) {
            let signal = libc::SIGTERM;
            let exit = Exit { code: 128 + signal, signal, cancelled: true, ..Exit::default() };
            return Ok(self.not_run(command, user, number, String::new(), exit));
        }
        self.start(command, user, number)
    }

    fn start(
        self: &Arc<Self>,
        mut command: Command,
        user: User,
        number: u64,
    ) -> Result<Arc<ProcessRecord>, Failure> {
        // The dead count against the process limit until they are reaped.
        self.reaper.reap();
        let (events, started) = (self.cgroup.events(), Instant::now());
        let (pid, ends) = match self.launcher.launch(&command, &user, self.tags.nth(number))? {
            Launched::Running(pid, ends) => (pid, ends),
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

        let Command { timeout, grace, output_limit, .. } = command;
        let limiter = Limiter::new(output_limit, &self.launcher.working_dir, user);
        let pump = Pump::new(ends.stdout, ends.stderr, limiter, self.replay.clone());
        let (busy, others_ran) = (self.activity.begin(), self.running.fetch_add(1, Relaxed) > 0);
        let (this, started_record) = (self.clone(), record.clone());
        tokio::spawn(async move {
            let mut pump = pump;
            let (status, cause) = tokio::select! {
                biased;
                outcome = wait_for_end(&record, status, tree, timeout, grace) => outcome,
                never = pump.run(&record) => match never {},
            };
            let (pieces, mut exit) = pump.finish(&record).await;
            exit.signal = status.and_then(WaitStatus::terminating_signal).unwrap_or(0);
            exit.code = status.and_then(WaitStatus::exit_status).unwrap_or(128 + exit.signal);
            exit.timed_out = cause == Some(Cause::Timeout);
            exit.cancelled = cause == Some(Cause::Cancel);
            exit.duration = started.elapsed().try_into().ok();
            if exit.code != 0 {
                // The counts are the whole sandbox's. A kill is blamed on this command only if
                // its code says so, or no other ran meanwhile.
                let alone = !others_ran && this.starts.load(Relaxed) == number + 1;
                let killed = exit.code == 128 + libc::SIGKILL && cause.is_none();
                let now = this.cgroup.events();
                exit.out_of_memory = now.oom_kills > events.oom_kills && (killed || alone);
                exit.hit_process_limit = now.refused_forks > events.refused_forks;
                exit.disk_full = disk::is_full(&this.launcher.working_dir);
            }
            record.finish(pieces, exit);
            this.running.fetch_sub(1, Relaxed);
            drop(busy);
            record.input.lock().await.close();
            this.retire(record, grace).await;
            // Until here its output counted against the running commands' budget.
            drop(pump);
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
        let mut limiter = Limiter::new(command.output_limit, &self.launcher.working_dir, user);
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
    async fn retire(&self, record: Arc<ProcessRecord>, grace: Option<Duration>) {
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
    record: &ProcessRecord,
    mut status: oneshot::Receiver<WaitStatus>,
    tree: ProcessTree,
    timeout: Option<Duration>,
    grace: Option<Duration>,
) -> (Option<WaitStatus>, Option<Cause>) {
    let cause = tokio::select! {
        biased;
        status = &mut status => return (status.ok(), None),
        () = record.until(|state| state.cancelled) => Cause::Cancel,
        () = or_never(grace.map(|grace| grace_expired(record, grace))) => Cause::Cancel,
        () = or_never(timeout.map(sleep)) => Cause::Timeout,
    };
    if cause == Cause::Cancel {
        // Drop unread output from here on, so that a full pipe cannot delay the exit.
        record.update(|state| state.expects_reconnect = false);
    }
    tree.end().await;
    (status.await.ok(), Some(cause))
}

/// Waits until no stream has been attached for `grace`.
async fn grace_expired(record: &ProcessRecord, grace: Duration) {
    loop {
        let since = record.wait(|state| state.no_stream_since()).await;
        // A slow reader learns of a request for an acknowledgement only when it gets that far.
        let grace = if record.state().needs_acknowledgement { MAX_DISCONNECT_GRACE } else { grace };
        let attached = record.until(|state| state.no_stream_since() != Some(since));
        if timeout_at(since + grace, attached).await.is_err() {
            return;
        }
    }
}

async fn or_never(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
