//! What a command and a cell share while they run: the causes to stop, and the end.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rustix::process::WaitStatus;
use sandgate_proto::v1::Exit;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    command::Command,
    output::{Piece, Pump},
    record::ProcessRecord,
    supervisor::Supervisor,
};
use crate::{activity::Busy, cgroup::Events, disk, limits::MAX_DISCONNECT_GRACE};

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Timeout,
    Cancel,
}

pub struct Running {
    pub supervisor: Arc<Supervisor>,
    pub number: u64,
    timeout: Option<Duration>,
    grace: Option<Duration>,
    started: Instant,
    events_at_start: Events,
    others_ran: bool,
    _busy: Option<Busy>,
}

impl Running {
    pub fn begin(supervisor: &Arc<Supervisor>, number: u64, command: &Command) -> Self {
        // The dead count against the process limit until they are reaped.
        supervisor.reaper.reap();
        Self {
            supervisor: supervisor.clone(),
            number,
            timeout: command.timeout,
            grace: command.grace,
            started: Instant::now(),
            events_at_start: supervisor.cgroup.events(),
            others_ran: supervisor.running.fetch_add(1, Relaxed) > 0,
            _busy: (!command.is_startup).then(|| supervisor.activity.begin()),
        }
    }

    /// Waits for the timeout or a cancel.
    pub async fn stop_requested(&self, record: &ProcessRecord) -> Cause {
        let time_left = self.timeout.map(|timeout| timeout.saturating_sub(self.started.elapsed()));
        tokio::select! {
            biased;
            () = record.until(|state| state.cancelled) => {}
            () = or_never(self.grace.map(|grace| grace_expired(record, grace))) => {}
            () = or_never(time_left.map(sleep)) => return Cause::Timeout,
        };
        // Drop unread output from here on, so that a full pipe cannot delay the exit.
        record.update(|state| state.expects_reconnect = false);
        Cause::Cancel
    }

    /// Ends the record with the rest of the output, `last` and the exit, and then retires it.
    pub async fn finish(
        self,
        record: Arc<ProcessRecord>,
        mut pump: Pump,
        last: Option<Piece>,
        exit: Exit,
    ) {
        let (mut pieces, Exit { truncated, captured, .. }) = pump.finish(&record).await;
        pieces.extend(last);
        let truncated = truncated || exit.truncated;
        let duration = self.started.elapsed().try_into().ok();
        record.finish(pieces, self.with_limits_hit(Exit { truncated, captured, duration, ..exit }));
        let (supervisor, grace) = (self.supervisor.clone(), self.grace);
        drop(self);
        record.input.lock().await.close();
        supervisor.retire(record, grace).await;
        // Until here its output counted against the running commands' budget.
        drop(pump);
    }

    fn with_limits_hit(&self, mut exit: Exit) -> Exit {
        if exit.code != 0 {
            // The counts are the whole sandbox's. A kill is blamed on this command only if its
            // code says so, or no other ran meanwhile.
            let alone = !self.others_ran && self.supervisor.starts.load(Relaxed) == self.number + 1;
            let killed = exit.code == 128 + libc::SIGKILL && !exit.timed_out && !exit.cancelled;
            let (before, now) = (&self.events_at_start, self.supervisor.cgroup.events());
            exit.out_of_memory = now.oom_kills > before.oom_kills && (killed || alone);
            exit.hit_process_limit = now.refused_forks > before.refused_forks;
            exit.disk_full = disk::is_full(&self.supervisor.launcher.working_dir);
        }
        exit
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.supervisor.running.fetch_sub(1, Relaxed);
    }
}

pub fn exit_of(status: Option<WaitStatus>, cause: Option<Cause>) -> Exit {
    let signal = status.and_then(WaitStatus::terminating_signal).unwrap_or(0);
    Exit {
        code: status.and_then(WaitStatus::exit_status).unwrap_or(128 + signal),
        signal,
        timed_out: cause == Some(Cause::Timeout),
        cancelled: cause == Some(Cause::Cancel),
        ..Exit::default()
    }
}

/// Waits until no stream has been attached for `grace`.
pub async fn grace_expired(record: &ProcessRecord, grace: Duration) {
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
