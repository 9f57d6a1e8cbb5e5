//! The entrypoint: its start, the wait until it is ready, and its stop.

use std::{
    future::pending,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sandgate_proto::{
    Failure,
    guest::{ExitRule, GuestConfig, RunStartupRequest, RunStartupResponse},
    v1::{ErrorReason, ExecRequest, Exit, ReadLogsResponse},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{command::Command, record::ProcessRecord, supervisor::Supervisor, tree::ProcessTree};
use crate::sys;

const PROCESS_ID: &str = "entrypoint";
const MAX_LOG_BYTES: usize = 1 << 20;
/// Of the output in a failure's report.
const REPORTED_BYTES: usize = 2048;
const FIRST_CHECK_INTERVAL: Duration = Duration::from_millis(25);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A check that hangs is ended. This then doubles, so that a slow one can pass.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// With no `ready`, an entrypoint has this long to show that it cannot start.
const EARLY_EXIT_WAIT: Duration = Duration::from_millis(250);
/// Less than the five seconds after which the engine kills the guest.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

type Outcome = Result<RunStartupResponse, Failure>;

pub struct Startup {
    supervisor: Arc<Supervisor>,
    is_awaited: bool,
    is_waiting: AtomicBool,
    /// Cancelled by the first call.
    begun: CancellationToken,
    entrypoint: OnceLock<Entrypoint>,
    outcome: watch::Sender<Option<Outcome>>,
}

struct Entrypoint {
    record: Arc<ProcessRecord>,
    /// None if the program could not be run. The record drops its own at the exit.
    tree: Option<ProcessTree>,
    stop_signal: i32,
}

impl Startup {
    pub fn new(config: &GuestConfig, supervisor: Arc<Supervisor>) -> Arc<Self> {
        let begun = CancellationToken::new();
        if config.awaits_startup {
            // It has a limit, since the controller may die before it calls.
            let limit = Duration::from_secs(config.startup_wait_seconds.into());
            let (begun, busy) = (begun.clone(), supervisor.activity.begin());
            tokio::spawn(async move {
                let _ = timeout(limit, begun.cancelled()).await;
                drop(busy);
            });
        }
        Arc::new(Self {
            is_awaited: config.awaits_startup,
            is_waiting: AtomicBool::new(false),
            begun,
            supervisor,
            entrypoint: OnceLock::new(),
            outcome: watch::Sender::default(),
        })
    }

    pub fn is_pending(&self) -> bool {
        self.is_awaited && !matches!(&*self.outcome.borrow(), Some(Ok(outcome)) if outcome.ready)
    }

    /// The work goes on if the call is dropped.
    pub async fn run(self: &Arc<Self>, request: RunStartupRequest) -> Outcome {
        if !self.is_awaited {
            return Err(no_entrypoint());
        }
        let must_run = request.exit_rule() == ExitRule::MustRun;
        if self.is_pending() && !self.is_waiting.swap(true, Relaxed) {
            let (this, busy) = (self.clone(), self.supervisor.activity.begin());
            self.begun.cancel();
            self.outcome.send_replace(None);
            tokio::spawn(async move {
                this.outcome.send_replace(Some(this.start_and_wait(&request).await));
                this.is_waiting.store(false, Relaxed);
                drop(busy);
            });
        }
        let mut outcomes = self.outcome.subscribe();
        let outcome = outcomes.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        let outcome = outcome.expect("the sender lives, and has sent an outcome")?;
        let exit = self.entrypoint.get().and_then(|entrypoint| entrypoint.record.state().exit);
        Ok(if must_run && exit.is_some() { self.not_ready(exit, Vec::new()) } else { outcome })
    }

    pub fn logs(&self) -> Result<ReadLogsResponse, Failure> {
        let state = self.entrypoint.get().ok_or_else(no_entrypoint)?.record.state();
        Ok(ReadLogsResponse { output: state.log.tail(MAX_LOG_BYTES).into(), exit: state.exit })
    }

    /// As under Docker, the first process alone gets the stop signal, and ends its workers in its
    /// own order. What is left then gets TERM, since a shell passes no signal on.
    pub async fn stop(&self) {
        let Some(Entrypoint { record, tree: Some(tree), stop_signal }) = self.entrypoint.get()
        else {
            return;
        };
        let stop = async {
            let info = record.info();
            if info.exit.is_none() {
                sys::kill(info.pid.cast_signed(), *stop_signal);
                record.exited().await;
            }
            tree.end().await;
        };
        let _ = timeout(STOP_TIMEOUT, stop).await;
    }

    async fn start_and_wait(&self, request: &RunStartupRequest) -> Outcome {
        if !request.entrypoint.is_empty() && self.entrypoint.get().is_none() {
            let (process_id, argv) = (PROCESS_ID.to_owned(), request.entrypoint.clone());
            let record = self.spawn(ExecRequest { process_id, argv, ..Default::default() })?;
            self.supervisor.table().insert(record.clone());
            let (tree, stop_signal) = (record.state().tree.clone(), request.stop_signal);
            self.entrypoint.get_or_init(|| Entrypoint { record, tree, stop_signal });
        }
        let (rule, mut check_output) = (request.exit_rule(), Vec::new());
        let has_check = !request.ready_command.is_empty() || !request.ready_argv.is_empty();
        let ready = async {
            match (rule, self.entrypoint.get()) {
                (ExitRule::MustExit, Some(entrypoint)) => entrypoint.record.exited().await,
                _ if has_check => self.check_until_ready(request, &mut check_output).await,
                (_, Some(_)) => sleep(EARLY_EXIT_WAIT).await,
                (_, None) => {}
            }
        };
        let limit = Duration::from_secs(request.timeout_seconds.into());
        let exit = tokio::select! {
            biased;
            exit = self.failed_exit(rule) => Some(exit),
            in_time = timeout(limit, ready) => match in_time {
                Ok(()) => return Ok(RunStartupResponse { ready: true, ..Default::default() }),
                Err(_) => None,
            },
        };
        Ok(self.not_ready(exit, check_output))
    }

    async fn failed_exit(&self, rule: ExitRule) -> Exit {
        let Some(Entrypoint { record, .. }) = self.entrypoint.get() else { return pending().await };
        let is_failure = |exit: &Exit| exit.code != 0 || rule == ExitRule::MustRun;
        record.wait(|state| state.exit.filter(is_failure)).await
    }

    async fn check_until_ready(&self, request: &RunStartupRequest, last_output: &mut Vec<u8>) {
        let (mut interval, mut limit) = (FIRST_CHECK_INTERVAL, FIRST_CHECK_TIMEOUT);
        loop {
            let (command, argv) = (request.ready_command.clone(), request.ready_argv.clone());
            let timeout = limit.try_into().ok();
            match self.spawn(ExecRequest { command, argv, timeout, ..Default::default() }) {
                Ok(check) => {
                    match check.wait(|state| state.exit).await {
                        Exit { timed_out: true, .. } => limit *= 2,
                        Exit { code: 0, .. } => return,
                        _ => {}
                    }
                    *last_output = check.state().log.tail(REPORTED_BYTES);
                }
                Err(failure) => *last_output = failure.message.into_bytes(),
            }
            sleep(interval).await;
            interval = MAX_CHECK_INTERVAL.min(interval * 5 / 4);
        }
    }

    fn spawn(&self, request: ExecRequest) -> Result<Arc<ProcessRecord>, Failure> {
        let command = Command::parse(ExecRequest { detach: true, merge_output: true, ..request })?;
        let user = self.supervisor.launcher.users.resolve("")?;
        let number = self.supervisor.starts.fetch_add(1, Relaxed);
        self.supervisor.start(Command { is_startup: true, ..command }, user, number)
    }

    fn not_ready(&self, exit: Option<Exit>, ready_output: Vec<u8>) -> RunStartupResponse {
        let tail = |entrypoint: &Entrypoint| entrypoint.record.state().log.tail(REPORTED_BYTES);
        RunStartupResponse {
            ready: false,
            exit_code: exit.map(|exit| exit.code),
            out_of_memory: exit.is_some_and(|exit| exit.out_of_memory),
            output: self.entrypoint.get().map(tail).unwrap_or_default().into(),
            ready_output: ready_output.into(),
        }
    }
}

fn no_entrypoint() -> Failure {
    let message = "the sandbox has started no entrypoint: create it with `run_entrypoint`, or ask \
                   one of its services";
    Failure::new(ErrorReason::ProcessNotFound, message)
}
