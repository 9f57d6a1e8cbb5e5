//! Commands in a sandbox.

mod command;
mod control;
mod events;

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Stream, StreamExt, stream::BoxStream};
use sandgate_proto::v1::{self, ErrorReason};
use tokio_util::task::AbortOnDropHandle;

pub use self::{command::Command, control::ProcessControl, events::Event};
use self::{control::Writer, events::Follower};
use crate::{
    Error, Result, Sandbox,
    error::check_gathered,
    limits::MAX_INLINE_STDIN_BYTES,
    transport::{call, unique_id},
};

/// All that a command gave. A non-zero exit code is a result, not an error.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecOutput {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Where output is left out. Empty if it is whole.
    pub gaps: Vec<v1::Gap>,
    pub exit: v1::Exit,
}

impl ExecOutput {
    /// Stdout, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }
}

/// A running command, as a `Stream` of its events that reconnects and resumes by itself.
///
/// Dropping it before the exit cancels the command, unless that was detached or attached to.
#[must_use = "dropping a process cancels its command"]
pub struct Process {
    events: BoxStream<'static, Result<Event>>,
    /// Sends the part of the input that did not travel with the command.
    feeder: Option<AbortOnDropHandle<Result<()>>>,
    guard: CancelOnDrop,
    pid: u32,
    exit: Option<v1::Exit>,
}

/// When the caller reads a command's events.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    AtOnce,
    Whenever,
}

impl Sandbox {
    /// Runs a command to its end.
    pub async fn exec(&self, command: impl Into<Command>) -> Result<ExecOutput> {
        self.launch(command.into(), Reading::AtOnce).await?.output().await
    }

    /// Starts a command. It runs once, whatever happens to the connection.
    pub async fn spawn(&self, command: impl Into<Command>) -> Result<Process> {
        self.launch(command.into(), Reading::Whenever).await
    }

    async fn launch(&self, Command(mut request): Command, reading: Reading) -> Result<Process> {
        request.sandbox_id = self.id().to_owned();
        if request.process_id.is_empty() {
            request.process_id = unique_id();
        }
        let close = !request.keep_stdin_open;
        let rest = request.stdin.split_off(request.stdin.len().min(MAX_INLINE_STDIN_BYTES));
        request.keep_stdin_open |= !rest.is_empty();

        let writer = Writer::first(request.stdin.len() as u64);
        let control = ProcessControl::new(self.clone(), &request.process_id, writer);
        let mut guard = CancelOnDrop { control: control.clone(), armed: !request.detach };
        let mut follower =
            Follower::exec(control.clone(), &request).await.inspect_err(|error| {
                // A refusal started nothing, and what an earlier try started ends with its grace.
                guard.armed &= matches!(error.reason(), None | Some(ErrorReason::GuestUnreachable));
            })?;
        if request.detach && (reading == Reading::Whenever || !rest.is_empty()) {
            follower.let_go();
        }
        if request.detach && !rest.is_empty() {
            // Its input must not end with the handle.
            guard.armed = true;
            match control.queue(rest, close).await.await {
                Err(error) if error.reason() != Some(ErrorReason::StdinClosed) => {
                    return Err(error);
                }
                _ => guard.armed = false,
            }
            return Ok(Process::new(follower, guard));
        }
        let mut process = Process::new(follower, guard);
        if !rest.is_empty() {
            let feeder = tokio::spawn(control.queue(rest, close).await);
            process.feeder = Some(AbortOnDropHandle::new(feeder));
        }
        Ok(process)
    }

    /// Follows a command from an offset in its output.
    pub async fn attach(&self, process_id: &str, offset: u64) -> Result<Process> {
        let control = self.process(process_id);
        let follower = Follower::attach(control.clone(), offset).await?;
        Ok(Process::new(follower, CancelOnDrop { control, armed: false }))
    }

    /// Controls a command without following it.
    pub fn process(&self, process_id: &str) -> ProcessControl {
        ProcessControl::new(self.clone(), process_id, Writer::fresh())
    }

    /// The commands that run, and the finished ones that can still be attached to.
    pub async fn processes(&self) -> Result<Vec<v1::ProcessInfo>> {
        let request = v1::ListProcessesRequest { sandbox_id: self.id().into() };
        Ok(call!(self.transport(), processes.list_processes, Freely, request)?.processes)
    }
}

impl Process {
    fn new(mut follower: Follower, guard: CancelOnDrop) -> Self {
        let pid = follower.pid;
        let events = async_stream::try_stream! {
            loop {
                let event = follower.next().await?;
                let is_last = matches!(event, Event::Exit(_));
                yield event;
                if is_last {
                    break;
                }
            }
        };
        Self { events: events.boxed(), feeder: None, guard, pid, exit: None }
    }

    pub fn id(&self) -> &str {
        self.guard.control.id()
    }

    /// As seen in the sandbox; 0 if the program could not be run.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether the exit event has been read.
    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    /// For input, signals and the terminal's size.
    pub fn control(&self) -> ProcessControl {
        self.guard.control.clone()
    }

    /// Waits for the exit, and drops the output that is not read yet.
    pub async fn wait(&mut self) -> Result<v1::Exit> {
        while self.next().await.transpose()?.is_some() {}
        self.exit.ok_or_else(|| Error::Disconnected("the command's stream has failed".to_owned()))
    }

    /// Waits for the exit, and gathers the output that is not read yet.
    pub async fn output(&mut self) -> Result<ExecOutput> {
        let mut all = ExecOutput::default();
        while let Some(event) = self.next().await {
            match event? {
                Event::Stdout(output) => all.stdout.extend_from_slice(&output.data),
                Event::Stderr(output) => all.stderr.extend_from_slice(&output.data),
                Event::Gap(gap) => all.gaps.push(gap),
                Event::Exit(_) => {}
            }
            let bytes = all.stdout.len() + all.stderr.len() + size_of_val(all.gaps.as_slice());
            check_gathered(bytes, "set `max_output_bytes`, or read the events as a stream")?;
        }
        all.exit = self.wait().await?;
        Ok(all)
    }

    /// A command may stop reading. Any other failure would leave it waiting for its input.
    fn feeder_failure(&mut self, context: &mut Context<'_>) -> Option<Error> {
        let Poll::Ready(outcome) = self.feeder.as_mut()?.poll_unpin(context) else { return None };
        self.feeder = None;
        outcome.ok()?.err().filter(|error| error.reason() != Some(ErrorReason::StdinClosed))
    }
}

impl Stream for Process {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(error) = self.feeder_failure(context) {
            self.events = futures_util::stream::empty().boxed();
            return Poll::Ready(Some(Err(error)));
        }
        let event = ready!(self.events.poll_next_unpin(context));
        if let Some(Ok(Event::Exit(exit))) = &event {
            self.exit = Some(*exit);
            self.feeder = None;
            self.guard.armed = false;
        }
        Poll::Ready(event)
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = formatter.debug_struct("Process");
        shown.field("id", &self.id()).field("exit", &self.exit).finish_non_exhaustive()
    }
}

struct CancelOnDrop {
    control: ProcessControl,
    armed: bool,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        // If this cannot run or fails, the command ends after its disconnect grace.
        if let (true, Ok(runtime)) = (self.armed, tokio::runtime::Handle::try_current()) {
            let control = self.control.clone();
            runtime.spawn(async move { control.cancel().await });
        }
    }
}
