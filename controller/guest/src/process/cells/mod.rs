//! Cells: commands that run in a Python interpreter, which outlives them.
//!
//! Each cell has its own record and pipes, so its output, ids and limits are a command's.

mod contexts;
mod interpreter;

use std::{future::pending, io, sync::Arc};

use prost::Message as _;
use sandgate_proto::{
    Failure,
    limits::{MAX_CELL_RESULTS_BYTES, MIN_RESULT_BYTES},
    v1::{Cell, CellError, CellExit, CellResult, Exit},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::contexts::Contexts;
use self::{
    contexts::Context,
    interpreter::{Interpreter, Message, Process},
};
use super::{
    command::Command,
    input::Input,
    launch::cannot_start,
    output::{Limiter, Piece, Pump},
    record::ProcessRecord,
    running::{Cause, Running, exit_of},
    stdio::{self, CommandEnds},
    supervisor::Supervisor,
};
use crate::{
    limits::{GROUP_INTERRUPT_DELAY, INTERRUPT_TIMEOUT},
    users::User,
};

/// Queues the cell in its context.
pub fn start(
    supervisor: &Arc<Supervisor>,
    command: &Command,
    cell: &Cell,
    user: User,
    number: u64,
) -> Result<Arc<ProcessRecord>, Failure> {
    let running = Running::begin(supervisor, number, command);
    let context = supervisor.contexts.open(cell, command, &user, &supervisor.launcher)?;
    let (ends, cell_ends) = stdio::open(command).map_err(cannot_start)?;
    cell_ends.outputs().iter().for_each(|pipe| user.give(pipe));
    let record = ProcessRecord::new(command, number, 0, Input::default());
    let working_dir = &supervisor.launcher.working_dir;
    let limiter = Limiter::new(&command.output_limit, working_dir, user.clone());
    let mut output = Output {
        record: record.clone(),
        pump: Pump::new(ends.stdout, ends.stderr, limiter, supervisor.replay.clone()),
        result_room: cell.max_result_bytes.unwrap_or(MAX_CELL_RESULTS_BYTES),
        exit: CellExit::default(),
    };
    let code = cell.code.clone();
    tokio::spawn(async move {
        let (error, mut exit) = run(&running, context, &user, code, cell_ends, &mut output).await;
        exit.truncated = output.exit.results_left_out > 0;
        exit.cell = Some(output.exit);
        let error = error.map(|error| Piece::Error(error.into()));
        running.finish(output.record, output.pump, error, exit).await;
    });
    Ok(record)
}

/// Waits for the cell's turn, and runs it in the context's interpreter or a new one.
async fn run(
    running: &Running,
    context: Arc<Context>,
    user: &User,
    code: String,
    ends: CommandEnds,
    output: &mut Output,
) -> (Option<CellError>, Exit) {
    let record = output.record.clone();
    let not_run = |message: &str, cause| (error("NotRun", message), failed(cause));
    let mut slot = tokio::select! {
        biased;
        () = context.reset.cancelled() => return not_run("its context was reset", Some(Cause::Cancel)),
        cause = running.stop_requested(&record) => return not_run(describe(cause), Some(cause)),
        slot = context.interpreter.lock() => slot,
    };
    output.exit.restarted = slot.take_if(|kept| !kept.process.is_alive()).is_some();
    let interpreter = match &mut *slot {
        Some(interpreter) => interpreter,
        None => match Interpreter::start(running, &context.settings, user, &ends) {
            Ok(interpreter) => slot.insert(interpreter),
            Err(failure) => return not_run(&failure.message, None),
        },
    };
    let process = interpreter.process.clone();
    *context.process.lock().unwrap() = Some(process.clone());
    record.update(|state| state.tree = Some(process.tree.clone()));

    let (stages, mut cause) = (Stages::default(), None);
    let ended = tokio::select! {
        biased;
        ended = output.read_cell(interpreter, code, ends, &stages) => ended.ok(),
        () = async {
            cause = Some(running.stop_requested(&record).await);
            let _ = timeout(INTERRUPT_TIMEOUT, interrupt(&process, &stages)).await;
        } => None,
    };
    interpreter.shrink();
    match (ended, cause) {
        (Some(None), _) => (None, Exit { code: 0, ..failed(cause) }),
        (Some(Some(mut error)), _) => {
            if let Some(cause) = cause.filter(|_| error.message.is_empty()) {
                error.message = describe(cause).to_owned();
            }
            (Some(error), failed(cause))
        }
        (None, _) => {
            let cause = if context.reset.is_cancelled() { Some(Cause::Cancel) } else { cause };
            let exit = exit_of(process.kill().await, cause);
            output.exit.state_lost = slot.take().is_some_and(|lost| lost.cells > 0);
            let message = match (cause, exit.signal) {
                (Some(cause), _) => format!("{}, and its interpreter was killed", describe(cause)),
                (None, 0) => format!("the interpreter exited with code {}", exit.code),
                (None, signal) => format!("the interpreter was ended by signal {signal}"),
            };
            let name = if output.exit.state_lost { "StateLost" } else { "NotRun" };
            (error(name, &message), Exit { code: exit.code.max(1), ..exit })
        }
    }
}

#[derive(Default)]
struct Stages {
    /// Before this, an interrupt would be missed, or would end a Python that is starting.
    started: CancellationToken,
    interrupted: CancellationToken,
}

async fn interrupt(process: &Process, stages: &Stages) {
    stages.interrupted.cancel();
    stages.started.cancelled().await;
    process.interrupt();
    sleep(GROUP_INTERRUPT_DELAY).await;
    process.interrupt_group();
    pending().await
}

struct Output {
    record: Arc<ProcessRecord>,
    pump: Pump,
    result_room: u64,
    exit: CellExit,
}

impl Output {
    /// Gives the cell's exception, if it raised one. An error means that the interpreter is lost.
    async fn read_cell(
        &mut self,
        interpreter: &mut Interpreter,
        code: String,
        ends: CommandEnds,
        stages: &Stages,
    ) -> io::Result<Option<CellError>> {
        interpreter.send_cell(&code, &ends).await?;
        drop((code, ends));
        loop {
            let message = tokio::select! {
                message = interpreter.receive() => message?,
                never = self.pump.run(&self.record) => match never {},
            };
            match message {
                Message::Started => {
                    interpreter.cells = interpreter.cells.saturating_add(1);
                    self.exit.number = interpreter.cells;
                    stages.started.cancel();
                }
                Message::Result(result) => {
                    // The cell waits, so all that it printed before the result is in the pipes.
                    // It defers an interrupt meanwhile, and a slow reader must not cost the state.
                    let room = self.record.until(|state| state.has_room());
                    if stages.interrupted.run_until_cancelled(room).await.is_some() {
                        self.pump.drain(&self.record).await;
                    }
                    self.add_result(result);
                    interpreter.acknowledge().await?;
                }
                Message::Ended(error) => return Ok(error),
            }
        }
    }

    fn add_result(&mut self, result: CellResult) {
        let result = CellResult { offset: 0, ..result };
        match self.result_room.checked_sub(result.encoded_len().max(MIN_RESULT_BYTES) as u64) {
            Some(room) => {
                self.result_room = room;
                self.pump.insert(&self.record, Piece::Result(result.into()));
            }
            None => self.exit.results_left_out = self.exit.results_left_out.saturating_add(1),
        }
    }
}

fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Timeout => "the cell timed out",
        Cause::Cancel => "the cell was cancelled",
    }
}

fn error(name: &str, message: &str) -> Option<CellError> {
    Some(CellError { name: name.to_owned(), message: message.to_owned(), ..Default::default() })
}

fn failed(cause: Option<Cause>) -> Exit {
    Exit { code: 1, ..exit_of(None, cause) }
}
