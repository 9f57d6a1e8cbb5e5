//! The handle on a running command.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Stream, StreamExt, stream::BoxStream};
use sandgate_proto::v1;
use tokio_util::task::AbortOnDropHandle;

use super::{Event, EventReader, ProcessControl};
use crate::{Error, Result, error::check_result_size, transport::CleanupGuard};

/// A command's output and exit. A non-zero exit code is a result, not an error.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ExecOutput {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Where output is left out. Empty if the output is complete.
    pub gaps: Vec<v1::Gap>,
    /// What a cell showed.
    pub results: Vec<v1::CellResult>,
    /// Why a cell failed.
    pub error: Option<v1::CellError>,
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
/// Dropping it before the exit cancels the command, unless the command is detached or this handle
/// came from [`Sandbox::attach`](crate::Sandbox::attach).
#[must_use = "dropping a process cancels its command"]
pub struct Process {
    control: ProcessControl,
    pid: u32,
    events: BoxStream<'static, Result<(Event, String)>>,
    /// Sends the input that did not fit in the Exec request.
    pub(super) stdin_task: Option<AbortOnDropHandle<Result<()>>>,
    cancel_guard: Option<CleanupGuard>,
    note: String,
    exit: Option<v1::Exit>,
}

impl Process {
    pub(super) fn new(
        control: ProcessControl,
        pid: u32,
        mut reader: EventReader,
        cancel_guard: Option<CleanupGuard>,
    ) -> Self {
        let events = async_stream::try_stream! {
            loop {
                let (event, note) = reader.next().await?;
                let is_last = matches!(event, Event::Exit(_));
                yield (event, note);
                if is_last {
                    break;
                }
            }
        };
        let (events, note) = (events.boxed(), String::new());
        Self { control, pid, events, stdin_task: None, cancel_guard, note, exit: None }
    }

    pub fn id(&self) -> &str {
        self.control.id()
    }

    /// As seen in the sandbox; 0 if the program could not be run.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether the exit event has been read.
    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    /// The controller's note on the event that was read last: how much a gap leaves out, or which
    /// limits the command hit before its exit. Empty if that event has no note.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// A handle for input, signals and the terminal's size.
    pub fn control(&self) -> ProcessControl {
        self.control.clone()
    }

    /// Waits for the exit, and discards the output that has not been read.
    pub async fn wait(&mut self) -> Result<v1::Exit> {
        while self.next().await.transpose()?.is_some() {}
        self.exit.ok_or_else(|| Error::Disconnected("the command's stream has failed".to_owned()))
    }

    /// Waits for the exit, and collects the output that has not been read.
    pub async fn output(&mut self) -> Result<ExecOutput> {
        let mut all = ExecOutput::default();
        while let Some(event) = self.next().await {
            match event? {
                Event::Stdout(output) => all.stdout.extend_from_slice(&output.data),
                Event::Stderr(output) => all.stderr.extend_from_slice(&output.data),
                Event::Gap(gap) => all.gaps.push(gap),
                Event::Result(result) => all.results.push(result),
                Event::CellError(error) => all.error = Some(error),
                Event::Exit(_) => {}
            }
            let bytes = all.stdout.len() + all.stderr.len() + size_of_val(all.gaps.as_slice());
            check_result_size(bytes, "set `max_output_bytes`, or read the events as a stream")?;
        }
        all.exit = self.wait().await?;
        Ok(all)
    }

    fn poll_stdin_error(&mut self, context: &mut Context<'_>) -> Option<Error> {
        let Poll::Ready(joined) = self.stdin_task.as_mut()?.poll_unpin(context) else {
            return None;
        };
        self.stdin_task = None;
        joined.ok()?.err()
    }
}

impl Stream for Process {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // The command would otherwise wait for input that never comes.
        if let Some(error) = self.poll_stdin_error(context) {
            self.events = futures_util::stream::empty().boxed();
            return Poll::Ready(Some(Err(error)));
        }
        let Some((event, note)) = ready!(self.events.poll_next_unpin(context)?) else {
            return Poll::Ready(None);
        };
        self.note = note;
        if let Event::Exit(exit) = event {
            self.exit = Some(exit);
            self.stdin_task = None;
            self.cancel_guard.iter_mut().for_each(CleanupGuard::disarm);
        }
        Poll::Ready(Some(Ok(event)))
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = formatter.debug_struct("Process");
        shown.field("id", &self.id()).field("exit", &self.exit).finish_non_exhaustive()
    }
}
