//! A command's events. When their stream breaks, the request is sent again with the offset reached.

use std::time::Duration;

use sandgate_proto::v1::{self, GapCause, process_event::Event as ProtoEvent};

use crate::{
    Error, Result, Sandbox,
    transport::{AtMostOnce, ResponseStream, Transport},
};

const TRAILERS_TIMEOUT: Duration = Duration::from_secs(1);

/// A command gives any number of outputs and gaps, and then exactly one exit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    Stdout(v1::Output),
    Stderr(v1::Output),
    /// Output that is left out, and why.
    Gap(v1::Gap),
    /// Something that a cell shows.
    Result(v1::CellResult),
    /// Why a cell failed.
    CellError(v1::CellError),
    Exit(v1::Exit),
}

pub(super) enum Request {
    Exec(Box<v1::ExecRequest>),
    Attach(v1::AttachRequest),
}

pub(super) struct EventReader {
    transport: Transport,
    request: Request,
    pub attempts: AtMostOnce,
    stream: Option<ResponseStream<v1::ProcessEvent>>,
    position: Position,
}

impl EventReader {
    pub fn new(sandbox: &Sandbox, request: Request) -> Self {
        let transport = sandbox.transport().clone();
        let mut attempts = sandbox.at_most_once(transport.retry());
        let mut position = Position::default();
        if let Request::Attach(attach) = &request {
            // Another call started the command, so a newer boot id cannot help this one.
            attempts.note_progress();
            position.offset = attach.offset;
        }
        Self { transport, request, attempts, stream: None, position }
    }

    /// Sends the request until the command has started, and returns its pid.
    pub async fn open(&mut self) -> Result<u32> {
        loop {
            match self.open_once().await {
                Ok(pid) => return Ok(pid),
                Err(error) => self.attempts.wait(error).await?,
            }
        }
    }

    async fn open_once(&mut self) -> Result<u32> {
        let (mut processes, offset) = (self.transport.processes(), self.position.offset);
        let mut stream = ResponseStream::from(match &self.request {
            Request::Exec(exec) => {
                let (boot_id, exec) = (self.attempts.boot_id(), (**exec).clone());
                processes.exec(v1::ExecRequest { boot_id, output_offset: offset, ..exec }).await?
            }
            Request::Attach(attach) => {
                processes.attach(v1::AttachRequest { offset, ..attach.clone() }).await?
            }
        });
        let Some(ProtoEvent::Started(started)) = stream.next_required().await?.event else {
            return Err(Error::Protocol("a command's first event is not `started`".to_owned()));
        };
        self.attempts.note_progress();
        self.stream = Some(stream);
        Ok(started.pid)
    }

    /// Closes the stream, since an unread stream slows the command. `next` opens it again.
    pub fn close(&mut self) {
        self.stream = None;
    }

    /// Returns the next event with its note.
    pub async fn next(&mut self) -> Result<(Event, String)> {
        loop {
            let Some(stream) = &mut self.stream else {
                self.open().await?;
                continue;
            };
            match stream.next_required().await {
                Ok(message) => {
                    let Some(event) = self.position.advance(message.event)? else { continue };
                    if matches!(event, Event::Exit(_)) {
                        // A stream that is dropped before its trailers is reset. The controller
                        // would audit the call as cancelled, and limits resets per connection.
                        let _ = tokio::time::timeout(TRAILERS_TIMEOUT, stream.next()).await;
                    }
                    return Ok((event, message.note));
                }
                Err(error) => {
                    self.close();
                    self.attempts.wait(error).await?;
                }
            }
        }
    }
}

/// What must be remembered from one stream to the next.
#[derive(Default)]
struct Position {
    offset: u64,
    has_lost_output: bool,
}

impl Position {
    /// Returns None for a kind of event that this release does not know.
    fn advance(&mut self, event: Option<ProtoEvent>) -> Result<Option<Event>> {
        let (start, length, event) = match event {
            Some(ProtoEvent::Stdout(out)) => {
                (out.offset, out.data.len() as u64, Event::Stdout(out))
            }
            Some(ProtoEvent::Stderr(out)) => {
                (out.offset, out.data.len() as u64, Event::Stderr(out))
            }
            Some(ProtoEvent::Gap(gap)) => {
                self.has_lost_output |= gap.cause() != GapCause::Captured;
                (gap.offset, gap.length, Event::Gap(gap))
            }
            Some(ProtoEvent::Result(result)) => (result.offset, 1, Event::Result(result)),
            Some(ProtoEvent::CellError(error)) => (error.offset, 1, Event::CellError(error)),
            Some(ProtoEvent::Exit(mut exit)) => {
                exit.truncated |= self.has_lost_output;
                return Ok(Some(Event::Exit(exit)));
            }
            _ => return Ok(None),
        };
        // A controller that ignores `output_offset` would repeat the output.
        if start != self.offset {
            return Err(Error::Protocol(format!(
                "the output continues at offset {start} and not at {}; upgrade the controller",
                self.offset
            )));
        }
        self.offset = start.saturating_add(length);
        Ok(Some(event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_makes_the_exit_truncated_unless_a_file_holds_the_output() {
        for (cause, truncated) in [(GapCause::Dropped, true), (GapCause::Captured, false)] {
            let mut position = Position::default();
            let gap = v1::Gap { length: 10, cause: cause.into(), ..Default::default() };
            position.advance(Some(ProtoEvent::Gap(gap))).unwrap();
            let exit = position.advance(Some(ProtoEvent::Exit(Default::default()))).unwrap();
            assert_eq!(exit, Some(Event::Exit(v1::Exit { truncated, ..Default::default() })));
            assert_eq!(position.offset, 10);
        }
    }

    #[test]
    fn repeated_or_missing_output_is_an_error() {
        for offset in [0, 2, 4] {
            let output = ProtoEvent::Stdout(v1::Output { offset, data: "abc".into() });
            let outcome = Position { offset: 3, ..Default::default() }.advance(Some(output));
            assert!(matches!(outcome, Err(Error::Protocol(_))));
        }
    }
}
