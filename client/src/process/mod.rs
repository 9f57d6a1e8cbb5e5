//! Starts commands in a sandbox.

mod command;
mod control;
mod events;
mod handle;

use sandgate_proto::v1::{self, ErrorReason};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::control::StdinWriter;
use self::events::{EventReader, Request};
pub use self::{
    command::Command,
    control::ProcessControl,
    events::Event,
    handle::{ExecOutput, Process},
};
use crate::{
    Error, Result, Sandbox,
    limits::MAX_INLINE_STDIN_BYTES,
    transport::{AtMostOnce, CleanupGuard, call, call_once, unique_id},
};

/// When the caller begins to read a command's events.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Immediately,
    Later,
}

impl Sandbox {
    /// Runs a command to its end.
    pub async fn exec(&self, command: impl Into<Command>) -> Result<ExecOutput> {
        self.start_command(command.into(), Reading::Immediately).await?.output().await
    }

    /// Runs a cell of Python in the default context. For more, give [`Command::python`] to `exec`
    /// or `spawn`.
    pub async fn run_code(&self, code: impl Into<String>) -> Result<ExecOutput> {
        self.exec(Command::python(code)).await
    }

    /// Starts a command. It runs once, whatever happens to the connection.
    pub async fn spawn(&self, command: impl Into<Command>) -> Result<Process> {
        self.start_command(command.into(), Reading::Later).await
    }

    async fn start_command(&self, command: Command, reading: Reading) -> Result<Process> {
        let mut request = self.exec_request(command);
        let (detach, close_stdin) = (request.detach, !request.keep_stdin_open);
        let inline_bytes = request.stdin.len().min(MAX_INLINE_STDIN_BYTES);
        let more_stdin = request.stdin.split_off(inline_bytes);
        request.keep_stdin_open |= !more_stdin.is_empty();

        let control = self.process(&request.process_id);
        let mut guard = control.cancel_on_drop();
        if detach {
            guard.disarm();
        }
        let mut events = EventReader::new(self, Request::Exec(request.into()));
        let started = events.open().await;
        let pid = started.map_err(|error| failed_to_start(error, &events.attempts, &mut guard))?;
        if detach && (reading == Reading::Later || !more_stdin.is_empty()) {
            events.close();
        }
        let mut process = Process::new(control.clone(), pid, events, Some(guard));
        if more_stdin.is_empty() {
            return Ok(process);
        }

        // The lock is taken now, so that this input comes before any `write`.
        let lock = control.writer.clone().lock_owned().await;
        let write_stdin = async move {
            let _lock = lock;
            let mut writer = StdinWriter::of_exec_request(inline_bytes as u64);
            match control.write_as(&mut writer, more_stdin, close_stdin).await {
                // A command need not read all its input.
                Err(error) if error.reason() == Some(ErrorReason::StdinClosed) => Ok(()),
                outcome => outcome,
            }
        };
        if detach {
            // The command outlives its handle, so it must get all its input now, or be cancelled.
            let mut guard = process.control().cancel_on_drop();
            write_stdin.await?;
            guard.disarm();
        } else {
            process.stdin_task = Some(AbortOnDropHandle::new(tokio::spawn(write_stdin)));
        }
        Ok(process)
    }

    /// Runs a command in one call. The answer's `stdout` is the text for a model to read.
    pub(crate) async fn run_annotated(&self, command: Command) -> Result<v1::RunResponse> {
        let request = self.exec_request(command.annotate());
        let mut guard = self.process(&request.process_id).cancel_on_drop();
        let mut attempts = self.at_most_once(self.transport().retry().waiting_for_command());
        let run = |boot_id| {
            let request = v1::ExecRequest { boot_id, ..request.clone() };
            async { Ok(self.transport().processes().run(request).await?.into_inner()) }
        };
        let outcome = attempts.run(run).await;
        let response = outcome.map_err(|error| failed_to_start(error, &attempts, &mut guard))?;
        if response.exit.is_some() {
            guard.disarm();
        }
        Ok(response)
    }

    fn exec_request(&self, Command(mut request): Command) -> v1::ExecRequest {
        request.sandbox_id = self.id().to_owned();
        request.user = self.user().to_owned();
        if request.process_id.is_empty() {
            request.process_id = unique_id();
        }
        request
    }

    /// Follows a command from an offset in its output.
    pub async fn attach(&self, process_id: &str, offset: u64) -> Result<Process> {
        self.send_attach(process_id, offset, false).await
    }

    /// As [`attach`](Self::attach), but the stream neither slows the command nor keeps it or an
    /// idle sandbox alive. A slow reader gets gaps.
    pub async fn attach_passively(&self, process_id: &str, offset: u64) -> Result<Process> {
        self.send_attach(process_id, offset, true).await
    }

    async fn send_attach(&self, process_id: &str, offset: u64, passive: bool) -> Result<Process> {
        let request = v1::AttachRequest {
            sandbox_id: self.id().into(),
            process_id: process_id.into(),
            offset,
            passive,
        };
        let mut events = EventReader::new(self, Request::Attach(request));
        let pid = events.open().await?;
        Ok(Process::new(self.process(process_id), pid, events, None))
    }

    /// Controls a command without following it.
    pub fn process(&self, process_id: &str) -> ProcessControl {
        ProcessControl::new(self.clone(), process_id)
    }

    /// The commands that run, and the finished ones that can still be attached to.
    pub async fn processes(&self) -> Result<Vec<v1::ProcessInfo>> {
        let request =
            v1::ListProcessesRequest { sandbox_id: self.id().into(), ..Default::default() };
        Ok(call!(self.transport(), processes.list_processes, request)?.processes)
    }

    /// The commands, and every process with its memory. It does not keep an idle sandbox running.
    pub async fn inspect_processes(&self) -> Result<v1::ListProcessesResponse> {
        let sandbox_id = self.id().into();
        let request =
            v1::ListProcessesRequest { sandbox_id, include_os_processes: true, passive: true };
        call!(self.transport(), processes.list_processes, request)
    }

    /// The contexts in which cells have run.
    pub async fn contexts(&self) -> Result<Vec<v1::ContextInfo>> {
        let request = v1::ListContextsRequest { sandbox_id: self.id().into() };
        Ok(call!(self.transport(), processes.list_contexts, request)?.contexts)
    }

    /// Cancels a context's cells, and kills its interpreter with all that the cells started.
    pub async fn reset_context(&self, name: &str) -> Result<()> {
        let request = v1::ResetContextRequest {
            sandbox_id: self.id().into(),
            context: name.into(),
            user: self.user().into(),
            ..Default::default()
        };
        call_once!(self, processes.reset_context, request).map(drop)
    }
}

/// If an attempt may have started the command, adds that to the error, since the last error alone
/// could suggest that nothing ran. Otherwise there is nothing for the guard to cancel.
fn failed_to_start(error: Error, attempts: &AtMostOnce, guard: &mut CleanupGuard) -> Error {
    const WARNING: &str = "the command may have run, so check its effects before you run it again. \
        Its answer was lost, and then";
    if !attempts.may_have_run() {
        guard.disarm();
        return error;
    }
    match error {
        Error::Api(mut api) => {
            // With a `boot_id`, the controller's own message has the warning.
            if !api.failure.metadata.contains_key("boot_id") {
                api.failure.message = format!("{WARNING}: {}", api.failure.message);
            }
            api.failure.metadata.insert("may_have_run".to_owned(), "true".to_owned());
            Error::Api(api)
        }
        Error::Disconnected(cause) => Error::Disconnected(format!("{WARNING}: {cause}")),
        other => Error::Disconnected(format!("{WARNING}: {other}")),
    }
}
